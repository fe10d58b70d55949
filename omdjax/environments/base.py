"""What a simulation asks of an environment."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.compiler.precision import matmul
from omdjax.environments.sampling import pick
from omdjax.inputs import as_array, as_data, holds, split_identity, split_offset, would_round

_HARMLESS_OFFSET = 16  # times the losses' spread: it costs four bits


class LowRank(NamedTuple):
    """The loss matrix `-(factor' factor + shift * I)`, which a bandit reads in O(d)."""

    factor: jax.Array  # [rank, d]
    shift: jax.Array | float = 0.0


Losses = jax.Array | LowRank


def dense(losses: Losses) -> jax.Array:
    """The losses as a plain array."""
    if not isinstance(losses, LowRank):
        return losses
    gram = matmul(losses.factor.T, losses.factor)
    return -(gram + losses.shift * jnp.eye(len(gram), dtype=gram.dtype))


def centred_copy(name: str, losses: Any, is_matrix: bool = False) -> jax.Array | None:
    """Recorded losses less each round's offset. None unless rounding would blur the rest."""
    array = as_array(losses, name)
    if not would_round(array) or (is_matrix and array.shape[-1] != array.shape[-2]):
        return None
    centred, offset = split_identity(array) if is_matrix else split_offset(array, -1)
    if holds(abs(offset).max() / _HARMLESS_OFFSET <= abs(centred).mean(), bool):
        return None
    return as_data(name, centred, array.ndim)


class Environment:
    """A source of losses, described for one run. `simulate` maps it over the runs.

    Most environments need no class: see `custom` and `adaptive`. A subclass defines `losses`,
    and overrides whatever else applies. Rounds count from 0.

    Attributes:
        stationary: Whether `means` is the same in every round and run.
        horizon: The number of rounds that it can supply, or None for any number.

    Examples:
        >>> import jax, omdjax as omd
        >>> class Uniform(omd.environments.Environment):
        ...     def losses(self, key, round, memory):
        ...         return jax.random.uniform(key, (3,))
        >>> Uniform().losses(jax.random.key(0), 0, None).shape
        (3,)
    """

    stationary = False
    is_recorded = False  # Its means are its losses, so regret on them is no pseudo-regret.

    @property
    def horizon(self) -> int | None:
        return None

    def init(self, key: jax.Array) -> Any:
        """What a run remembers before its first round: a pytree of arrays, or None."""
        return None

    def losses(self, key: jax.Array, round: jax.Array, memory: Any) -> Losses:
        """One round's loss vector or matrix."""
        raise NotImplementedError(f"{type(self).__name__} must define `losses`.")

    def means(self, round: jax.Array, memory: Any) -> Losses | None:
        """The expectation of `losses`, or None if it is not known."""
        return None

    def context(self, round: jax.Array) -> Any:
        """What the learner is told before it acts, or None."""
        return None

    def available(self, round: jax.Array) -> jax.Array | None:
        """Which experts or arms are awake, or None if all always are."""
        return None

    def remember(self, memory: Any, action: jax.Array) -> Any:
        """The memory after the learner has played `action`."""
        return memory

    def pull(self, key: jax.Array, round: jax.Array, memory: Any, arm: jax.Array) -> jax.Array:
        """One arm's loss. Override it where that is cheaper than drawing every arm's."""
        return pick(dense(self.losses(key, round, memory)), arm)

    def without_offset(self) -> "Environment":
        """The same losses less a constant for each round, if that keeps more of their digits."""
        return self

    def extremes(self) -> np.ndarray | None:
        """A stack of losses that reach as far as any round's, for checks before the first round.

        None means unknown. Each observed loss is checked as it arrives in either case.
        """
        return None
