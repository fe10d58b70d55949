"""The entries that share one sum: a whole point, or each of its segments."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from omdjax.compiler import reductions
from omdjax.compiler.branching import only_if
from omdjax.compiler.meshes import sharded_like
from omdjax.records import Record, static
from omdjax.solvers.floats import binade, eps, power_of_two

SHORT_SEGMENT = 32  # entries, which may be added one after another


class Groups(Record):
    """Each point is one group. Every result broadcasts against the entries that it stands for."""

    def totals(self, *arrays: jax.Array) -> list[jax.Array]:
        return reductions.totals(*arrays)

    def largest(self, x: jax.Array) -> jax.Array:
        return reductions.largest(x)

    def least(self, x: jax.Array) -> jax.Array:
        return reductions.least(x)

    def somewhere(self, mask: jax.Array) -> jax.Array:
        return reductions.somewhere(mask)

    def size(self, like: jax.Array) -> Any:
        """The number of entries in each group."""
        return like.shape[-1]

    def zeros(self, like: jax.Array) -> jax.Array:
        return jnp.zeros_like(like[..., :1])

    def total(self, x: jax.Array) -> jax.Array:
        return self.totals(x)[0]

    def total_of_change(self, change: jax.Array) -> jax.Array:
        """`total` for a derivative rule, which must be able to transpose it."""
        return jnp.sum(change, axis=-1, keepdims=True)

    def everywhere(self, mask: jax.Array) -> jax.Array:
        return ~self.somewhere(~mask)

    def total_of_bound(self, bound: jax.Array, like: jax.Array) -> jax.Array:
        """XLA would sum a broadcast constant while compiling, and slowly."""
        return bound * self.size(like) if bound.shape[-1] == 1 else self.total(bound)


WHOLE = Groups()


class Segments(Groups):
    """The entries with one label form a group, and each of them holds its group's result.

    Attributes:
        labels: Integers below the length of a point, with the rank of the points.
        are_short: Whether no segment is longer than `SHORT_SEGMENT`.
    """

    labels: jax.Array
    are_short: bool = static()

    def totals(self, *arrays: jax.Array) -> list[jax.Array]:
        return [self._reduced(x, "add", 0) if self.are_short else self._long_sum(x) for x in arrays]

    def largest(self, x: jax.Array) -> jax.Array:
        return self._reduced(lax.stop_gradient(x), "max", -np.inf)

    def least(self, x: jax.Array) -> jax.Array:
        return self._reduced(lax.stop_gradient(x), "min", np.inf)

    def somewhere(self, mask: jax.Array) -> jax.Array:
        return self._reduced(mask.astype(jnp.int32), "max", 0) > 0

    def size(self, like: jax.Array) -> jax.Array:
        return self._reduced(jnp.ones_like(self.labels), "add", 0).astype(like.dtype)

    def zeros(self, like: jax.Array) -> jax.Array:
        return jnp.zeros_like(like)

    def total_of_change(self, change: jax.Array) -> jax.Array:
        return self._reduced(change, "add", 0)

    def _reduced(self, x: jax.Array, operation: str, identity: float) -> jax.Array:
        def of_point(x: jax.Array, labels: jax.Array) -> jax.Array:
            start = jnp.full_like(x, identity)
            return getattr(start.at[labels], operation)(x, **_TRUSTED).at[labels].get(**_TRUSTED)

        x = jnp.broadcast_to(x, np.broadcast_shapes(x.shape, self.labels.shape))
        labels = self.labels
        labels = labels.ravel() if labels.size == x.shape[-1] else jnp.broadcast_to(labels, x.shape)
        for _ in range(x.ndim - 1):
            of_point = jax.vmap(of_point, (0, 0 if labels.ndim > 1 else None))
        return of_point(x, labels)

    def _long_sum(self, x: jax.Array) -> jax.Array:
        coarse = on_exact_grid(x, self._reduced(jnp.abs(lax.stop_gradient(x)), "add", 0))
        return self._reduced(coarse, "add", 0) + self._reduced(x - coarse, "add", 0)


def on_exact_grid(x: jax.Array, bound: jax.Array) -> jax.Array:
    """The leading bits of `x`, as constants, whose sums up to `bound` round nothing.

    A scatter adds one entry after another, and would lose digits of a long sum.
    """
    unit = power_of_two(binade(4 * bound), x) * eps(x)
    coarse = jnp.round(lax.stop_gradient(x) / unit) * unit
    return jnp.where(jnp.isfinite(coarse), coarse, 0.0)


_TRUSTED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def as_labels(ids: jax.Array) -> jax.Array:
    """Ids of any size as integers below the length of a point."""

    def ranked(ids: jax.Array) -> jax.Array:
        def of_point(ids: jax.Array) -> jax.Array:
            return jnp.unique(ids, return_inverse=True, size=len(ids))[1].astype(ids.dtype)

        return jax.vmap(of_point)(ids.reshape(-1, ids.shape[-1])).reshape(ids.shape)

    def unless_small(ids: jax.Array) -> jax.Array:
        """A CPU takes ten times as long to sort as to solve."""
        return only_if((ids < 0) | (ids >= ids.shape[-1]), ranked, ids)

    ids = jnp.asarray(ids, jnp.int32 if ids.dtype.itemsize < 4 else None)
    labels = functools.partial(lax.platform_dependent, cpu=unless_small, default=ranked)
    return sharded_like(ids, labels)(ids)
