"""Domains given by linear equations."""

import dataclasses
import functools
import pickle
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from omdjax.domains.base import Domain, empty
from omdjax.domains.layout import Axis, Layout, as_axis
from omdjax.inputs import as_array, as_sparse, checked, is_concrete
from omdjax.records import static
from omdjax.solvers.affine import on_affine
from omdjax.solvers.box import Problem, Solution
from omdjax.solvers.equations import Dense, Matrix, compressed, gram_solver

_ROUNDING = 1e-5  # Redundant rows may disagree by this much, as sums of float32 data do.


class Affine(Domain):
    matrix: Matrix
    target: Any
    axis: Axis = static(default=-1)

    is_flat = takes_coupled = True

    def batch_axes(self) -> Any:
        return Affine(cast(Matrix, None), 0, self.axis)

    def fit(self, layout: Layout) -> Self:
        if self.matrix.shape[1] != layout.size or self.target.shape[:-1] not in (
            (),
            layout.batch_shape,
        ):
            raise ValueError(
                f"affine(A, b) has A of shape {self.matrix.shape} and b of shape"
                f" {self.target.shape}, but there are {layout.batch_shape} points of length"
                f" {layout.size}. Give A a column for each coordinate, or set axis=."
            )
        padding = (1,) * (len(layout.batch_shape) + 1 - self.target.ndim)
        factors = _unit_factors(self.matrix.row_entries())  # An equation's units mean nothing.
        target = self.target.reshape(padding + self.target.shape)
        target = target * factors.reshape((1,) * (target.ndim - 1) + (-1,))
        matrix = self.matrix.scaled(factors)
        if isinstance(matrix, Dense) and is_concrete(matrix):
            matrix = compressed(np.asarray(matrix.entries))
        return dataclasses.replace(self, matrix=matrix, target=target)

    def check(self, size: int, lower: float, upper: float) -> None:
        bounded = np.isfinite([lower, upper]).any() and self.target.size == self.matrix.shape[0]
        if bounded and _is_infeasible(pickle.dumps((self.matrix, self.target)), lower, upper):
            raise empty("affine(A, b) is infeasible within the support", lower, upper)

    def maximize(self, problem: Problem) -> Solution:
        return on_affine(problem.within(self.bounds()), self.matrix, self.target)

    def ignored_part(self, grad: jax.Array, weights: jax.Array) -> jax.Array:
        multipliers = gram_solver(self.matrix, weights)(self.matrix.times(weights * grad))
        return self.matrix.transposed_times(multipliers)

    def equations(self, x: jax.Array) -> jax.Array:
        return self.matrix.times(x) - self.target


def _unit_factors(rows: Any) -> Any:
    """The powers of two that bring each row's largest entry near 1, and so round nothing."""
    xp: Any = np if is_concrete(rows) else jnp
    sizes = xp.abs(rows if xp is np else jax.lax.stop_gradient(rows)).max(axis=1)
    return 2.0 ** -xp.round(xp.log2(xp.where(sizes > 0, sizes, 1.0)))


@functools.lru_cache(maxsize=4)
def _is_infeasible(equations: bytes, lower: float, upper: float) -> bool:
    """The equations come pickled, so that they can be the cache's key."""
    from scipy.optimize import linprog  # Slow to import, and only needed here.

    matrix, target = pickle.loads(equations)
    a, b = matrix.to_scipy(), np.asarray(target, np.float64).ravel()
    # The solver's tolerances are absolute, and it drops small entries, so the units must be even.
    units = _unit_factors(abs(a).max(axis=0).toarray().reshape(-1, 1))
    a, size = a * units, np.abs(b).max() or 1.0
    if np.any((abs(a.data) < 1e-8) & (a.data != 0)):
        return False
    bounds = np.outer(1 / (units * size), [lower, upper])
    options = {"time_limit": 1.0}  # A larger problem reports its failure from the step.
    result = linprog(np.zeros(a.shape[1]), A_eq=a, b_eq=b / size, bounds=bounds, options=options)
    return result.status == 2


def affine(A: Any, b: Any, *, axis: Axis = -1) -> Domain:
    """The points of the potential's support with `A @ x == b`.

    With entropy this gives transport polytopes and occupancy measures. Rows may be redundant.

    Args:
        A: A dense or SciPy sparse matrix, [m, n]. Steps skip its zeros if it has many.
        b: The right-hand side, [m], or [..., m] with one for each point.
        axis: The axes of a leaf that form one point, flattened in row-major order.

    Examples:
        >>> import omdjax as omd
        >>> pairs = omd.affine([[1, 1, 0], [0, 1, 1]], [0.75, 0.75])
        >>> print(omd.euclidean().project([0.0, 0.0, 0.0], pairs).round(3))
        [0.25 0.5  0.25]
    """
    target = _finite("b", b)
    if is_sparse := scipy.sparse.issparse(A):
        matrix = as_sparse(A, "A")
        _finite("A", matrix.data)
    else:
        matrix = _finite("A", 1 * as_array(A, "A"))  # Booleans count as 0 and 1.
    matrix = matrix.reshape(1, -1) if matrix.ndim == 1 else matrix
    target = target.reshape(1) if target.ndim == 0 else target
    if matrix.ndim != 2 or target.shape[-1] != matrix.shape[0]:
        raise ValueError(
            f"affine(A, b) needs A of shape (m, n) and b of shape (m,), not {matrix.shape} and"
            f" {target.shape}."
        )
    if is_concrete((matrix, target)):
        target = _consistent(matrix, target)
    return Affine(compressed(matrix) if is_sparse else Dense(matrix), target, as_axis(axis))


def _finite(name: str, value: Any) -> Any:
    return checked(name, value, lambda v: abs(v) < np.inf, "finite")


def _consistent(matrix: Any, target: np.ndarray) -> np.ndarray:
    """`target` without the rounding by which redundant rows disagree."""
    gram = as_array(matrix @ matrix.T)
    lengths = np.where(gram.diagonal() == 0, 1.0, gram.diagonal() ** 0.5)
    values, vectors = np.linalg.eigh(gram / np.outer(lengths, lengths))
    redundant = vectors[:, values <= 1e-13 * values[-1]]
    excess = (target / lengths) @ redundant @ redundant.T
    if np.any(np.abs(excess) > _ROUNDING * np.abs(target / lengths).max(-1, keepdims=True)):
        raise ValueError(
            "affine(A, b) is infeasible: its equations contradict each other, so the domain is"
            " empty. Make b agree on the redundant rows."
        )
    return target - excess * lengths
