"""Two-player zero-sum matrix games."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from omdjax.domains import Domain, simplex
from omdjax.environments.arguments import as_count
from omdjax.games.play import (
    Players,
    as_payoff,
    as_starts,
    normalize,
    repeat,
    report_failure,
    seat,
)
from omdjax.optimizers import MirrorState, Optimizer, hedge
from omdjax.simulation.bundle import Bundle
from omdjax.solvers.compensated import Sum
from omdjax.solvers.floats import matmul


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
    payoff = as_payoff("payoff", payoff, 2)
    solution, states = _solve(
        payoff,
        Bundle.of(None if optimizer is None else seat(optimizer, 2)),
        as_starts(start, payoff.shape),
        as_count("rounds", rounds),
        as_count("records", records),
    )
    return report_failure(solution, states)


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
    payoff = as_payoff("payoff", payoff, 2)
    strategies = [jnp.asarray(strategy, payoff.dtype) for strategy in (row, column)]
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


@functools.partial(jax.jit, static_argnames=("rounds", "records"))
def _solve(
    payoff: jax.Array, seats: Bundle, start: list[jax.Array] | None, rounds: int, records: int
) -> tuple[Solution, list[MirrorState]]:
    optimizers, seen = seats.open(), payoff
    if optimizers is None:
        optimizers, seen = seat(hedge(0.5, optimistic=True), 2), _unit_coupling(payoff)
    players = Players(optimizers, payoff.shape)

    def play_round(carry: tuple[list[MirrorState], Sum]) -> tuple[list[MirrorState], Sum]:
        states, strategies = carry
        joined = players.joined(states)
        return players.step(_losses(seen, *players.split(joined)), states), strategies.add(joined)

    def gap_so_far(carry: tuple[list[MirrorState], Sum], played: jax.Array) -> jax.Array:
        averages = players.split(carry[1].total / played.astype(payoff.dtype))
        return _gap(payoff, averages, players.domains)

    states = players.init(start, payoff.dtype)
    carry = states, Sum.zeros_like(players.joined(states))
    (states, strategies), recorded, gaps = repeat(play_round, gap_so_far, carry, rounds, records)
    row, column = players.split(strategies.total / rounds)
    value = matmul(matmul(row, payoff), column)
    last_row, last_column = players.split(players.joined(states))
    return Solution(row, column, gaps[-1], value, last_row, last_column, recorded, gaps), states
