"""Checks of numeric arguments, made where their values are known."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np

from omdjax.inputs.arrays import as_array, is_concrete, known


def checked(name: str, value: Any, is_valid: Callable[[Any], Any], wanted: str) -> Any:
    """A numeric argument as an array. If it is traced, its invalid entries become NaN.

    Raises:
        TypeError: If it is not real numbers.
        ValueError: If it is concrete and `is_valid` fails anywhere.
    """
    array = as_array(value, name)
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer)):
        raise TypeError(f"{name} must be a real number or an array of them, not {value!r}.")
    if not is_concrete(array):
        array = array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)
        return jnp.where(is_valid(array), array, jnp.nan)
    array = np.array(array, np.float64)
    if not np.all(is_valid(array)):
        raise ValueError(f"{name} must be {wanted}, but is {array}.")
    return array


def positive(name: str, value: Any) -> Any:
    return checked(name, value, lambda v: (v > 0) & (v < np.inf), "positive and finite")


def nonnegative(name: str, value: Any) -> Any:
    return checked(name, value, lambda v: (v >= 0) & (v < np.inf), "finite and not negative")


def proper_fraction(name: str, value: Any) -> Any:
    return checked(name, value, lambda v: (v > 0) & (v < 1), "strictly between 0 and 1")


def as_tolerance(tolerance: Any) -> Any:
    """One number that is not negative, or None."""
    if tolerance is not None and (tolerance := nonnegative("tolerance", tolerance)).ndim:
        raise ValueError(f"tolerance must be one number, but has the shape {tolerance.shape}.")
    return tolerance


def as_mask(name: str, value: Any) -> Any:
    """Booleans, from those or from zeros and ones."""
    array = as_array(value, name)
    entries = known(array)
    if entries is None:
        return array if array.dtype == bool else array != 0
    if entries.dtype != bool and not np.all((entries == 0) | (entries == 1)):
        raise ValueError(
            f"{name} must hold booleans, or zeros and ones. Turn an additive mask into one with"
            " `mask == 0`."
        )
    return entries.astype(bool, copy=False)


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


@contextlib.contextmanager
def naming(subject: str) -> Iterator[None]:
    """Adds a name, such as a leaf's, to the errors that bad input raises."""
    try:
        yield
    except (ValueError, TypeError) as error:
        if type(error) in (ValueError, TypeError) and len(error.args) == 1:
            error.args = (f"For {subject}: {error}",)
        raise
