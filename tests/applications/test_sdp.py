"""SDP feasibility on programs whose best slack is known by construction."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

from omdjax.applications import sdp_feasibility


def planted(best_slack, count=12, size=8, is_complex=False):
    """Constraints that a rank-one matrix meets with this slack, and whose mean allows no more."""
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(count, size, size)) + (
        1j * rng.normal(size=(count, size, size)) if is_complex else 0
    )
    matrices = (noise + noise.conj().mT) / size
    matrices[:, 0, 0] = 0
    weights = rng.dirichlet(np.ones(count))
    matrices -= np.tensordot(weights, matrices, 1) + np.diag(np.linspace(0, 0.5, size))
    rotation = np.linalg.qr(noise[0])[0]
    return rotation @ matrices @ rotation.conj().T + best_slack * np.eye(size)


def assert_feasible(result, constraints, bounds=0.0):
    density = np.asarray(result.density).astype(complex)
    assert result.feasible and not result.refuted
    assert np.trace(density).real == pytest.approx(1, abs=1e-6)
    assert np.linalg.eigvalsh(density)[0] > -1e-6
    slack = np.min(np.einsum("jab,ba->j", constraints, density).real - bounds)
    assert slack >= 0 and result.slack == pytest.approx(slack, rel=1e-2)


def assert_refuted(result, constraints, margin):
    weights = np.asarray(result.certificate, np.float64)
    assert result.refuted and not result.feasible
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1, abs=1e-6)
    assert np.linalg.eigvalsh(np.tensordot(weights, constraints, 1))[-1] < margin


@pytest.mark.first_is_quick
@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("margin", [0.05, 0.002])
def test_decides_both_ways_within_the_bound_on_rounds(margin, is_complex):
    for best_slack in (margin, -margin / 100):
        constraints = planted(best_slack, is_complex=is_complex)
        result = sdp_feasibility(constraints, margin)
        if best_slack > 0:
            assert_feasible(result, constraints)
        else:
            assert_refuted(result, constraints, margin)
        assert result.slack - 1e-6 <= best_slack <= result.slack_bound + 1e-6
        width = np.abs(np.linalg.eigvalsh(constraints)).max()
        assert int(result.rounds) <= 2.3 * width * (np.log(12 * 8) + 1) / margin + 8


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_any_scale(scale):
    constraints = scale * planted(0.02)
    assert_feasible(sdp_feasibility(constraints, 0.02 * scale), constraints)


@pytest.mark.slow
def test_float64_resolves_what_float32_refuses(x64):
    constraints = planted(0.02)
    with pytest.raises(ValueError, match="cannot resolve"):
        sdp_feasibility(constraints.astype(np.float32), 1e-9)
    assert_feasible(sdp_feasibility(constraints, 1e-9), constraints)


def test_bounds_sparse_matrices_and_hermitian_parts():
    constraints = np.array([[[1, 0], [0, 0]], [[0, 2], [0, 0]]])
    sparse = [scipy.sparse.csr_array(matrix) for matrix in constraints]
    assert_feasible(sdp_feasibility(sparse, 0.01, bounds=[0.8, 0.7]), constraints, [0.8, 0.7])
    # The off-diagonal entry is at most sqrt(0.8 * 0.2).
    assert sdp_feasibility(sparse, 0.01, bounds=[0.8, 0.85]).refuted


def test_zero_constraints_are_met():
    assert sdp_feasibility(np.zeros((1, 2, 2)), 0.1).feasible


@pytest.mark.slow
def test_batches():
    batch = jnp.stack([planted(0.05), planted(-0.05)])
    result = jax.vmap(lambda constraints: sdp_feasibility(constraints, 0.02))(batch)
    assert result.feasible.tolist() == [True, False]
    assert result.refuted.tolist() == [False, True]


@pytest.mark.slow
def test_running_out_of_rounds_is_never_an_answer():
    constraints = planted(1e-3)
    with pytest.raises(RuntimeError, match="max_rounds"):
        sdp_feasibility(constraints, 1e-3, max_rounds=8)
    result = jax.jit(lambda matrices: sdp_feasibility(matrices, 1e-3, max_rounds=8))(constraints)
    assert not result.feasible and not result.refuted


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"constraints": np.eye(2)}, "constraints"),
        ({"constraints": np.ones((1, 2, 3))}, "square"),
        ({"constraints": np.full((1, 2, 2), np.inf)}, "finite"),
        ({"bounds": [1, 2]}, "bounds"),
        ({"margin": 0}, "positive"),
        ({"margin": np.nan}, "positive"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        sdp_feasibility(**{"constraints": np.ones((3, 2, 2)), "margin": 0.1} | change)
