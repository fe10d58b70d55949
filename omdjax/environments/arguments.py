"""Checks of the arguments of environments, learners and simulations."""

import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.solvers.arguments import as_inexact, checked, is_concrete


def known(value: Any) -> np.ndarray | None:
    """The value as a NumPy array, or None while it is traced."""
    return np.asarray(value) if is_concrete(value) else None


def as_wide(values: Any) -> jax.Array:
    """An inexact array of at least single precision."""
    array = jnp.asarray(as_inexact(values))
    return array.astype(array.dtype if array.dtype.itemsize >= 4 else jnp.float32)


def as_losses(name: str, values: Any, *ndims: int) -> jax.Array:
    """A finite array as `as_wide` makes it, which is concrete if the values are."""
    with jax.ensure_compile_time_eval():
        array = as_wide(values)
    if array.ndim not in ndims or array.size == 0:
        raise ValueError(
            f"`{name}` must be a non-empty array with ndim {' or '.join(map(str, ndims))}, "
            f"but has shape {array.shape}."
        )
    entries = known(array)
    if entries is not None and not np.isfinite(entries).all():
        index = np.argwhere(~np.isfinite(entries))[0].tolist()
        raise ValueError(f"`{name}` is not finite at index {index}. Replace or drop that entry.")
    return array


def as_count(name: str, value: Any, least: int = 1) -> int:
    """A Python integer of at least `least`. Whole floats, such as 1e6, count."""
    try:
        count = operator.index(
            int(value) if isinstance(value, float) and value.is_integer() else value
        )
    except TypeError:
        raise TypeError(
            f"`{name}` must be a whole number, and static under jit, but is {value!r}."
        ) from None
    if count < least:
        raise ValueError(f"`{name}` must be at least {least}, but is {count}.")
    return count


def require_within(name: str, value: Any, lower: float, upper: float = math.inf) -> Any:
    """Refuses concrete values outside [lower, upper]. Traced ones are returned as NaN."""
    valid = checked(name, value, lambda v: (v >= lower) & (v <= upper), f"in [{lower}, {upper}]")
    return value if is_concrete(value) else valid


def dual_exponent(p: Any) -> Any:
    """The q with 1/p + 1/q = 1, for 1 < p <= 2."""
    value = known(p)
    if value is not None and not 1 < value <= 2:
        raise ValueError(f"`p` must satisfy 1 < p <= 2, but is {value}.")
    return p / (p - 1)
