"""Regret against published values and bounds."""

import jax
import numpy as np
import pytest
from numpy import log, sqrt

import omdjax as omd
from omdjax import bandits, environments

pytestmark = pytest.mark.slow

KEY = jax.random.key(0)
HORIZONS = 10**3, 10**4, 10**5


def mean_regret(learner, environment, rounds, runs=8):
    result = omd.simulate(learner, environment, rounds=rounds, runs=runs, key=KEY, records=1)
    result.check()
    return float(result.regret.mean())


# Mean pseudo-regret and its standard error after 1e4 and 1e5 rounds, with 8 arms and a gap of 1/8,
# from a separate implementation.
REFERENCE = {
    ("stochastic", False): [(280, 7), (527, 9)],
    ("stochastic", True): [(166, 5), (265, 6)],
    ("constrained", False): [(270, 7), (487, 9)],
    ("constrained", True): [(163, 5), (259, 6)],
}


@pytest.mark.parametrize(("losses", "reduced_variance"), REFERENCE)
def test_tsallis_inf_matches_the_reference(losses, reduced_variance):
    environment = {
        "stochastic": environments.bernoulli([7 / 16] + [9 / 16] * 7),
        "constrained": environments.stochastically_constrained(8, 1 / 8),
    }[losses]
    learner, rounds = bandits.tsallis_inf(reduced_variance=reduced_variance), [10**4, 10**5]
    result = omd.simulate(
        learner, environment, rounds=rounds[-1], runs=256, records=rounds, key=KEY
    )
    expected, errors = np.transpose(REFERENCE[losses, reduced_variance])
    combined = np.hypot(errors, np.std(np.asarray(result.regret), axis=0, ddof=1) / 16)
    assert np.all(np.abs(np.asarray(result.regret).mean(axis=0) - expected) <= 4 * combined)


K, T = 4, 40_000
MEANS = np.array([0.9, 0.9, 0.05, 0.9])
GAPS = np.full(3, 0.85)
NOISY = environments.bernoulli(MEANS)
SHIFTING = environments.stochastically_constrained(K, 0.85, best_arm=2)
CONSTANT = environments.sequence(np.tile(MEANS, (T, 1)))
SPARSE = environments.sparse([0.0, -0.05, -0.9, 0.0], 1)
IDLE_REGRET = T * GAPS.sum() / K  # of a learner that never moves
BARRIER_RATE = sqrt(K * log(T) / T)
CORRAL_RATE = sqrt(2 / T)

BOUNDS = {
    "exp3": (bandits.exp3(), SHIFTING, 2 * sqrt(K * T * log(K))),
    "exp3, tuned": (bandits.exp3(horizon=T), SHIFTING, sqrt(2 * K * T * log(K))),
    "exp3, forced": (bandits.exp3(exploration=0.01), NOISY, 2 * sqrt(K * T * log(K)) + 0.01 * T),
    "exp3-ix": (bandits.exp3(implicit_exploration=True), SHIFTING, 4 * sqrt(K * T * log(K))),
    "tsallis": (bandits.tsallis_inf(), SHIFTING, 4 * sqrt(K * T) + 1),
    "tsallis, reduced variance": (
        bandits.tsallis_inf(reduced_variance=True),
        SHIFTING,
        2 / 0.85 + np.sum((log(T) + 3) / GAPS) + 28 * K * log(T) + 1.5 * sqrt(K) + 32,
    ),
    "tsallis, q=0.3": (bandits.tsallis_inf(0.3), NOISY, 2 * sqrt(K * T * log(K) / 0.3) + 1),
    "log barrier": (
        bandits.log_barrier(horizon=T),
        NOISY,
        (0.05 * T + K * log(T) / BARRIER_RATE + 1) / (1 - BARRIER_RATE) - 0.05 * T,
    ),
    # On constant losses each arm's prediction is wrong only once.
    "broad": (bandits.broad_omd(horizon=T), CONSTANT, 162 * K * log(T) + 3 * K / 162 + 1),
    "broad, no correction": (
        bandits.broad_omd(0.1, horizon=T, correction=False),
        CONSTANT,
        10 * K * log(T) + 0.3 * K + 1,
    ),
    # The bounds of the next two hide their constants. They take 1 and those of the sparse bandit.
    "corral": (
        bandits.corral([bandits.exp3(0.0), bandits.tsallis_inf()], horizon=T),
        NOISY,
        2 * log(T) / CORRAL_RATE + T * CORRAL_RATE + 4 * sqrt(K * T),
    ),
    "small variation": (
        bandits.small_variation(horizon=T, variation=1.0),
        CONSTANT,
        10 * sqrt(log(K)) + 20 * K * log(T) + K * log(T) ** 2,
    ),
    "sparse": (
        bandits.soft_exploration(horizon=T),
        SPARSE,
        10 * sqrt(T * log(K)) + 20 * K * log(T),
    ),
}


@pytest.mark.parametrize("name", BOUNDS)
def test_a_bandit_on_arms_meets_its_bound(name):
    learner, environment, bound = BOUNDS[name]
    result = omd.simulate(learner, environment, rounds=T, runs=8, key=KEY, records=[T // 4])
    result.check()
    early, last = np.mean(result.regret, axis=0)
    assert 0 < last <= bound < IDLE_REGRET / 3
    assert last < 3 * early  # A linear regret grows fourfold, and a square root twofold.


def assert_learns(make, environment, bound, idle_regret):
    """`idle_regret` is what a learner that never moves loses in each round."""
    regrets = np.array([mean_regret(make(T), environment, T) for T in HORIZONS])
    assert np.all(regrets <= [bound(T) for T in HORIZONS])
    per_round = regrets / HORIZONS
    assert np.all(per_round[1:] < 0.7 * per_round[:-1])
    assert 0 < per_round[-1] < idle_regret / 2


@pytest.mark.long
@pytest.mark.parametrize("sampling", ["dense", "sparse"])
def test_bandit_pca(sampling):
    d = 4

    def bound(T):
        if sampling == "dense":
            rate = sqrt(log(T) / (d * T))
            return d * log(T) / rate + rate * (d**2 + 1) * T + 2
        rate = sqrt(log(T) / T)
        return d * log(T) / rate + 2 * rate * d * T + 2 + 8 * rate * d * T

    environment = environments.spiked([1.0, -2.0, 0.5, 1.0], 0.8)
    assert_learns(lambda T: bandits.pca(horizon=T, sampling=sampling), environment, bound, 0.6)


@pytest.mark.long
@pytest.mark.parametrize("p", [1.5, 1.2])
def test_lp_ball(p):
    means = np.array([0.6, -0.3, 0.0, 0.2])
    assert_learns(
        lambda T: bandits.lp_ball(p, horizon=T),
        environments.linear(means, p=p),
        lambda T: 2 * sqrt(4 * T * log(T)),  # the paper's constant is 64 or more
        np.linalg.norm(means, p / (p - 1)),
    )


@pytest.mark.long
def test_online_pca():
    assert_learns(
        lambda T: omd.online_pca(4, 2, horizon=T),
        environments.spiked([[1.0, 1, 0, 0], [0, 0, 1, -1]], [0.5, 0.3]),
        lambda T: 2 * sqrt(T * 2 * log(2)),
        0.4,
    )


def test_online_pca_finds_the_components_of_recorded_samples():
    data = np.random.default_rng(0).normal(size=(2000, 4)) * [[0.05, 0.3, 0.05, 0.2]]
    result = omd.simulate(
        omd.online_pca(4, 2, 0.5), environments.samples(data), rounds=2000, key=KEY
    )
    components = np.asarray(omd.principal_components(result.state.runs.learner.point[0], 2))
    batch = np.linalg.eigh(data.T @ data)[1][:, 2:]
    np.testing.assert_allclose(components.T @ components, batch @ batch.T, atol=1e-3)


def test_drawn_components_have_the_point_as_their_mean():
    point = np.array([[0.7, 0.2, 0.0], [0.2, 0.7, 0.0], [0.0, 0.0, 0.6]])
    keys = jax.random.split(KEY, 10_000)
    rows = np.asarray(jax.vmap(lambda key: omd.principal_components(point, 2, key=key))(keys))
    np.testing.assert_allclose(np.mean(rows.mT @ rows, axis=0), point, atol=0.02)
