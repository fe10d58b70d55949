"""Exact projections on every vector domain, for gradients of every size."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose

import omdjax as omd
from omdjax.domains.vector import Ball
from tests.core import reference
from tests.core.reference import f32
from tests.core.table import ROWS
from tests.tiers import tiers

BY_NAME = {row.name: row for row in ROWS}
CAPS = np.array([0.1, 0.2, 0.5, 0.6, 0.3])

# Each domain, and its reference for a gradient, a dual point and a support.
DOMAINS = {
    "simplex": (omd.simplex(2.0), lambda g, t, s: reference.on_simplex(g, t, 0, 2, 2)),
    "capped": (
        omd.simplex(1.0, 0.05, CAPS),
        lambda g, t, s: reference.on_simplex(g, t, 0.05, CAPS),
    ),
    "box": (omd.box(0.1, CAPS), lambda g, t, s: reference.on_box(g, t, 0.1, CAPS)),
    "l1_ball": (omd.l1_ball(0.9), lambda g, t, s: reference.on_ball(g, t, *s, 0.9, 1)),
    "l2_ball": (omd.l2_ball(0.5), lambda g, t, s: reference.on_ball(g, t, *s, 0.5, 2)),
}


@pytest.mark.parametrize("domain", DOMAINS)
@pytest.mark.parametrize(
    "name",
    tiers(["euclidean", "negative_entropy", "tsallis", "hypentropy", "weighted"], {"tsallis"}),
)
def test_steps_are_exact_at_every_scale(name, domain):
    row, (domain, solve) = BY_NAME[name], DOMAINS[domain]
    scales = np.array([1e-30, 1e-3, 1, 10, 1e4, 1e30])[:, None]
    x, grads = row.start(), f32(np.random.default_rng(0).normal(size=(6, 5)) * scales)
    points = omd.mirror_step(np.stack([x] * 6), grads, 1.0, row.regularizer, domain)
    for point, grad in zip(points, grads.astype(float), strict=True):
        expected = solve(row.mirror_map, row.mirror_map(x) - grad, row.support)
        if abs(grad).max() < 1e9:
            assert_allclose(point, expected, rtol=1e-4, atol=2e-6)
        elif row.support[0] < 0 or not isinstance(domain, Ball):
            # Float64 cannot resolve this one, but its answer minimises the linear term.
            assert_allclose(grad @ point, domain.linear_minimum(grad), rtol=1e-5)
        else:
            assert np.isfinite(point).all()


@pytest.mark.first_is_quick
@pytest.mark.parametrize("domain", ["simplex", "l1_ball", "l2_ball"])
@pytest.mark.parametrize("name", ["lp_barrier", "p_norm"])
def test_a_function_of_one_sum_on_a_domain(name, domain):
    row = BY_NAME[name]
    x, grad = row.start(), f32([-3, 2, 0.5, -1, 4])
    make = {"simplex": omd.simplex, "l1_ball": omd.l1_ball, "l2_ball": omd.l2_ball}[domain]
    point = np.asarray(omd.mirror_step(x, grad, 1.0, row.regularizer, make(0.4)), float)
    # Optimality: no point of the domain lies further along the objective's gradient.
    slope = row.mirror_map(point) - row.mirror_map(x) + grad
    assert_allclose(slope @ point, make(0.4).linear_minimum(slope), atol=1e-4)
    assert_allclose(np.linalg.norm(point, 2 if domain == "l2_ball" else 1), 0.4, rtol=1e-5)


def test_a_sum_that_jumps_between_floats_is_still_met():
    quartic = omd.Regularizer(lambda x: jnp.sum(x**4) / 4)
    point = quartic.inverse_map(f32([0.999**3, 0.0, -1.0]), omd.simplex())
    assert_allclose(point.sum(), 1, rtol=1e-6)
    assert_allclose(point, [0.999, 0.001, 0], atol=1e-3)


def test_per_coordinate_rates_weigh_the_potential():
    row, rates = BY_NAME["log_barrier"], np.array([0.1, 3.0, 0.0, 1.0, 0.5])
    x, grad = row.start(), f32([1, -2, 5, 0.5, 3])
    expected = reference.on_simplex(row.mirror_map, row.mirror_map(x) - rates * grad, rates=rates)
    assert_allclose(omd.mirror_step(x, grad, rates, row.regularizer, omd.simplex()), expected, 1e-5)


def marginals(n):
    return np.concatenate([np.kron(np.eye(n), np.ones(n)), np.kron(np.ones(n), np.eye(n))])


@pytest.mark.parametrize("scale", [1, 30])
def test_entropy_on_a_transport_polytope_is_sinkhorn(scale):
    rng = np.random.default_rng(0)
    rows, columns, cost = *rng.dirichlet(np.ones(6), 2), f32(scale * rng.random((6, 6)))
    plan = np.exp(-cost.astype(float))
    for _ in range(20_000):
        plan *= (rows / plan.sum(1))[:, None]
        plan *= columns / plan.sum(0)
    domain = omd.affine(scipy.sparse.csr_array(marginals(6)), f32([*rows, *columns]), axis=None)
    point = omd.mirror_step(np.full((6, 6), 1 / 36), cost, 1.0, omd.negative_entropy(), domain)
    assert_allclose(point, plan, rtol=2e-4, atol=1e-7)


@pytest.mark.first_is_quick
@pytest.mark.parametrize("name", ["euclidean", "log_barrier", "soft_exploration", "p_norm"])
def test_affine_steps_are_stationary(name):
    row, matrix = BY_NAME[name], np.array([[1, 1, 1, 1, 1], [1, 2, 0, 0, -1], [2, 3, 1, 1, 0]])
    x, grad = row.start(), f32([-30, 2, 0.5, -1, 4])
    domain = omd.affine(matrix, [1, 0.2, 1.2])
    point = np.asarray(omd.mirror_step(x, grad, 1.0, row.regularizer, domain), float)
    assert_allclose(matrix @ point, [1, 0.2, 1.2], atol=1e-6 * (1 + abs(point).sum()))
    slope = row.mirror_map(point) - row.mirror_map(x) + grad
    assert_allclose(scipy.linalg.null_space(matrix).T @ slope, 0, atol=3e-4)


@pytest.mark.first_is_quick
@pytest.mark.parametrize(
    "make",
    [
        lambda t: omd.simplex(1 + t, 0.02 + t / 10, 0.4 + t),
        lambda t: omd.box(t, 0.3 + t * t),
        lambda t: omd.l1_ball(0.5 + t),
        lambda t: omd.l2_ball(0.3 + t),
        lambda t: omd.affine(
            jnp.array([[1, 1, 1, 1, 1], [1, t, 0, 2, 0]]), jnp.array([1, 0.5 + t])
        ),
    ],
    ids=["simplex", "box", "l1_ball", "l2_ball", "affine"],
)
def test_two_derivatives_in_the_bounds(make, x64):
    x, grad = np.full(5, 0.2), np.array([-3.0, 2.0, 0.5, -1.0, 0.1])

    def point(t):
        return omd.mirror_step(x, grad, 1 + t, omd.hypentropy(0.2), make(t))

    def slope(t):
        return jax.jacrev(point)(t), point(t)

    derivatives = jax.jit(lambda t: jax.jvp(slope, (t,), (1.0,)))
    first, second = reference.differences(lambda t: derivatives(t)[0][1], 0.05)
    (reverse, _), (curvature, forward) = derivatives(0.05)
    assert_allclose([reverse, forward], [first, first], rtol=1e-7, atol=1e-9)
    assert_allclose(curvature, second, rtol=1e-4, atol=1e-5)


def test_balls_never_share_compiled_code():
    assert jax.tree.structure(omd.l1_ball()) != jax.tree.structure(omd.l2_ball())


@pytest.mark.first_is_quick
@pytest.mark.parametrize("n", [7, 300])
def test_the_least_loss_under_a_cap_fills_the_cheapest_first(n):
    rng = np.random.default_rng(n)
    spread = rng.normal(size=(20, n)) * 10.0 ** rng.integers(-20, 20, (20, n))
    losses = f32(np.r_[rng.normal(size=(20, n)), rng.integers(-2, 3, (20, n)), spread])
    cap = 2.5 / n
    weights = np.clip(1 - cap * np.arange(n), 0, cap)
    least = omd.simplex(cap=cap).linear_minimum(losses)
    assert_allclose(least, np.sort(losses).astype(float) @ weights, rtol=1e-5, atol=1e-6)


@pytest.mark.first_is_quick
@pytest.mark.parametrize("name", ["euclidean", "negative_entropy", "log_barrier"])
def test_many_weights_on_their_cap(name):
    row, rng = BY_NAME[name], np.random.default_rng(0)
    x = f32(rng.dirichlet(np.ones(60), 4))
    grads = f32(rng.normal(size=(4, 60)) * [[1e-2], [1], [1e2], [1e5]])
    points = omd.mirror_step(x, grads, 1.0, row.regularizer, omd.simplex(cap=0.045))
    for point, theta in zip(points, row.mirror_map(x) - grads, strict=True):
        expected = reference.on_simplex(row.mirror_map, theta, 0, 0.045)
        assert_allclose(point, expected, rtol=1e-4, atol=1e-7)
