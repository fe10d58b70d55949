"""Random samples with planted principal components."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from omdjax.environments.base import Environment, LowRank
from omdjax.environments.sampling import as_chances, draw_index, pick
from omdjax.inputs import as_data, known, require_within
from omdjax.records import pytree


@pytree
class Spiked(Environment):
    directions: jax.Array  # [rank, d], unit rows
    chances: jax.Array  # [rank + 1]: of each direction, and last of noise

    stationary = True

    def losses(self, key: jax.Array, round: jax.Array, memory: Any) -> LowRank:
        source_key, noise_key = jax.random.split(key)
        size = self.directions.shape[1]
        noise = jax.random.rademacher(noise_key, (1, size), self.directions.dtype) / size**0.5
        sources = jnp.concatenate([self.directions, noise])
        return LowRank(pick(sources, draw_index(source_key, as_chances(self.chances)))[None])

    def means(self, round: jax.Array, memory: Any) -> LowRank:
        factor = jnp.sqrt(self.chances[:-1, None]) * self.directions
        return LowRank(factor, self.chances[-1] / factor.shape[1])


def spiked(directions: ArrayLike, strength: ArrayLike = 0.5) -> Environment:
    """Rank-one loss matrices `-x x'` for online PCA, with planted components.

    With probability `strength[j]`, x is the unit vector along `directions[j]`. Otherwise it is a
    unit vector of random signs, which favours no direction.

    Args:
        directions: One direction `[d]`, or several `[rank, d]`.
        strength: The probability of each direction. A scalar is shared equally among them.

    Returns:
        An environment that knows its means.

    Examples:
        >>> import omdjax as omd
        >>> omd.environments.spiked([2.0, 0.0], strength=1.0).means(0, None).factor.tolist()
        [[1.0, 0.0]]
    """
    rows = as_data("directions", directions, 1, 2)
    chances = as_data("strength", strength, 0, 1)
    with jax.ensure_compile_time_eval():
        rows, chances = jnp.atleast_2d(rows), chances.astype(rows.dtype)
        if chances.shape not in ((), (len(rows),)):
            raise ValueError(f"`strength` has {len(chances)} entries for {len(rows)} directions.")
        chances = jnp.full(len(rows), chances / len(rows)) if chances.ndim == 0 else chances
        require_within("strength", chances, 0)
        require_within("the sum of strength", chances.sum(), 0, 1 + 1e-6)
        lengths = jnp.linalg.norm(rows, axis=1, keepdims=True)
        if (values := known(lengths)) is not None and not np.all(values > 0):
            raise ValueError("`directions` has a zero vector. Give each direction a length.")
        return Spiked(rows / lengths, jnp.append(chances, jnp.maximum(1 - chances.sum(), 0)))
