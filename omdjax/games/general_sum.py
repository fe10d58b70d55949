"""Self-play in general-sum games of any number of players."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from omdjax.compiler.precision import matmul
from omdjax.compiler.staging import call
from omdjax.games.play import (
    Players,
    as_starts,
    for_each_seat,
    normalize,
    record_rounds,
    report_failure,
    seated,
    split_payoff,
)
from omdjax.optimizers import MirrorState, Optimizer, hedge
from omdjax.optimizers.player import Player
from omdjax.records import pytree
from omdjax.rounds import Game, play
from omdjax.solvers.compensated import Sum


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


class _State(NamedTuple):
    players: list[MirrorState]
    strategies: Sum  # over all players' actions
    advantages: Sum  # of each action over the strategy played
    payoffs: Sum


def self_play(
    payoffs: Sequence[ArrayLike] | jax.Array,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    *,
    rounds: int,
    records: Any = 100,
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
        records: When to record the regrets: at most this many rounds, "log", or a list.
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
    split = [split_payoff(f"payoffs[{i}]", table, players) for i, table in enumerate(payoffs)]
    if len(shapes := {table.shape for table, _ in split}) != 1:
        raise ValueError(f"`payoffs` must hold one table a player, of one shape, but has {shapes}.")
    tables, offsets = (jnp.stack(parts) for parts in zip(*split, strict=True))
    stops = record_rounds(rounds, records)
    if optimizer is None:
        tables, middles, scales = _normalize_each(tables)
        rate = float(stops[-1]) ** -0.25 * max(players - 1, 1) ** -0.5
        game = _GeneralSum(tables, offsets + middles, scales, None, rate)
    else:
        game = _GeneralSum(tables, offsets, jnp.ones_like(offsets), _seats(optimizer, players), 0.0)
    first = call(_GeneralSum.begin, game, as_starts(start, tables.shape[1:]))
    state, regrets = play(game, first, stops)
    result = call(_GeneralSum.outcome, game, state, stops.astype(np.int32), regrets)
    return report_failure(result, state.players)


def _seats(optimizer: Any, count: int) -> tuple[Player, ...]:
    players = seated(for_each_seat(optimizer, count))
    if not all(player.domain.holds_probabilities for player in players):
        raise ValueError("Strategies sum to one: make the optimizer with domain=simplex().")
    return players


_normalize_each = jax.jit(jax.vmap(normalize))


def _action_values(table: jax.Array, strategies: list[jax.Array], player: int) -> jax.Array:
    """Returns the expected payoff of each of one player's actions against the others."""
    for other in reversed(range(len(strategies))):
        if other != player:
            table = matmul(jnp.moveaxis(table, other, -1), strategies[other])
    return table


@pytree
class _GeneralSum(Game):
    """Player i's payoffs are `offsets[i] + scales[i] * tables[i]`."""

    tables: jax.Array
    offsets: jax.Array
    scales: jax.Array
    optimizers: tuple[Player, ...] | None
    default_rate: float

    @property
    def players(self) -> Players:
        count, *shape = self.tables.shape
        optimizers = self.optimizers or _seats(hedge(self.default_rate, optimistic=True), count)
        return Players(optimizers, tuple(shape))

    def begin(self, start: list[jax.Array] | None) -> _State:
        states = self.players.init(start, self.tables.dtype)
        nothing = Sum.zeros_like(self.players.joined(states))
        return _State(states, nothing, nothing, Sum.zeros_like(self.scales))

    def play_round(self, state: _State) -> _State:
        players = self.players
        joined = players.joined(state.players)
        points = players.split(joined)
        values = [_action_values(table, points, i) for i, table in enumerate(self.tables)]
        earned = [jnp.sum(value * point) for value, point in zip(values, points, strict=True)]
        advantages = [value - own for value, own in zip(values, earned, strict=True)]
        return _State(
            players.step([-value for value in values], list(-self.offsets), state.players),
            state.strategies.add(joined),
            state.advantages.add(jnp.concatenate(advantages)),
            state.payoffs.add(jnp.stack(earned)),
        )

    def record(self, state: _State, played: jax.Array) -> jax.Array:
        """Each player's regret so far."""
        pairs = zip(self.players.domains, self.players.split(state.advantages.total), strict=True)
        return -self.scales * jnp.stack([domain.linear_minimum(-gains) for domain, gains in pairs])

    def outcome(self, state: _State, rounds: jax.Array, regrets: jax.Array) -> SelfPlay:
        players, played = self.players, rounds[-1].astype(self.tables.dtype)
        return SelfPlay(
            strategies=tuple(players.split(state.strategies.total / played)),
            last_strategies=tuple(players.split(players.joined(state.players))),
            payoffs=self.offsets + self.scales * (state.payoffs.total / played),
            regret=regrets[-1],
            rounds=rounds,
            regrets=regrets,
        )
