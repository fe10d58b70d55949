"""Products at full precision. By default GPUs and TPUs round their factors to 10 or 7 bits."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def full_precision() -> contextlib.AbstractContextManager[Any]:
    """For a user's code, whose derivative rules may be traced long after the code itself."""
    return jax.default_matmul_precision("highest")


def full_precision_off_cpu() -> contextlib.AbstractContextManager[Any]:
    """For a user's code whose products are most of the work. Asking slows a CPU many times."""
    return jax.default_matmul_precision(None if jax.default_backend() == "cpu" else "highest")


def at_full_precision(product: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """Calls `product` with the highest `precision`. A CPU has no other, and is slower if asked."""
    default = functools.partial(product, precision=lax.Precision.DEFAULT)
    highest = functools.partial(product, precision=lax.Precision.HIGHEST)
    return lax.platform_dependent(*arrays, cpu=default, default=highest)


def matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    return at_full_precision(jnp.matmul, a, b)
