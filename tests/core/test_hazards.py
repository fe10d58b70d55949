"""Inputs on which hand-written updates lose weights or find the wrong root."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import omdjax as omd
from tests.core import reference
from tests.core.reference import f32, run, softmax

ENTROPY = omd.Regularizer(lambda x: jnp.sum(x * jnp.log(x)))
THIRDS = np.full(3, 1 / 3, np.float32)


def step(x, grad, regularizer, domain=None):
    return omd.mirror_step(f32(x), f32(grad), 1.0, regularizer, domain)


@pytest.mark.first_is_quick
@pytest.mark.parametrize("method", [omd.mirror_descent, omd.ftrl])
def test_a_weight_that_underflows_comes_back(method):
    optimizer = method(1.0, ENTROPY, omd.simplex())
    for drop in (20, 120, 1e4):
        low, state = run(optimizer, f32([0.5, 0.5]), f32([[0, drop]]))
        assert 0 < low[1] < 1e-7
        assert_allclose(run(optimizer, low, f32([[drop, 0]]), state)[0], 0.5, atol=1e-6)


def test_hidden_history_survives_a_change_of_route():
    x = f32([0.5, 0.5])
    low, state = run(omd.mirror_descent(1.0, 2.0 * ENTROPY, omd.simplex()), x, f32([[0, 400]]))

    def back(factor):
        optimizer = omd.mirror_descent(1.0, factor * omd.negative_entropy(), omd.simplex())
        return run(optimizer, low, f32([[400, 0]]), state)[0]

    assert_allclose(jax.jit(back)(2.0), x, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("losses", ["uniform", "bernoulli"])
@pytest.mark.parametrize("method", [omd.mirror_descent, omd.ftrl])
def test_a_million_hedge_rounds_follow_float64(losses, method):
    uniform = np.random.default_rng(0).random((1_000_000, 10), np.float32)
    grads = uniform if losses == "uniform" else f32(uniform < 0.5)
    optimizer, x = method(0.1, ENTROPY, omd.simplex()), np.full(10, 0.1, np.float32)

    def play(carry, grad):
        updates, state = optimizer.update(grad, carry[1], carry[0])
        return (carry[0] + updates, state), carry[0] + updates

    _, weights = jax.lax.scan(play, (x, optimizer.init(x)), grads)
    assert np.abs(weights - softmax(-0.1 * np.cumsum(grads, 0, float))).max() < 1e-3


def test_a_large_common_gradient_changes_nothing():
    nearest = step(THIRDS, [-1e6 - 0.25, -1e6, -1e6], omd.euclidean(), omd.simplex())
    assert_allclose(nearest, [0.5, 0.25, 0.25], rtol=1e-6)
    assert_allclose(
        step(THIRDS, [-1e3, -999, 0], ENTROPY, omd.simplex())[:2], softmax([1, 0]), 1e-6
    )
    assert_allclose(step(THIRDS, [1e30] * 3, ENTROPY, omd.simplex()), THIRDS, rtol=1e-6)


def test_a_capped_leader_does_not_blur_the_rest():
    capped = step(THIRDS, [-1e9, 0.3, 0.1], ENTROPY, omd.simplex(cap=0.5))
    assert_allclose(capped, [0.5, *softmax([-0.3, -0.1]) / 2], rtol=1e-6)


def test_unavailable_actions_and_zero_starts_give_exactly_zero():
    expected = [0, *softmax([-1, 0])]
    assert_allclose(step(THIRDS, [np.inf, 1, 0], ENTROPY, omd.simplex()), expected, rtol=1e-6)
    assert_allclose(step([0, 0.5, 0.5], [-1e20, 1, 0], ENTROPY, omd.simplex()), expected, 1e-6)
    last, _ = run(omd.hedge(1.0), THIRDS, f32([[np.inf, 0, 0], [-5, 1, 0]]))
    assert_allclose(last, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("regularizer", "gradient"),
    [
        (omd.log_barrier(), lambda x: -1 / x),
        (omd.tsallis(0.5), lambda x: -(x**-0.5)),
        (omd.tsallis(0.999), lambda x: -999 * x**-0.001),
        (omd.soft_exploration(0.05), lambda x: np.log(x) - 0.05 / x),
        (omd.soft_exploration(1e-30), lambda x: np.log(x) - 1e-30 / x),
    ],
)
def test_tiny_weights_keep_their_relative_accuracy(regularizer, gradient):
    cases = [
        (THIRDS, [-10, 0, 1]),  # With no domain this step has no solution.
        (THIRDS, [1e6, 0, 0.5]),  # An importance-weighted loss.
        (f32([1e-22, 0.5, 0.5]), [1, 0.5, 0]),  # Autodiff's second derivative overflows.
        (f32([1e-12, 1e-6, 1]), [0.3, -0.2, 0]),
    ]
    for x, grad in cases:
        expected = reference.on_simplex(gradient, gradient(x.astype(float)) - grad)
        assert_allclose(step(x, grad, regularizer, omd.simplex()), expected, 5e-5, 1e-37)


def test_a_mirror_map_that_overflows_under_autodiff():
    assert_allclose(
        step([1, -2], [0.5, 0.5], omd.hypentropy(1e-20)), [1, -2] * np.exp([-0.5, 0.5]), 1e-5
    )
    inverted = omd.Regularizer(lambda x: jnp.sum(jnp.log(1 / x)))
    assert_allclose(step([1e-20, 1], [1e20, 1], inverted), [5e-21, 0.5], rtol=1e-6)


def test_a_norm_at_the_origin():
    half_square = omd.Regularizer(lambda x: jnp.linalg.norm(x) ** 2 / 2)
    assert_allclose(step([0, 0], [1, 2], half_square), [-1, -2], rtol=1e-6)
    assert_array_equal(step([0, 0], [0, 0], half_square), 0)


@pytest.mark.slow
def test_a_traced_norm_at_the_origin():
    solve = jax.jit(lambda p: omd.p_norm(p).inverse_map(f32([[0, 0], [0, -2]])))
    for p in (1.5, 3.0):
        assert_allclose(solve(p), [[0, 0], [0, -2]], rtol=1e-5, atol=1e-30)


def test_a_high_norm_of_a_small_point():
    theta = np.array([3e-20, -1e-20])
    expected = np.sign(theta) * abs(theta) ** (1 / 9) * np.linalg.norm(theta, 10 / 9) ** (8 / 9)
    assert_allclose(step([0, 0], -theta, omd.p_norm(10)), expected, rtol=1e-5)


@pytest.mark.first_is_quick
@pytest.mark.parametrize("traced", [False, True])
def test_lp_barrier_at_one_is_the_limit_from_above(traced):
    def solve(p):
        return omd.lp_barrier(p).inverse_map(f32([[4, -2, -1], [4, -4, 1], [0.5, 0, -1]]))

    expected = [[0.75, 0, 0], [0.375, -0.375, 0], [0, 0, 0]]
    assert_allclose((jax.jit(solve) if traced else solve)(1.0), expected, atol=1e-6)


def test_a_barrier_step_to_the_rim_can_be_stepped_from():
    rim = step([0, 0], [3e20, -4e20], omd.lp_barrier(2))
    assert_allclose(rim, [-0.6, 0.8], rtol=1e-5)
    assert np.isfinite(step(rim, [0, 1], omd.lp_barrier(2))).all()


def test_a_step_with_no_solution_fails_alone():
    optimizer, x = omd.mirror_descent(1.0, omd.log_barrier()), np.full((2, 2), 0.5, np.float32)
    last, state = run(optimizer, x, f32([[[-10, 0], [2, 0]], [[0, 0], [0, 0]]]))
    assert_allclose(last, [[np.nan, np.nan], [0.25, 0.5]])
    with pytest.raises(ValueError, match="no solution"):
        omd.check(state)


@pytest.mark.first_is_quick
@pytest.mark.parametrize(
    "regularizer",
    [ENTROPY, omd.tsallis(0.5), omd.euclidean(), omd.Regularizer(lambda x: jnp.sum(x**1.5))],
)
def test_nan_is_seen_in_large_arrays(regularizer):
    """XLA's kernels for large maxima skip NaN."""
    grads = np.zeros((100, 1000), np.float32)
    grads[7, 123] = np.nan
    point = step(np.full_like(grads, 1e-3), grads, regularizer, omd.simplex())
    assert np.isnan(point[7]).all()
    assert_allclose(np.delete(point, 7, 0), 1e-3, rtol=1e-5)


@pytest.mark.first_is_quick
@pytest.mark.parametrize("n", [3, 100, 5000])
def test_a_nan_among_zeros_fails_the_step(n):
    grads = np.zeros((3, n), np.float32)
    grads[0, 0] = grads[1, -1] = np.nan
    optimizer = omd.mirror_descent(1.0, omd.euclidean(), omd.l2_ball())
    _, state = optimizer.step(grads, optimizer.init(np.zeros_like(grads)))
    assert state.failure.ravel().tolist() == [1, 1, 0]
    assert np.isfinite(state.dual).all()
