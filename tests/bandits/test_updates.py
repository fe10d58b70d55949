"""Learners driven one round at a time, against their formulas in NumPy float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import softmax, wrightomega

import omdjax as omd
from omdjax import bandits

ARMS, ROUNDS = 4, 40
LOSSES = np.random.default_rng(0).random((ROUNDS, ARMS)) * [0.3, 1, 1, 1]
UNIFORM = np.full(ARMS, 1 / ARMS)


def history(learner, cost=lambda t, arm: LOSSES[t, arm]):
    """Each round's number, action, loss, and the states after `act` and after `update`."""
    act, update, state = jax.jit(learner.act), jax.jit(learner.update), learner.init(ARMS)
    for t in range(ROUNDS):
        action, drawn = act(state, jax.random.key(t))
        loss = float(cost(t, np.asarray(action)))
        state = update(drawn, action, loss)
        yield t + 1, np.asarray(action), loss, drawn, state


def normalised(weights_at, lower, upper=1e6):
    return weights_at(brentq(lambda c: weights_at(c).sum() - 1, lower, upper, xtol=1e-14))


def barrier_step(point, estimate, rates):
    poles = 1 / (point * rates) + estimate
    return normalised(lambda c: 1 / (rates * (poles - poles.min() + c)), 1e-9)


def estimated(p, arm, loss, baseline=0.0):
    return baseline + (np.arange(len(p)) == arm) * (loss - baseline) / p


def tsallis(q, rate):
    def point(totals, t):
        gaps = (1 - q) * rate(t) * (totals - totals.min())
        return normalised(lambda c: (gaps + c) ** (1 / (q - 1)), 0.5)

    return point


def general_rate(t, q=0.7):
    return np.sqrt((ARMS ** (1 - 2 * q) - ARMS**-q) * (1 - t**-q) / ((1 - q) * q * t))


def soft(totals, t, rate=1 / 60):
    return normalised(lambda c: 2 * rate / wrightomega(rate * totals + c), -20, 50)


LEADERS = {
    "exp3": (bandits.exp3(), lambda L, t: softmax(-np.sqrt(np.log(4) / (4 * t)) * L)),
    "forced": (bandits.exp3(0.2, exploration=0.1), lambda L, t: 0.9 * softmax(-0.2 * L) + 0.025),
    "tuned": (bandits.exp3(horizon=50), lambda L, t: softmax(-np.sqrt(np.log(4) / 100) * L)),
    "tsallis": (bandits.tsallis_inf(), tsallis(0.5, lambda t: 2 / t**0.5)),
    "any q": (bandits.tsallis_inf(0.7), tsallis(0.7, general_rate)),
    "barrier": (bandits.log_barrier(0.3), lambda L, t: barrier_step(UNIFORM, L, 0.3)),
    "soft": (bandits.soft_exploration(horizon=100), soft),
    "own": (
        bandits.from_optimizer(
            omd.ftrl(0.2, omd.Regularizer(lambda x: -2 * jnp.sum(jnp.sqrt(x))), omd.simplex())
        ),
        tsallis(0.5, lambda t: 0.4),
    ),
}


@pytest.mark.parametrize("name", LEADERS)
def test_regularised_leaders(name):
    (learner, leader), totals, p = LEADERS[name], np.zeros(ARMS), UNIFORM
    for t, arm, loss, _, state in history(learner):
        totals += estimated(p, arm, loss)
        p = leader(totals, t + 1)
        np.testing.assert_allclose(learner.probabilities(state), p, rtol=2e-4)


def rise(rates, thresholds, p):
    crossed = 1 / p > thresholds
    return rates * np.exp(crossed / np.log(100)), np.where(crossed, 2 / p, thresholds)


def test_broad_omd():
    learner = bandits.broad_omd(0.2, horizon=100, increasing=True)
    anchor, point, prediction = UNIFORM, UNIFORM, np.zeros(ARMS)
    rates, thresholds = np.full(ARMS, 0.2), np.full(ARMS, 2 * ARMS)
    for _, arm, loss, _, state in history(learner):
        p = 0.99 * point + 0.01 / ARMS
        estimate = estimated(p, arm, loss, prediction)
        correction = 6 * rates * point * (estimate - prediction) ** 2
        anchor = barrier_step(anchor, estimate + correction, rates)
        rates, thresholds = rise(rates, thresholds, p)
        prediction[arm] = loss
        point = barrier_step(anchor, prediction, rates)
        np.testing.assert_allclose(state.point, point, rtol=2e-4)
    assert rates.max() > 0.2


def test_corral():
    learner = bandits.corral([bandits.exp3(0.5), bandits.exp3(0.0)], 0.9, horizon=100)
    point, rates, thresholds, totals = (
        np.full(2, 0.5),
        np.full(2, 0.9),
        np.full(2, 4),
        np.zeros(ARMS),
    )
    for _, arm, loss, drawn, state in history(learner):
        assert arm == drawn.proposals[drawn.chosen]
        estimate = estimated(0.99 * point + 0.005, int(drawn.chosen), loss)
        totals += estimated(softmax(-0.5 * totals), arm, estimate[0])
        point = barrier_step(point, estimate, rates)
        rates, thresholds = rise(rates, thresholds, 0.99 * point + 0.005)
        np.testing.assert_allclose(state.master.point, point, rtol=2e-4)
        np.testing.assert_allclose(state.bases[0].point, softmax(-0.5 * totals), atol=1e-4)
    assert 0.9 < rates.max() <= 5 * 0.9


@pytest.mark.slow
def test_the_reservoir_is_a_uniform_sample_of_the_past():
    clock = omd.environments.custom(lambda key, t: jnp.array([1.0, -1.0]) * t.astype(float) / 500)
    learner = bandits.small_variation(horizon=500)
    result = omd.simulate(learner, clock, rounds=500, runs=200, key=jax.random.key(0))
    times = np.asarray(result.state.runs.learner.reservoir).reshape(-1, 2) * [[1, -1]]
    np.testing.assert_allclose(np.quantile(times, [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.035)


@pytest.mark.parametrize("sampling", ["dense", "sparse"])
def test_pca_against_full_decompositions(sampling):
    losses = -np.outer([0.8, 0.6, 0, 0], [0.8, 0.6, 0, 0]) + np.diag([0, 0, 0.5, -0.3])
    learner, inverse = bandits.pca(0.05, sampling=sampling), ARMS * np.eye(ARMS)
    for _, w, loss, drawn, state in history(learner, lambda t, w: w @ losses @ w):
        if sampling == "sparse":
            i, j = np.asarray(drawn.pair)
            lam, u = 0.8 * np.asarray(drawn.weights) + 0.05, np.asarray(drawn.basis)
            estimate = np.outer(u[i], u[j]) * (1 if i == j else float(drawn.sign))
            estimate = (estimate + estimate.T) / (2 * lam[i] * lam[j])
        elif drawn.single:
            estimate = 2 * (w @ inverse @ w) * np.outer(w, w)
        else:
            estimate = np.outer(inverse @ w, inverse @ w) - inverse
        values, vectors = np.linalg.eigh(inverse + 0.05 * loss * estimate)
        weights = barrier_step(np.ones(ARMS), values, 1.0)
        inverse = vectors / weights @ vectors.T
        np.testing.assert_allclose(learner.density(state), np.linalg.inv(inverse), atol=2e-5)


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "rounds"),
    [(4, 30_000), *(pytest.param(size, 10**6, marks=pytest.mark.slow) for size in (4, 32))],
)
def test_the_sparse_basis_stays_orthogonal(size, rounds):
    environment = omd.environments.spiked(np.arange(size) + 1.0)
    learner = bandits.pca(horizon=rounds)
    result = omd.simulate(learner, environment, rounds=rounds, key=jax.random.key(0))
    basis = np.asarray(result.state.runs.learner.basis[0], float)
    assert np.abs(basis - np.eye(size)).max() > 0.1
    np.testing.assert_allclose(basis @ basis.T, np.eye(size), atol=2e-5)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bandits.exp3(-0.1), "learning_rate"),
        (lambda: bandits.exp3(exploration=1.5), "exploration"),
        (lambda: bandits.tsallis_inf(1.0), "q"),
        (lambda: bandits.log_barrier(), "horizon"),
        (lambda: bandits.soft_exploration(), "horizon"),
        (lambda: bandits.broad_omd(lambda t: 0.1, horizon=10), "must be a number"),
        (lambda: bandits.corral([omd.hedge(0.1)], horizon=10), "pull arms"),
        (lambda: bandits.from_optimizer(omd.ftrl(0.1, omd.euclidean())), "simplex"),
        (lambda: bandits.lp_ball(3, horizon=10), "1 < p <= 2"),
        (lambda: bandits.pca(horizon=10, sampling="other"), "sampling"),
        (lambda: omd.online_pca(3, 3), "rank"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


@pytest.mark.parametrize(
    ("learner", "losses"),
    [(bandits.lp_ball(2, 0.1), np.full((5, 2), 0.9)), (bandits.pca(0.1), np.full((5, 2, 2), 0.9))],
)
def test_losses_of_too_large_a_norm_are_refused(learner, losses):
    with pytest.raises(ValueError, match="norm of"):
        omd.simulate(learner, omd.environments.sequence(losses), rounds=5, key=jax.random.key(0))
