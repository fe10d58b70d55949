"""Cuts the levels of a tree into slices of one width, so that one loop can pass over them all."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_COST_OF_A_SLICE = 256  # in entries
_MOST_PADDING = 4  # times the entries; beyond it, some levels get a loop of their own
MANY_CHILDREN = 2**10  # So many terms lose digits if they are added one after another.


class Slice(NamedTuple):
    """Whole decision points of one depth, side by side. Padding names no sequence.

    Attributes:
        sequences: The sequence at each place.
        parents: The sequence that leads to it.
        labels: The first place of its decision point. Each place of padding stands alone.
        siblings: The first place with the same parent; None if no parent has many children.
    """

    sequences: Any
    parents: Any
    labels: Any
    siblings: Any

    @property
    def places(self) -> jax.Array:
        return jnp.arange(len(self.labels), dtype=self.labels.dtype)

    def once(self, shared: jax.Array, labels: Any = None) -> jax.Array:
        """What the places with one label share, at the first of them, and 0 at the others."""
        is_first = self.places == (self.labels if labels is None else labels)
        return jnp.where(jnp.broadcast_to(is_first, shared.shape), shared, 0.0)


def cut(infosets: np.ndarray, parents: np.ndarray, depths: np.ndarray) -> tuple[Slice, ...]:
    """Stacks of slices, from the root down. Most trees need only one.

    Args:
        infosets: The decision point of each sequence.
        parents: The sequence that leads to each sequence.
        depths: The number of decisions in each sequence.
    """
    order = np.lexsort((infosets, parents, depths))[1:]
    is_crowded = np.bincount(parents).max() > MANY_CHILDREN
    nowhere = len(infosets)
    if nowhere == 1:  # A player who never acts has only padding.
        padding = np.ones((1, 1), np.int32)
        return (Slice(padding, padding, 0 * padding, None),)

    def stacks(sequences: np.ndarray) -> list[Slice]:
        levels = depths[sequences] - depths[sequences[0]]
        rows = _rows(levels, _first_of_run(infosets[sequences]))
        places = np.arange(len(rows)) - _first_of_run(rows)
        shape = rows[-1] + 1, places.max() + 1
        is_wasteful = shape[0] * (shape[1] - _COST_OF_A_SLICE) > _MOST_PADDING * len(rows)
        if is_wasteful and levels[-1]:
            is_upper = levels <= levels[-1] // 2
            return stacks(sequences[is_upper]) + stacks(sequences[~is_upper])

        def table(values: np.ndarray, padding: Any) -> np.ndarray:
            filled = np.full(shape, padding, np.int32)
            filled[rows, places] = values
            return filled

        def first_place(ids: np.ndarray) -> np.ndarray:
            return table(places[_first_of_run(rows * nowhere + ids)], np.arange(shape[1]))

        above = parents[sequences]
        labels = first_place(infosets[sequences]), first_place(above) if is_crowded else None
        return [Slice(table(sequences, nowhere), table(above, nowhere), *labels)]

    return tuple(stacks(order))


def _rows(levels: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The slice of each entry, whose decision point begins at `starts`, at the cheapest width."""
    widths, longest = np.bincount(levels), (np.arange(len(starts)) - starts).max()

    overhead = max(_COST_OF_A_SLICE, len(levels) // 128)  # A GPU needs few slices, and wide ones.

    def cost(stride: int) -> int:
        return np.sum(-(-widths // stride)) * (stride + longest + overhead)

    stride = min(np.unique(-(-np.unique(widths)[:, None] // np.arange(1, 9))), key=cost)
    pieces = (starts - _first_of_run(levels)) // stride
    return np.cumsum(np.diff(levels * len(levels) + pieces, prepend=0) != 0)


def _first_of_run(ids: np.ndarray) -> np.ndarray:
    """Where the run of equal ids that each entry lies in begins."""
    begins = np.diff(ids, prepend=ids[0]) != 0
    return np.maximum.accumulate(np.where(begins, np.arange(len(ids)), 0))
