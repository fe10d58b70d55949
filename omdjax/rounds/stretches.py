"""A number of rounds in a row, in the form that suits the platform."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from omdjax.compiler.attempts import attempt, in_doubt
from omdjax.compiler.branching import only_if
from omdjax.compiler.deferred import Run, Tactic, defer
from omdjax.compiler.jaxprs import evaluate
from omdjax.compiler.one_kernel import TAKES_ANY_INPUTS
from omdjax.compiler.staging import Code, Program

STRETCH = 32  # rounds between an accelerator's waits


def repeat(
    play_round: Program, state: Any, rounds: Any, at_most: int | None = None, is_alone: bool = False
) -> Any:
    """The state after `rounds` rounds.

    Args:
        play_round: One round.
        state: The first state.
        rounds: An integer, which may be traced.
        at_most: A bound on traced rounds, which a reverse derivative needs.
        is_alone: Whether all inputs are arguments of the compiled program, and so not constant.
    """
    known = rounds if isinstance(rounds, int) else None

    def as_written(traced: jax.Array, play_round: Program, state: Any) -> Any:
        def play_or_wait(index: jax.Array, state: Any) -> Any:
            return lax.cond(index < traced, lambda: play_round(state), lambda: state)

        if known is None and at_most is not None:
            return lax.fori_loop(0, at_most, play_or_wait, state)
        return lax.fori_loop(0, known or traced, lambda _, state: play_round(state), state)

    if known == 0:
        return state
    tactic = _InStretches(
        is_one_kernel=is_alone and not TAKES_ANY_INPUTS,
        is_whole_step=False,
        round=play_round.code,
        rounds=known,
    )
    return defer(as_written, jnp.int32(rounds), play_round, state, tactic=tactic)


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

    def _play(self, run: Run, rounds: Any, fixed: list[Any], state: list[Any]) -> list[Any]:
        return lax.fori_loop(0, rounds, lambda _, last: run(self.round.jaxpr, fixed + last), state)

    def on_cpu(self, run: Run, jaxpr: core.Jaxpr, *inputs: Any) -> list[Any]:
        return self._play(run, *self._parts(inputs))

    def on_accelerator(self, jaxpr: core.Jaxpr, *inputs: Any) -> list[Any]:
        rounds, fixed, state = self._parts(inputs)
        attempt_round = jax.jit(lambda state: attempt(self.round.jaxpr, fixed + state))
        certain = jax.tree.map(jnp.zeros_like, jax.eval_shape(attempt_round, state)[1])

        def go_on(_: Any, carry: tuple[list[Any], list[jax.Array]]) -> Any:
            state, doubts = attempt_round(carry[0])
            return state, jax.tree.map(lax.bitwise_or, doubts, carry[1])

        def stretch(_: Any, first: list[Any]) -> list[Any]:
            last, doubts = lax.fori_loop(0, STRETCH, go_on, (first, certain))
            if not doubts:
                return last
            return only_if(
                in_doubt(doubts), lambda _: self._play(evaluate, STRETCH, fixed, first), last
            )

        state = lax.fori_loop(0, rounds // STRETCH, stretch, state)
        return self._play(evaluate, rounds % STRETCH, fixed, state)
