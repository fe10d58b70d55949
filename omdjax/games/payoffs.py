"""A payoff matrix, dense or sparse, in the form whose products are quicker."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import lax
from jax.experimental import sparse

from omdjax.compiler.precision import matmul
from omdjax.domains.sequences import MOST_SEQUENCES
from omdjax.games.play import as_payoff, normalize, split_payoff
from omdjax.inputs import as_array, as_sparse, is_concrete
from omdjax.records import Record, static
from omdjax.solvers import floats
from omdjax.solvers.groups import on_exact_grid
from omdjax.solvers.levels import MANY_CHILDREN
from omdjax.solvers.tree import pick

_SPARSE_COST = 16  # An entry that is looked up costs about as much as this many in a product.
_SMALL = 2**12  # entries, which are kept dense whatever they hold


class Payoff(Record):
    """What the column player pays the row player. Strategies may have leading axes."""

    entries: jax.Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entries.shape

    def row_losses(self, column: jax.Array) -> jax.Array:
        return -matmul(self.entries, column.T).T

    def column_losses(self, row: jax.Array) -> jax.Array:
        return matmul(row, self.entries)

    def map(self, function: Callable[[jax.Array], jax.Array]) -> "Payoff":
        """With `function`, which keeps zeros, applied to the entries."""
        return dataclasses.replace(self, entries=function(self.entries))

    def normalized(self, may_shift: bool) -> tuple["Payoff", jax.Array]:
        """Payoffs within [-1, 1], and their scale. A constant would swamp gaps with rounding."""
        if may_shift:
            entries, _, scale = normalize(self.entries)
            return Payoff(entries), scale
        largest = jnp.minimum(jnp.abs(self.entries).max(), 1 / floats.tiny(self.entries))
        scale = lax.stop_gradient(jnp.where(floats.is_zero(largest), 1.0, largest))
        return self.map(lambda entries: entries / scale), scale

    def coupling(self) -> jax.Array:
        """How far a move of 1 in l1 can move the opponent's losses, on simplices.

        A payoff that depends on one player's action alone couples nobody, so this can be far less
        than half the range.
        """
        entries = self.entries
        interaction = entries - (entries.max(0, keepdims=True) + entries.min(0, keepdims=True)) / 2
        return jnp.ptp(interaction, axis=1).max() / 2


class SparsePayoff(Payoff):
    """Entries at the same place add up."""

    rows: jax.Array
    columns: jax.Array
    sizes: tuple[int, int] = static()
    are_lines_short: bool = static()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sizes

    def row_losses(self, column: jax.Array) -> jax.Array:
        return -self._product(pick(column, self.columns), self.rows, self.sizes[0])

    def column_losses(self, row: jax.Array) -> jax.Array:
        return self._product(pick(row, self.rows), self.columns, self.sizes[1])

    def _product(self, factors: jax.Array, lines: jax.Array, size: int) -> jax.Array:
        def sums(terms: jax.Array) -> jax.Array:
            zero = jnp.zeros_like(terms, shape=(*terms.shape[:-1], size))
            return zero.at[..., lines].add(terms, mode="drop", wrap_negative_indices=False)

        terms = factors * floats.lift(self.entries, factors)
        if self.are_lines_short:
            return sums(terms)
        coarse = on_exact_grid(terms, pick(sums(jnp.abs(lax.stop_gradient(terms))), lines, 1))
        return sums(coarse) + sums(terms - coarse)

    def normalized(self, may_shift: bool) -> tuple[Payoff, jax.Array]:
        return super().normalized(may_shift=False)

    def coupling(self) -> jax.Array:
        return jnp.ptp(jnp.append(self.entries, jnp.zeros_like(self.entries[:1]))) / 2


def read_payoff(values: Any, may_shift: bool) -> tuple[Payoff, jax.Array]:
    """The payoffs, and if they `may_shift`, a constant that they have lost before rounding."""
    if max(shape := getattr(values, "shape", None) or (0,)) > MOST_SEQUENCES:
        raise ValueError(
            f"The game is too large: `payoff` has the shape {shape}, and a player may have"
            f" {MOST_SEQUENCES} actions or sequences."
        )
    if (found := _if_sparse(values)) is not None:
        return found, jnp.zeros((), found.entries.dtype)
    if may_shift:
        entries, offset = split_payoff("payoff", values, 2)
        return Payoff(entries), offset
    entries = as_payoff("payoff", values, 2)
    return Payoff(entries), jnp.zeros((), entries.dtype)


def _if_sparse(values: Any) -> SparsePayoff | None:
    if isinstance(values, sparse.BCSR):
        values = values.to_bcoo()
    if isinstance(values, sparse.BCOO) and values.ndim == values.n_sparse == 2:
        if not is_concrete(values.indices):
            values = values.sum_duplicates(nse=values.nse)
        return _of_entries(values.data, values.indices.T, values.shape)
    if not scipy.sparse.issparse(values):
        values = as_array(values, "`payoff`")
        if not is_concrete(values) or len(getattr(values, "devices", tuple)()) > 1:
            return None
    if values.ndim != 2 or math.prod(values.shape) <= _SMALL:
        return None
    count = values.nnz if scipy.sparse.issparse(values) else np.count_nonzero(np.asarray(values))
    if _SPARSE_COST * count > math.prod(values.shape):
        return None
    matrix = as_sparse(values, "`payoff`").tocoo()
    for first in np.flatnonzero(~np.isfinite(matrix.data)):
        index = [int(line[first]) for line in matrix.coords]
        raise ValueError(f"`payoff` is not finite at index {index}. Replace that entry.")
    dtype = values.dtype if values.dtype == np.float32 else matrix.dtype
    return _of_entries(matrix.data.astype(dtype), np.array(matrix.coords), matrix.shape)


def _of_entries(entries: Any, places: Any, shape: Any) -> SparsePayoff:
    if not len(entries):
        entries, places = np.zeros(1, entries.dtype), np.zeros((2, 1), int)
    longest = max(shape)
    if is_concrete(places):
        places = np.asarray(places, np.int32)
        longest = max(np.bincount(lines).max() for lines in places)
    entries, are_short = as_payoff("payoff", entries, 1), bool(longest <= MANY_CHILDREN)
    return SparsePayoff(entries, places[0], places[1], tuple(shape), are_short)
