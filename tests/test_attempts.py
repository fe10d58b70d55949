"""Attempt, verify, repair. A CPU runs here what an accelerator would."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq
from scipy.special import softmax

import omdjax as omd
from omdjax.compiler.attempts import attempt
from omdjax.compiler.branching import iterate
from omdjax.compiler.deferred import defer
from omdjax.compiler.jaxprs import without_constants
from tests.tiers import tiers

pytestmark = pytest.mark.usefixtures("as_accelerator")

RNG = np.random.default_rng(0)
START = softmax(RNG.normal(size=(6, 200)), -1).astype(np.float32)
GRAD = RNG.normal(size=START.shape).astype(np.float32)
# The regularizer, its gradient, and the inverse of that.
MAPS = {
    "hedge": (omd.negative_entropy(), np.log, np.exp),
    "tsallis": (omd.tsallis(0.5), lambda x: -(x**-0.5), lambda t: t**-2.0),
    "euclidean": (omd.euclidean(), lambda x: x, lambda t: np.maximum(t, 0)),
}


def halved(x):
    return iterate(lambda x: jnp.where(x > 1, x / 2, x), lambda x: x > 1, x, usual=2)


def doubts_of(function, *arguments):
    closed = jax.make_jaxpr(function)(*arguments)
    inputs = [*closed.consts, *jax.tree.leaves(arguments)]
    return jax.jit(lambda inputs: attempt(without_constants(closed), inputs)[1])(inputs)


def exact_step(name, x, push):
    _, forward, backward = MAPS[name]

    def solve(theta):
        theta = theta - theta.max()
        ends = forward(np.array([0.5 / len(theta), 2.0]))
        return backward(theta + brentq(lambda c: backward(theta + c).sum() - 1, *ends, xtol=1e-15))

    return np.apply_along_axis(solve, -1, forward(np.float64(x)) - push)


def test_a_loop_that_outlasts_its_usual_passes_is_doubted_and_repaired():
    x = np.float32([0.5, 3, 100])
    assert_array_equal(doubts_of(halved, x), [[False, False, True]])
    assert_array_equal(jax.jit(lambda x: defer(halved, x))(x), [0.5, 0.75, 100 / 128])
    for axis in 0, -1:
        each = jax.vmap(lambda x: defer(halved, x), axis, axis)
        assert_array_equal(jax.jit(each)(np.diag(x)), np.diag([0.5, 0.75, 100 / 128]))


@pytest.mark.parametrize("name", tiers(MAPS, {"tsallis", "hedge"}))
def test_ordinary_steps_need_no_repair(name):
    optimizer = omd.mirror_descent(0.002, MAPS[name][0], omd.simplex())
    _, state = optimizer.update(GRAD, optimizer.init(START), START)
    doubts = doubts_of(optimizer.update, GRAD, state, state.point)
    assert bool(doubts) == (name != "hedge")
    assert not any(mask.any() for mask in doubts)


@pytest.mark.parametrize("name", tiers(MAPS, {"tsallis"}))
def test_a_tree_follows_edits_and_long_steps_and_keeps_failures_apart(name):
    optimizer = omd.mirror_descent(1.0, MAPS[name][0], omd.simplex())
    update, params = jax.jit(optimizer.update), {"a": START, "b": START[:2, :7] * 0 + 1 / 7}
    state = optimizer.init(params)
    for size in 1e-3, 1.0, 30.0, 1e-3:
        grads = {"a": size * GRAD, "b": size * GRAD[:2, :7]}
        params = jax.tree.map(lambda x: 0.7 * x + 0.3 / x.shape[-1], params)
        expected = jax.tree.map(lambda x, grad: exact_step(name, x, grad), params, grads)
        updates, state = update(grads, state, params)
        params = optax.apply_updates(params, updates)
        chex.assert_trees_all_close(params, expected, rtol=2e-4, atol=2e-7)

    grads["a"][1, 5], edited = np.nan, params | {"a": params["a"].at[2, 0].set(np.nan)}
    updates, failed = update(grads, state, edited)
    assert_array_equal(failed.failure["a"].ravel(), [0, 1, 2, 0, 0, 0])
    assert_array_equal(np.isnan(updates["a"]).all(-1), [0, 1, 1, 0, 0, 0])
    assert_allclose(failed.dual["a"][1:3], state.dual["a"][1:3], 1e-6)
    expected = exact_step(name, params["a"][3:], grads["a"][3:])
    assert_allclose(failed.point["a"][3:], expected, 2e-4, 2e-7)


def test_a_cold_solve():
    found = omd.euclidean().inverse_map(GRAD / 10, omd.simplex())
    assert_allclose(found, exact_step("euclidean", GRAD / 10, 0), atol=2e-7)


@pytest.mark.parametrize("rate", tiers([0.05, 20.0], {"20.0"}))
def test_stretches_of_rounds_are_exact_with_and_without_replays(rate):
    losses = RNG.random((100, 5)).astype(np.float32)
    x, incurred = np.full(5, 0.2), 0.0
    for loss in losses:
        incurred, x = incurred + loss @ x, exact_step("tsallis", x, rate * np.float64(loss))
    learner = omd.mirror_descent(rate, omd.tsallis(0.5), omd.simplex())

    def regret(losses):
        environment = omd.environments.sequence(losses)
        return omd.simulate(
            learner, environment, rounds=100, records=1, key=jax.random.key(0)
        ).regret

    assert_allclose(jax.jit(regret)(losses), [[incurred - losses.sum(0).min()]], 2e-4, 2e-4)


@pytest.mark.slow
def test_runs_do_not_depend_on_their_neighbours_or_on_the_stretches():
    def regret(runs, records):
        arms = omd.environments.bernoulli([0.1, 0.5, 0.6, 0.9])
        options = {"runs": runs, "records": records, "rounds": 600, "key": jax.random.key(0)}
        return omd.simulate(omd.bandits.tsallis_inf(), arms, **options).regret[:3, -1]

    assert_array_equal(regret(3, 100), regret(200, 2))
