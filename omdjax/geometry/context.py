"""The conditions under which every step is traced."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec


def run_like(leaf: jax.Array, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function` with the potential's matrix products at full precision.

    If `leaf` is sharded explicitly, the compiler lays out the solver's own arrays, and each
    result is sharded as `leaf` is on the axes that they share.
    """
    sharding = jax.typeof(leaf).sharding

    def layout(result: jax.ShapeDtypeStruct) -> NamedSharding:
        axes = zip(sharding.spec, leaf.shape, result.shape, strict=False)
        return NamedSharding(
            sharding.mesh, PartitionSpec(*(a if m == n else None for a, m, n in axes))
        )

    with jax.default_matmul_precision("highest"):
        if not any(sharding.spec):
            return function(*arguments)
        whole = jax.tree.map(lambda part: jax.ShapeDtypeStruct(part.shape, part.dtype), arguments)
        results = jax.tree.map(layout, jax.eval_shape(function, *whole))
        return jax.sharding.auto_axes(function, out_sharding=results)(*arguments)
