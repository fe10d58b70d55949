"""What every regularizer must do."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import omdjax as omd
from tests.core import reference
from tests.core.table import ROWS
from tests.tiers import tiers

ONE_OF_EACH_GEOMETRY = {
    "negative_entropy",
    "soft_exploration",
    "p_norm",
    "von_neumann",
    "singular",
    "coupled",
}


def over(rows, quick=ONE_OF_EACH_GEOMETRY):
    return pytest.mark.parametrize("row", tiers(rows, quick, lambda row: row.name))


def natural_domain(row):
    """A domain that binds, and the reference step on it."""

    def simplex(theta):
        return reference.on_simplex(lambda x: row.gradient(x, row.h), theta)

    def ball(theta):
        return reference.on_ball(lambda x: row.gradient(x, row.h), theta, *row.support, 0.3, 1)

    return {
        "vector": (omd.simplex(), simplex),
        "hermitian": (omd.spectrahedron(), lambda t: reference.of_eigenvalues(simplex, t)),
        "singular": (omd.nuclear_ball(0.3), lambda t: reference.of_singular_values(ball, t)),
    }[row.kind]


@over(ROWS)
def test_route_and_maps(row):
    regularizer, x, y = row.regularizer, row.start(0), row.start(1)
    assert regularizer.route(x) == row.route
    theta = row.mirror_map(x)
    assert_allclose(regularizer.mirror_map(x), theta, rtol=1e-5, atol=1e-5)
    # The divergence is the integral of the change in the gradient along the segment.
    nodes, weights = np.polynomial.legendre.leggauss(40)
    rises = [row.mirror_map(y + (t + 1) / 2 * (x - y)) - row.mirror_map(y) for t in nodes]
    integral = sum(w * np.sum(rise * (x - y)) for w, rise in zip(weights / 2, rises, strict=True))
    assert_allclose(regularizer.divergence(x, y), integral, rtol=1e-4, atol=1e-5)
    slope = jax.jit(jax.grad(regularizer.value))(x)
    assert_allclose(slope, theta, rtol=1e-5, atol=1e-5)
    conjugate = np.sum(theta * x) - regularizer.value(x).item()
    assert_allclose(regularizer.conjugate(reference.f32(theta)), conjugate, rtol=1e-5, atol=1e-5)


@over(ROWS)
def test_optimizer_moves_the_dual_by_the_gradients(row):
    x, grads = row.start(), row.grads(3)
    last, state = reference.run(omd.mirror_descent(0.5, row.regularizer), x, grads)
    omd.check(state)
    assert_allclose(row.mirror_map(last), row.mirror_map(x) - 0.5 * grads.sum(0), 1e-4, 2e-5)


@over([row for row in ROWS if row.support])
def test_steps_on_a_domain_in_each_precision(row):
    domain, solve = natural_domain(row)
    x, grad = row.start(), 20 * row.grads(1)[0]
    step = jax.jit(lambda x, g: omd.mirror_step(x, g, 0.5, row.regularizer, domain))
    expected = solve(row.mirror_map(x) - 0.5 * grad.astype(float))
    assert_allclose(step(x, grad), expected, rtol=2e-5, atol=2e-6)
    with jax.enable_x64():
        assert_allclose(step(x.astype(float), grad.astype(float)), expected, 1e-10, 1e-12)


@over([row for row in ROWS if row.is_builtin and row.support], quick={"tsallis"})
def test_routes_agree(row):
    """A traced hyperparameter leaves only `jax.grad` to go by."""
    domain, _ = natural_domain(row)
    x, grads = row.start(), 20 * row.grads(4)

    def last(h):
        regularizer = row.make(h)
        assert regularizer.route(x) == (2 if isinstance(h, jax.Array) else row.route)
        return reference.run(omd.ftrl(0.3, regularizer, domain), x, grads)[0]

    assert_allclose(jax.jit(last)(row.h), last(row.h), rtol=1e-4, atol=2e-6)


@over(ROWS)
def test_a_failed_point_spoils_no_other_in_bfloat16(row):
    x = jnp.stack([row.start(0), row.start(1)]).astype(jnp.bfloat16)
    grads = jnp.asarray(row.grads(2), jnp.bfloat16).at[0, 0].set(jnp.nan)
    optimizer = omd.mirror_descent(0.5, row.regularizer)
    state = optimizer.init(x)
    updates, after = optimizer.update(grads, state, x)
    assert updates.dtype == jnp.bfloat16
    assert jnp.isnan(updates[0]).all()
    chex.assert_tree_all_finite(after)
    chex.assert_trees_all_equal_shapes_and_dtypes(state, after)
    chex.assert_trees_all_equal(state.dual[0], after.dual[0])
    theta = row.mirror_map(x[1]) - 0.5 * np.asarray(grads[1], float)
    assert_allclose(row.mirror_map(x[1] + updates[1]), theta, atol=0.03 * abs(theta).max())
    with pytest.raises(ValueError, match=r"params at point \(0,\).*gradient was NaN"):
        omd.check(after)


@over(ROWS, quick={"negative_entropy"})
def test_derivatives_match_differences(row, x64):
    """One path moves the rate, the gradients, the start and the hyperparameter together."""
    x, toward, grads = (np.asarray(a, float) for a in (row.start(0), row.start(1), row.grads(2)))
    domain = natural_domain(row)[0] if row.support else None
    weights = np.cos(np.arange(x.size)).reshape(x.shape)

    def loss(t):
        optimizer = omd.mirror_descent(2 + t, row.make(row.h * (1 + t / 5)), domain)
        last, _ = reference.run(optimizer, x + t * (toward - x), grads + t * grads[::-1])
        return jnp.sum(weights * last)

    both = jax.jit(jax.value_and_grad(loss))
    expected, _ = reference.differences(lambda t: both(t)[0], 0.1)
    assert_allclose(both(0.1)[1], expected, rtol=1e-6, atol=1e-9)


@over(ROWS)
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_lowers_for_accelerators(row, platform):
    domain = natural_domain(row)[0] if row.support else None
    optimizer, x = omd.mirror_descent(0.1, row.regularizer, domain), row.start()

    def step(x, grad):
        return optimizer.update(grad, optimizer.init(x), x)[0]

    text = jax.export.export(jax.jit(step), platforms=[platform])(x, x).mlir_module()
    assert "callback" not in text
    products = [line for line in text.splitlines() if "stablehlo.dot" in line]
    assert products or (row.kind == "vector" and row.route < 3)
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
