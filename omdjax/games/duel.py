"""The rounds of a zero-sum game, and what is recorded of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from omdjax.compiler.precision import matmul
from omdjax.domains import Domain
from omdjax.games.payoffs import Payoff
from omdjax.games.play import Players, worst_failure
from omdjax.games.seats import lies_outside
from omdjax.optimizers.player import Player
from omdjax.records import pytree, static
from omdjax.rounds import Game
from omdjax.rounds.stretches import STRETCH
from omdjax.solvers.compensated import Sum
from omdjax.solvers.implicit import with_tangent


class Solution(NamedTuple):
    """An approximate equilibrium of a zero-sum game.

    Attributes:
        row: The row player's average strategy, `[rows]`.
        column: The column player's average strategy, `[columns]`.
        gap: Their duality gap. Neither player can gain more than this by deviating.
        value: What they pay the row player. It is within `gap` of the game's value.
        last_row: The row player's strategy after the last round, `[rows]`.
        last_column: The column player's strategy after the last round, `[columns]`.
        rounds: The rounds at which the gaps were recorded, `[records]`, ending with the last.
        gaps: The gap of the averages after those rounds, `[records]`.
        last_gap: The gap of `last_row` and `last_column`.
        last_gaps: The gap of the strategies after each of `rounds`, `[records]`.
    """

    row: jax.Array
    column: jax.Array
    gap: jax.Array
    value: jax.Array
    last_row: jax.Array
    last_column: jax.Array
    rounds: jax.Array
    gaps: jax.Array
    last_gap: jax.Array
    last_gaps: jax.Array


class Records(NamedTuple):
    played: jax.Array  # 0 where there is no record yet
    gaps: jax.Array  # of the averages, and of the last strategies
    has_strayed: jax.Array
    failure: jax.Array


class State(NamedTuple):
    players: list[Any]
    strategies: Sum  # of both players, end to end
    played: jax.Array | None  # None if all rounds weigh the same


class Rules(NamedTuple):
    """The choices that shape the compiled loop."""

    is_alternating: bool
    power: int  # of the round, which is its weight in the averages
    may_shift: bool  # Both strategies sum to 1, so a constant in the payoffs changes no gap.
    watched: tuple[bool, ...]  # the players who might leave their domains
    is_smooth: bool  # The value's derivative may go through the rounds.


def gap(
    payoff: Payoff, strategies: Sequence[jax.Array], domains: Sequence[Domain], may_shift: bool
) -> jax.Array:
    """What both players together gain by their best responses."""
    (row, column), (unit, scale) = strategies, payoff.normalized(may_shift)
    losses = unit.row_losses(column), unit.column_losses(row)
    first, second = (
        matmul(loss, strategy) - domain.linear_minimum(loss)
        for loss, strategy, domain in zip(losses, strategies, domains, strict=True)
    )
    return scale * (first + second)


@pytree
class Duel(Game):
    payoff: Payoff  # less `offset`
    offset: jax.Array
    seen: Payoff  # the payoffs as the players learn from them
    seats: tuple[Player, ...]
    domains: tuple[Domain, ...]
    tolerance: jax.Array | None
    rules: Rules = static()

    @property
    def players(self) -> Players:
        return Players(self.seats, self.payoff.shape)

    @property
    def rounds_per_test(self) -> int | None:  # type: ignore[override]
        return None if self.tolerance is None else STRETCH

    def begin(self, start: list[jax.Array] | None) -> State:
        states = self.players.init(start, self.offset.dtype)
        played = jnp.int32(0) if self.rules.power else None
        return State(states, Sum.zeros_like(self.players.joined(states)), played)

    def play_round(self, state: State) -> State:
        take_turns = self._in_turn if self.rules.is_alternating else self._at_once
        states, joined = take_turns(state.players)
        if state.played is None:
            return State(states, state.strategies.add(joined), None)
        weight = (state.played + 1).astype(joined.dtype) ** self.rules.power
        return State(states, state.strategies.add(weight * joined), state.played + 1)

    def _at_once(self, states: list[Any]) -> tuple[list[Any], jax.Array]:
        """The next states, and the strategies that the players have learned from."""
        row, column = self.players.split(joined := self.players.joined(states))
        losses = self.seen.row_losses(column), self.seen.column_losses(row)
        return self.players.step(losses, (-self.offset, self.offset), states), joined

    def _in_turn(self, states: list[Any]) -> tuple[list[Any], jax.Array]:
        step, (row, column) = self.players.step_one, states
        row = step(0, self.seen.row_losses(column.point), -self.offset, row)
        joined = self.players.joined([row, column])
        return [row, step(1, self.seen.column_losses(row.point), self.offset, column)], joined

    def _averages(self, state: State, played: jax.Array) -> jax.Array:
        t = played.astype(self.offset.dtype)
        weights = t, t * (t + 1) / 2, t * (t + 1) * (2 * t + 1) / 6
        return state.strategies.total / weights[self.rules.power]

    def record(self, state: State, played: jax.Array) -> Records:
        def measured(joined: jax.Array) -> tuple[jax.Array, jax.Array]:
            strategies = self.players.split(joined)
            seats = zip(self.domains, strategies, self.rules.watched, strict=True)
            outside = [lies_outside(domain, x) for domain, x, is_watched in seats if is_watched]
            found = gap(self.payoff, strategies, self.domains, self.rules.may_shift)
            return found, jnp.array([False, *outside]).any()

        both = jnp.stack([self._averages(state, played), self.players.joined(state.players)])
        gaps, outside = jax.vmap(measured)(both)
        return Records(played, gaps, outside.any(), worst_failure(state.players))

    def is_over(self, record: Records) -> jax.Array:
        tolerance = jnp.asarray(self.tolerance, record.gaps.dtype)
        return ~(record.gaps[0] > tolerance) | record.has_strayed | (record.failure != 0)

    def progress_of(self, records: Records) -> str:
        return f"gap {records.gaps[np.argmax(records.played), 0]:.3g}"

    def solution(self, state: State, records: Records) -> Solution:
        """After an early stop, the last record fills the rest."""
        places = jnp.arange(len(records.played), dtype=jnp.int32)
        places = jnp.minimum(places, lax.argmax(records.played, 0, jnp.int32))
        rounds, (gaps, last_gaps) = records.played[places], records.gaps[places].T
        row, column = self.players.split(self._averages(state, rounds[-1]))
        last_row, last_column = self.players.split(self.players.joined(state.players))
        value = _paid(self.payoff, row, column)
        if not self.rules.is_smooth:
            inputs = self.payoff, self.domains, row, column
            value = with_tangent(_change_at_equilibrium, inputs, lax.stop_gradient(value))
        averages = row, column, gaps[-1], self.offset + value
        return Solution(*averages, last_row, last_column, rounds, gaps, last_gaps[-1], last_gaps)


def _paid(payoff: Payoff, row: jax.Array, column: jax.Array) -> jax.Array:
    return matmul(payoff.column_losses(row), column)


def _change_at_equilibrium(inputs: Any, changes: Any, _: jax.Array) -> jax.Array:
    """By the envelope theorem, how the strategies change does not count."""
    payoff, _, row, column = inputs
    losses = payoff.row_losses(column), payoff.column_losses(row)

    def value(payoff: Payoff, domains: Sequence[Domain]) -> jax.Array:
        first, second = map(Domain.linear_minimum, domains, losses)
        return _paid(payoff, row, column) - first + second

    return jax.jvp(value, inputs[:2], changes[:2])[1]
