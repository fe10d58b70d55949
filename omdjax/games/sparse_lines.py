"""The rows or the columns of a sparse matrix, arranged for quick products."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from omdjax.inputs import is_concrete
from omdjax.records import Record, static
from omdjax.solvers.groups import on_exact_grid
from omdjax.solvers.levels import MANY_CHILDREN
from omdjax.solvers.tree import pick

_MOST_LAYERS = 64
_LEAST_FILL = 0.25  # of a layer. An entry costs about four times as much in a scatter.


class Lines(Record):
    """Layer k holds the k-th entry of every line. Entries beyond the layers are scattered.

    Attributes:
        partners: For each entry of the layers and then of the rest, its place in its line.
        rest: The line of each entry of the rest.
        is_rest_short: Whether no line has so many of them that their sum would lose digits.
    """

    partners: Any
    rest: Any
    count: int = static()
    layers: int = static()
    is_rest_short: bool = static()

    @classmethod
    def of(cls, lines: Any, partners: Any, count: int) -> tuple["Lines", Any]:
        """With the index of the given entry at each place, which is past the end for padding."""
        if not is_concrete((lines, partners)):
            is_short = len(lines) <= MANY_CHILDREN
            return cls(partners, lines, count, 0, is_short), np.arange(len(lines))
        lines, partners = np.asarray(lines, np.int32), np.asarray(partners, np.int32)
        order = np.flatnonzero(lines < count)  # JAX pads with indices past the end.
        order = order[np.argsort(lines[order], kind="stable")]
        lengths = np.bincount(lines[order], minlength=count)
        ranks = np.arange(len(order)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        layers = min(int(np.sum(np.bincount(ranks) >= _LEAST_FILL * count)), _MOST_LAYERS)
        table, is_layered = np.full((layers, count), len(lines)), ranks < layers
        table[ranks[is_layered], lines[order[is_layered]]] = order[is_layered]
        sources, rest = np.append(table, order[~is_layered]), lines[order[~is_layered]]
        partners = np.append(partners, np.int32(0))[sources]
        return cls(partners, rest, count, layers, bool(lengths.max() <= MANY_CHILDREN)), sources

    def times(self, entries: jax.Array, x: jax.Array) -> jax.Array:
        """The product of each line with the vector `x`."""

        def terms(start: int, end: int | None) -> jax.Array:
            partners = self.partners[start:end]
            return entries[start:end] * x.at[partners].get(mode="clip", wrap_negative_indices=False)

        def scattered(terms: jax.Array) -> jax.Array:
            return zero.at[self.rest].add(terms, mode="drop", wrap_negative_indices=False)

        zero, ends = jnp.zeros(self.count, x.dtype), self.count * np.arange(self.layers + 1)
        total, rest = sum(map(terms, ends[:-1], ends[1:]), zero), terms(ends[-1], None)
        if not len(rest):
            return total
        if self.is_rest_short:
            return total + scattered(rest)
        sizes = scattered(jnp.abs(lax.stop_gradient(rest)))
        coarse = on_exact_grid(rest, pick(sizes, self.rest, 1))
        return total + (scattered(coarse) + scattered(rest - coarse))
