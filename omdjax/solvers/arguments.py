"""Turns what users pass into arrays, and checks it where its value is known."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse


def is_concrete(tree: Any) -> bool:
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def as_array(value: Any) -> Any:
    """A dense array. Concrete values stay concrete under `jit`, so that they can be checked."""
    if isinstance(value, jax.Array):
        return value
    if scipy.sparse.issparse(value):
        return value.toarray()
    return np.asarray(value) if is_concrete(value) else jnp.asarray(value)


def checked(name: str, value: Any, is_valid: Callable[[Any], Any], wanted: str) -> Any:
    """A numeric argument as an array. If it is traced, its invalid entries become NaN.

    Raises:
        TypeError: If it is not real numbers.
        ValueError: If it is concrete and `is_valid` fails anywhere.
    """
    array = as_array(value)
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.floating, jnp.integer)):
        raise TypeError(f"{name} must be a real number or an array of them, not {value!r}.")
    if not is_concrete(array):
        array = array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)
        return jnp.where(is_valid(array), array, jnp.nan)
    array = np.asarray(array, np.float64)
    if not np.all(is_valid(array)):
        raise ValueError(f"{name} must be {wanted}, but is {array}.")
    return array


def positive(name: str, value: Any) -> Any:
    return checked(name, value, lambda v: (v > 0) & (v < np.inf), "positive and finite")


def nonnegative(name: str, value: Any) -> Any:
    return checked(name, value, lambda v: (v >= 0) & (v < np.inf), "finite and not negative")


def holds(value: Any, test: Callable[[np.ndarray], Any]) -> bool:
    """Whether `value` is concrete and passes `test` everywhere."""
    return is_concrete(value) and bool(np.all(test(np.asarray(value))))


def as_inexact(value: Any) -> Any:
    """An array of floats, in a dtype that JAX has switched on."""
    array = as_array(value)
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.number, jnp.bool_)):
        raise TypeError(f"Expected numbers, but got {value!r}.")
    is_inexact = jnp.issubdtype(array.dtype, jnp.inexact)
    dtype = jax.dtypes.canonicalize_dtype(array.dtype if is_inexact else float)
    return array if array.dtype == dtype else array.astype(dtype)


def same_shape(**values: Any) -> list[Any]:
    """The named arrays, broadcast to one shape and one dtype."""
    arrays = [as_inexact(value) for value in values.values()]
    try:
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError:
        shapes = " and ".join(
            f"{name} {array.shape}" for name, array in zip(values, arrays, strict=True)
        )
        raise ValueError(f"The shapes of {shapes} do not match.") from None
    with jax.numpy_dtype_promotion("standard"):
        dtype = jnp.result_type(*arrays)
    return [jnp.broadcast_to(jnp.asarray(array, dtype), shape) for array in arrays]
