"""Sums and extremes over the last axis, in the forms that XLA runs quickly on a CPU."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

_SHORT = 32
_FEW = 4096  # On fewer entries, XLA's CPU maximum is not vectorised, and a comparison is quicker.


def _is_short(x: jax.Array) -> bool:
    return x.ndim > 0 and 1 < x.shape[-1] <= _SHORT


def _in_one_loop(operation: Any, identity: float, *arrays: jax.Array) -> list[jax.Array]:
    """XLA's CPU kernel for a lone reduction is 5 times slower on short points than that for two."""
    operands = tuple(jnp.broadcast_arrays(*arrays)) * (2 if len(arrays) == 1 else 1)
    starts = tuple(np.array(identity, array.dtype) for array in operands)
    results = lax.reduce(
        operands, starts, lambda a, b: tuple(map(operation, a, b)), (operands[0].ndim - 1,)
    )
    return [result[..., None] for result in results[: len(arrays)]]


def _plain_totals(*arrays: jax.Array) -> list[jax.Array]:
    return [jnp.sum(array, axis=-1, keepdims=True) for array in arrays]


@jax.jit
def _short_totals(*arrays: jax.Array) -> list[jax.Array]:
    on_cpu = functools.partial(_in_one_loop, lax.add, 0.0)
    return lax.platform_dependent(*arrays, cpu=on_cpu, default=_plain_totals)


@jax.custom_jvp
def totals(*arrays: jax.Array) -> list[jax.Array]:
    """The sum over each point, for arrays of one shape. Tangents need `jnp.sum` instead."""
    return (_short_totals if _is_short(arrays[0]) else _plain_totals)(*arrays)


totals.defjvp(lambda primals, tangents: (totals(*primals), _plain_totals(*tangents)))


def total(x: jax.Array) -> jax.Array:
    return totals(x)[0]


def _extreme(pick: Any, beats: Any, identity: float) -> Callable[[jax.Array], jax.Array]:
    def plain(x: jax.Array) -> jax.Array:
        return lax.reduce(x, np.array(identity, x.dtype), pick, (x.ndim - 1,))[..., None]

    def on_cpu(x: jax.Array) -> jax.Array:
        if x.shape[-1] > _SHORT and x.size < _FEW:
            # Only a first round, since devices cannot share a reduction by comparison.
            start, window = np.array(identity, x.dtype), (1,) * (x.ndim - 1) + (_SHORT,)
            x = lax.reduce_window(
                x, start, lambda a, b: lax.select(beats(a, b), a, b), window, window, "SAME"
            )
        return _in_one_loop(pick, identity, x)[0] if _is_short(x) else plain(x)

    @jax.custom_batching.custom_vmap
    def reduce(x: jax.Array) -> jax.Array:
        return lax.platform_dependent(x, cpu=on_cpu, default=plain)

    reduce.def_vmap(lambda size, is_batched, x: (reduce(x), True))  # To see the whole size.
    return jax.jit(lambda x: reduce(lax.stop_gradient(x)), inline=True)


# The extreme entries of each point, as constants. A NaN makes them arbitrary: only sums keep it.
largest = _extreme(lax.max, lax.gt, -np.inf)
least = _extreme(lax.min, lax.lt, np.inf)
