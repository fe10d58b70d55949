"""Transport plans: nonnegative matrices with given row and column sums."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.domains.base import Domain, empty
from omdjax.domains.layout import Layout
from omdjax.inputs import as_array, is_concrete, nonnegative, split_offset
from omdjax.solvers import floats
from omdjax.solvers.box import Problem, Solution
from omdjax.solvers.curves import Bounds
from omdjax.solvers.margins import column_sums, constants_with, row_sums, spread
from omdjax.solvers.transport import on_transport

_ROUNDING = 1e-5  # The marginals' sums may differ by this much, as sums of float32 data do.


class Transport(Domain):
    rows: Any
    columns: Any

    axis = (-2, -1)
    is_flat = takes_any_offset = takes_l1 = True

    @property
    def mass(self) -> Any:
        return self.rows.sum(-1, keepdims=True)

    @property
    def holds_probabilities(self) -> bool:
        return False

    def bounds(self) -> Bounds:
        return np.zeros(()), None  # type: ignore[return-value]

    def fit(self, layout: Layout) -> Self:
        shape, batch = (self.rows.shape[-1], self.columns.shape[-1]), layout.batch_shape
        if layout.point_shape != shape:
            raise ValueError(
                f"transport(rows, columns) has {shape[0]} rows and {shape[1]} columns, but the last"
                f" two axes of the shape {layout.shape} differ from that."
            )
        rows = Layout.of((*batch, shape[0]), -1).per_entry("rows", self.rows)
        columns = Layout.of((*batch, shape[1]), -1).per_entry("columns", self.columns)
        return dataclasses.replace(self, rows=rows, columns=columns)

    def check(self, size: int, lower: float, upper: float) -> None:
        for name, sums, others in (
            ("row", self.rows, self.columns),
            ("column", self.columns, self.rows),
        ):
            room = np.count_nonzero(others, axis=-1, keepdims=True).clip(1) * upper
            if np.any(sums > room * (1 + _ROUNDING)) or np.any(sums < others.shape[-1] * lower):
                raise empty(f"the entries of a {name} cannot have its sum", lower, upper)

    def maximize(self, problem: Problem) -> Solution:
        return on_transport(problem.nonnegative(), self.rows, self.columns)

    def on_present(self, x: Any, fill: Any) -> Any:
        xp: Any = np if isinstance(x, np.ndarray) and is_concrete(self) else jnp
        is_open = (self.rows[..., :, None] != 0) & (self.columns[..., None, :] != 0)
        return xp.where(is_open.reshape(*is_open.shape[:-2], -1), x, fill)

    def ignored_level(self, loss: jax.Array, within: Any = 0.0) -> jax.Array:
        """Constants of each row and column, after which the least loss in each is 0."""
        costs = self._as_plan(jax.lax.stop_gradient(self.on_present(loss, jnp.inf)))
        u = jnp.nan_to_num(costs.min(-1), posinf=0.0, neginf=0.0)
        v = jnp.nan_to_num((costs - u[..., None]).min(-2), posinf=0.0, neginf=0.0)
        return spread(u, v).reshape(loss.shape)

    def ignored_part(self, grad: jax.Array, weights: jax.Array) -> jax.Array:
        weights = self._as_plan(self.on_present(weights, 0.0))
        weighted = weights * self._as_plan(self.on_present(grad, 0.0))
        return constants_with(weights, row_sums(weighted), column_sums(weighted)).reshape(
            grad.shape
        )

    def dual_norm(self, grad: jax.Array, is_euclidean: bool) -> jax.Array:
        grad = self.on_present(grad, 0.0)
        return floats.norm(grad) if is_euclidean else super().dual_norm(grad, is_euclidean)

    def without_offset(self, loss: Any) -> Any:
        return loss if loss.ndim < 2 else split_offset(split_offset(loss, -1)[0], -2)[0]

    def _as_plan(self, x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[:-1], self.rows.shape[-1], self.columns.shape[-1])


def transport(rows: Any, columns: Any) -> Domain:
    """The nonnegative matrices, on the last two axes, with these row and column sums.

    A vector regularizer acts on the entries. A score of `-inf` forbids its pair. A row or column
    whose sum is 0 is all zeros, and its scores are ignored.

    Args:
        rows: The sum of each row, `[..., n]`.
        columns: The sum of each column, `[..., m]`. Both add up to the same, within rounding.

    Examples:
        >>> import omdjax as omd
        >>> plans = omd.transport([0.5, 0.5], [0.25, 0.75])
        >>> print(omd.negative_entropy().inverse_map([[0.0, -50.0], [-50.0, 0.0]], plans).round(3))
        [[0.25 0.25]
         [0.   0.5 ]]

    References:
        Cuturi, Sinkhorn distances, 2013. Blondel, Seguy and Rolet, Smooth and sparse optimal
        transport, 2018.
    """
    given = as_array(rows, "rows"), as_array(columns, "columns")
    coarse = [float(jnp.finfo(a.dtype).eps) for a in given if jnp.issubdtype(a.dtype, jnp.floating)]
    rows, columns = _marginal("rows", given[0]), _marginal("columns", given[1])
    try:
        np.broadcast_shapes(rows.shape[:-1], columns.shape[:-1])
    except ValueError:
        raise ValueError(
            f"rows and columns have the shapes {rows.shape} and {columns.shape}, whose leading axes"
            " do not broadcast."
        ) from None
    ndim, xp = max(rows.ndim, columns.ndim), np if is_concrete((rows, columns)) else jnp
    dtype = np.float64 if xp is np else jnp.result_type(float)
    rows, columns = (
        xp.asarray(a, dtype).reshape((1,) * (ndim - a.ndim) + a.shape) for a in (rows, columns)
    )
    supply, demand = xp.broadcast_arrays(
        rows.sum(-1, keepdims=True), columns.sum(-1, keepdims=True)
    )
    agree = abs(supply - demand) <= max([_ROUNDING, *coarse]) * supply
    if xp is np and not agree.all():
        raise ValueError(
            f"The rows sum to {supply[~agree][0]:.7g} and the columns to {demand[~agree][0]:.7g},"
            " so there is no plan. Scale both marginals to one sum."
        )
    factor = supply / xp.where(demand == 0, 1.0, demand)
    return Transport(rows, columns * xp.where(agree, factor, np.nan))


def _marginal(name: str, sums: Any) -> Any:
    if not sums.ndim or not sums.size:
        raise ValueError(f"{name} has the shape {sums.shape}. Give the sum of each of the {name}.")
    return nonnegative(name, sums)
