"""Feedback that arrives late. Reports that arrive together are added, and make one step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.inputs import as_array, known
from omdjax.records import Record, static
from omdjax.simulation.learner import Learner, redefines
from omdjax.simulation.recording import MOST_RECORDED_VALUES


class Mail(NamedTuple):
    """A sum of reports. In a run's state, each array has a slot for each round to come."""

    report: Any
    size: jax.Array  # how many


class Delay(Record):
    lengths: Any  # one for all rounds, or one for each
    slots: int = static()

    def length_in(self, round: jax.Array) -> jax.Array:
        return self.lengths[round] if self.lengths.ndim else self.lengths

    def no_mail(self, report: Any) -> Mail:
        def slots(like: jax.Array) -> jax.Array:
            return jnp.zeros((self.slots, *like.shape), like.dtype)

        return jax.tree.map(slots, Mail(report, jnp.int32(0)))

    def check_size(self, pending: Mail) -> None:
        size = sum(leaf.size for leaf in jax.tree.leaves(pending))
        if size > MOST_RECORDED_VALUES:
            raise ValueError(
                f"A `delay` of {self.slots} rounds would keep {size} values waiting. The limit is"
                f" {MOST_RECORDED_VALUES}: lower `delay` or `runs`."
            )

    def due(self, pending: Mail, round: jax.Array) -> Mail:
        return jax.tree.map(lambda slots: slots[round % self.slots], pending)

    def delivered(
        self, learner: Learner, state: Any, round: jax.Array, due: Mail, new: Mail
    ) -> Any:
        """The learner's state at the end of a round. If nothing arrives, it takes no step."""
        if self.lengths.ndim:
            is_prompt = self.length_in(round) == 0
            due = jax.tree.map(lambda old, own: jnp.where(is_prompt, old + own, old), due, new)
        after = learner.learn(state, due.report)
        return jax.tree.map(lambda a, b: jnp.where(due.size > 0, a, b), after, state)

    def posted(self, pending: Mail, round: jax.Array, new: Mail) -> Mail:
        """Without what was due in this round, and with its own report."""
        now, length = round % self.slots, self.length_in(round)

        def post(slots: jax.Array, own: jax.Array) -> jax.Array:
            if not self.lengths.ndim:
                return slots.at[now].set(own)
            later = (now + length) % self.slots
            return slots.at[now].set(0).at[later].add(jnp.where(length > 0, own, 0))

        return jax.tree.map(post, pending, new)


def as_delay(delay: Any, learner: Learner, last_round: int) -> Delay | None:
    lengths = known(as_array(delay, "`delay`"))
    if lengths is None:
        raise TypeError("`delay` sets the size of the state, so it cannot be traced. Loop over it.")
    is_whole = (lengths >= 0) & (lengths < 2**31) & (lengths == lengths.round())
    if lengths.ndim > 1 or not is_whole.all():
        raise ValueError(
            "`delay` must be a whole number of rounds that is not negative, or one for each round,"
            f" but is {lengths}."
        )
    if lengths.ndim and len(lengths) < last_round:
        raise ValueError(
            f"`delay` has {len(lengths)} entries, but the last round would be {last_round}."
        )
    if not lengths.any():
        return None
    if redefines(learner, "update"):
        raise ValueError(
            f"{type(learner).__name__} cannot take a `delay`: its `update` belongs to the state"
            " that drew the action. Your own learner can define `report` and `learn` in its place."
        )
    return Delay(lengths.astype(np.int32), int(lengths.max()))
