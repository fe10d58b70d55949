"""A simulation scores what a learner defines, or says why it cannot."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import omdjax as omd
from omdjax import bandits, environments
from tests.simulation.learners import Always

LOSSES = np.float32([0.6, 0.5, 0.2])
KNOWN = environments.sequence(np.tile(LOSSES, (10, 1)))
DRAWN = environments.custom(lambda key, t: LOSSES)
FEES = jnp.array([0.0, 0.0, 1.0])


def simulate(learner, environment=KNOWN):
    return omd.simulate(learner, environment, rounds=10, records=1, key=jax.random.key(0))


@pytest.mark.parametrize("environment", [KNOWN, pytest.param(DRAWN, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("learner", "regret", "seen"),
    [
        (Always(0, sees=lambda losses, arm: losses), 4, 13),
        (Always(0, feedback=lambda *_: jnp.float32(2)), 4, 20),
        (Always(0, cost=lambda losses, arm: 2 * losses[arm] + FEES[arm]), 2, 12),
        (Always([0.0, 2.0, 0.0], cost=jnp.vdot, least_cost=lambda total: total.min()), 8, 10),
    ],
)
def test_a_learners_own_hooks_are_used(learner, regret, seen, environment):
    result = simulate(learner, environment)
    assert_allclose([result.regret[0, 0], result.state.runs.learner[0]], [regret, seen], rtol=1e-5)


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (Always(3), "does not exist"),
        (Always(-1), "does not exist"),
        (Always(1.0), "not the index of an arm"),
        (Always([0.0, 1.0, 0.0], cost=jnp.vdot), "both `cost` and `least_cost`"),
        (Always(0, cost=lambda losses, arm: losses[arm] ** 2), "not linear"),
        (Always(0, sees=lambda losses, arm: losses, loss_range=(0.3, 1)), "outside the range"),
    ],
)
def test_what_cannot_be_scored_is_refused(learner, message):
    with pytest.raises((ValueError, TypeError), match=message):
        simulate(learner, DRAWN)


def test_corral_refuses_a_base_that_it_could_not_feed():
    with pytest.raises(ValueError, match="only that arm's loss"):
        bandits.corral([Always(0, sees=lambda losses, arm: losses)], horizon=10)


@pytest.mark.parametrize("mode", [jax.grad, pytest.param(jax.jacfwd, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "arguments",
    [
        lambda h: (bandits.exp3(h), KNOWN),
        lambda h: (omd.hedge(0.1), environments.bernoulli(h * LOSSES)),
    ],
)
def test_a_derivative_through_random_draws_is_refused(arguments, mode):
    with pytest.raises(TypeError, match="differences over many runs"):
        jax.eval_shape(mode(lambda h: simulate(*arguments(h)).regret[0, 0]), 0.5)
