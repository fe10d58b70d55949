"""The row and column constants whose weighted sum has given marginals.

For weights S, they solve `sum(S * (u + v), -1) == a` and `sum(S * (u + v), -2) == b`. With `u`
eliminated, conjugate gradients need only products with S, and so no more memory than a plan.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.precision import at_full_precision
from omdjax.compiler.reductions import largest, somewhere, total
from omdjax.records import Record
from omdjax.solvers.floats import divide_or_zero, eps

_STEPS_A_TEST = 4


def row_sums(matrix: jax.Array) -> jax.Array:
    return jnp.sum(matrix, axis=-1)


def column_sums(matrix: jax.Array) -> jax.Array:
    return jnp.sum(matrix, axis=-2)


def spread(u: jax.Array, v: jax.Array) -> jax.Array:
    return u[..., :, None] + v[..., None, :]


def _product(subscripts: str, matrix: jax.Array, vector: jax.Array) -> jax.Array:
    return at_full_precision(
        lambda *both, **how: jnp.einsum(subscripts, *both, **how), matrix, vector
    )


def column_scalings(plan: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """Sinkhorn's factors for the columns, improved for as long as their error falls quickly."""

    def balance(_: Any, carry: Any) -> Any:
        factors = carry[0]
        u = divide_or_zero(rows, _product("...ij,...j->...i", plan, factors))
        sums = factors * _product("...ij,...i->...j", plan, u)
        # A column that has underflowed comes back by stages.
        gain = jnp.where(columns == 0, 1.0, jnp.clip(columns / sums, 1e-8, 1e8))
        return jnp.clip(factors * gain, 1e-15, 1e15), largest(jnp.abs(gain - 1))

    def advance(carry: Any) -> Any:
        old, goes_on = carry
        new = lax.fori_loop(0, _STEPS_A_TEST, balance, old)
        pays = (new[1] < 0.7 * old[1]) & (new[1] > 2 * eps(plan))
        return jax.tree.map(lambda a, b: jnp.where(goes_on, a, b), new, old), goes_on & pays

    first = jnp.ones_like(columns), jnp.full_like(columns[..., :1], jnp.inf)
    return lax.while_loop(lambda carry: jnp.any(carry[1]), advance, (first, first[1] > 0))[0][0]


class Coupling(Record):
    """How the column sums follow `v` while `u` holds the row sums.

    Attributes:
        weights: S, [..., n, m].
        per_row: The reciprocals of its row sums; 0 for an empty row.
        per_column: Its column sums.
    """

    weights: jax.Array
    per_row: jax.Array
    per_column: jax.Array

    @classmethod
    def of(cls, weights: jax.Array) -> "Coupling":
        sums = row_sums(weights)
        return cls(weights, divide_or_zero(jnp.ones_like(sums), sums), column_sums(weights))

    def row_means(self, v: jax.Array) -> jax.Array:
        return self.per_row * _product("...ij,...j->...i", self.weights, v)

    def onto_columns(self, u: jax.Array) -> jax.Array:
        return _product("...ij,...i->...j", self.weights, u)

    def times(self, v: jax.Array) -> jax.Array:
        return (self.per_column + self._ridge) * v - self.onto_columns(self.row_means(v))

    def solve(self, right: jax.Array, allowed: jax.Array, most_steps: int) -> jax.Array:
        """The `v` for which `times(v)` misses `right` by `allowed` at most."""
        # Rounding leaves a part that no `v` can give, which would be blown up.
        right -= self.per_column * divide_or_zero(total(right), total(self.per_column))
        shares = self.weights * self.per_row[..., None]
        diagonal = column_sums(self.weights * jnp.maximum(1 - shares, 0.0)) + self._ridge
        metric = divide_or_zero(jnp.ones_like(diagonal), diagonal)
        # In these units, no product of two residuals leaves the range of floats.
        unit = largest(jnp.abs(right) * jnp.sqrt(metric))
        right, allowed = divide_or_zero(right, unit), divide_or_zero(allowed, unit)

        def is_open(residual: jax.Array) -> jax.Array:
            return somewhere((jnp.abs(residual) > allowed) & (metric > 0))

        def extend(_: Any, carry: Any) -> Any:
            v, residual, search, size = carry
            product = self.times(search)
            curvature = total(search * product)
            goes_on = (curvature > 0) & is_open(residual)
            length = jnp.where(goes_on, size / curvature, 0.0)
            residual -= length * product
            new_size = total(residual * metric * residual)
            turn = jnp.where(goes_on, new_size / size, 0.0)
            return v + length * search, residual, metric * residual + turn * search, new_size

        first = jnp.zeros_like(right), right, metric * right, total(right * metric * right)
        _, (v, *_) = lax.while_loop(
            lambda carry: (carry[0] < most_steps) & jnp.any(is_open(carry[1][1])),
            lambda carry: (
                carry[0] + _STEPS_A_TEST,
                lax.fori_loop(0, _STEPS_A_TEST, extend, carry[1]),
            ),
            (jnp.int32(0), first),
        )
        return v * unit

    @property
    def _ridge(self) -> jax.Array:
        """Below this, `times` would return its own rounding."""
        return 4 * eps(self.weights) * self.per_column


def constants_with(weights: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
    """`u + v`, to rounding. It is linear in `a` and `b`, and has every derivative."""
    coupling = Coupling.of(weights)
    fixed = lax.stop_gradient(coupling)
    most_steps = 200 + 10 * min(weights.shape[-2:])

    def solve(_: Any, right: jax.Array) -> jax.Array:
        size = largest(divide_or_zero(jnp.abs(right), fixed.per_column))
        return fixed.solve(right, 4 * eps(right) * size * fixed.per_column, most_steps)

    right = b - coupling.onto_columns(coupling.per_row * a)
    v = lax.custom_linear_solve(coupling.times, right, solve, symmetric=True)
    return spread(coupling.per_row * a - coupling.row_means(v), v)
