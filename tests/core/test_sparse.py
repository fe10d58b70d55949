"""Affine domains whose matrix is mostly zeros."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose

import omdjax as omd
from tests.core import reference
from tests.core.reference import f32

ENTROPY = omd.negative_entropy()


def marginals(n):
    identity, ones = scipy.sparse.eye_array(n), np.ones((1, n))
    return scipy.sparse.vstack(
        [scipy.sparse.kron(identity, ones), scipy.sparse.kron(ones, identity)]
    )


def sinkhorn(plan, rows, columns):
    for _ in range(2000):
        plan = plan * (rows / plan.sum(-1))[..., None]
        plan = plan * (columns / plan.sum(-2))[..., None, :]
    return plan


def scattered(rng):
    """Rows and columns of unequal lengths, with signs, an empty column and a repeated row."""
    matrix = np.zeros((24, 80))
    for column in range(1, 80):
        matrix[column % 23, column] = rng.normal()
        matrix[(5 * column) % 23, column] += rng.normal() * (column % 3 == 0)
    matrix[23] = 2 * matrix[0]
    return matrix


@pytest.mark.first_is_quick
@pytest.mark.parametrize(("n", "form"), [(16, "toarray"), (200, "tocoo")])
def test_a_batch_of_transport_plans_is_sinkhorn_in_little_memory(n, form):
    rng = np.random.default_rng(n)
    rows, columns = rng.dirichlet(np.full(n, 3.0), 2)
    start, cost = f32(np.full((2, n, n), n**-2)), f32(5 * rng.random((2, n, n)))
    domain = omd.affine(getattr(marginals(n), form)(), [*rows, *columns], axis=(1, 2))
    step = jax.jit(lambda cost: omd.mirror_step(start, cost, 1.0, ENTROPY, domain))
    compiled = step.lower(cost).compile()
    assert_allclose(compiled(cost), sinkhorn(np.exp(-cost, dtype=float), rows, columns), rtol=2e-4)
    assert compiled.memory_analysis().temp_size_in_bytes < 64 * cost.nbytes


@pytest.mark.first_is_quick
@pytest.mark.parametrize("route", [1, 3])
def test_a_projection_solves_the_normal_equations(route):
    rng = np.random.default_rng(0)
    matrix, theta = scattered(rng), f32(rng.normal(size=(2, 80)))
    target = matrix @ rng.normal(size=80)
    coupling = np.eye(80) + (route == 3) / 80
    regularizer = (
        omd.Regularizer(lambda x: x @ f32(coupling) @ x / 2) if route == 3 else omd.euclidean()
    )
    point = regularizer.inverse_map(theta, omd.affine(scipy.sparse.csc_matrix(matrix), target))
    system = np.block([[coupling, matrix.T], [matrix, np.zeros((24, 24))]])
    expected = scipy.linalg.lstsq(system, np.c_[theta, [target] * 2].T)[0][:80].T
    assert_allclose(point, expected, atol=2e-5)


@pytest.mark.slow
def test_two_derivatives_with_the_domain_as_an_argument(x64):
    rng = np.random.default_rng(1)
    matrix, x, grad = scattered(rng), rng.uniform(0.5, 1, 80), rng.normal(size=80)
    domain = omd.affine(scipy.sparse.csr_array(matrix), matrix @ x)

    def loss(rate, domain):
        return jnp.sum(omd.mirror_step(x, grad, rate, ENTROPY, domain) ** 2)

    step = jax.jit(loss)
    both = jax.jit(lambda t, domain: jax.jvp(lambda t: jax.grad(loss)(t, domain), (t,), (1.0,)))
    expected = reference.differences(lambda rate: step(rate, domain), 0.3, h=1e-3)
    assert_allclose(both(0.3, domain), expected, rtol=1e-6)


def test_bad_sparse_equations_are_refused():
    with pytest.raises(ValueError, match="A must be finite"):
        omd.affine(marginals(16) * np.nan, np.ones(32))
    with pytest.raises(ValueError, match="contradict"):
        omd.affine(marginals(16), np.arange(32))
    with pytest.raises(ValueError, match="infeasible within the support"):
        ENTROPY.project(np.ones(256), omd.affine(marginals(16), -np.ones(32)))
