"""The matrix of a set of linear equations, dense or sparse, and its normal equations."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import lax
from jax.scipy.linalg import cho_solve

from omdjax.compiler import reductions
from omdjax.compiler.precision import at_full_precision, matmul
from omdjax.solvers import floats
from omdjax.solvers.floats import eps, lift

_GATHER_COST = 8  # An entry that is looked up costs about as much as this many in a product.


class Dense(NamedTuple):
    """A matrix A, [m, n]. Vectors may have leading axes."""

    entries: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entries.shape

    def to_scipy(self) -> Any:
        return scipy.sparse.csr_array(np.asarray(self.entries, np.float64))

    def map(self, function: Callable[[jax.Array], jax.Array]) -> "Dense":
        """With `function`, which keeps zeros, applied to each entry."""
        return Dense(function(self.entries))

    def row_entries(self) -> Any:
        return self.entries

    def scaled(self, factors: Any) -> "Dense":
        """With each row multiplied by its factor."""
        return Dense(self.entries * factors[:, None])

    def times(self, x: jax.Array) -> jax.Array:
        """`A @ x`."""
        return at_full_precision(jnp.inner, x, self.entries)

    def transposed_times(self, y: jax.Array) -> jax.Array:
        """`A.T @ y`."""
        return matmul(y, self.entries)

    def gram(self, weights: jax.Array) -> jax.Array:
        """`A @ diag(weights) @ A.T`."""
        weighted = lift(self.entries, weights[..., None]) * weights[..., None, :]
        if self.shape[0] <= 1:  # As a sum it fuses with its neighbours.
            return reductions.total(weighted * lift(self.entries, weighted))
        return self.times(weighted)

    def solver(self, weights: jax.Array) -> Callable[[jax.Array], jax.Array]:
        """Solves `gram(weights) @ y = r`."""
        return gram_solver(self, weights)


class _Lines(NamedTuple):
    """The rows of a sparse matrix, padded with zeros to one length."""

    indices: Any
    entries: Any

    @classmethod
    def of(cls, matrix: Any) -> "_Lines":
        matrix = scipy.sparse.csr_array(matrix)
        lengths = np.diff(matrix.indptr)
        filled = np.arange(lengths.max()) < lengths[:, None]
        lines = cls(np.zeros(filled.shape, np.int32), np.zeros(filled.shape))
        lines.indices[filled], lines.entries[filled] = matrix.indices, matrix.data
        return lines

    def times(self, x: jax.Array) -> jax.Array:
        picked = x.at[..., self.indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return jnp.sum(picked * lift(self.entries, picked), axis=-1)


class Sparse(NamedTuple):
    """The same as `Dense`, kept by rows and by columns so that products only gather."""

    rows: _Lines
    columns: _Lines

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows.entries), len(self.columns.entries)

    def to_scipy(self) -> Any:
        indices, entries = map(np.asarray, self.rows)
        rows = np.indices(indices.shape)[0]
        return scipy.sparse.csr_array(
            (entries.ravel(), (rows.ravel(), indices.ravel())), self.shape
        )

    def map(self, function: Callable[[jax.Array], jax.Array]) -> "Sparse":
        return Sparse(*(lines._replace(entries=function(lines.entries)) for lines in self))

    def row_entries(self) -> Any:
        return self.rows.entries

    def scaled(self, factors: Any) -> "Sparse":
        rows, columns = self
        return Sparse(
            rows._replace(entries=rows.entries * factors[:, None]),
            columns._replace(entries=columns.entries * factors[columns.indices]),
        )

    def times(self, x: jax.Array) -> jax.Array:
        return self.rows.times(x)

    def transposed_times(self, y: jax.Array) -> jax.Array:
        return self.columns.times(y)

    def gram(self, weights: jax.Array) -> jax.Array:
        order, (indices, entries) = self.shape[0], self.columns
        # The diagonal has the long sums, which a scatter would add up with more rounding.
        diagonal = self.map(jnp.square).times(weights)[..., None]
        first, second = np.triu_indices(indices.shape[1], 1)
        pairs = lift(entries[:, first] * entries[:, second], diagonal) * weights[..., None]
        half = jnp.zeros_like(diagonal, shape=(*weights.shape[:-1], order, order))
        half = half.at[..., indices[:, first], indices[:, second]].add(pairs)
        return half + half.mT + diagonal * lift(jnp.eye(order), half)

    def solver(self, weights: jax.Array) -> Callable[[jax.Array], jax.Array]:
        return gram_solver(self, weights)


Matrix = Dense | Sparse


def compressed(matrix: Any) -> Matrix:
    """A NumPy or SciPy matrix in the form whose products are quicker."""
    nonzero = matrix != 0
    fullest = (nonzero.sum(axis).max() / matrix.shape[axis] for axis in (0, 1))
    if 0 < max(fullest) <= 1 / _GATHER_COST:
        return Sparse(_Lines.of(matrix), _Lines.of(matrix.T))
    return Dense(matrix.toarray() if scipy.sparse.issparse(matrix) else matrix)


def gram_solver(matrix: Matrix, weights: jax.Array) -> Callable[[jax.Array], jax.Array]:
    """Solves `A @ diag(weights) @ A.T @ y = r`, where rows may be redundant."""
    rows, gram = matrix.shape[0], matrix.gram(weights)
    if rows <= 1:
        return lambda right: floats.divide_or_zero(right, gram[..., 0])
    diagonal = lax.stop_gradient(jnp.diagonal(gram, axis1=-2, axis2=-1))
    least = jnp.maximum(eps(gram) ** 4 * reductions.largest(diagonal), floats.tiny(gram) ** 0.75)
    scale = lax.rsqrt(jnp.maximum(diagonal, least))
    gram = gram * scale[..., None] * scale[..., None, :]
    ridge = 8 * rows**0.5 * eps(gram) * lift(jnp.eye(rows), gram)
    factor = jnp.linalg.cholesky(gram + ridge)

    def solve(right: jax.Array) -> jax.Array:
        right = (right * scale)[..., None]
        y = cho_solve((factor, True), right)
        y += cho_solve((factor, True), right - matmul(gram, y))  # Undoes the ridge's bias.
        return y[..., 0] * scale

    return solve
