"""Derivatives of an answer, against differences of independent solves or a closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import omdjax as omd
from tests.minimization.cases import ENTROPY, EUCLIDEAN, SIMPLEX, best_weights, even
from tests.tiers import slow

RNG = np.random.default_rng(0)
TABLE, TARGET, DRIFT = RNG.normal(size=(9, 6)), 0.3 * RNG.normal(size=6), RNG.normal(size=6)


def misfit(x, t):
    return ((TABLE @ (x - TARGET - t * DRIFT)) ** 2).sum()


def slope(function, at, step=1e-3):
    return (function(at + step) - function(at - step)) / (2 * step)


def test_on_a_face_of_a_simplex_that_moves():
    def solve(t):
        found = omd.minimize(lambda x: misfit(x, t), even(6), ENTROPY, omd.simplex(1 + t))
        return jnp.append(found.point, found.value)

    def expected(t):
        point = best_weights(lambda x: misfit(x, t), 6, total=1 + t, cap=2)
        return np.append(point, misfit(point, t))

    assert 1 < np.sum(expected(0.1)[:6] > 1e-9) < 6
    assert_allclose(jax.jit(jax.jacrev(solve))(0.1), slope(expected, 0.1), rtol=1e-3, atol=1e-4)


@slow
def test_two_derivatives_of_weights_of_all_sizes(x64):
    costs = np.array([0, 0.02, 0.05, 0.5, 1, 3])

    def weight(scale):
        def objective(x):
            return scale * costs @ x + x @ jnp.log(x)

        return omd.minimize(objective, even(6), ENTROPY, SIMPLEX).point[2]

    first = jax.jit(jax.jacfwd(weight))
    assert first(40.0) == pytest.approx(slope(lambda s: softmax(-s * costs)[2], 40.0), rel=1e-6)
    assert jax.jit(jax.grad(first))(40.0) == pytest.approx(float(slope(first, 40.0)), rel=1e-5)


@slow
def test_in_the_strength_of_an_l1_penalty_under_vmap():
    def solve(l1):
        found = omd.minimize(lambda x: jnp.sum((x - TARGET) ** 2) / 2, 0 * TARGET, EUCLIDEAN, l1=l1)
        return jnp.append(found.point, found.value)

    strengths = np.float32([0.1, 0.4])
    for l1, found in zip(strengths, jax.vmap(jax.jacfwd(solve))(strengths), strict=True):
        sizes = (abs(TARGET) - l1).clip(0)
        assert_allclose(found, np.append(-np.sign(TARGET * sizes), sizes.sum()), atol=1e-5)


@slow
def test_at_a_complex_answer_of_low_rank(x64):
    parts = np.random.default_rng(1).normal(size=(2, 2, 4, 4))
    target, drift = (a + a.conj().T for a in 0.2 * (parts[0] + 1j * parts[1]))

    def solve(t):
        def objective(x):
            miss = x - target - t.astype(complex) * drift
            return jnp.vdot(miss, miss).real

        start = np.eye(4, dtype=complex) / 4
        return omd.minimize(objective, start, omd.von_neumann(), omd.spectrahedron()).point

    def expected(t):
        values, vectors = np.linalg.eigh(target + t * drift)
        levels = (np.cumsum(values[::-1]) - 1) / np.arange(1, 5)
        return (vectors * (values - levels.max()).clip(0)) @ vectors.conj().T

    assert np.linalg.matrix_rank(expected(0.1), 1e-9) == 2
    found = jax.jit(jax.grad(lambda t: solve(t)[0, 1].imag))(0.1)
    assert found == pytest.approx(slope(expected, 0.1, 1e-5)[0, 1].imag, rel=1e-3)


@slow
def test_on_the_rim_of_a_barrier(x64):
    def solve(t):
        costs = TARGET + t * DRIFT
        return omd.minimize(lambda x: costs @ x, 0 * TARGET, omd.lp_barrier(1.5)).point

    def expected(t):
        costs = TARGET + t * DRIFT
        return -np.sign(costs) * (costs / np.linalg.norm(costs, 3)) ** 2

    assert_allclose(jax.jit(jax.jacfwd(solve))(0.1), slope(expected, 0.1, 1e-5), atol=1e-4)


@slow
def test_the_value_needs_no_unique_answer():
    def value(target):
        return omd.minimize(lambda x: (x[0] + x[1] - target) ** 2, even(3), ENTROPY, SIMPLEX).value

    assert jax.grad(value)(1.5) == pytest.approx(1.0, rel=1e-4)


@slow
def test_memory_does_not_depend_on_the_steps():
    def memory(steps):
        def first(t):
            return omd.minimize(lambda x: misfit(x, t), even(6), EUCLIDEAN, max_steps=steps).point[
                0
            ]

        return jax.jit(jax.grad(first)).lower(0.1).compile().memory_analysis().temp_size_in_bytes

    assert memory(10**6) == memory(100)
