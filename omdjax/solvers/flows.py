"""A tree's equations as a matrix: what enters each decision point leaves by its actions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler import reductions
from omdjax.solvers import floats
from omdjax.solvers.levels import Slice
from omdjax.solvers.tree import Tree, pick


class Flows(NamedTuple):
    """Like `equations.Dense`, with a row for each decision point: 1 for its actions.

    Attributes:
        inflow: The entry for its parent.
    """

    tree: Tree
    inflow: Any = -1.0

    def map(self, function: Callable[[jax.Array], jax.Array]) -> "Flows":
        return Flows(self.tree, function(self.inflow))

    def times(self, x: jax.Array) -> jax.Array:
        tree = self.tree
        return pick(tree.groups.total(x) + self.inflow * pick(x, tree.parents), tree.firsts)

    def transposed_times(self, y: jax.Array) -> jax.Array:
        tree = self.tree
        below = tree.onto_parents(y, pick(tree.parents, tree.firsts))
        return pick(y, tree.infosets) + self.inflow * below

    def solver(self, weights: jax.Array) -> Callable[[jax.Array], jax.Array]:
        """Solves the normal equations by elimination up the tree, as one would for resistors."""
        tree = self.tree
        least = floats.eps(weights) ** 4 * reductions.largest(weights)
        weights = weights + lax.stop_gradient(jnp.maximum(least, floats.tiny(weights) ** 0.75))

        def in_parallel(at: Slice, resistances: jax.Array) -> tuple[jax.Array, Any]:
            conductances = 1 / jnp.where(resistances == 0, 1.0, resistances)  # Padding has none.
            total = tree.segments(at.labels).total(conductances)
            return at.once(1 / total), (conductances / total, 1 / total)

        resistances, (shares, joint) = tree.up(in_parallel, 1 / weights)

        def solve(right: jax.Array) -> jax.Array:
            demand = pick(right, tree.infosets)
            needs = joint * demand

            def resting(at: Slice, loads: jax.Array) -> tuple[jax.Array, jax.Array]:
                """Each decision point's multiplier if its parent stays as it is."""
                own = pick(needs, at.sequences)
                terms = pick(shares, at.sequences) * loads
                level = own + tree.segments(at.labels).total_of_change(terms)
                return at.once(own) + terms, level

            loads, levels = tree.up(resting, jnp.zeros_like(demand))
            at_rest = (levels - loads) / resistances

            def flow(at: Slice, above: jax.Array) -> jax.Array:
                return pick(at_rest, at.sequences) + pick(shares, at.sequences) * above

            flows = tree.down(flow, demand)
            root = resistances[..., :1] * demand[..., :1] + loads[..., :1]
            multipliers = (levels + joint * pick(flows, tree.parents))[..., 1:]
            return pick(jnp.concatenate([root, multipliers], -1), tree.firsts)

        return solve
