"""Self-play in general-sum games of any number of players."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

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


class SelfPlay(NamedTuple):
    """The outcome of repeated play.

    Attributes:
        strategies: Each player's average strategy, a tuple of `[actions]`.
        last_strategies: Each player's strategy after the last round, a tuple of `[actions]`.
        payoffs: Each player's average payoff in a round, `[players]`.
        regret: What each player would have gained in all with its best fixed strategy, `[players]`.
        rounds: The rounds at which regret was recorded, `[records]`, ending with the last.
        regrets: The regret after those rounds, `[records, players]`.
    """

    strategies: tuple[jax.Array, ...]
    last_strategies: tuple[jax.Array, ...]
    payoffs: jax.Array
    regret: jax.Array
    rounds: jax.Array
    regrets: jax.Array


class _Record(NamedTuple):
    states: list[MirrorState]
    strategies: Sum  # over all players' actions
    advantages: Sum  # of each action over the strategy played
    payoffs: Sum


def self_play(
    payoffs: Sequence[ArrayLike] | jax.Array,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    *,
    rounds: int,
    records: int = 100,
    start: Sequence[ArrayLike] | None = None,
) -> SelfPlay:
    """Lets n players, each maximising its own payoff, learn against each other.

    The distribution of joint play is a coarse correlated equilibrium to within the largest regret
    over `rounds`. The average strategies need not be a Nash equilibrium. By default everyone plays
    optimistic Hedge on its payoffs scaled to [-1, 1], at the rate `rounds^(-1/4) (n - 1)^(-1/2)`,
    and each regret grows at most as `rounds^(1/4)`. It works under `jit`, `vmap` and `grad`.

    Args:
        payoffs: One array for each player, all of shape `[actions_1, ..., actions_n]`.
        optimizer: An optimizer on a simplex for all players, or a sequence with one for each.
            It sees the payoffs unscaled.
        rounds: How many rounds to play.
        records: The most rounds at which to record the regrets.
        start: The first strategies; by default the regularizer's minimiser.

    Returns:
        A `SelfPlay`.

    Examples:
        >>> import numpy as np, omdjax as omd
        >>> dilemma = np.array([[3, 0], [5, 1]])  # cooperate or defect
        >>> result = omd.games.self_play([dilemma, dilemma.T], rounds=500)
        >>> [round(float(strategy[1]), 2) for strategy in result.last_strategies]
        [1.0, 1.0]

    References:
        Syrgkanis, Agarwal, Luo and Schapire, Fast Convergence of Regularized Learning in Games,
        2015. https://arxiv.org/abs/1507.00407
    """
    players = len(payoffs)
    tables = [as_payoff(f"payoffs[{index}]", table, players) for index, table in enumerate(payoffs)]
    if len(shapes := {table.shape for table in tables}) != 1:
        raise ValueError(f"`payoffs` must hold one table a player, of one shape, but has {shapes}.")
    result, states = _self_play(
        jnp.stack(tables),
        Bundle.of(None if optimizer is None else seat(optimizer, players)),
        as_starts(start, tables[0].shape),
        as_count("rounds", rounds),
        as_count("records", records),
    )
    return report_failure(result, states)


def _action_values(table: jax.Array, strategies: list[jax.Array], player: int) -> jax.Array:
    """Returns the expected payoff of each of one player's actions against the others."""
    for other in reversed(range(len(strategies))):
        if other != player:
            table = matmul(jnp.moveaxis(table, other, -1), strategies[other])
    return table


@functools.partial(jax.jit, static_argnames=("rounds", "records"))
def _self_play(
    payoffs: jax.Array, seats: Bundle, start: list[jax.Array] | None, rounds: int, records: int
) -> tuple[SelfPlay, list[MirrorState]]:
    optimizers, tables = seats.open(), payoffs
    offsets, scales = jnp.zeros(len(payoffs), payoffs.dtype), jnp.ones(len(payoffs), payoffs.dtype)
    if optimizers is None:
        rate = rounds**-0.25 * max(len(payoffs) - 1, 1) ** -0.5
        optimizers = seat(hedge(rate, optimistic=True), len(payoffs))
        tables, offsets, scales = jax.vmap(normalize)(payoffs)

    players = Players(optimizers, payoffs.shape[1:])

    def play_round(record: _Record) -> _Record:
        joined = players.joined(record.states)
        points = players.split(joined)
        values = [_action_values(table, points, player) for player, table in enumerate(tables)]
        earned = [jnp.sum(value * point) for value, point in zip(values, points, strict=True)]
        advantages = [value - own for value, own in zip(values, earned, strict=True)]
        return _Record(
            players.step([-value for value in values], record.states),
            record.strategies.add(joined),
            record.advantages.add(jnp.concatenate(advantages)),
            record.payoffs.add(jnp.stack(earned)),
        )

    def regret_so_far(record: _Record, _: jax.Array) -> jax.Array:
        pairs = zip(players.domains, players.split(record.advantages.total), strict=True)
        return -scales * jnp.stack([domain.linear_minimum(-gains) for domain, gains in pairs])

    states = players.init(start, payoffs.dtype)
    nothing = Sum.zeros_like(players.joined(states))
    record = _Record(states, nothing, nothing, Sum.zeros_like(scales))
    record, recorded, regrets = repeat(play_round, regret_so_far, record, rounds, records)
    result = SelfPlay(
        strategies=tuple(players.split(record.strategies.total / rounds)),
        last_strategies=tuple(players.split(players.joined(record.states))),
        payoffs=offsets + scales * (record.payoffs.total / rounds),
        regret=regrets[-1],
        rounds=recorded,
        regrets=regrets,
    )
    return result, record.states
