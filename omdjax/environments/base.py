"""What a simulation asks of an environment."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.environments.sampling import pick
from omdjax.solvers.floats import matmul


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

    def remember(self, memory: Any, action: jax.Array) -> Any:
        """The memory after the learner has played `action`."""
        return memory

    def pull(self, key: jax.Array, round: jax.Array, memory: Any, arm: jax.Array) -> jax.Array:
        """One arm's loss. Override it where that is cheaper than drawing every arm's."""
        return pick(dense(self.losses(key, round, memory)), arm)

    def extremes(self) -> np.ndarray | None:
        """A stack of losses that reach as far as any round's, for checks before the first round.

        None means unknown. Each observed loss is checked as it arrives in either case.
        """
        return None
