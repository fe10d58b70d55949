"""What all games share: reading the payoffs, and seating the players."""

from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike, DTypeLike

from omdjax.inputs import as_count, as_data, as_wide, is_concrete, split_offset
from omdjax.optimizers import MirrorState, check
from omdjax.optimizers.player import Player
from omdjax.optimizers.state import states_with_codes
from omdjax.simulation import recording
from omdjax.solvers.failure import spoil

Result = TypeVar("Result")


def as_payoff(name: str, values: Any, ndim: int) -> jax.Array:
    """Returns a finite, real, floating array of payoffs."""
    payoff = as_data(name, values, ndim)
    if jnp.iscomplexobj(payoff):
        raise TypeError(f"`{name}` must be real, but has dtype {payoff.dtype}.")
    return payoff


def split_payoff(name: str, values: Any, ndim: int) -> tuple[jax.Array, jax.Array]:
    """Returns the payoffs less what they have in common, which changes no strategy, and that."""
    centred, offset = split_offset(values, name=f"`{name}`")
    payoff = as_payoff(name, centred, ndim)
    return payoff, as_wide(offset).astype(payoff.dtype).reshape(())


def normalize(payoff: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns payoffs that span [-1, 1], and the offset and scale that give the originals."""
    low, high = payoff.min() / 2, payoff.max() / 2  # halved first, so that nothing overflows
    largest_divisor = 1 / jnp.finfo(payoff.dtype).tiny  # XLA multiplies by the reciprocal
    offset, scale = low + high, jnp.where(high > low, jnp.minimum(high - low, largest_divisor), 1)
    return (payoff - offset) / scale, offset, scale


def for_each_seat(optimizer: Any, count: int) -> tuple[Any, ...]:
    is_list = type(optimizer) in (list, tuple)  # an optax transformation is a named tuple
    optimizers = tuple(optimizer) if is_list else (optimizer,) * count
    if len(optimizers) != count:
        raise ValueError(f"Pass one optimizer, or one for each of the {count} players.")
    return optimizers


def seated(optimizers: Sequence[Any], may_share: bool = True) -> tuple[Player, ...]:
    """Returns one player for each seat, or a single one that takes them all as a batch."""
    players = tuple(map(Player.of, optimizers))
    is_shared = may_share and players[0].takes_batches and len(set(map(id, optimizers))) == 1
    return players[:1] if is_shared else players


def as_starts(start: Sequence[ArrayLike] | None, shape: tuple[int, ...]) -> list[jax.Array] | None:
    """Checks the players' first strategies against their numbers of actions."""
    if start is None:
        return None
    points = [as_payoff("start", point, 1) for point in start]
    if (sizes := tuple(map(len, points))) != shape:
        raise ValueError(f"`start` must hold strategies of sizes {shape}, but has sizes {sizes}.")
    return points


class Players:
    """The players' optimizers, stepped together.

    A round of a small game costs by the number of operations more than by their size, so players
    with the same optimizer and as many actions share one batched step. `states` is therefore a
    list with either one state for each player or one for all.
    """

    def __init__(self, players: Sequence[Player], shape: tuple[int, ...]) -> None:
        self._alike = len(players) == len(set(shape)) == 1
        self._players, self._shape = [*players] * (len(shape) // len(players)), shape
        self.domains = [player.domain for player in self._players]

    def _group(self, vectors: Sequence[jax.Array]) -> list[tuple[Player, jax.Array]]:
        if self._alike:  # Without the barrier, a GPU would stack them again in each kernel.
            return [(self._players[0], lax.optimization_barrier(jnp.stack(vectors)))]
        return list(zip(self._players, vectors, strict=True))

    def init(self, start: Sequence[jax.Array] | None, dtype: DTypeLike) -> list[MirrorState]:
        """Starts from the given points made feasible, or from the regularizers' minimisers."""
        if start is None:
            return [
                each.init_at_minimum(zeros)
                for each, zeros in self._group([jnp.zeros(size, dtype) for size in self._shape])
            ]
        points = [point.astype(dtype) for point in start]
        return [each.init_near(point) for each, point in self._group(points)]

    def step(
        self, losses: Sequence[jax.Array], offsets: Sequence[jax.Array], states: list[MirrorState]
    ) -> list[MirrorState]:
        """Returns the states after each player has learned from its losses plus its offset."""
        losses = list(map(_as_seen, self._players, losses, offsets))
        pairs = zip(self._group(losses), states, strict=True)
        return [optimizer.step(loss, state)[1] for (optimizer, loss), state in pairs]

    def step_one(self, seat: int, loss: jax.Array, offset: jax.Array, state: Any) -> Any:
        player = self._players[seat]
        return player.step(_as_seen(player, loss, offset), state)[1]

    def joined(self, states: list[MirrorState]) -> jax.Array:
        """Returns all current strategies end to end."""
        return jnp.concatenate([state.point.ravel() for state in states])

    def split(self, joined: jax.Array) -> list[jax.Array]:
        """Cuts a vector over all actions into one for each player."""
        return jnp.split(joined, np.cumsum(self._shape)[:-1])


def _as_seen(player: Player, loss: jax.Array, offset: jax.Array) -> jax.Array:
    return loss if player.ignores_offset else loss + offset


def worst_failure(states: Any) -> jax.Array:
    codes = jax.tree.leaves([state.failure for state in states_with_codes(states)])
    return jnp.max(jnp.stack([jnp.int32(0), *map(jnp.max, codes)]))


def report_failure(result: Result, states: list[MirrorState]) -> Result:
    """Raises if a player's step has failed. Under a trace, makes the result NaN instead."""
    if not states_with_codes(states):
        return result
    if is_concrete(states):
        check(states)
        return result
    return spoiled(result, worst_failure(states))


def spoiled(result: Result, failure: jax.Array) -> Result:
    return jax.tree.map(
        lambda leaf: spoil(leaf, failure) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf,
        result,
    )


def record_rounds(rounds: Any, records: Any) -> np.ndarray:
    """The rounds to record, which end with the last. A count of them is spaced exactly evenly."""
    rounds = as_count("rounds", rounds)
    if np.ndim(records) or isinstance(records, str):
        return recording.record_rounds(rounds, records, runs=1)
    stride = -(-rounds // as_count("records", records))
    return np.arange(rounds % stride + stride, rounds + 1, stride)
