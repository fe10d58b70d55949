"""Working under the mesh that `jax.set_mesh` or `shard_map` may have put in place."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

_NO_MESH = jax.sharding.AbstractMesh((), ())


def apart_from_mesh() -> contextlib.AbstractContextManager[Any]:
    """What is traced here can be used under any mesh. Within `shard_map` it changes nothing."""
    is_mapped = jax.sharding.get_abstract_mesh().manual_axes
    return contextlib.nullcontext() if is_mapped else jax.sharding.use_abstract_mesh(_NO_MESH)


def types_for_tracing(arrays: Any) -> Any:
    """The arrays, or where there is no mesh, their types without the one that they lie on."""
    if not jax.sharding.get_abstract_mesh().empty:
        return arrays

    def plain(array: Any) -> Any:
        if (own := jax.typeof(array)).sharding.mesh.empty:
            return array
        return jax.ShapeDtypeStruct(own.shape, own.dtype, weak_type=own.weak_type)

    return jax.tree.map(plain, arrays)


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Computes on concrete values now, even within `jit` or `shard_map`. NaN is a finding here."""
    no_mesh = jax.sharding.use_abstract_mesh(_NO_MESH)
    with jax.core.eval_context(), no_mesh, jax.debug_nans(False), jax.debug_infs(False):
        yield


def sharded_like(leaf: jax.Array, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, whose own arrays have no explicit sharding, for arguments that may have.

    The compiler lays out those arrays, and each result is sharded as `leaf` is on the axes that
    they share.
    """
    sharding = jax.typeof(leaf).sharding
    if not any(sharding.spec):
        return function

    def layout(result: jax.ShapeDtypeStruct) -> NamedSharding:
        axes = zip(sharding.spec, leaf.shape, result.shape, strict=False)
        return NamedSharding(
            sharding.mesh, PartitionSpec(*(a if m == n else None for a, m, n in axes))
        )

    def laid_out(*arguments: Any) -> Any:
        types = jax.tree.map(jax.typeof, arguments)
        whole = jax.tree.map(lambda own: jax.ShapeDtypeStruct(own.shape, own.dtype), types)
        results = jax.tree.map(layout, jax.eval_shape(function, *whole))
        return jax.sharding.auto_axes(function, out_sharding=results)(*arguments)

    return laid_out
