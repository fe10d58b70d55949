"""Potentials with no structure, judged by their conditions for optimality."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import omdjax as omd
from tests.core import reference
from tests.core.reference import f32, run

N = 30
RNG = np.random.default_rng(0)
ROOT = RNG.normal(size=(N, N)) * np.logspace(0, -1.5, N)
MATRIX = f32(ROOT @ ROOT.T / N + 1e-2 * np.eye(N))
QUADRATIC = omd.Regularizer(lambda x: x @ MATRIX @ x / 2)
SMOOTHED = omd.Regularizer(lambda x: jnp.sum(x * jnp.log(x)) + 5 * jnp.sum(jnp.diff(x) ** 2))
LOG_DET = omd.Regularizer(lambda x: -jnp.linalg.slogdet(x)[1], ndim=2)


def smoothed_gradient(x):
    return np.log(x) + 1 - 10 * np.diff(np.diff(x), prepend=0, append=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "domain", [omd.simplex(), omd.simplex(1, 0.01, 0.1), omd.box(-0.2, 0.3), omd.l2_ball(0.7)]
)
def test_a_quadratic_step_is_optimal(domain):
    scales = np.array([1e-3, 0.03, 1, 100])[:, None]
    thetas = f32(np.random.default_rng(1).normal(size=(4, N)) * scales)
    points = np.asarray(QUADRATIC.inverse_map(thetas, domain), float)
    assert_allclose(omd.euclidean().project(points, domain), points, atol=1e-6)
    slopes = points @ MATRIX - thetas
    gaps = np.sum(slopes * points, -1) - domain.linear_minimum(slopes)
    assert np.all(gaps < 2e-5 * (abs(thetas).max(-1) + abs(points @ MATRIX).max(-1)))


@pytest.mark.slow
def test_a_quadratic_step_on_equations_solves_the_linear_system():
    rows, theta = np.random.default_rng(1).normal(size=(3, N)), np.cos(np.arange(N))
    rows = np.concatenate([rows, rows[:1] + rows[1:2]])
    system = np.block([[MATRIX, rows[:3].T], [rows[:3], np.zeros((3, 3))]])
    expected = np.linalg.solve(system, [*theta, 1, 2, 3])[:N]
    point = QUADRATIC.inverse_map(theta, omd.affine(rows, [1, 2, 3, 3]))
    assert_allclose(point, expected, atol=1e-4 * abs(expected).max())


@pytest.mark.slow
def test_weights_of_many_sizes_and_one_that_comes_back():
    x, grad = np.full(8, 0.125, np.float32), f32([0, 3, 10, 20, 1, 0.5, 25, 2])
    optimizer = omd.mirror_descent(1.0, SMOOTHED, omd.simplex())
    point = np.asarray(optimizer.step(grad, optimizer.init(x), x)[0], float)
    assert np.ptp(smoothed_gradient(point) + grad) < 1e-4
    assert_allclose(point.sum(), 1, rtol=1e-6)
    assert_allclose(run(optimizer, x, np.stack([10 * grad, -10 * grad]))[0], x, rtol=1e-4)


@pytest.mark.slow
def test_a_potential_that_is_strictly_convex_only_on_the_domain():
    expected = np.array([0.1, 0.3, 0.6])
    point = omd.Regularizer(jax.nn.logsumexp).inverse_map(
        reference.softmax(expected), omd.simplex()
    )
    assert_allclose(point, expected, atol=1e-5)


@pytest.mark.slow
def test_a_stiff_potential_whose_terms_cancel():
    matrix = f32([[1031, -1030], [-1030, 1031]])
    pulls = f32(np.linspace(0.01, 2, 200))
    stiff = omd.Regularizer(lambda x: x @ matrix @ x / 2)
    points = stiff.inverse_map(np.stack([pulls, 0 * pulls], -1), omd.simplex())
    assert_allclose(points[:, 0], 0.5 + pulls / 4122, atol=3e-7)


@pytest.mark.slow
def test_a_hundred_thousand_coordinates():
    n = 100_000
    chain = omd.Regularizer(lambda x: x @ x / 2 + 5 * jnp.sum(jnp.diff(x) ** 2))
    theta = f32(np.random.default_rng(0).normal(size=n))
    bands = np.stack([np.full(n, -10.0), np.r_[11, np.full(n - 2, 21.0), 11]])
    assert_allclose(chain.inverse_map(theta), scipy.linalg.solveh_banded(bands, theta), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("domain", [None, omd.spectrahedron()])
def test_a_matrix_potential_as_written(domain):
    rng = np.random.default_rng(0)
    root = rng.normal(size=(5, 5))
    grad, x = f32(10 * root @ root.T + np.triu(root) - np.triu(root).T), f32(np.eye(5) / 5)
    theta = -5 * np.eye(5) - (grad + grad.T) / 2

    def spectrum(values):
        return -1 / values if domain is None else reference.on_simplex(lambda x: -1 / x, values)

    expected = reference.of_eigenvalues(spectrum, theta)
    assert_allclose(omd.mirror_step(x, grad, 1.0, LOG_DET, domain), expected, atol=1e-5)


def test_a_general_matrix_is_not_symmetrised():
    left = f32([[2, 1], [0, 1]])
    regularizer = omd.Regularizer(lambda x: jnp.sum((left @ x) ** 2) / 2, ndim=2)
    theta = f32([[1, 2], [-3, 0.5]])
    assert_allclose(regularizer.inverse_map(theta), np.linalg.solve(left.T @ left, theta), 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make", [lambda t: omd.simplex(1 + t, cap=0.5 + t), lambda t: omd.l2_ball(0.5 + t)]
)
def test_two_derivatives_on_a_face(make, x64):
    theta = np.array([2.0, 0.7, -1.0, 0.5, 0.4])

    def value(t):
        regularizer = omd.Regularizer(lambda x: (1 + t) * jax.nn.logsumexp(x) + x @ x / 2)
        return regularizer.inverse_map(theta * (1 + t * t), make(t)) @ jnp.arange(5.0)

    both = jax.jit(lambda t: jax.jvp(jax.value_and_grad(value), (t,), (1.0,)))
    expected = reference.differences(lambda t: both(t)[0][0], 0.1, 1e-3)
    assert_allclose(both(0.1)[1], expected, rtol=1e-5)


@pytest.mark.slow
def test_a_step_with_no_solution_is_reported():
    optimizer = omd.mirror_descent(
        1.0, omd.Regularizer(lambda x: jax.nn.softplus(x).sum() + jax.nn.logsumexp(x))
    )
    last, state = run(optimizer, np.zeros((2, 2), np.float32), f32([[[-5, 0], [0, 0]]]))
    assert_allclose(last, [[np.nan, np.nan], [0, 0]], atol=1e-6)
    with pytest.raises(ValueError, match=r"did not converge|no solution"):
        omd.check(state)
