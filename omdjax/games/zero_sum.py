"""Two-player zero-sum matrix games."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from omdjax.compiler.precision import matmul
from omdjax.compiler.staging import call
from omdjax.domains import Domain, simplex
from omdjax.games.play import (
    Players,
    as_starts,
    normalize,
    record_rounds,
    report_failure,
    seat,
    split_payoff,
)
from omdjax.inputs import as_inexact
from omdjax.optimizers import MirrorState, Optimizer, hedge
from omdjax.optimizers.player import Player
from omdjax.records import pytree
from omdjax.rounds import Game, play
from omdjax.solvers.compensated import Sum


class Solution(NamedTuple):
    """An approximate equilibrium of a zero-sum game.

    Attributes:
        row: The row player's average strategy, `[rows]`.
        column: The column player's average strategy, `[columns]`.
        gap: Their duality gap. Neither player can gain more than this by deviating.
        value: What they pay the row player. It is within `gap` of the game's value.
        last_row: The row player's strategy after the last round, `[rows]`.
        last_column: The column player's strategy after the last round, `[columns]`.
        rounds: The rounds at which the gap was recorded, `[records]`, ending with the last.
        gaps: The gap of the averages after those rounds, `[records]`.
    """

    row: jax.Array
    column: jax.Array
    gap: jax.Array
    value: jax.Array
    last_row: jax.Array
    last_column: jax.Array
    rounds: jax.Array
    gaps: jax.Array


def solve(
    payoff: ArrayLike,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    *,
    rounds: int,
    records: int = 100,
    start: Sequence[ArrayLike] | None = None,
) -> Solution:
    """Solves `max_x min_y x' A y` over mixed strategies by simultaneous self-play.

    The duality gap of the average strategies is the sum of the players' regrets over `rounds`.
    By default both play optimistic Hedge at a rate read from the payoffs, for which

        gap <= (max A - min A) * (log(rows * columns) + 2) / rounds

    at any scale of payoffs. It works under `jit`, `vmap` and `grad`, and its memory does not grow
    with `rounds`.

    Args:
        payoff: The matrix A of what the column player pays the row player, `[rows, columns]`.
        optimizer: An optimizer on a simplex for both players, or a pair with one for each. It
            sees the payoffs unscaled. With `magnet=a` and entropy, the last strategies converge
            to the logit equilibrium of precision `1 / a`.
        rounds: How many rounds to play.
        records: The most rounds at which to record the gap.
        start: The pair of first strategies; by default the regularizer's minimiser, which is
            uniform for all built-ins.

    Returns:
        A `Solution`.

    Examples:
        >>> import omdjax as omd
        >>> solution = omd.games.solve([[2, -1], [-1, 1]], rounds=2000)
        >>> [round(float(p), 2) for p in solution.row], bool(solution.gap < 1e-3)
        ([0.4, 0.6], True)

    References:
        Rakhlin and Sridharan, Optimization, Learning, and Games with Predictable Sequences, 2013.
        https://arxiv.org/abs/1311.1869
    """
    payoff, offset = split_payoff("payoff", payoff, 2)
    stops = record_rounds(rounds, records)
    if optimizer is None:
        game = _ZeroSum(payoff, offset, _unit_coupling(payoff), None)
    else:
        game = _ZeroSum(payoff, offset, payoff, seat(optimizer, 2))
    state, gaps = play(game, call(_ZeroSum.begin, game, as_starts(start, payoff.shape)), stops)
    solution = call(_ZeroSum.solution, game, state, stops.astype(np.int32), gaps)
    return report_failure(solution, state.players)


def duality_gap(payoff: ArrayLike, row: ArrayLike, column: ArrayLike) -> jax.Array:
    """Returns `max_i (A y)_i - min_j (x' A)_j`, which is zero exactly at an equilibrium.

    Args:
        payoff: The row player's payoffs A, `[rows, columns]`.
        row: The row player's mixed strategy x, `[rows]`.
        column: The column player's mixed strategy y, `[columns]`.

    Returns:
        What the two players together could gain by switching to best responses.

    Examples:
        >>> import omdjax as omd
        >>> float(omd.games.duality_gap([[1, -1], [-1, 1]], [1, 0], [0.5, 0.5]))
        1.0
    """
    payoff, _ = split_payoff("payoff", payoff, 2)
    strategies = [jnp.asarray(as_inexact(strategy), payoff.dtype) for strategy in (row, column)]
    if [strategy.shape for strategy in strategies] != [(size,) for size in payoff.shape]:
        raise ValueError(f"`row` and `column` must be vectors of sizes {payoff.shape}.")
    return _gap(payoff, strategies, [simplex(), simplex()])


def _losses(payoff: jax.Array, row: jax.Array, column: jax.Array) -> list[jax.Array]:
    """Returns the loss of each action of each player against the other's strategy."""
    return [-matmul(payoff, column), matmul(row, payoff)]


def _gap(payoff: jax.Array, strategies: list[jax.Array], domains: list[Domain]) -> jax.Array:
    # A constant in the payoffs cancels, but would first swamp the gap with rounding.
    unit_payoff, _, scale = normalize(payoff)
    losses = _losses(unit_payoff, *strategies)
    regrets = [
        matmul(loss, strategy) - domain.linear_minimum(loss)
        for loss, strategy, domain in zip(losses, strategies, domains, strict=True)
    ]
    return scale * (regrets[0] + regrets[1])


@jax.jit
def _unit_coupling(payoff: jax.Array) -> jax.Array:
    """Scales payoffs so that moving by d in l1 moves the opponent's losses by at most d.

    Optimistic Hedge is then stable at the rate 1/2. A payoff that depends on one player's action
    alone couples nobody, so this can allow longer steps than the range of the payoffs would.
    """
    payoff, _, _ = normalize(payoff)
    interaction = (
        payoff - (payoff.max(axis=0, keepdims=True) + payoff.min(axis=0, keepdims=True)) / 2
    )
    coupling = jnp.ptp(interaction, axis=1).max() / 2
    return payoff / jnp.maximum(coupling, 1 / 64)


class _State(NamedTuple):
    players: list[MirrorState]
    strategies: Sum  # of both players, end to end


@pytree
class _ZeroSum(Game):
    payoff: jax.Array  # less `offset`
    offset: jax.Array
    seen: jax.Array  # the payoffs as the players learn from them
    optimizers: tuple[Player, ...] | None

    @property
    def players(self) -> Players:
        return Players(self.optimizers or seat(hedge(0.5, optimistic=True), 2), self.payoff.shape)

    def begin(self, start: list[jax.Array] | None) -> _State:
        states = self.players.init(start, self.payoff.dtype)
        return _State(states, Sum.zeros_like(self.players.joined(states)))

    def play_round(self, state: _State) -> _State:
        players = self.players
        joined = players.joined(state.players)
        losses = _losses(self.seen, *players.split(joined))
        states = players.step(losses, (-self.offset, self.offset), state.players)
        return _State(states, state.strategies.add(joined))

    def _averages(self, state: _State, played: jax.Array) -> list[jax.Array]:
        return self.players.split(state.strategies.total / played.astype(self.payoff.dtype))

    def record(self, state: _State, played: jax.Array) -> jax.Array:
        return _gap(self.payoff, self._averages(state, played), self.players.domains)

    def solution(self, state: _State, rounds: jax.Array, gaps: jax.Array) -> Solution:
        row, column = self._averages(state, rounds[-1])
        value = self.offset + matmul(matmul(row, self.payoff), column)
        last_row, last_column = self.players.split(self.players.joined(state.players))
        return Solution(row, column, gaps[-1], value, last_row, last_column, rounds, gaps)
