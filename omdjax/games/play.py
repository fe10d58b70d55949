"""What all games share: seating the players, and a loop over rounds in constant memory."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from omdjax.domains import Simplex
from omdjax.environments.arguments import as_losses, known
from omdjax.optimizers import Optimizer, check

Carry = TypeVar("Carry")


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


def first_states(
    optimizers: Sequence[Optimizer],
    start: Sequence[jax.Array] | None,
    shape: tuple[int, ...],
    dtype: DTypeLike,
) -> list[Any]:
    """Starts each player at the given point made feasible, or at its regularizer's minimiser."""
    states = []
    for player, (optimizer, actions) in enumerate(zip(optimizers, shape, strict=True)):
        regularizer, domain = optimizer.regularizer, optimizer.domain
        if start is None:
            point = regularizer.inverse_map(jnp.zeros(actions, dtype), domain)
        else:
            point = regularizer.project(start[player].astype(dtype), domain)
        states.append(optimizer.init(point))
    return states


def check_players(states: Sequence[Any]) -> None:
    """Raises if a player's step has failed. Under a trace, the result is NaN instead."""
    for state in states:
        if known(state.failure) is not None:
            check(state)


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
