"""Convex losses and comparators, against loops in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit, softmax

import omdjax as omd
from omdjax import environments
from tests.simulation.learners import Always
from tests.tiers import slow, tiers

KEY, RNG, T = jax.random.key(0), np.random.default_rng(0), 60
LOSSES = RNG.uniform(size=(T, 3)) + 1e6 * RNG.integers(2, size=(T, 1))
PATH, ARMS = RNG.dirichlet(np.ones(3), T), RNG.integers(3, size=T)
COMPARED = {
    "best": (None, LOSSES.cumsum(0).min(1)),
    "dynamic": ("dynamic", LOSSES.min(1).cumsum()),
    "point": ([0.25, 0.25, 0.5], LOSSES.cumsum(0) @ [0.25, 0.25, 0.5]),
    "outside": ([0.0, 0.0, 0.5], LOSSES.cumsum(0)[:, 2] / 2),
    "path": (PATH, (LOSSES * PATH).sum(1).cumsum()),
    "arm": (2, LOSSES[:, 2].cumsum()),
    "arms": (ARMS, LOSSES[np.arange(T), ARMS].cumsum()),
}


@pytest.mark.parametrize("name", tiers(COMPARED, quick={"path"}))
def test_linear_losses_with_an_offset(name):
    comparator, theirs = COMPARED[name]
    hedged = softmax(-0.5 * (LOSSES.cumsum(0) - LOSSES), axis=1)
    for learner, points in ((omd.hedge(0.5), hedged), (Always(1), np.eye(3)[[1] * T])):
        found = omd.simulate(
            learner, environments.sequence(LOSSES), rounds=T, key=KEY, comparator=comparator
        )
        own = (points * LOSSES).sum(1).cumsum()
        assert_allclose(found.loss[0], own, rtol=1e-6)
        assert_allclose(found.regret[0], own - theirs, rtol=1e-6, atol=1e-4)


def test_the_loss_against_fixed_means_and_its_frame():
    arms = environments.bernoulli([0.25, 0.75])
    found = omd.simulate(Always(1), arms, rounds=8, runs=2, key=KEY, records=[4, 4.0, 8])
    assert found.to_frame().to_dict("list") == {
        "run": [0, 0, 1, 1],
        "round": [4, 8] * 2,
        "regret": [2, 4] * 2,
        "loss": [3, 6] * 2,
    }


FEATURES = RNG.normal(size=(T, 2))
SIGNS = np.where(RNG.uniform(size=T) < expit(FEATURES @ [1.0, -1.0]), 1.0, -1.0)
DESCENT = omd.mirror_descent(0.3, omd.euclidean())


def logistic(x, row):
    return jnp.logaddexp(0, -row["sign"] * (row["features"] @ x))


def labelled(signs=SIGNS):
    return environments.convex(logistic, {"features": FEATURES, "sign": signs}, shape=2)


def test_online_logistic_regression():
    found = omd.simulate(DESCENT, labelled(), rounds=T, key=KEY, records=[1, 30], track="played")
    margins, x, own = SIGNS[:, None] * FEATURES, np.zeros(2), []
    for row in margins:
        own.append(np.logaddexp(0, -row @ x))
        played, x = x, x + 0.3 * row * expit(-row @ x)
    best = [
        minimize(lambda x, t=t: np.logaddexp(0, -margins[:t] @ x).sum(), np.zeros(2), tol=1e-9).fun
        for t in (1, 30, T)
    ]
    assert_allclose(found.loss[0], np.cumsum(own)[[0, 29, -1]], rtol=1e-5)
    assert_allclose(found.regret[0], np.cumsum(own)[[0, 29, -1]] - best, atol=1e-4)
    assert_allclose(found.tracked[0, -1], played, atol=1e-5)


@slow
def test_with_no_best_point_it_asks_for_a_comparator():
    separable = labelled(np.sign(FEATURES[:, 0]))
    with pytest.raises(ValueError, match=r"no best fixed point.*comparator="):
        omd.simulate(DESCENT, separable, rounds=T, key=KEY, records=1)
    downhill = environments.convex(jnp.dot, FEATURES, shape=2)
    traced = jax.jit(lambda key: omd.simulate(DESCENT, downhill, rounds=T, key=key, records=2))(KEY)
    with pytest.raises(ValueError, match="comparator="):
        traced.check()
    found = omd.simulate(DESCENT, separable, rounds=T, key=KEY, comparator=[0, 0])
    assert_allclose(found.loss - found.regret, np.log(2) * np.arange(1, T + 1)[None], rtol=1e-5)


@slow
def test_dynamic_regret_on_a_box_under_vmap_and_after_resuming():
    targets = environments.convex(lambda x, y: jnp.sum((x - y) ** 2), FEATURES, shape=2)

    def play(rate, **options):
        optimizer = omd.mirror_descent(rate, omd.euclidean(), omd.box(-1, 1))
        return omd.simulate(optimizer, targets, key=KEY, comparator="dynamic", records=1, **options)

    def expected(rate):
        x, regret = np.zeros(2), 0
        for y in FEATURES:
            regret += np.sum((x - y) ** 2 - (y.clip(-1, 1) - y) ** 2)
            x = (x - 2 * rate * (x - y)).clip(-1, 1)
        return regret

    swept = jax.vmap(lambda rate: play(rate, rounds=T))(jnp.array([0.1, 0.4]))
    assert_allclose(swept.regret.ravel(), [expected(0.1), expected(0.4)], rtol=1e-4)
    assert swept.to_frame().setting.tolist() == [0, 1]
    resumed = play(0.1, rounds=T // 2, resume=play(0.1, rounds=T // 2))
    assert_allclose(resumed.regret, [[expected(0.1)]], rtol=1e-4)


@pytest.mark.parametrize(
    ("learner", "environment", "options", "cause"),
    [
        (omd.hedge(1), environments.sequence(LOSSES), {"comparator": "best"}, "must be None"),
        (omd.hedge(1), environments.sequence(LOSSES), {"comparator": [0.5] * 2}, "has the shape"),
        (omd.hedge(1), environments.sequence(LOSSES), {"comparator": PATH[:9]}, "path of 9 rounds"),
        (omd.hedge(1), environments.sequence(LOSSES), {"comparator": 3}, "not among the 3"),
        (omd.bandits.exp3(), labelled(), {}, "is a bandit"),
        (DESCENT, environments.convex(jnp.add, FEATURES, shape=2), {}, "one real number"),
    ],
)
def test_bad_input_is_refused(learner, environment, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        omd.simulate(learner, environment, rounds=T, key=KEY, **options)


def test_data_needs_a_row_for_each_round():
    with pytest.raises(ValueError, match="one row for each round"):
        environments.convex(logistic, (FEATURES, SIGNS[:5]), shape=2)
