"""Takes a common constant out of data while it still has all its digits.

Payoffs of 1e8 + 1 and 1e8 + 2 are one number in float32. Games, simplices and density matrices
ignore such a constant, so it is set aside first.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.inputs.arrays import as_array, as_inexact, is_concrete


def split_offset(values: Any, axis: Any = None, name: str = "The input") -> tuple[Any, Any]:
    """`values` less what its finite entries along `axis` have in common, and that offset.

    The offset is the entry nearest to zero, or 0 if their signs differ. So no entry grows, and
    none loses a digit. Concrete arrays are split on the host.
    """
    array = as_array(values, name)
    xp: Any = np if is_concrete(array) else jnp
    array = xp.asarray(array)
    if array.dtype == bool or array.size == 0:
        return array, xp.zeros_like(xp.sum(array, axis, keepdims=True), array.dtype)
    low = high = array.real
    if jnp.issubdtype(array.dtype, jnp.inexact):
        low, high = (xp.where(xp.isfinite(low), low, end) for end in (np.inf, -np.inf))
    low, high = xp.min(low, axis, keepdims=True), xp.max(high, axis, keepdims=True)
    offset = xp.where(low <= high, xp.clip(0, low, high), 0).astype(array.dtype)
    return array - offset, offset


def split_identity(matrices: Any, name: str = "The input") -> tuple[Any, Any]:
    """The same for square matrices and a multiple of the identity, which is `[..., 1, 1]`."""
    array = as_array(matrices, name)
    xp: Any = np if is_concrete(array) else jnp
    array = xp.asarray(array)
    diagonal, offset = split_offset(xp.diagonal(array, axis1=-2, axis2=-1), -1)
    on_diagonal = xp.broadcast_to(np.eye(array.shape[-1], dtype=bool), array.shape)
    return xp.where(on_diagonal, diagonal[..., None], array), offset[..., None]


def difference(a: Any, b: Any) -> Any:
    """`a - b`, in double precision if both are known."""
    if is_concrete((a, b)):
        return np.asarray(a) * np.float64(1) - np.asarray(b)
    with jax.numpy_dtype_promotion("standard"):
        return jnp.asarray(as_inexact(a)) - as_inexact(b)
