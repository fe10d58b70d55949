"""Spectral sparsification of a weighted graph."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from omdjax.applications.sparsification.greedy import (
    MAX_RANK,
    blas_threads,
    check_eps,
    check_guarantee,
    choose_weights,
)
from omdjax.applications.sparsification.terms import Terms
from omdjax.inputs import as_array, as_sparse


def sparsify(adjacency: Any, eps: float, *, progress: bool = True) -> Any:
    """Returns a reweighted subgraph whose Laplacian is within a factor `1 + eps` of the graph's.

    With L the graph's Laplacian and L' the result's, `L <= L' <= (1 + eps) L`, so every cut and
    every effective resistance is kept to that factor, with O(vertices / eps^2) edges. The choice
    is not random, and the guarantee is checked in float64 on the weights as returned. The work
    runs on the host, in time cubic in the number of vertices, and cannot be traced.

    Args:
        adjacency: A symmetric matrix of non-negative weights on at most 4,096 vertices: a NumPy,
            JAX or SciPy sparse array, or nested lists. The graph need not be connected.
            Self-loops play no part in a Laplacian, and are dropped.
        eps: The accuracy, a positive number. A larger one keeps fewer edges.
        progress: Whether to show a progress bar on a terminal or in a notebook.

    Returns:
        The subgraph's adjacency matrix, of the same kind and sparse format as `adjacency`.
        Floating weights keep their dtype, widened to at least float32.

    Raises:
        ValueError: If the matrix is not square, is too large, is asymmetric or has a negative or
            non-finite weight, or if `eps` is not positive.
        TypeError: If the weights are not real numbers.

    Examples:
        >>> import numpy as np, omdjax as omd
        >>> complete = 1 - np.eye(40)
        >>> subgraph = omd.sparsify(complete, eps=2.0)
        >>> bool(np.count_nonzero(subgraph) < np.count_nonzero(complete) / 3)
        True

    References:
        Allen-Zhu, Liao and Orecchia, Spectral Sparsification and Regret Minimization Beyond Matrix
        Multiplicative Updates, 2015. https://arxiv.org/abs/1506.04838
    """
    eps = check_eps(eps)
    matrix = adjacency if scipy.sparse.issparse(adjacency) else as_array(adjacency, "adjacency")
    edges = _read_edges(matrix)
    dtype = _result_dtype(adjacency, matrix.dtype)
    with blas_threads(edges.shape[0]):
        terms = Terms(_edge_vectors(edges))
        with np.errstate(over="ignore"):  # reported by the check
            weights = (edges.data * choose_weights(terms, eps, progress)).astype(dtype)
        check_guarantee(terms, weights / edges.data, eps)

    upper = scipy.sparse.csr_array((weights, edges.coords), shape=edges.shape)
    subgraph = upper + upper.T
    if scipy.sparse.issparse(adjacency):
        return type(adjacency)(subgraph)
    if isinstance(adjacency, jax.Array):
        return jnp.asarray(subgraph.toarray())
    return subgraph.toarray()


def _result_dtype(adjacency: Any, dtype: np.dtype) -> np.dtype:
    """Returns the floating dtype of the new weights."""
    if jnp.issubdtype(dtype, jnp.floating):
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return jnp.result_type(float) if isinstance(adjacency, jax.Array) else np.dtype(np.float64)


def _read_edges(matrix: Any) -> scipy.sparse.coo_array:
    """Checks an adjacency matrix, and returns its strict upper triangle in float64."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"adjacency must be a square matrix, got shape {matrix.shape}.")
    if matrix.shape[0] > MAX_RANK:
        raise ValueError(
            f"adjacency is too large: it has {matrix.shape[0]:,} vertices and the limit is "
            f"{MAX_RANK:,}, since time grows with their cube. Split the graph's edges into parts "
            "on fewer vertices, sparsify each and add the results."
        )
    weights = as_sparse(matrix, "adjacency")
    if not np.all(np.isfinite(weights.data)):
        raise ValueError("adjacency must be finite, but has a NaN or infinite weight.")
    if np.any(weights.data < 0):
        raise ValueError(
            f"adjacency has a negative weight, {weights.data.min():g}. Pass non-negative edge "
            "weights, not the Laplacian."
        )
    _check_symmetry(weights, matrix.dtype)
    edges = scipy.sparse.triu(weights + (weights.T - weights) / 2, k=1, format="coo")
    edges.eliminate_zeros()
    return edges


def _check_symmetry(weights: scipy.sparse.csr_array, dtype: np.dtype) -> None:
    """A kernel matrix is symmetric only up to rounding, which may have been in float32."""
    eps = float(jnp.finfo(dtype).eps) if jnp.issubdtype(dtype, jnp.floating) else 0.0
    gaps = scipy.sparse.coo_array(abs(weights - weights.T))
    if gaps.nnz == 0:
        return
    larger = weights.maximum(weights.T)
    # A small weight may be what is left of a sum of large terms.
    roots = np.sqrt(weights.max(axis=1).toarray().ravel())
    allowed = max(1e-5, 4 * eps) * larger[gaps.row, gaps.col]
    allowed += min(64 * eps, 1e-5) * roots[gaps.row] * roots[gaps.col]
    if np.any(gaps.data > allowed):
        raise ValueError(
            "adjacency must be symmetric. For a directed graph, pass adjacency + adjacency.T."
        )


def _edge_vectors(edges: scipy.sparse.coo_array) -> scipy.sparse.csr_array:
    """Returns the weighted edge vectors in a basis where their sum is well conditioned.

    A Laplacian loses its light edges to rounding when heavy ones share their vertices. So join
    clusters of vertices along the heaviest edges first, as Kruskal does, and at each join take as
    a basis vector the smaller cluster's indicator over the root of the joining weight. No edge
    that leaves that cluster is heavier, so all entries are at most 1 whatever the weights, and a
    vertex is in at most log2(vertices) such clusters, so the vectors stay sparse.
    """
    vertices = edges.shape[0]
    heaviest_first = np.argsort(-edges.data, kind="stable")
    ranks = np.argsort(heaviest_first) + 1.0
    ends = tuple(end.astype(np.int32) for end in edges.coords)  # SciPy 1.14 takes no others.
    forest = minimum_spanning_tree(scipy.sparse.csr_array((ranks, ends), edges.shape))
    joins = heaviest_first[np.sort(forest.data).astype(int) - 1]

    cluster = np.arange(vertices)
    indicators = np.zeros((vertices, len(joins)), np.int8)
    for column, edge in enumerate(joins):
        sides = [np.flatnonzero(cluster == cluster[end[edge]]) for end in ends]
        smaller, larger = sorted(sides, key=len)
        indicators[smaller, column] = 1
        cluster[smaller] = cluster[larger[0]]

    membership = scipy.sparse.csr_array(indicators)
    crossings = membership[edges.row] - membership[edges.col]
    roots = np.sqrt(edges.data)
    return scipy.sparse.csr_array(crossings * roots[:, None] / roots[joins])
