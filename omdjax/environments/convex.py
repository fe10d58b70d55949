"""Losses that are convex functions of the point."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.compiler.small_products import with_small_products_as_sums
from omdjax.compiler.staging import stage_objective
from omdjax.environments.base import Environment
from omdjax.environments.recorded import as_rows
from omdjax.inputs import as_count
from omdjax.records import pytree, static


@pytree
class Convex(Environment):
    loss: Callable[[jax.Array, Any], Any]
    data: Any
    shape: tuple[int, ...] = static()

    @property
    def horizon(self) -> int:
        return len(jax.tree.leaves(self.data)[0])

    def staged(self) -> "Convex":
        """With the loss traced once, as it is now."""
        row = jax.tree.map(lambda rows: jax.ShapeDtypeStruct(rows.shape[1:], rows.dtype), self.data)
        point = jax.ShapeDtypeStruct(self.shape, jnp.result_type(float))
        return Convex(stage_objective("`loss`", self.loss, point, row), self.data, self.shape)

    def value(self, round: jax.Array, x: jax.Array) -> jax.Array:
        value = self.loss(x, jax.tree.map(lambda rows: rows[round], self.data))
        return jnp.where(round < self.horizon, value.astype(x.dtype), jnp.nan)

    def value_and_grad(self, round: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.value_and_grad(with_small_products_as_sums, 2)(self.value, round, x)

    def losses(self, key: jax.Array, round: jax.Array, memory: Any) -> jax.Array:
        """The gradient at a fixed point, which tells a round from others."""
        x = jnp.linspace(0.5, 1.5, size := int(np.prod(self.shape))).reshape(self.shape) / size
        return self.value_and_grad(round, x)[1]


def convex(
    loss: Callable[[jax.Array, Any], Any], data: Any, *, shape: int | Sequence[int]
) -> Environment:
    """Online convex optimisation: round t costs `loss(x, data[t])`.

    The learner, an optimizer, gets the gradient at its point. Regret is on the loss itself, to the
    best fixed point that `minimize` finds, unless `simulate` is given a `comparator`.

    Args:
        loss: Maps a point and one round's data to a number.
        data: An array or a tree of arrays, each with a first axis of rounds.
        shape: The shape of a point.

    Returns:
        The environment.

    Examples:
        >>> import jax, omdjax as omd
        >>> targets = omd.environments.convex(lambda x, y: (x[0] - y) ** 2, [1.0, 3.0], shape=1)
        >>> optimizer = omd.mirror_descent(0.5, omd.euclidean())
        >>> result = omd.simulate(optimizer, targets, rounds=2, key=jax.random.key(0))
        >>> print(result.loss.round(3), result.regret.round(3))
        [[1. 5.]] [[1. 3.]]
    """
    if not callable(loss):
        raise TypeError(f"`loss` must be a function of a point and a round's data, not {loss!r}.")
    sizes = tuple(as_count("shape", size) for size in np.atleast_1d(shape).tolist())
    return Convex(loss, as_rows("data", data), sizes)
