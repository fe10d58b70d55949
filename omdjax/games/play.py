"""What all games share: seating the players, and a loop over rounds in constant memory."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from omdjax.domains import Simplex
from omdjax.environments.arguments import as_losses, known
from omdjax.optimizers import MirrorState, Optimizer, check
from omdjax.solvers.arguments import is_concrete
from omdjax.solvers.failure import spoil

Carry = TypeVar("Carry")
Result = TypeVar("Result")


def as_payoff(name: str, values: Any, ndim: int) -> jax.Array:
    """Returns a finite, real, floating array of payoffs."""
    payoff = as_losses(name, values, ndim)
    if jnp.iscomplexobj(payoff):
        raise TypeError(f"`{name}` must be real, but has dtype {payoff.dtype}.")
    return payoff


def normalize(payoff: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns payoffs that span [-1, 1], and the offset and scale that give the originals."""
    low, high = payoff.min() / 2, payoff.max() / 2  # halved first, so that nothing overflows
    largest_divisor = 1 / jnp.finfo(payoff.dtype).tiny  # XLA multiplies by the reciprocal
    offset, scale = low + high, jnp.where(high > low, jnp.minimum(high - low, largest_divisor), 1)
    return (payoff - offset) / scale, offset, scale


def seat(optimizer: Optimizer | Sequence[Optimizer], players: int) -> tuple[Optimizer, ...]:
    """Returns one optimizer for each player."""
    is_list = type(optimizer) in (list, tuple)  # an optax transformation is a named tuple
    optimizers: tuple[Any, ...] = tuple(optimizer) if is_list else (optimizer,) * players
    if len(optimizers) != players:
        raise ValueError(f"Pass one optimizer, or one for each of the {players} players.")
    for each in optimizers:
        if not isinstance(each, Optimizer):
            raise TypeError(
                "`optimizer` must be one of omdjax's, such as `hedge(0.1)`, but is a "
                f"{type(each).__name__}."
            )
        total = known(each.domain.total) if isinstance(each.domain, Simplex) else 0
        if total is not None and np.any(total != 1):
            raise ValueError("Strategies sum to one: make the optimizer with domain=simplex().")
    return optimizers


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

    def __init__(self, optimizers: Sequence[Optimizer], shape: tuple[int, ...]) -> None:
        self.domains = [optimizer.domain for optimizer in optimizers]
        self._optimizers, self._shape = optimizers, shape
        # An optimizer's `update` stands for it, since tracing may rebuild the tuple around it.
        self._alike = len({each.update for each in optimizers}) == len(set(shape)) == 1

    def _group(self, vectors: Sequence[jax.Array]) -> list[tuple[Optimizer, jax.Array]]:
        if self._alike:
            return [(self._optimizers[0], jnp.stack(vectors))]
        return list(zip(self._optimizers, vectors, strict=True))

    def init(self, start: Sequence[jax.Array] | None, dtype: DTypeLike) -> list[MirrorState]:
        """Starts from the given points made feasible, or from the regularizers' minimisers."""
        if start is None:
            return [
                each.init(each.regularizer.inverse_map(zeros, each.domain))
                for each, zeros in self._group([jnp.zeros(size, dtype) for size in self._shape])
            ]
        return [
            each.init(each.regularizer.project(point, each.domain))
            for each, point in self._group([point.astype(dtype) for point in start])
        ]

    def step(self, losses: Sequence[jax.Array], states: list[MirrorState]) -> list[MirrorState]:
        """Returns the states after each player has learned from its losses."""
        pairs = zip(self._group(losses), states, strict=True)
        return [optimizer.step(loss, state)[1] for (optimizer, loss), state in pairs]

    def joined(self, states: list[MirrorState]) -> jax.Array:
        """Returns all current strategies end to end."""
        return jnp.concatenate([state.point.ravel() for state in states])

    def split(self, joined: jax.Array) -> list[jax.Array]:
        """Cuts a vector over all actions into one for each player."""
        return jnp.split(joined, np.cumsum(self._shape)[:-1])


def report_failure(result: Result, states: list[MirrorState]) -> Result:
    """Raises if a player's step has failed. Under a trace, makes the result NaN instead."""
    if is_concrete(states):
        check(states)
        return result
    failure = jnp.max(jnp.concatenate([state.failure.ravel() for state in states]))
    return jax.tree.map(
        lambda leaf: spoil(leaf, failure) if jnp.issubdtype(leaf.dtype, jnp.floating) else leaf,
        result,
    )


def repeat(
    play_round: Callable[[Carry], Carry],
    measure: Callable[[Carry, jax.Array], jax.Array],
    carry: Carry,
    rounds: int,
    records: int,
) -> tuple[Carry, jax.Array, jax.Array]:
    """Plays the rounds, measuring at evenly spaced ones that end with the last.

    Returns:
        The last carry, the at most `records` rounds that were measured, and the measurements.
    """
    if rounds >= 2**31 - 1:
        raise ValueError(f"`rounds` must be below 2**31 - 1, to count in int32, but is {rounds}.")
    stride = -(-rounds // records)
    head = rounds % stride

    def play(carry: Carry, length: int) -> Carry:
        return jax.lax.fori_loop(0, length, lambda _, inner: play_round(inner), carry)

    # A gradient then stores one carry for each record, and the rounds of one stretch.
    @jax.checkpoint
    def stretch(carry: Carry, played: jax.Array) -> tuple[Carry, jax.Array]:
        carry = play(carry, stride)
        return carry, measure(carry, played)

    recorded = jnp.arange(head + stride, rounds + 1, stride)
    carry, measurements = jax.lax.scan(stretch, play(carry, head) if head else carry, recorded)
    return carry, recorded, measurements
