"""Identities that change the kernels which XLA writes for a CPU."""

import functools
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint

from omdjax.compiler.reductions import FOR_A_LIBRARY

T = TypeVar("T")


def stored(x: jax.Array) -> jax.Array:
    """`x`, computed once. XLA would repeat cheap operations in each kernel that reads them."""
    # JAX 0.10 fuses across `optimization_barrier`.
    return with_layout_constraint(x, Layout(tuple(range(x.ndim))))


def in_place(first: jax.Array, others: T, codes: jax.Array) -> tuple[jax.Array, T]:
    """Finite results of `where(codes != 0, old, new)`, which are to overwrite the old values.

    JAX 0.10 would write them with masked stores, which some CPUs run slowly. It would also copy the
    old `others` for `first` to read. Adding zeros that it cannot foresee prevents both.
    """
    if jax.__version_info__ >= (0, 11) or jax.default_backend() != "cpu":
        return first, others

    def after(earlier: jax.Array, x: jax.Array) -> jax.Array:
        return x + (0 * earlier.real.astype(jnp.float32)).astype(x.dtype)

    first = after(codes, first)
    if first.size >= FOR_A_LIBRARY and jax.device_count() == 1:
        codes = stored(lax.stop_gradient(first))[tuple(map(slice, codes.shape))]
    return first, jax.tree.map(functools.partial(after, codes), others)
