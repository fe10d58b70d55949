"""Identities that change the kernels which XLA writes for a CPU."""

import functools
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from omdjax.compiler.reductions import FOR_A_LIBRARY

T = TypeVar("T")


def stored(x: jax.Array) -> jax.Array:
    """`x`, computed once. XLA would repeat cheap operations in each kernel that reads them."""
    if jax.__version_info__ >= (0, 11):
        return lax.optimization_barrier(x)
    if jnp.issubdtype(x.dtype, jax.dtypes.extended):
        return x
    # JAX 0.10 fuses across a barrier, but not across a call.
    return set_xla_metadata(_copied(x), inlineable="false")


def stored_on_cpu(x: jax.Array) -> jax.Array:
    """For a costly `x` that short sums read, since a CPU does not vectorise those."""
    return (
        lax.platform_dependent(x, cpu=stored, default=lambda x: x) if x.size >= FOR_A_LIBRARY else x
    )


_copied = jax.jit(jnp.copy)


def in_place(first: jax.Array, others: T, codes: jax.Array) -> tuple[jax.Array, T]:
    """Results of `where(codes != 0, old, new)`, which are to overwrite the old values.

    JAX 0.10 would write them with masked stores, which some CPUs run slowly. It would also copy the
    old `others` for `first` to read. Adding zeros that it cannot foresee prevents both.
    """
    if jax.__version_info__ >= (0, 11) or jax.default_backend() != "cpu":
        return first, others

    def after(earlier: jax.Array, x: jax.Array) -> jax.Array:
        return x + 0 * earlier.astype(x.dtype) if jnp.issubdtype(x.dtype, jnp.inexact) else x

    first = after(codes, first)
    if first.size >= FOR_A_LIBRARY and jax.device_count() == 1:
        codes = stored(lax.stop_gradient(first))[tuple(map(slice, codes.shape))] == 0
    return first, jax.tree.map(functools.partial(after, codes), others)
