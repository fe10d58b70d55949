"""Spectral and singular-value regularizers: long runs, ties and complex input."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import omdjax as omd
from tests.core import reference
from tests.core.reference import f32, of_eigenvalues, of_singular_values, run, softmax


def hermitian(rng, *shape, complex=False):
    matrix = rng.normal(size=shape) + (1j * rng.normal(size=shape) if complex else 0)
    return (matrix + matrix.conj().mT) / 2


@pytest.mark.slow
@pytest.mark.parametrize(("n", "dtype"), [(4, np.float32), (16, np.float32), (12, np.complex64)])
def test_ten_thousand_rounds_match_the_exponential_of_the_sum(n, dtype):
    rng = np.random.default_rng(n)
    losses = hermitian(rng, 10_000, n, n, complex=dtype == np.complex64).astype(dtype) / n**0.5
    start = np.eye(n, dtype=dtype) / n
    last, _ = run(omd.matrix_multiplicative_weights(0.1), start, losses.astype(dtype))
    expected = scipy.linalg.expm(-0.1 * losses.sum(0, np.result_type(dtype, float)))
    assert_allclose(last, expected / np.trace(expected), atol=1e-3)
    assert_allclose(last, last.conj().T, atol=1e-7)
    assert_allclose(np.trace(last), 1, atol=1e-5)
    assert np.linalg.eigvalsh(last).min() > -1e-6


@pytest.mark.first_is_quick
@pytest.mark.parametrize("n", [3, 12])
def test_an_eigenvalue_that_underflows_comes_back_and_edits_count(n):
    rng = np.random.default_rng(0)
    start, direction = f32(np.eye(n) / n), np.linalg.qr(rng.normal(size=(n, n)))[0][:, 0]
    loss = f32(200 * np.outer(direction, direction))[None]
    optimizer = omd.matrix_multiplicative_weights(1.0)
    low, state = run(optimizer, start, loss)
    assert_allclose(run(optimizer, low / np.trace(low), -loss, state)[0], start, atol=1e-4)
    edited = f32(0.9 * low + 0.1 * start)
    assert_allclose(run(optimizer, edited, 0 * loss, state)[0], edited, atol=1e-6)
    again = omd.mirror_step(start, loss[0], 1.0, omd.von_neumann(), omd.spectrahedron())
    assert np.linalg.eigvalsh(np.asarray(again, float)).min() > 0


def test_a_step_takes_one_decomposition():
    optimizer, x = omd.mirror_descent(0.1, omd.log_det(), omd.spectrahedron()), jnp.eye(4) / 4
    text = jax.jit(optimizer.step).lower(x, optimizer.init(x)).compile().as_text()
    assert text.count('custom_call_target="lapack_') == 1


@pytest.mark.slow
def test_a_cap_and_a_batch_of_traces():
    rng, traces = np.random.default_rng(0), np.array([2.0, 1.5])
    theta = 3 * hermitian(rng, 2, 4, 4, complex=True)
    points = omd.von_neumann().inverse_map(theta, omd.spectrahedron(traces, cap=0.75))
    for point, matrix, trace in zip(points, theta, traces, strict=True):
        expected = of_eigenvalues(
            lambda t, trace=trace: reference.on_simplex(np.log, t, 0, 0.75, trace), matrix
        )
        assert_allclose(point, expected, atol=1e-5)


def tied(rng, values, columns=None):
    n = len(values)
    left = np.linalg.qr(rng.normal(size=(columns or n, n)))[0]
    right = left if columns is None else np.linalg.qr(rng.normal(size=(n, n)))[0]
    return (left * values) @ right.T


def l1_threshold(values):
    return reference.on_ball(lambda x: np.arcsinh(x / 0.5), values, -1e9, 1e9, 1.0, 1)


def dual_norm_gradient(values):
    return np.sign(values) * values**2 / np.linalg.norm(values, 3)


RNG = np.random.default_rng(0)
TIES = {
    "entropy": (omd.von_neumann(), omd.spectrahedron(), softmax, tied(RNG, [1, 1, 1, -0.5, 0, 0])),
    "capped": (
        omd.von_neumann(),
        omd.spectrahedron(cap=0.3),
        lambda t: reference.on_simplex(np.log, t, 0, 0.3),
        tied(RNG, [3, 3, 0, 0, 0 + 1e-9]),
    ),
    "one sum": (omd.spectral(omd.p_norm(1.5)), None, dual_norm_gradient, tied(RNG, [1, 1, -2])),
    "zero": (omd.singular(omd.hypentropy(0.5)), None, lambda s: np.sinh(s) / 2, np.zeros((2, 4))),
    "tall": (
        omd.singular(omd.hypentropy(0.5)),
        None,
        lambda s: np.sinh(s) / 2,
        tied(RNG, [1, 1, 0, 0, 2], 7),
    ),
    "ball": (omd.hypentropy(0.5), omd.nuclear_ball(), l1_threshold, tied(RNG, [2, 2, 0.1, 0], 5).T),
}


@pytest.mark.first_is_quick
@pytest.mark.parametrize("name", TIES)
def test_two_derivatives_at_ties(name, x64):
    regularizer, domain, function, theta = TIES[name]
    rng, is_square = np.random.default_rng(1), theta.shape[0] == theta.shape[1]
    direction = hermitian(rng, *theta.shape) if is_square else rng.normal(size=theta.shape)
    weights = rng.normal(size=theta.shape)
    lift = of_eigenvalues if is_square else of_singular_values

    def value(t):
        return jnp.sum(weights * regularizer.inverse_map(theta + t * direction, domain))

    first, second = jax.jit(lambda t: jax.jvp(jax.grad(value), (t,), (1.0,)))(0.0)
    expected = reference.differences(
        lambda t: np.sum(weights * lift(function, theta + t * direction)), 0.0, 2e-3
    )
    assert_allclose([first, second], expected, rtol=1e-5, atol=1e-6)


@pytest.mark.slow
def test_derivatives_in_the_start_at_the_identity(x64):
    rng = np.random.default_rng(0)
    direction, grad = hermitian(rng, 2, 3, 3, complex=True) / 5
    start = np.eye(3) / 3

    def entry(t):
        x = start.astype(complex) + t.astype(complex) * direction
        return omd.mirror_step(x, grad, 1.0, omd.log_det())[0, 1].real

    def by_hand(t):
        return np.linalg.inv(np.linalg.inv(start + t * direction) + grad)[0, 1].real

    found = jax.jit(lambda t: jax.jvp(jax.grad(entry), (t,), (1.0,)))(0.0)
    assert_allclose(found, reference.differences(by_hand, 0.0, 1e-3), rtol=1e-6)


def test_derivative_in_the_rate_at_and_near_zero():
    grad, regularizer = f32([[1, -2, 0.5], [0.3, 0, 1]]), omd.singular(omd.hypentropy(0.1))
    slope = jax.jit(jax.jacfwd(lambda rate: omd.mirror_step(0 * grad, grad, rate, regularizer)))
    for rate in (0.0, 1e-37, 1e-20):
        assert_allclose(slope(rate), -0.1 * grad, atol=1e-6)


def test_derivative_at_huge_eigenvalues():
    theta, direction = f32(np.diag([2.0**26, 2.0**26, 2.0**27])), f32(np.arange(9).reshape(3, 3))
    square = omd.spectral(omd.euclidean())
    _, change = jax.jvp(square.inverse_map, (theta,), (direction,))
    assert_allclose(change, (direction + direction.T) / 2, atol=1e-5)


def test_float32_derivative_at_nearly_equal_eigenvalues():
    rng = np.random.default_rng(0)
    direction = hermitian(rng, 4, 4)
    slope = jax.jit(
        lambda theta: jax.jvp(
            lambda t: omd.von_neumann().inverse_map(t, omd.spectrahedron()),
            (theta,),
            (f32(direction),),
        )[1]
    )
    for gap in (0, 1e-7, 1e-5, 1e-3, 1e-2):
        theta = f32(tied(rng, [0, gap, 2 * gap, -1]))
        expected, _ = reference.differences(
            lambda t, theta=theta: of_eigenvalues(softmax, theta + t * direction), 0.0
        )
        assert_allclose(slope(theta), expected, atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_log_det_follows_short_and_long_steps(dtype):
    """Short steps refine the last point by products, and long ones decompose."""
    rng, n = np.random.default_rng(0), 12
    sizes = np.array([1e-2, 0.3, 3.0])[:, None, None]
    losses = (sizes * hermitian(rng, 300, 3, n, n, complex=dtype == np.complex64)).astype(dtype)
    start = np.stack([2 * np.eye(n, dtype=dtype) / n] * 3)
    last, state = run(omd.mirror_descent(0.5, omd.log_det(), omd.spectrahedron(2.0)), start, losses)
    omd.check(state)
    for point, total in zip(last, losses.sum(0, np.result_type(dtype, float)), strict=True):
        expected = of_eigenvalues(
            lambda theta: reference.on_simplex(lambda x: -1 / x, theta, 0, 2, 2), -0.5 * total
        )
        assert_allclose(point, expected, atol=2e-5)
        assert np.linalg.eigvalsh(point).min() > 0


def test_log_det_on_the_cone_is_an_inverse_or_fails():
    x, grad = np.eye(12, dtype=np.float32), f32(hermitian(np.random.default_rng(0), 12, 12))
    grads = np.stack([grad / 100, grad / 10, grad])
    points = omd.mirror_step(np.stack([x] * 3), grads, 1.0, omd.log_det())
    assert_allclose(points[:2], np.linalg.inv(x + grads[:2].astype(float)), atol=3e-6)
    assert np.isnan(points[2]).all()
