"""Spectral sparsification of any sum of rank-one matrices."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.sparse

from omdjax.applications.sparsification.greedy import (
    MAX_RANK,
    blas_threads,
    check_eps,
    check_guarantee,
    choose_weights,
)
from omdjax.applications.sparsification.terms import Terms
from omdjax.inputs import as_array

MAX_ENTRIES = 2**27  # a gigabyte in float64


def sparsify_rank_one(vectors: Any, eps: float, *, progress: bool = True) -> np.ndarray | jax.Array:
    """Returns sparse weights that keep a sum of rank-one matrices to a factor `1 + eps`.

    With `M = sum_i v_i v_i^H`, the weights s satisfy `M <= sum_i s_i v_i v_i^H <= (1 + eps) M`,
    and O(rank / eps^2) of them are positive. For a design matrix, the rows with positive weight
    keep every least-squares residual to that factor. As in `sparsify`, the choice is
    not random, the guarantee is checked, and the work cannot be traced.

    Args:
        vectors: The real or complex vectors, `[count, dimension]`: a NumPy, JAX or SciPy sparse
            array, or nested lists. They need not span the space. The limits are 4,096 dimensions
            and 2**27 entries, zeros included.
        eps: The accuracy, a positive number. A larger one keeps fewer vectors.
        progress: Whether to show a progress bar on a terminal or in a notebook.

    Returns:
        The weights, `[count]`: a JAX array if `vectors` is one, and otherwise NumPy float64.

    Raises:
        ValueError: If `vectors` is not a finite matrix within the limits, or `eps` is not positive.

    Examples:
        >>> import numpy as np, omdjax as omd
        >>> vectors = np.random.default_rng(0).normal(size=(1000, 5))
        >>> weights = omd.sparsify_rank_one(vectors, eps=1.0)
        >>> bool(np.count_nonzero(weights) < 50)
        True

    References:
        Allen-Zhu, Liao and Orecchia, Spectral Sparsification and Regret Minimization Beyond Matrix
        Multiplicative Updates, 2015. https://arxiv.org/abs/1506.04838
    """
    eps = check_eps(eps)
    rows = _read_vectors(vectors)
    is_jax = isinstance(vectors, jax.Array)
    weights = np.zeros(len(rows), jnp.result_type(float) if is_jax else np.float64)
    nonzero = np.flatnonzero(rows.any(axis=1))
    if nonzero.size:
        with blas_threads(rows.shape[1]):
            terms = Terms(_whiten(rows[nonzero]))
            weights[nonzero] = choose_weights(terms, eps, progress)
            check_guarantee(terms, weights[nonzero], eps)
    return jnp.asarray(weights) if is_jax else weights


def _read_vectors(vectors: Any) -> np.ndarray:
    """Checks the vectors, and returns them dense and in double precision."""
    vectors = vectors if scipy.sparse.issparse(vectors) else as_array(vectors, "vectors")
    shape = vectors.shape
    if len(shape) != 2:
        raise ValueError(f"vectors must be a matrix with one vector in each row, got {shape}.")
    if shape[1] > MAX_RANK or shape[0] * shape[1] > MAX_ENTRIES:
        raise ValueError(
            f"vectors is too large: its shape is {shape}, and the limits are {MAX_RANK:,} columns "
            f"and {MAX_ENTRIES:,} entries. Blocks of rows can be sparsified separately."
        )
    rows = np.asarray(as_array(vectors))
    rows = rows.astype(np.complex128 if np.iscomplexobj(rows) else np.float64)
    if not np.all(np.isfinite(rows)):
        raise ValueError("vectors must be finite, but has a NaN or infinite entry.")
    return rows


def _whiten(rows: np.ndarray) -> np.ndarray:
    """Returns nonzero rows in coordinates of their span where their terms sum to the identity."""
    # Neither the units of a column nor the length of a row may decide the rank.
    rows = rows[:, rows.any(axis=0)]
    rows = rows / np.abs(rows).max(axis=0)
    lengths = np.abs(rows).max(axis=1)
    directions = scipy.linalg.orth(rows / lengths[:, None])
    # With sorted rows and pivoted columns, QR errs on each row only in proportion to its length.
    longest_first = np.argsort(-lengths, kind="stable")
    sorted_rows = (directions * lengths[:, None])[longest_first]
    whitened = scipy.linalg.qr(sorted_rows, mode="economic", pivoting=True)[0]
    return whitened[np.argsort(longest_first)]
