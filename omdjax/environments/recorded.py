"""Losses from recorded data."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from omdjax.environments.base import Environment, Losses, LowRank, centred_copy
from omdjax.inputs import as_array, as_data, known
from omdjax.records import pytree


@pytree
class Sequence(Environment):
    rows: jax.Array
    centred: jax.Array | None = None

    @property
    def horizon(self) -> int:
        return len(self.rows)

    def losses(self, key: jax.Array, round: jax.Array, memory: Any) -> Losses:
        return self.means(round, memory)

    def means(self, round: jax.Array, memory: Any) -> Losses:
        # A resumed round may be traced, and then only a failed run can report the end of the data.
        return jnp.where(round < self.horizon, self.rows[round], jnp.nan)

    def without_offset(self) -> Environment:
        return self if self.centred is None else Sequence(self.centred)

    def extremes(self) -> np.ndarray | None:
        return known(self.rows)


def sequence(losses: ArrayLike) -> Environment:
    """Recorded losses, the same in every run: round t has `losses[t]`.

    Args:
        losses: Loss vectors `[rounds, arms]`, or loss matrices `[rounds, m, n]`.

    Returns:
        An environment on which `simulate` reports regret to the best fixed point in hindsight.

    Examples:
        >>> import jax, omdjax as omd
        >>> environment = omd.environments.sequence([[0.0, 1.0], [1.0, 0.0]])
        >>> environment.losses(jax.random.key(0), 1, None).tolist()
        [1.0, 0.0]
    """
    rows = as_data("losses", losses := as_array(losses, "`losses`"), 2, 3)
    return Sequence(rows, centred_copy("losses", losses, is_matrix=rows.ndim == 3))


@pytree
class Samples(Sequence):
    def means(self, round: jax.Array, memory: Any) -> Losses:
        return LowRank(jnp.expand_dims(super().means(round, memory), 0))  # type: ignore[arg-type]

    def extremes(self) -> np.ndarray | None:
        rows = known(self.rows)
        if rows is None:
            return None
        longest = rows[np.linalg.norm(rows, axis=1).argmax()]
        return -np.outer(longest, longest)[None]


def samples(data: ArrayLike) -> Environment:
    """Recorded vectors for online PCA: round t has the loss matrix `-x x'` with `x = data[t]`.

    A direction gains the variance that it captures. The matrices are never stored.

    Args:
        data: Centred samples `[rounds, d]`. Bandit PCA needs them no longer than 1.

    Returns:
        An environment on which `simulate` reports regret to batch PCA of the samples so far.

    Examples:
        >>> import omdjax as omd
        >>> omd.environments.samples([[0.6, 0.8], [1.0, 0.0]]).horizon
        2
    """
    return Samples(as_data("data", data, 2))
