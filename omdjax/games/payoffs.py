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
from omdjax.games.sparse_lines import Lines
from omdjax.inputs import as_array, as_sparse, as_wide, holds, is_concrete
from omdjax.records import Record
from omdjax.solvers import floats

_SPARSE_COST = 16  # An entry that is looked up costs about as much as this many in a product.
_SMALL = 2**12  # entries, which are kept dense whatever they hold


class Payoff(Record):
    """What the column player pays the row player."""

    entries: jax.Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entries.shape

    def row_losses(self, column: jax.Array) -> jax.Array:
        return -matmul(self.entries, column)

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
    """It holds its entries twice: as `rows` arranges them, as `columns` does, and a 0."""

    rows: Lines
    columns: Lines

    @classmethod
    def of(cls, entries: Any, places: Any, shape: Any) -> "SparsePayoff":
        """Entries at the same place add up."""
        places = np.asarray(places) if is_concrete(places) else places
        rows, by_row = Lines.of(places[:, 0], places[:, 1], shape[0])
        columns, by_column = Lines.of(places[:, 1], places[:, 0], shape[1])
        xp: Any = np if is_concrete(entries) else jnp
        padded = xp.concatenate([xp.asarray(entries), xp.zeros(1, entries.dtype)])
        padded = xp.asarray(as_payoff("payoff", padded, 1))
        arranged = padded[np.concatenate([by_row, by_column, [len(entries)]])]
        return cls(as_wide(arranged), rows, columns)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.count, self.columns.count

    def row_losses(self, column: jax.Array) -> jax.Array:
        return -self.rows.times(self.entries[: len(self.rows.partners)], column)

    def column_losses(self, row: jax.Array) -> jax.Array:
        return self.columns.times(self.entries[len(self.rows.partners) : -1], row)

    def normalized(self, may_shift: bool) -> tuple[Payoff, jax.Array]:
        return super().normalized(may_shift=False)

    def coupling(self) -> jax.Array:
        return jnp.ptp(self.entries) / 2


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
        if not (values.unique_indices or holds(values.indices, _are_distinct)):
            values = values.sum_duplicates(nse=values.nse)  # Scales are read from single entries.
        return SparsePayoff.of(values.data, values.indices, values.shape)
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
    return SparsePayoff.of(matrix.data.astype(dtype), np.stack(matrix.coords, 1), matrix.shape)


def _are_distinct(places: np.ndarray) -> bool:
    rows, columns = places.astype(np.int64).T
    return len(np.unique(rows * MOST_SEQUENCES + columns)) == len(places)
