"""Domains given by linear equations."""

import dataclasses
import functools
from typing import Any, Self

import jax
import numpy as np

from omdjax.domains.base import Domain, empty
from omdjax.domains.layout import Axis, Layout, as_axis
from omdjax.solvers.affine import on_affine
from omdjax.solvers.arguments import checked, is_concrete
from omdjax.solvers.box import Problem, Solution
from omdjax.solvers.floats import matmul
from omdjax.solvers.records import pytree, static

_ROUNDING = 1e-5  # Redundant rows may disagree by this much, as sums of float32 data do.


@pytree
class Affine(Domain):
    matrix: Any
    target: Any
    axis: Axis = static(default=-1)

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
        return dataclasses.replace(self, target=self.target.reshape(padding + self.target.shape))

    def check(self, size: int, lower: float, upper: float) -> None:
        bounded = np.isfinite([lower, upper]).any() and self.target.size == len(self.matrix)
        data = (np.asarray(array, np.float64).tobytes() for array in (self.matrix, self.target))
        if bounded and _is_infeasible(*data, lower, upper):
            raise empty("affine(A, b) is infeasible within the support", lower, upper)

    def maximize(self, problem: Problem) -> Solution:
        return on_affine(problem.within(self.bounds()), self.matrix, self.target)

    def equations(self, x: jax.Array) -> jax.Array:
        return matmul(x, self.matrix.T) - self.target


@functools.lru_cache(maxsize=4)
def _is_infeasible(matrix: bytes, target: bytes, lower: float, upper: float) -> bool:
    from scipy.optimize import linprog  # Slow to import, and only needed here.

    b = np.frombuffer(target)
    a = np.frombuffer(matrix).reshape(len(b), -1)
    options = {"time_limit": 1.0}  # A larger problem reports its failure from the step.
    result = linprog(np.zeros(a.shape[1]), A_eq=a, b_eq=b, bounds=(lower, upper), options=options)
    return result.status == 2


def affine(A: Any, b: Any, *, axis: Axis = -1) -> Domain:
    """The points of the potential's support with `A @ x == b`.

    With entropy this gives transport polytopes and occupancy measures. Rows may be redundant.

    Args:
        A: A dense or SciPy sparse matrix, [m, n].
        b: The right-hand side, [m], or [..., m] with one for each point.
        axis: The axes of a leaf that form one point, flattened in row-major order.

    Examples:
        >>> import omdjax as omd
        >>> pairs = omd.affine([[1, 1, 0], [0, 1, 1]], [0.75, 0.75])
        >>> print(omd.euclidean().project([0.0, 0.0, 0.0], pairs).round(3))
        [0.25 0.5  0.25]
    """
    matrix, target = (
        checked(name, value, lambda v: abs(v) < np.inf, "finite")
        for name, value in (("A", A), ("b", b))
    )
    matrix = matrix.reshape(1, -1) if matrix.ndim == 1 else matrix
    target = target.reshape(1) if target.ndim == 0 else target
    if matrix.ndim != 2 or target.shape[-1] != matrix.shape[0]:
        raise ValueError(
            f"affine(A, b) needs A of shape (m, n) and b of shape (m,), not {matrix.shape} and"
            f" {target.shape}."
        )
    if is_concrete((matrix, target)):
        target = _consistent(matrix, target)
    return Affine(matrix, target, as_axis(axis))


def _consistent(matrix: np.ndarray, target: np.ndarray) -> np.ndarray:
    """`target` without the rounding by which redundant rows disagree."""
    lengths = np.linalg.norm(matrix, axis=1)
    lengths = np.where(lengths == 0, 1.0, lengths)
    rows = matrix / lengths[:, None]
    values, vectors = np.linalg.eigh(rows @ rows.T)
    redundant = vectors[:, values <= 1e-13 * values[-1]]
    excess = (target / lengths) @ redundant @ redundant.T
    if np.any(np.abs(excess) > _ROUNDING * np.abs(target / lengths).max(-1, keepdims=True)):
        raise ValueError(
            "affine(A, b) is infeasible: its equations contradict each other, so the domain is"
            " empty. Make b agree on the redundant rows."
        )
    return target - excess * lengths
