"""A separable potential at each decision point of a tree, scaled by the weight that arrives there.

    R(x) = sum over decision points j of  weight[j] * x[parent of j] * r(x[j] / x[parent of j])

The best action probabilities at j do not depend on the weight that arrives. So a pass up the tree
finds them, and adds the value of j to its parent's score, and a pass down multiplies them out.

A treeplex ignores a constant that is added to the sequences of j and taken from their parent.
Duals are kept in the form in which each j has the value 0: under entropy, the logarithms of the
probabilities. They stay small, and remember how to act where the strategy no longer arrives.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler import reductions
from omdjax.compiler.deferred import defer
from omdjax.domains import Treeplex
from omdjax.domains.ragged import Ragged
from omdjax.geometry.base import Geometry
from omdjax.geometry.separable import Separable
from omdjax.potentials.decisions import LocalPotential
from omdjax.records import pytree
from omdjax.solvers import floats
from omdjax.solvers.box import Solution
from omdjax.solvers.curves import Bounds, fill
from omdjax.solvers.failure import Failure, flag
from omdjax.solvers.floats import clamp, just_inside, lift
from omdjax.solvers.implicit import with_derivative_of
from omdjax.solvers.levels import Slice
from omdjax.solvers.tree import Tree, pick


@pytree
class Dilated(Geometry):
    local: LocalPotential
    weights: jax.Array  # for each sequence, that of its decision point
    domain: Treeplex

    @property
    def tree(self) -> Tree:
        return self.domain.tree

    def value(self, x: jax.Array) -> jax.Array:
        reach, behaviour = self._factors(x)
        terms = lift(self.weights, x) * self.local.terms(self.tree.sizes, behaviour)
        return reductions.total(_times(terms, reach))

    def dual(self, x: jax.Array) -> jax.Array:
        slopes, surplus = self._gradient_parts(x)
        return slopes - self.tree.groups.total(surplus)

    def to_dual(self, x: jax.Array, offset: jax.Array | float) -> jax.Array:
        slopes, surplus = self._gradient_parts(x)
        return slopes - self.tree.onto_parents(surplus, self.tree.parents) - offset

    def _factors(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The weight that arrives at each sequence's decision point, and its part of that."""
        reach, even = pick(x, self.tree.parents), 1 / lift(self.tree.sizes, x)
        behaviour = jnp.where(floats.is_zero(reach), even, floats.divide_or_zero(x, reach))
        return reach, jnp.where(x >= 0, behaviour, jnp.nan)

    def _gradient_parts(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A decision point's derivative in each action, and shares of minus that in its parent."""
        sizes, behaviour = self.tree.sizes, self._factors(x)[1]
        curve = self.local.curve(sizes, x)
        # A quotient may round to an edge that the probability had not reached.
        most = just_inside(fill(curve.edges(x), x)[1], -1.0)
        behaviour = with_derivative_of(behaviour, clamp(behaviour, None, most))
        is_alone = lift(sizes, x) == 1
        slopes = curve.dual(jnp.where(is_alone, curve.interior(x), behaviour)) + curve.bias
        slopes = jnp.where(is_alone, 0 * behaviour, slopes)
        surplus = self._surplus(sizes, slopes, behaviour)
        return _times(slopes, lift(self.weights, x)), lift(self.weights, x) * surplus

    def _surplus(self, sizes: jax.Array, scores: jax.Array, behaviour: jax.Array) -> jax.Array:
        """Each action's share of `<scores, b> - r(b)`. A barrier spares one that is ruled out."""
        terms = self.local.terms(sizes, behaviour)
        return _times(scores, behaviour) - jnp.where(jnp.isinf(terms), 0.0, terms)

    def solve(
        self, theta: jax.Array, offset: jax.Array, guess: jax.Array, rates: jax.Array | None = None
    ) -> Solution:
        reach = pick(guess, self.tree.parents)
        guess = lax.stop_gradient(guess / jnp.where(reach > 0, reach, jnp.nan))

        def decide(at: Slice, scores: jax.Array) -> tuple[jax.Array, Any]:
            return self._decide(at, scores, pick(guess, at.sequences))

        values, (behaviour, dual, failure) = self.tree.up(decide, theta + offset)
        point = self.tree.strategy(behaviour)
        dual = jnp.where((point == 0) & self._is_barrier(point), -jnp.inf, dual)
        is_unbounded = ~jnp.isfinite(lax.stop_gradient(values[..., :1]))
        failure = jnp.maximum(
            self.reduce(failure, jnp.max), flag(is_unbounded, Failure.NO_SOLUTION)
        )
        return Solution.unshifted(point, dual, failure)._replace(multiplier=offset)

    def _decide(self, at: Slice, scores: jax.Array, guess: jax.Array) -> tuple[jax.Array, Any]:
        """Each action's share of its decision point's value; its probability, dual and failure."""
        sizes, groups = pick(self.tree.sizes, at.sequences, 1), self.tree.segments(at.labels)
        weights = lift(pick(self.weights, at.sequences, 1), scores)
        is_alone, is_ruled_out = lift(sizes, scores) == 1, groups.largest(scores) == -jnp.inf
        # Where there is no choice, the solver gets an easy problem in place of none.
        posed = jnp.where(is_alone | is_ruled_out, 0.0, _times(scores, 1 / weights))
        simplices = self._simplices(sizes, groups, scores)

        def solve(_: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
            found = simplices.maximize(posed, jnp.where(is_alone, jnp.nan, guess))
            limits = lax.stop_gradient(simplices.limits(found.dual, scores))
            point = with_derivative_of(found.point, clamp(found.point, *limits))
            return point, found.dual, found.failure + jnp.zeros_like(point, jnp.int32)

        behaviour, slopes, failure = defer(solve, (posed, posed, jnp.zeros_like(posed, jnp.int32)))
        behaviour, slopes = jnp.where(is_alone, 1.0, behaviour), jnp.where(is_alone, 0.0, slopes)
        potential = weights * self._surplus(sizes, jnp.zeros_like(scores), behaviour)
        shares = jnp.where(is_ruled_out, -jnp.inf, _times(scores, behaviour) + potential)
        slopes = _times(slopes, weights)
        dual = slopes - groups.total(_times(slopes, behaviour) + potential)
        return shares, (behaviour, dual, jnp.where(is_alone, 0, failure))

    def _simplices(self, sizes: jax.Array, groups: Any, like: jax.Array) -> Separable:
        curve = self.local.curve(sizes, like)
        total = jnp.where(lift(sizes, like) == 1, 0.5, 1.0).astype(like.dtype)
        bounds = lift(0.0, like), lift(jnp.inf, like)
        ids = lax.expand_dims(groups.labels, range(like.ndim - 1))
        segments = {"ids": ids, "are_segments_short": groups.are_short}
        domain = Ragged(total, *bounds, is_floored=False, is_capped=False, **segments)
        return Separable(self.local.forms[0], curve, domain)

    def _is_barrier(self, like: jax.Array) -> jax.Array:
        """Whether a probability that has reached 0 stays there."""
        curve = lax.stop_gradient(self.local).curve(self.tree.sizes, like)
        return curve.dual(lift(0.0, like)) == -jnp.inf

    def center(
        self, grad: jax.Array, dual: jax.Array, rate: jax.Array, past: jax.Array | float = 0.0
    ) -> jax.Array:
        losses = jnp.where(dual <= -floats.huge(dual), jnp.inf, past + grad)
        return grad - self.domain.ignored_level(lax.stop_gradient(losses))

    def probe(self, like: jax.Array) -> jax.Array:
        sizes = self.tree.sizes
        geometry = Separable(self.local.forms[0], self.local.curve(sizes, like), self.domain)
        return geometry.probe(like) * jnp.mean(lift(self.weights, like))

    def edges(self, like: jax.Array) -> Bounds:
        return lift(0.0, like), None

    def limits(self, dual: jax.Array, like: jax.Array) -> Bounds:
        is_held_off = self._is_barrier(dual) & jnp.isfinite(dual)
        return jnp.where(is_held_off, floats.tiny(like), 0.0).astype(dual.dtype), None

    def refreshed(
        self, x: jax.Array, fresh: jax.Array, kept: jax.Array, offset: jax.Array, rounding: float
    ) -> jax.Array:
        is_hidden = (x <= rounding) & ~(jnp.abs(fresh - kept) <= jnp.abs(fresh) / 128)
        is_unreached = pick(x, self.tree.parents, 1) <= 2 * floats.tiny(x)
        return jnp.where(is_hidden | is_unreached, kept, fresh)


def _times(scores: jax.Array, factor: jax.Array) -> jax.Array:
    """An infinite score counts for nothing against a zero, and has no derivative."""
    is_infinite = jnp.isinf(scores)
    endless = jnp.where(factor == 0, 0.0, lax.stop_gradient(scores))
    return jnp.where(is_infinite, endless, jnp.where(is_infinite, 0.0, scores) * factor)
