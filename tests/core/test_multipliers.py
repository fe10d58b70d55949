"""The quick steps on a simplex's multiplier keep their accuracy, and updates land exactly."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq

import omdjax as omd


@pytest.mark.first_is_quick
@pytest.mark.parametrize(("power", "total"), [(0.5, 1.0), (0.5, 1e-17), (2.0, 1.0), (4.0, 1e-3)])
def test_long_points_under_a_barrier(power, total):
    """The potential's gradient is `-x**-power`. Rows run from even to one large weight."""
    barrier = omd.Regularizer(lambda x: jnp.sum(x ** (1 - power)) / (power - 1))
    spreads = np.logspace(-2, 3 * power + 1, 40)[:, None] * total**-power
    costs = np.float32(spreads * np.random.default_rng(0).random((40, 500)) ** 0.3)
    costs -= costs.min(-1, keepdims=True)

    def weights(cost):
        def at(log_shift):
            return (cost + np.exp(log_shift)) ** (-1 / power)

        ends = -power * np.log([2 * total, total / 1000])
        return at(brentq(lambda s: at(s).sum() / total - 1, *ends, xtol=1e-14))

    expected = np.apply_along_axis(weights, -1, np.float64(costs))
    assert_allclose(barrier.inverse_map(-costs, omd.simplex(total)), expected, rtol=1e-5)


def test_a_projection_with_many_weights_near_zero_sums_to_one():
    y = np.float32(np.random.default_rng(0).normal(1e-3, 3e-3, (50, 1000)))
    ordered = np.sort(np.float64(y))[:, ::-1]
    level = np.max((ordered.cumsum(-1) - 1) / np.arange(1, 1001), -1, keepdims=True)
    found = np.float64(omd.euclidean().project(y, omd.simplex()))
    assert_allclose(found, np.maximum(y - level, 0), atol=3e-8)
    assert_allclose(found.sum(-1), 1, atol=2e-6)


def test_floors_that_use_up_the_mass():
    floor = np.float32(1 / 300 * (1 + 8e-7))
    found = omd.euclidean().inverse_map(np.linspace(0, 1, 300), omd.simplex(floor=floor))
    assert_allclose(found, floor, rtol=1e-4)


@pytest.mark.first_is_quick
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float16])
def test_the_parameters_become_the_stored_point_and_stay_within_their_bounds(dtype):
    rng, optimizer = (
        np.random.default_rng(0),
        omd.mirror_descent(1.0, omd.euclidean(), omd.box(-0.75, 1.0)),
    )
    params = jnp.asarray(rng.uniform(-0.75, 1, 20_000) * 10 ** rng.uniform(-3, 0, 20_000), dtype)
    state, update = optimizer.init(params), jax.jit(optimizer.update)
    for size in 0.01, 0.5, 3.0, 0.5:
        updates, state = update(
            jnp.asarray(rng.normal(0, size, params.shape), dtype), state, params
        )
        params = optax.apply_updates(params, updates)
        assert_array_equal(np.float32(params), np.float32(state.point))
        assert -0.75 <= float(params.min()) <= float(params.max()) <= 1


def test_a_forced_weight_counts_when_the_marginal_gradient_is_found():
    x, grad = np.full(5, 0.2), np.float32([-np.inf, 1e4, 1e4 + 1, 1e12, 1e12])
    found = omd.mirror_step(x, grad, 1.0, omd.negative_entropy(), omd.simplex(cap=0.5))
    assert_allclose(found, [0.5, 0.5 / (1 + np.exp(-1)), 0.5 / (1 + np.e), 0, 0], atol=1e-6)
