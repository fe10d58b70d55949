"""A player's tree of decisions, and the passes up and down it.

Arrays have an entry for each sequence on their last axis. The empty sequence, 0, counts as a
decision point of its own, with one action and no parent.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from omdjax.records import Record, static
from omdjax.solvers import floats
from omdjax.solvers.groups import SHORT_SEGMENT, Segments, on_exact_grid
from omdjax.solvers.implicit import with_derivative_of
from omdjax.solvers.levels import Slice, cut


class Tree(Record):
    """Its arrays are traced, so trees of one shape share their compiled code.

    Attributes:
        infosets: The decision point of each sequence. That of the empty one is the last.
        parents: The sequence that leads to each; for the empty one, an index past the end.
        sizes: The number of actions at each sequence's decision point.
        firsts: The first sequence of each decision point.
        stacks: The levels, in slices.
        places: Where each sequence lies among all places of the slices.
        census: Each number of actions that occurs, with how many decision points have it.
    """

    infosets: Any
    parents: Any
    sizes: Any
    firsts: Any
    stacks: tuple[Slice, ...]
    places: Any
    census: tuple[tuple[int, int], ...] = static()

    @classmethod
    def of(cls, infosets: np.ndarray, parents: np.ndarray, depths: np.ndarray) -> "Tree":
        """From the arguments of `treeplex`, and the depth of each decision point."""
        infosets = np.append(len(parents), infosets[1:])
        parents, depths = (
            np.append(parents, len(infosets))[infosets],
            np.append(depths, 0)[infosets],
        )
        stacks, sizes = cut(infosets, parents, depths), np.bincount(infosets)
        listed = np.concatenate([*(stack.sequences.ravel() for stack in stacks), [0]])
        places = np.zeros(len(infosets) + 1, np.int32)
        places[listed] = np.arange(len(listed))
        census = zip(*(part.tolist() for part in np.unique(sizes, return_counts=True)), strict=True)
        return cls(
            infosets=infosets.astype(np.int32),
            parents=parents.astype(np.int32),
            sizes=sizes[infosets].astype(np.int32),
            firsts=np.unique(infosets, return_index=True)[1].astype(np.int32),
            stacks=stacks,
            places=places[:-1],
            census=tuple(census),
        )

    @property
    def groups(self) -> Segments:
        return self.segments(self.infosets)

    def segments(self, labels: Any) -> Segments:
        return Segments(jnp.asarray(labels), self.census[-1][0] <= SHORT_SEGMENT)

    def up(
        self, visit: Callable[[Slice, jax.Array], Any], scores: jax.Array
    ) -> tuple[jax.Array, Any]:
        """Adds to each sequence's scores what `visit` hands up from the decisions below it.

        `visit(slice, scores)` returns each place's share of its parent's scores, and any findings.

        Returns:
            The scores, and the findings for each sequence, which are 0 for the empty one.
        """

        def rise(scores: jax.Array, at: Slice) -> tuple[jax.Array, Any]:
            shares, found = visit(at, pick(scores, at.sequences))
            return _hand_up(scores, at, shares), found

        findings: list[Any] = []
        for stack in reversed(self.stacks):
            scores, found = lax.scan(rise, scores, stack, reverse=True)
            findings.insert(0, found)
        return scores, jax.tree.map(self._by_sequence, *findings)

    def _by_sequence(self, *stacked: jax.Array) -> jax.Array:
        joined = [lax.collapse(jnp.moveaxis(x, 0, -2), x.ndim - 2) for x in stacked]
        return pick(jnp.concatenate(joined, -1), self.places)

    def down(self, visit: Callable[[Slice, jax.Array], jax.Array], values: jax.Array) -> jax.Array:
        """Replaces each value but the first by `visit(slice, the new values of the parents)`."""

        def fall(values: jax.Array, at: Slice) -> tuple[jax.Array, None]:
            new = visit(at, pick(values, at.parents))
            return values.at[..., at.sequences].set(new, unique_indices=True, **_PAST_THE_END), None

        for stack in self.stacks:
            values, _ = lax.scan(fall, values, stack)
        return values

    def strategy(self, behaviour: jax.Array) -> jax.Array:
        """The product of the probabilities along each sequence. It is 0 only if one of them is."""

        def reach(at: Slice, above: jax.Array) -> jax.Array:
            own = pick(behaviour, at.sequences)
            least = jnp.where((own > 0) & (above > 0), floats.tiny(own), 0.0).astype(own.dtype)
            return with_derivative_of(own * above, jnp.maximum(own * above, least))

        return self.down(reach, jnp.ones_like(behaviour))

    def behaviour(self, x: jax.Array) -> jax.Array:
        """Each action's probability under the strategy `x`; even where that never arrives."""
        total = self.groups.total(x)
        even = floats.lift(1 / self.sizes.astype(x.dtype), x)
        return jnp.where(total == 0, even, floats.divide_or_zero(x, total))

    def counterfactual(self, loss: jax.Array, behaviour: jax.Array) -> jax.Array:
        """The loss of each sequence, with all that follows it under `behaviour`."""
        return self.up(lambda at, own: (pick(behaviour, at.sequences) * own, None), loss)[0]

    def onto_parents(self, x: jax.Array, parents: Any) -> jax.Array:
        """For each sequence, the sum of the entries of `x` whose parent it is."""
        zero = jnp.zeros_like(x, shape=(*x.shape[:-1], len(self.parents)))
        return zero.at[..., parents].add(x, **_PAST_THE_END)


_PAST_THE_END: dict[str, Any] = {"mode": "drop", "wrap_negative_indices": False}


def pick(x: Any, indices: Any, fill: Any = 0) -> jax.Array:
    """Entries of the last axis, with `fill` past its end."""
    entries = jnp.asarray(x).at[..., indices]
    return entries.get(mode="fill", fill_value=fill, wrap_negative_indices=False)


def _hand_up(scores: jax.Array, at: Slice, shares: jax.Array) -> jax.Array:
    if at.siblings is not None:
        plain, careful = Segments(at.siblings, are_short=True), Segments(at.siblings, False)
        coarse = on_exact_grid(shares, plain.total(jnp.abs(lax.stop_gradient(shares))))
        shares = at.once(plain.total(coarse) + careful.total(shares - coarse), at.siblings)
    return scores.at[..., at.parents].add(shares, **_PAST_THE_END)
