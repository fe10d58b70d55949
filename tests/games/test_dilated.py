"""Dilated regularizers, against a recursion in NumPy."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import omdjax as omd
from tests.core import reference
from tests.games.trees import LOCALS, Dilated, random_tree
from tests.tiers import tiers

TREE = random_tree(0, 9)
DOMAIN, START = TREE.domain, reference.f32(TREE.drawn(1))
WEIGHTS = np.linspace(0.5, 3, 9)
GRADS = reference.f32(np.random.default_rng(2).uniform(-0.5, 0.5, (3, TREE.size)))
ENTROPY = omd.dilated(omd.negative_entropy())
CLOSE = {"rtol": 3e-5, "atol": 1e-6}


def over(*names, quick=()):
    return pytest.mark.parametrize("name", tiers(names, quick))


def pair(name):
    return omd.dilated(LOCALS[name].regularizer, WEIGHTS), Dilated(TREE, LOCALS[name], WEIGHTS)


@over("own", *sorted(LOCALS.keys() - {"own"}), quick={"entropy"})
def test_the_maps_of_a_batch(name):
    regularizer, exact = pair(name)
    thetas, on_tree = 3 * GRADS[:2], regularizer.on(DOMAIN)
    expected = [exact.inverse(theta) for theta in thetas]
    assert_allclose(regularizer.inverse_map(thetas, DOMAIN), expected, **CLOSE)
    assert_allclose(on_tree.value(START), exact.value(TREE.drawn(1)), rtol=1e-5)
    assert_allclose(on_tree.mirror_map(START), exact.gradient(TREE.drawn(1)), atol=2e-5)


@over("tsallis", "entropy")
def test_the_conjugate_and_the_divergence(name):
    regularizer, exact = pair(name)
    x, y = exact.inverse(GRADS[0]), TREE.drawn(1)
    assert_allclose(regularizer.conjugate(GRADS[0], DOMAIN), GRADS[0] @ x - exact.value(x), 1e-5)
    expected = exact.value(x) - exact.value(y) - exact.gradient(y) @ (x - y)
    assert_allclose(regularizer.on(DOMAIN).divergence(x, y), expected, rtol=1e-4)
    loss = omd.layers.fenchel_young_loss(exact.gradient(y), x, regularizer, DOMAIN)
    assert_allclose(loss, expected, rtol=1e-4)


@over("tsallis", "entropy", "own", "fermi_dirac", "mean", "log_barrier", quick={"entropy"})
def test_optimism_and_the_magnet(name):
    regularizer, exact = pair(name)
    optimizer = omd.mirror_descent(0.4, regularizer, DOMAIN, optimistic=True, magnet=0.5)
    last, state = reference.run(optimizer, START, GRADS)
    omd.check(state)

    def step(x, grad):
        return exact.inverse((exact.gradient(x) - 0.4 * grad + 0.2 * exact.gradient(START)) / 1.2)

    anchor = TREE.drawn(1)
    for grad in GRADS:
        anchor = step(anchor, grad)
    assert_allclose(last, step(anchor, GRADS[-1]), **CLOSE)


@over("euclidean", "entropy", "own")
def test_ftrl(name):
    regularizer, exact = pair(name)
    last, _ = reference.run(omd.ftrl(2.0, regularizer, DOMAIN), START, GRADS)
    assert_allclose(last, exact.inverse(exact.gradient(TREE.drawn(1)) - 2 * GRADS.sum(0)), **CLOSE)


@over("euclidean", "entropy")
def test_how_to_act_is_remembered_where_the_strategy_no_longer_arrives(name):
    choices = [(parent, own) for _, parent, own in TREE.decisions() if len(own) > 1]
    cut, below = next((p, own) for p, own in choices if any(p in some for _, some in choices))
    optimizer = omd.mirror_descent(1.0, pair(name)[0], DOMAIN)
    push = np.eye(TREE.size, dtype=np.float32)[cut]
    away, state = reference.run(optimizer, START, 1024 * push[None])
    assert away[cut] < 1e-6
    back, _ = reference.run(optimizer, away, -1024 * push[None], state)
    assert_allclose(back[below] / back[cut], START[below] / START[cut], rtol=1e-4)


@pytest.mark.slow
def test_an_infinite_loss_rules_out_a_sequence_and_all_that_needs_it():
    tree = omd.treeplex([-1, 0, 0, 0, 1, 1, 2, 2], [0, 1, 2])
    grad = np.float32([0, 0, np.inf, 0, np.inf, np.inf, 0, 0])
    optimizer = omd.mirror_descent(1.0, ENTROPY, tree)
    last, state = reference.run(optimizer, ENTROPY.inverse_map(0 * np.ones(8), tree), grad[None])
    assert_array_equal(last, [1, 0, 0, 1, 0, 0, 0, 0])
    chex.assert_tree_all_finite(state)
    assert_array_equal(optimizer.step(np.float32([0, -99, -99, 0, 0, 0, 0, 0]), state)[0], last)
    assert np.isnan(optimizer.step(np.float32([0, 0, 0, np.inf, 0, 0, 0, 0]), state)[0]).all()


@pytest.mark.slow
def test_what_the_treeplex_ignores_costs_no_digits():
    matrix, _ = TREE.equations()
    grad = np.round(GRADS[0] * 64) / 64
    moved = reference.f32(grad + 2**14 * np.arange(len(matrix)) % 2**16 @ matrix)
    step = jax.jit(lambda grad: omd.mirror_step(START, grad, 1.0, ENTROPY, DOMAIN))
    assert_allclose(step(moved), step(grad), rtol=1e-6)


@over("entropy", "tsallis")
def test_a_failed_point_spoils_no_other_in_bfloat16(name):
    regularizer, exact = pair(name)
    x, grads = jnp.asarray([START] * 2, jnp.bfloat16), jnp.asarray(GRADS[:2], jnp.bfloat16)
    optimizer = omd.mirror_descent(1.0, regularizer, DOMAIN)
    point, state = optimizer.step(grads.at[0, 3].set(jnp.nan), optimizer.init(x))
    chex.assert_tree_all_finite(state)
    assert point.dtype == jnp.bfloat16 and jnp.isnan(point[0]).all()
    expected = exact.inverse(exact.gradient(TREE.drawn(1)) - GRADS[1])
    assert_allclose(np.asarray(point[1], float), expected, rtol=0.03)
    with pytest.raises(ValueError, match="gradient was NaN"):
        omd.check(state)


@over("entropy", "tsallis", "euclidean", "own", "mean")
def test_two_derivatives_match_differences(name, x64):
    """One path moves the start, the gradient, the weights and the hyperparameter together."""
    local = LOCALS[name]

    def loss(t):
        regularizer = omd.dilated(local.make(local.h * (1 + t / 5)), WEIGHTS ** (1 + t))
        start = (1 - t) * TREE.drawn(1) + t * TREE.drawn(2)
        grad = (4 + t) * GRADS[0].astype(float)
        return omd.mirror_step(start, grad, 1.0, regularizer, DOMAIN) @ TREE.drawn(3)

    found = jax.jit(lambda t: jax.jvp(jax.value_and_grad(loss), (t,), (1.0,)))
    first, second = reference.differences(lambda t: found(t)[0][0], 0.1, 1e-3)
    (_, reverse), (forward, bend) = found(0.1)
    assert_allclose([reverse, forward, bend], [first, first, second], rtol=1e-6, atol=1e-8)


@pytest.mark.long
@over("entropy", "euclidean")
def test_a_derivative_through_updates_that_underflow(name):
    def loss(rate, dtype):
        optimizer = omd.mirror_descent(rate, pair(name)[0], DOMAIN)
        grads = np.stack([400 * GRADS[0], GRADS[1], -399 * GRADS[0]]).astype(dtype)
        return reference.run(optimizer, START.astype(dtype), grads)[0] @ START.astype(dtype)

    with jax.enable_x64():
        expected = reference.differences(jax.jit(lambda r: loss(r, np.float64)), 1.0)[0]
    assert_allclose(jax.grad(loss)(1.0, np.float32), expected, rtol=2e-3, atol=1e-5)


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize("rate", [omd.rates.adahedge(), omd.rates.adagrad()])
def test_adaptive_rates_learn_at_any_scale(rate):
    losses = reference.f32(np.random.default_rng(3).normal(GRADS[0], 0.3, (2000, TREE.size)))
    optimizer = omd.ftrl(rate, ENTROPY, DOMAIN)

    def regret(scale):
        environment = omd.environments.sequence(scale * losses)
        result = omd.simulate(optimizer, environment, rounds=len(losses), key=jax.random.key(0))
        return result.regret[..., -1] / scale

    small, large = regret(2.0**-20), regret(2.0**20)
    assert_allclose(small, large, rtol=1e-3)
    assert small < 2 * np.sqrt(len(losses))


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer",
    [
        omd.mirror_adam(optax.linear_schedule(0.1, 0.0, 600), ENTROPY, DOMAIN),
        omd.ensemble(lambda rate: omd.mirror_descent(rate, ENTROPY, DOMAIN), [0.5, 1.0]),
    ],
    ids=["adam", "ensemble"],
)
def test_other_optimizers_reach_a_target(optimizer):
    def step(carry, _):
        x, state = carry
        updates, state = optimizer.update(x - reference.f32(TREE.drawn(4)), state, x)
        return (optax.apply_updates(x, updates), state), None

    (last, _), _ = jax.lax.scan(step, (START, optimizer.init(START)), length=600)
    assert_allclose(last, TREE.drawn(4), atol=2e-3)


@pytest.mark.slow
def test_minimize_and_its_derivative(x64):
    def nearest(t):
        target = TREE.drawn(4) + t * GRADS[0].astype(float)
        objective = lambda x: jnp.sum((x - target) ** 2)  # noqa: E731
        return omd.minimize(objective, TREE.drawn(1), ENTROPY, DOMAIN, tolerance=1e-12).point

    along = GRADS[0] - np.linalg.pinv(matrix := TREE.equations()[0]) @ matrix @ GRADS[0]
    point, change = jax.jvp(nearest, (0.01,), (1.0,))
    assert_allclose(point, TREE.drawn(4) + 0.01 * along, atol=1e-8)
    assert_allclose(change, along, atol=1e-6)


@pytest.mark.slow
def test_a_change_of_the_weights_is_followed():
    def make(scale):
        return omd.mirror_descent(1.0, omd.dilated(omd.negative_entropy(), scale * WEIGHTS), DOMAIN)

    x, state = make(1.0).step(GRADS[0], make(1.0).init(START))
    for scale in (1.001, 3.0):
        exact = Dilated(TREE, LOCALS["entropy"], scale * WEIGHTS)
        expected = exact.inverse(exact.gradient(np.asarray(x, float)) - GRADS[1])
        assert_allclose(make(scale).step(GRADS[1], state)[0], expected, **CLOSE)


@over("own", "entropy")
def test_the_accelerators_form_gives_the_same_step(name, as_accelerator):
    regularizer, exact = pair(name)
    step = jax.jit(lambda x, grad: omd.mirror_step(x, grad, 9.0, regularizer, DOMAIN))
    expected = exact.inverse(exact.gradient(TREE.drawn(1)) - 9 * GRADS[0])
    assert_allclose(step(START, GRADS[0]), expected, **CLOSE)
    assert jax.export.export(step, platforms=["cuda", "tpu"])(START, START).mlir_module()


def test_dilated_regularizers_scale_and_add():
    both = 2 * ENTROPY + omd.dilated(omd.euclidean()) / 4
    x = TREE.drawn(1)
    values = [Dilated(TREE, LOCALS[name]).value(x) for name in ("entropy", "euclidean")]
    assert_allclose(both.on(DOMAIN).value(x), 2 * values[0] + values[1] / 4, rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ENTROPY.inverse_map(START, omd.simplex()), "needs a treeplex"),
        (lambda: ENTROPY.value(START), r"\.on\(treeplex\)"),
        (lambda: omd.dilated(omd.p_norm(1.5)).project(START, DOMAIN), "separable"),
        (lambda: omd.dilated(omd.von_neumann()), "separable"),
        (lambda: omd.dilated(omd.euclidean(), [1, 2]).project(START, DOMAIN), "9 decision points"),
        (lambda: omd.dilated(omd.euclidean(), 0), "positive"),
        (lambda: omd.euclidean() + ENTROPY, r"dilated\(a \+ b\)"),
        (lambda: ENTROPY.project(-START, DOMAIN), "negative"),
        (lambda: omd.mirror_step(START, START, START, ENTROPY, DOMAIN), "per-coordinate"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
