"""Regret matching and counterfactual learners as optax transformations."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import omdjax as omd
from tests.core import reference
from tests.games.trees import matching, random_tree

LOSSES = np.random.default_rng(0).normal(size=(20, 2, 5))
START = np.float32([[0.2] * 5, [0.1, 0.1, 0.2, 0.2, 0.4]])
TREE = random_tree(0, 9)


@pytest.mark.first_is_quick
@pytest.mark.parametrize("optimistic", [True, False])
@pytest.mark.parametrize("plus", [True, False])
def test_updates_of_a_tree_of_batches(plus, optimistic):
    optimizer, losses = omd.regret_matching(plus, optimistic), reference.f32(LOSSES)
    last, state = reference.run(optimizer, {"a": START}, {"a": 2.0**-70 * losses})
    omd.check(state)
    for index, played in enumerate(START):
        memory, by_hand = {}, matching(plus, optimistic)
        for loss in LOSSES[:, index]:
            played = by_hand(memory, loss, played)
        assert_allclose(last["a"][index], played, atol=1e-5)


def test_equal_losses_and_a_large_offset_change_nothing():
    def step(losses):
        return omd.regret_matching().step(losses, omd.regret_matching().init(3 * START))[0]

    assert_allclose(step(np.full((2, 5), 0.1, np.float32)), START, rtol=1e-6)
    assert_allclose(step(LOSSES[0] + 1e9), step(LOSSES[0]), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("learner", [omd.regret_matching(), omd.hedge(0.5)], ids=["rm", "hedge"])
def test_a_failed_strategy_spoils_no_other_in_bfloat16(learner):
    optimizer = omd.games.counterfactual(learner, TREE.domain)
    x = jnp.asarray([TREE.drawn(1)] * 2, jnp.bfloat16)
    grad = jnp.asarray(np.random.default_rng(1).normal(size=TREE.size), jnp.bfloat16)
    grads, first = jnp.stack([grad * jnp.nan, grad]), optimizer.init(x)
    updates, state = optimizer.update(grads, first, x)
    chex.assert_tree_all_finite(state)
    chex.assert_trees_all_equal_shapes_and_dtypes(first, state)
    assert jnp.isnan(updates[0]).all()
    alone = optimizer.step(grad, optimizer.init(x[1]))[0]
    assert_allclose(np.float32(x[1] + updates[1]), np.float32(alone), atol=0.01)
    with pytest.raises(ValueError, match="gradient was NaN"):
        omd.check(state)


@pytest.mark.slow
@pytest.mark.parametrize(
    "learner", [omd.hedge(0.5, optimistic=True), omd.regret_matching(optimistic=True)]
)
def test_a_hint_of_zero_is_no_optimism(learner):
    plain = omd.hedge(0.5) if isinstance(learner, omd.Optimizer) else omd.regret_matching()
    x, grad = reference.f32(TREE.drawn(1)), reference.f32(TREE.drawn(2))
    hinted, expected = (
        (each := omd.games.counterfactual(local, TREE.domain)).step(grad, each.init(x), hint=0 * x)
        for local in (learner, plain)
    )
    assert_allclose(hinted[0], expected[0], atol=1e-6)


@pytest.mark.slow
def test_the_regret_bounds_hold_in_simulations():
    """Blackwell's bound, and its sum over the decision points."""
    losses = np.random.default_rng(2).uniform(size=(2000, TREE.size))
    losses[:, ::2] *= 0.6
    environment, key = omd.environments.sequence(losses), jax.random.key(0)
    flat = omd.simulate(omd.regret_matching(), environment, rounds=2000, key=key)
    assert flat.regret[..., -1] <= np.sqrt(TREE.size * 2000)
    learner = omd.games.counterfactual(omd.regret_matching(), TREE.domain)
    regret = omd.simulate(learner, environment, rounds=2000, key=key).regret[..., -1]
    idle = losses.sum(0) @ TREE.strategy(np.ones(TREE.size)) - TREE.least(losses.sum(0))
    assert regret <= len(TREE.parents) * np.sqrt(2000) < idle


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: omd.regret_matching(1.0), TypeError, "plus"),
        (lambda: omd.regret_matching().init(-START), ValueError, "probabilities"),
        (lambda: omd.regret_matching().update(START, None), ValueError, "needs the parameters"),
        (lambda: omd.games.counterfactual(omd.hedge(1)).init(START), ValueError, "domain="),
        (
            lambda: omd.games.counterfactual(omd.mirror_descent(1, omd.euclidean(), omd.box(0, 1))),
            ValueError,
            "simplex",
        ),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
