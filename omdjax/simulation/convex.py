"""A match on convex losses. The comparator's loss needs no play, and is found apart from it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from omdjax.compiler.staging import call
from omdjax.environments.convex import Convex
from omdjax.inputs import known
from omdjax.minimization import Minimum, minimize
from omdjax.records import pytree, static
from omdjax.regularizers import euclidean
from omdjax.simulation.comparators import BestOfRound, Comparator
from omdjax.simulation.faults import NOT_FINITE
from omdjax.simulation.full_information import FullInformation
from omdjax.simulation.match import Match, Outcome, Run
from omdjax.simulation.result import Measure
from omdjax.solvers.failure import flag

_ROUNDS_AT_ONCE = 256
_PULL = 1 / 64  # of a warm start towards the first point, where a new loss may be infinite


@pytree
class ConvexMatch(Match):
    """Its records hold the learner's loss in the place of the regret."""

    learner: FullInformation
    environment: Convex

    @property
    def default_measure(self) -> Measure:
        return Measure.STATIC

    def opening(self, learner: Any, zeros: jax.Array, action: Any) -> tuple[Any, jax.Array]:
        return None, jnp.int32(0)

    def outcome(self, round: jax.Array, run: Run, learner: Any, action: jax.Array) -> Outcome:
        loss, grad = self.environment.value_and_grad(round, action)
        return Outcome(grad, loss, None, loss, flag(~jnp.isfinite(loss), NOT_FINITE))

    def best_of(self, learner: Any, losses: Any) -> jax.Array:
        return jnp.float32(0)

    def comparator_losses(self, rounds: Any, first: Any) -> jax.Array:
        """At these records. `first` is the learner's first state.

        Raises:
            ValueError: If there is no best point. Under a trace, the loss is NaN instead.
        """
        known_rounds = known(rounds)
        length = self.environment.horizon if known_rounds is None else int(known_rounds[-1])
        hindsight = _Hindsight(self.learner, self.environment, self.comparator, first.point, length)
        losses = call(_Hindsight.losses, hindsight, rounds)
        if (values := known(losses)) is not None and not np.isfinite(values).all():
            raise ValueError(hindsight.refusal(np.asarray(rounds)[~np.isfinite(values)]))
        return losses


@pytree
class _Hindsight:
    learner: FullInformation
    environment: Convex
    comparator: Comparator
    start: jax.Array
    length: int = static()

    @property
    def rounds(self) -> jax.Array:
        return jnp.arange(self.length, dtype=jnp.int32)

    def losses(self, records: jax.Array) -> jax.Array:
        if self.comparator.is_in_hindsight:
            # The longest comes first, so that a problem with no answer fails after one solve.
            first = self.start, jnp.bool(True)
            return lax.scan(self._best_up_to, first, records, reverse=True)[1]
        each = lax.map(self._loss_in, self.rounds, batch_size=_ROUNDS_AT_ONCE)
        return jnp.cumsum(each)[records - 1]

    def _loss_in(self, round: jax.Array) -> jax.Array:
        if (point := self.comparator.point_in(round)) is not None:
            return self.environment.value(round, point.astype(self.start.dtype))
        return self._least(lambda x: self.environment.value(round, x), self.start).value

    def _best_up_to(self, last: Any, count: jax.Array) -> Any:
        def total(x: jax.Array) -> jax.Array:
            # Later rounds must not be evaluated: NaN there would reach the gradient.
            each = jax.vmap(self.environment.value, (0, None))(
                jnp.minimum(self.rounds, count - 1), x
            )
            return jnp.sum(jnp.where(self.rounds < count, each, 0.0))

        later, has_answer = last
        warm = lax.stop_gradient(later + _PULL * (self.start - later))
        warm = jnp.where(total(warm) < total(self.start), warm, self.start)
        found = self._least(total, jnp.where(has_answer, warm, jnp.nan))
        # Earlier records may have only an infimum, as before classes first overlap.
        value = jnp.where(
            (count == self.length) & self._recedes(total, found), jnp.nan, found.value
        )
        return (found.point, jnp.isfinite(value)), value

    def _least(self, objective: Any, start: jax.Array) -> Minimum:
        domain, own = self.learner.domain, getattr(self.learner.optimizer, "regularizer", None)
        regularizer = own if own and domain.is_whole_space else euclidean()
        found = minimize(objective, start, regularizer, domain)
        return found._replace(value=jnp.where(found.converged, found.value, jnp.nan))

    def _recedes(self, objective: Any, found: Minimum) -> jax.Array:
        """Whether the loss has only flattened out, on a way that has no end."""
        if self.learner.domain.has_linear_minimum:
            return jnp.bool(False)
        way = lax.stop_gradient(found.point - self.start)
        first, half, twice = (
            objective(self.start + part * way) - found.value for part in (0, 0.5, 2)
        )
        return (first > 0) & (jnp.maximum(half, twice) <= 1e-6 * first)

    def refusal(self, rounds: np.ndarray) -> str:
        if self.comparator.point_in(jnp.int32(0)) is not None:
            return f"The loss of `comparator` is not finite by round {rounds[0]}. Check its points."
        what = f"fixed point for the first {rounds[-1]} rounds"
        if isinstance(self.comparator, BestOfRound):
            what = f"point for one of the first {rounds[0]} rounds"
        return (
            f"Found no best {what}: the loss may keep falling without end, have a kink, or be NaN."
            " Pass a point or a path as `comparator=`, or a bounded `domain=`."
        )


def convex_match(match: Match, environment: Convex) -> ConvexMatch:
    if not isinstance(match.learner, FullInformation):
        raise ValueError(
            f"Convex losses give their gradient to an optimizer, but {type(match.learner).__name__}"
            " is a bandit. Pass an optimizer, such as `mirror_descent(...)`."
        )
    learner = dataclasses.replace(match.learner, has_any_rank=True)
    return ConvexMatch(learner, environment.staged(), match.comparator, match.delay, match.track)
