"""Delay, sleeping experts, contexts and sets. NumPy replays the actions that were drawn."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq
from scipy.special import softmax

import omdjax as omd
from omdjax import bandits, environments
from tests.simulation.learners import Always
from tests.tiers import slow, tiers

KEY, RNG, T, K = jax.random.key(0), np.random.default_rng(1), 40, 4
LOSSES, AWAKE = RNG.uniform(size=(T, K)), RNG.uniform(size=(T, K)) < 0.6
AWAKE[5] = False
DELAYS = {"none": 0, "fixed": 3, "varying": RNG.integers(5, size=T)}
TRACK = {"action": "played", "point": lambda state: state.point}
ENTROPY = omd.negative_entropy()


def play(learner, environment, track=TRACK, rounds=T, **options):
    found = omd.simulate(learner, environment, rounds=rounds, key=KEY, track=track, **options)
    return found, jax.tree.map(lambda values: np.asarray(values[0]), found.tracked)


def replay(delay, size, report, point_of=lambda sums: softmax(-0.5 * sums)):
    """The point after each round, where `report(t, point)` is the round's estimate."""
    arrivals, points = np.zeros((T + 5, size)), [point_of(np.zeros(size))]
    for t, late in enumerate(np.broadcast_to(delay, T)):
        arrivals[t + late] += report(t, points[-1])
        points.append(point_of(arrivals[: t + 1].sum(0)))
    return np.array(points[1:])


def among(point, awake):
    return point * awake / (point @ awake or 1)


@pytest.mark.parametrize("delay", tiers(DELAYS, quick={"varying"}))
def test_sleeping_experts_from_a_frame(delay):
    frame = pandas.DataFrame(LOSSES).where(AWAKE).convert_dtypes()
    sleepers = environments.sequence(frame, available=frame.notna())
    found, kept = play(omd.hedge(0.5), sleepers, delay=DELAYS[delay])
    own = []

    def report(t, point):
        own.append(among(point, AWAKE[t]) @ LOSSES[t])
        return np.where(AWAKE[t], LOSSES[t], own[-1])

    assert_allclose(kept["point"], replay(DELAYS[delay], K, report), rtol=1e-5)
    assert_allclose((kept["action"] * LOSSES).sum(1), own, rtol=1e-5)
    assert_allclose(found.loss[0], np.cumsum(own), rtol=1e-5)
    regrets = (AWAKE * (np.array(own)[:, None] - LOSSES)).cumsum(0)
    assert_allclose(found.regret[0], regrets.max(1), atol=1e-5)


@slow
def test_weights_that_have_underflowed_are_still_shared_out_exactly():
    losses, awake = [[0, 200, 201], [np.nan, 0, 0]], [[1, 1, 1], [0, 1, 1]]
    _, kept = play(omd.hedge(1.0), environments.sequence(losses, awake), rounds=2)
    assert_allclose(kept["action"][1], [0, *softmax([0, -1])], rtol=1e-5)


@pytest.mark.first_is_quick
@pytest.mark.parametrize(("delay", "sleeps"), [("fixed", False), ("varying", True)])
def test_a_bandit_weighs_by_the_probabilities_of_its_draw(delay, sleeps):
    awake = AWAKE if sleeps else np.ones_like(AWAKE)
    arms = environments.sequence(LOSSES, awake if sleeps else None)
    found, kept = play(bandits.exp3(0.5), arms, delay=DELAYS[delay], comparator="dynamic")
    pulled = (LOSSES * awake)[np.arange(T), kept["action"]]

    def report(t, point):
        arm, chances = kept["action"][t], among(point, awake[t])
        assert awake[t, arm] or not awake[t].any()
        return np.where(awake[t], np.eye(K)[arm] / (chances[arm] or 1), 1) * pulled[t]

    assert_allclose(kept["point"], replay(DELAYS[delay], K, report), rtol=1e-4)
    least = np.where(awake, LOSSES, pulled[:, None]).min(1)
    assert_allclose(found.regret[0], np.cumsum(pulled - least), atol=1e-5)


CONTEXTS, TASTES = RNG.normal(size=(T, 2)), RNG.normal(size=(5, K, 2))


def advice(context):
    return jax.nn.softmax(TASTES @ context, axis=1)


@pytest.mark.parametrize("delay", tiers(DELAYS, quick={"fixed"}))
def test_exp4(delay):
    learner = bandits.exp4(advice, optimizer=omd.hedge(0.5))
    found, kept = play(learner, environments.contextual(CONTEXTS, LOSSES), delay=DELAYS[delay])
    advised, arms = softmax(np.einsum("nkd,td->tnk", TASTES, CONTEXTS), axis=2), kept["action"]

    def report(t, point):
        return advised[t, :, arms[t]] * LOSSES[t, arms[t]] / (point @ advised[t, :, arms[t]])

    assert_allclose(kept["point"], replay(DELAYS[delay], 5, report), rtol=1e-4)
    best = np.einsum("tnk,tk->tn", advised, LOSSES).cumsum(0).min(1)
    assert_allclose(found.regret[0], LOSSES[np.arange(T), arms].cumsum() - best, atol=1e-5)


def pairs(rate):
    return bandits.semi(omd.ftrl(rate, ENTROPY, omd.simplex(2, cap=1)))


@pytest.mark.slow
@pytest.mark.parametrize("delay", tiers(["none", "varying"], quick={"none"}))
def test_a_semi_bandit(delay):
    found, kept = play(pairs(0.5), environments.sequence(LOSSES), delay=DELAYS[delay])

    def capped(sums):
        shift = brentq(lambda shift: np.exp(shift - sums / 2).clip(0, 1).sum() - 2, -9, 99)
        return np.exp(shift - sums / 2).clip(0, 1)

    def report(t, point):
        return kept["action"][t] * LOSSES[t] / point

    assert_array_equal(kept["action"].sum(1), 2)
    assert_allclose(kept["point"], replay(DELAYS[delay], K, report, capped), rtol=1e-4)
    best = np.sort(LOSSES.cumsum(0))[:, :2].sum(1)
    assert_allclose(found.regret[0], (kept["action"] * LOSSES).sum(1).cumsum() - best, atol=1e-4)


@slow
def test_a_set_holds_each_arm_with_its_chance():
    chances, learner = jnp.array([1.0, 0.0, 0.3, 0.45, 0.25]), pairs(0.1)
    state = learner.init(5)._replace(point=chances)
    draw = jax.jit(jax.vmap(lambda key, state: learner.act(state, key)[0], (0, None)))
    assert_allclose(draw(jax.random.split(KEY, 20_000), state).mean(0), chances, atol=0.012)
    short = draw(jax.random.split(KEY, 20_000), state._replace(point=0.999 * chances))
    assert_array_equal(short.sum(1), 2)


def test_ucb_follows_its_rule_among_those_awake():
    _, kept = play(bandits.ucb(), environments.sequence(LOSSES, AWAKE), track="played")
    pulls, sums = np.zeros(K), np.zeros(K)
    for t in np.flatnonzero(AWAKE.any(1)):
        with np.errstate(all="ignore"):
            bounds = np.where(pulls, sums / pulls - np.sqrt(2 * np.log(t + 1) / pulls), -np.inf)
        arm = kept[t]
        assert AWAKE[t, arm]
        assert bounds[arm] <= bounds[AWAKE[t]].min() + 1e-5
        pulls[arm], sums[arm] = pulls[arm] + 1, sums[arm] + LOSSES[t, arm]


@pytest.mark.first_is_quick
@pytest.mark.parametrize(("ones", "zeros"), [([0, 1], [2, 0]), ([4e6, 4e6 + 2e3], [6e6, 6e6])])
def test_thompson_draws_from_the_posterior(ones, zeros):
    learner, ones, zeros = bandits.thompson(), np.array(ones), np.array(zeros)
    state = learner.learn(learner.init(2), (jnp.int32(ones + zeros), jnp.float32(ones)))

    @jax.jit
    @jax.vmap
    def one_round(key):
        arm, ready = learner.act(state, key)
        return arm, learner.report(ready, arm, 0.3)[1].sum()

    arms, counted = one_round(jax.random.split(KEY, 40_000))
    means = np.random.default_rng(0).beta(1 + ones, 1 + zeros, (400_000, 2))
    assert_allclose([arms.mean(), counted.mean()], [means.argmin(1).mean(), 0.3], atol=0.008)


@slow
def test_regret_bounds():
    means, rounds = np.array([0.3, 0.5, 0.6, 0.7]), 4000
    options = {"rounds": rounds, "runs": 32, "key": KEY, "records": 1}
    gaps, arms = means[1:] - means[0], environments.bernoulli(means)
    ucb, thompson, sets = (
        omd.simulate(learner, arms, **options).regret.mean()
        for learner in (bandits.ucb(), bandits.thompson(), pairs((np.log(2) / rounds) ** 0.5))
    )
    assert 0 < thompson < ucb <= np.sum(8 * np.log(rounds) / gaps + (1 + np.pi**2 / 3) * gaps)
    assert 0 < sets <= np.sqrt(2 * 2 * K * rounds * np.log(2))
    hints = RNG.integers(K, size=rounds)
    hinted = environments.contextual(hints, 1 - np.eye(K)[hints])
    learner = bandits.exp4(lambda hint: jax.nn.one_hot((hint + jnp.arange(K)) % K, K))
    assert (
        0
        < omd.simulate(learner, hinted, **options).regret.mean()
        <= 2 * np.sqrt(K * rounds * np.log(K))
    )


@slow
def test_all_of_it_sweeps_and_resumes(tmp_path):
    def run(rate, delay=DELAYS["varying"], awake=AWAKE, **options):
        learner = bandits.from_optimizer(omd.ftrl(rate, omd.tsallis(0.5), omd.simplex()))
        arms = environments.sequence(LOSSES, awake)
        return omd.simulate(learner, arms, key=KEY, runs=3, delay=delay, comparator=1, **options)

    run(0.3, rounds=T // 2).save(path := tmp_path / "half.npz")
    rest = {"rounds": T // 2, "resume": omd.simulation.Result.load(path)}
    swept = jax.vmap(lambda rate: run(rate, rounds=T))(jnp.array([0.1, 0.3]))
    assert_allclose(run(0.3, **rest).regret, swept.regret[1, :, T // 2 :], atol=1e-5)
    with pytest.raises(ValueError, match="another comparator, delay"):
        run(0.3, delay=DELAYS["varying"][::-1], **rest)


SLEEPERS, PLAIN = environments.sequence(LOSSES, AWAKE), environments.sequence(LOSSES)
CONTEXTUAL = environments.contextual(CONTEXTS, LOSSES)


@pytest.mark.parametrize(
    ("learner", "environment", "options", "cause"),
    [
        (omd.hedge(1), PLAIN, {"delay": -1}, "whole number"),
        (omd.hedge(1), PLAIN, {"delay": [1, 2]}, "has 2 entries"),
        (omd.hedge(1), PLAIN, {"delay": 10**9}, "values waiting"),
        (Always(0), PLAIN, {"delay": 1}, "`report` and `learn`"),
        (pairs(1), SLEEPERS, {}, "cannot play sleeping"),
        (bandits.broad_omd(horizon=T), SLEEPERS, {}, "cannot play sleeping"),
        (optax.sgd(1), SLEEPERS, {"start": [0] * K, "domain": omd.box(0, 1)}, "cannot play sleep"),
        (bandits.exp4(advice), PLAIN, {}, "needs a context"),
        (bandits.exp4(jnp.sin), CONTEXTUAL, {}, r"shape \(experts, 4\)"),
        (bandits.exp4(lambda _: jnp.ones((2, K))), CONTEXTUAL, {}, "must sum to 1"),
        (omd.hedge(1), PLAIN, {"track": "point"}, "`track` must be"),
    ],
)
def test_what_makes_no_sense_is_refused(learner, environment, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        omd.simulate(learner, environment, rounds=T, key=KEY, **options)


def test_bad_parts_are_refused():
    with pytest.raises(ValueError, match="not finite"):
        environments.sequence([[np.nan, 0]], [[True, True]])
    with pytest.raises(ValueError, match="`available` has the shape"):
        environments.sequence(LOSSES, AWAKE[:3])
    with pytest.raises(ValueError, match="There are 3 `contexts`"):
        environments.contextual(CONTEXTS[:3], LOSSES)
    for domain in (omd.simplex(2), omd.simplex(1.5, cap=1), omd.box(0, 1)):
        with pytest.raises(ValueError, match=r"simplex\(total=m, cap=1\)"):
            bandits.semi(omd.mirror_descent(1, ENTROPY, domain))
