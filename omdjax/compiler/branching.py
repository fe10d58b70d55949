"""Branches that stay branches under `vmap`, where JAX would run both sides."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

T = TypeVar("T")


@jax.custom_batching.custom_vmap
def anywhere(mask: jax.Array) -> jax.Array:
    """`jnp.any`, which spans the axes of `vmap` too."""
    return jnp.any(mask)


anywhere.def_vmap(lambda size, is_batched, mask: (anywhere(mask), False))


def only_if(needed: jax.Array, repair: Callable[[T], T], value: T) -> T:
    """Repairs all points if any has `needed`, so `repair` must do the others no harm.

    This is `lax.cond` for rare work. As a loop it copies nothing.
    """
    first = anywhere(needed), value
    return lax.while_loop(lambda c: c[0], lambda c: (c[0] & False, repair(c[1])), first)[1]
