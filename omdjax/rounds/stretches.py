"""A number of rounds in a row, in the form that suits the platform."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from omdjax.compiler.attempts import attempt
from omdjax.compiler.branching import only_if
from omdjax.compiler.deferred import Tactic, defer
from omdjax.compiler.jaxprs import evaluate
from omdjax.compiler.staging import Code, Program

STRETCH = 32  # rounds between an accelerator's waits


def repeat(play_round: Program, state: Any, rounds: Any, at_most: int | None = None) -> Any:
    """The state after `rounds` rounds. If that is traced, a reverse derivative needs `at_most`."""
    known = rounds if isinstance(rounds, int) else None

    def as_written(state: Any, traced: jax.Array, play_round: Program) -> Any:
        def play_or_wait(index: jax.Array, state: Any) -> Any:
            return lax.cond(index < traced, lambda: play_round(state), lambda: state)

        if known is None and at_most is not None:
            return lax.fori_loop(0, at_most, play_or_wait, state)
        return lax.fori_loop(0, known or traced, lambda _, state: play_round(state), state)

    if known == 0:
        return state
    tactic = _InStretches(round=play_round.code, rounds=known)
    return defer(as_written, state, jnp.int32(rounds), play_round, tactic=tactic)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _InStretches(Tactic):
    """An accelerator attempts a stretch of rounds, and replays it if any round was in doubt.

    A replay is exact, since random numbers depend only on the run and the round.
    """

    round: Code
    rounds: int | None  # None if they are traced

    def _parts(self, inputs: Sequence[Any]) -> tuple[Any, list[Any], list[Any]]:
        """The number of rounds, what all rounds read, and the state."""
        given, changing = len(self.round.jaxpr.invars), len(self.round.jaxpr.outvars)
        rounds = self.rounds or inputs[-given - 1]
        return rounds, list(inputs[-given:-changing]), list(inputs[-changing:])

    def _play(self, rounds: Any, fixed: list[Any], state: list[Any]) -> list[Any]:
        return lax.fori_loop(0, rounds, lambda _, s: evaluate(self.round.jaxpr, fixed + s), state)

    def on_cpu(self, jaxpr: core.Jaxpr, *inputs: Any) -> list[Any]:
        return self._play(*self._parts(inputs))

    def on_accelerator(self, jaxpr: core.Jaxpr, *inputs: Any) -> list[Any]:
        rounds, fixed, state = self._parts(inputs)
        may_doubt = []

        def attempt_round(_: Any, carry: tuple[list[Any], jax.Array]) -> Any:
            state, doubt = attempt(self.round.jaxpr, fixed + carry[0])
            may_doubt.append(doubt is not None)
            return state, carry[1] if doubt is None else carry[1] | doubt

        def stretch(_: Any, first: list[Any]) -> list[Any]:
            last, doubt = lax.fori_loop(0, STRETCH, attempt_round, (first, jnp.bool(False)))
            if not any(may_doubt):
                return last
            return only_if(doubt, lambda _: self._play(STRETCH, fixed, first), last)

        state = lax.fori_loop(0, rounds // STRETCH, stretch, state)
        return self._play(rounds % STRETCH, fixed, state)
