"""Applies one function to many like trees, and has XLA compile it only once."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.fusion import stored

WORTH_STACKING = 4  # trees


def map_stacked(function: Callable[[Any], Any], trees: list[Any]) -> list[Any]:
    """`[function(tree) for tree in trees]`."""
    results = jax.vmap(function)(jax.tree.map(lambda *parts: jnp.stack(parts), *trees))
    # Since XLA cannot see that the indices are constants, one kernel serves every tree's slice.
    return [_take(results, stored(jnp.uint32(index))) for index in range(len(trees))]


@jax.jit
def _take(tree: Any, index: jax.Array) -> Any:
    return jax.tree.map(lambda part: lax.dynamic_index_in_dim(part, index, keepdims=False), tree)
