"""Each estimate's mean, by summing over everything that can be drawn."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import ortho_group

import omdjax as omd
from omdjax import bandits

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("x64")]

LOSSES = np.array([0.9, 0.2, 0.0, 0.55])


def played(learner, environment, rounds=120):
    """A state that is well away from the start."""
    result = omd.simulate(learner, environment, rounds=rounds, key=jax.random.key(0), records=1)
    return jax.tree.map(lambda leaf: leaf[0], result.state.runs.learner)


def arm_state(learner):
    return played(learner, omd.environments.bernoulli([0.1, 0.9, 0.5, 0.4]))


def mean_estimate(learner, state):
    probabilities = np.asarray(learner.probabilities(state))
    assert np.ptp(probabilities) > 1e-3
    return probabilities @ [learner.estimate(state, arm, loss) for arm, loss in enumerate(LOSSES)]


@pytest.mark.parametrize(
    "learner",
    [
        bandits.exp3(exploration=0.2),
        bandits.tsallis_inf(),
        bandits.log_barrier(0.1),
        bandits.broad_omd(0.05, horizon=100, increasing=True),
        bandits.soft_exploration(horizon=100),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_unbiased_on_arms(learner):
    np.testing.assert_allclose(mean_estimate(learner, arm_state(learner)), LOSSES, atol=1e-12)


def test_reduced_variance_is_unbiased_on_both_sides_of_its_threshold():
    learner = bandits.tsallis_inf(reduced_variance=True)
    state = arm_state(learner)
    baseline = 0.5 * (np.asarray(state.point) >= 16 / 121)
    assert set(baseline) == {0, 0.5}
    np.testing.assert_allclose(learner.estimate(state, 1, baseline[1]), baseline)
    np.testing.assert_allclose(mean_estimate(learner, state), LOSSES, atol=1e-12)


@pytest.mark.parametrize(("option", "gamma"), [(0.1, 0.1), (True, np.sqrt(np.log(4) / 484) / 2)])
def test_implicit_exploration_is_biased_as_specified(option, gamma):
    learner = bandits.exp3(implicit_exploration=option)
    state = arm_state(learner)
    p = np.asarray(state.point)
    np.testing.assert_allclose(mean_estimate(learner, state), LOSSES * p / (p + gamma), atol=1e-12)


def test_small_variation_is_unbiased_outside_its_reservoir_rounds():
    learner = bandits.small_variation(horizon=100)
    state = arm_state(learner)
    assert np.any(state.reservoir)
    np.testing.assert_allclose(mean_estimate(learner, state._replace(slot=20)), LOSSES, atol=1e-12)
    np.testing.assert_array_equal(mean_estimate(learner, state._replace(slot=19)), 0)


def test_corral_is_unbiased_for_each_base():
    learner = bandits.corral([bandits.exp3(), bandits.exp3(0.0)], horizon=100)
    state = arm_state(learner)
    estimates = [learner.estimate(state._replace(chosen=base), LOSSES[base]) for base in range(2)]
    mean = np.asarray(learner.base_probabilities(state)) @ estimates
    np.testing.assert_allclose(mean, LOSSES[:2], atol=1e-12)


@pytest.mark.parametrize("p", [1.1, 2.0])
def test_lp_ball_is_unbiased_and_plays_its_point_on_average(p):
    learner, losses = bandits.lp_ball(p, 0.02), np.array([0.3, -0.5, 0.1])
    state = played(learner, omd.environments.linear([0.7, -0.3, 0.0], p=p))
    point = np.asarray(state.leader.point)
    rho = 1 - np.linalg.norm(point, p)
    assert 0.12 < rho < 0.99
    exploring = state._replace(explores=jnp.bool(True))
    probes = np.concatenate([np.eye(3), -np.eye(3)])
    mean = rho / 6 * sum(learner.estimate(exploring, probe, losses @ probe) for probe in probes)
    np.testing.assert_allclose(mean, losses, atol=1e-12)
    assert not np.any(learner.estimate(state._replace(explores=jnp.bool(False)), point, 0.3))
    actions, _ = jax.vmap(learner.act, (None, 0))(
        state, jax.random.split(jax.random.key(1), 40_000)
    )
    np.testing.assert_allclose(np.linalg.norm(actions, p, axis=1), 1)
    np.testing.assert_allclose(actions.mean(axis=0), point, atol=0.012)


def dense_outcomes(learner, state):
    size = len(state.weights)
    draws = [(w / 2, one, True) for w, one in zip(state.weights, np.eye(size), strict=True)]
    draws += [(0.5**size / 2, s, False) for s in itertools.product([-1.0, 1.0], repeat=size)]
    for chance, signs, single in draws:
        drawn = state._replace(signs=jnp.array(signs), single=jnp.bool(single))
        yield chance, learner.action(drawn), learner.estimate(drawn, 1.0)


def sparse_outcomes(learner, state):
    chances, size = learner.probabilities(state), len(state.weights)
    for i, j, sign in itertools.product(range(size), range(size), [-1.0, 1.0]):
        drawn = state._replace(pair=jnp.array([i, j], jnp.int32), sign=jnp.array(sign))
        estimate = np.zeros((size, size))
        estimate[i, j] = estimate[j, i] = learner.estimate(drawn, 1.0)
        yield chances[i] * chances[j] / 2, learner.action(drawn), estimate


@pytest.mark.parametrize(
    ("sampling", "outcomes", "gamma"),
    [("dense", dense_outcomes, 0), ("sparse", sparse_outcomes, 0.2)],
)
def test_pca_is_unbiased_and_plays_its_density_on_average(sampling, outcomes, gamma):
    learner = bandits.pca(0.05, sampling=sampling)
    state = played(learner, omd.environments.spiked([1.0, 2.0, 3.0, 4.0], 0.9))
    rotation, basis = ortho_group.rvs(4, random_state=0), np.asarray(state.basis)
    losses = rotation @ np.diag([-1, -0.2, 0.3, 0.8]) @ rotation.T
    table = [tuple(map(np.asarray, outcome)) for outcome in outcomes(learner, state)]
    mean = sum(chance * (w @ losses @ w) * estimate for chance, w, estimate in table)
    np.testing.assert_allclose(basis.T @ mean @ basis, losses, atol=1e-10)
    expected = (1 - gamma) * learner.density(state) + gamma * np.eye(4) / 4
    np.testing.assert_allclose(sum(p * np.outer(w, w) for p, w, _ in table), expected, atol=1e-10)
    actions, _ = jax.vmap(learner.act, (None, 0))(
        state, jax.random.split(jax.random.key(1), 40_000)
    )
    np.testing.assert_allclose(actions.T @ actions / len(actions), expected, atol=0.01)
