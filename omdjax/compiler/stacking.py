"""Applies one function to many like trees, and has XLA compile it only once."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.branching import anywhere
from omdjax.compiler.fusion import stored

WORTH_STACKING = 4  # trees


def map_stacked(function: Callable[[Any], Any], trees: list[Any], flag: jax.Array) -> list[Any]:
    """`[function(tree) for tree in trees]`. `flag` is any traced boolean."""
    # An accelerator would spend more kernels on stacking than it saves.
    return lax.platform_dependent(
        trees,
        cpu=lambda trees: _stacked(function, trees, flag),
        default=lambda trees: [function(tree) for tree in trees],
    )


def _stacked(function: Callable[[Any], Any], trees: list[Any], flag: jax.Array) -> list[Any]:
    @jax.jit
    def together(trees: list[Any]) -> Any:
        stacked = jax.tree.map(lambda *parts: stored(jnp.stack(parts)), *trees)
        return jax.vmap(function)(stacked), [jnp.uint32(index) for index in range(len(trees))]

    def nothing(trees: list[Any]) -> Any:
        return jax.tree.map(jnp.zeros_like, together(trees))

    # The test is always true, but XLA cannot fuse across it. So the function is compiled once, and
    # since the indices are no longer constants, one kernel serves every tree's slice.
    results, indices = lax.cond(anywhere(flag.astype(float) >= 0), together, nothing, trees)
    return [_take(results, index) for index in indices]


@jax.jit
def _take(tree: Any, index: jax.Array) -> Any:
    return jax.tree.map(lambda part: lax.dynamic_index_in_dim(part, index, keepdims=False), tree)
