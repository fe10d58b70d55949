"""From lists, frames, masked and sparse matrices to arrays.

`as_array` keeps every digit. The others round to a dtype that JAX has switched on, so take out
what the problem ignores (see `offsets`) before you call them.
"""

import numbers
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.experimental import multihost_utils


def is_concrete(tree: Any) -> bool:
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def known(value: Any) -> np.ndarray | None:
    """The value as a NumPy array, or None while it is traced. Several hosts must all call it."""
    if not is_concrete(value):
        return None
    if isinstance(value, jax.Array) and not value.is_fully_addressable:
        return multihost_utils.process_allgather(value, tiled=True)
    return np.asarray(value)


def holds(value: Any, test: Callable[[np.ndarray], Any]) -> bool:
    """Whether `value` is concrete and passes `test` everywhere."""
    entries = known(value)
    return entries is not None and bool(np.all(test(entries)))


def as_array(value: Any, name: str = "The input") -> Any:
    """A dense array of numbers. Concrete values stay concrete under `jit`, to be checked.

    Raises:
        ValueError: If an entry is masked or missing.
        TypeError: If it does not hold numbers.
    """
    if isinstance(value, jax.Array):
        return value
    if hasattr(value, "todense"):
        return as_array(value.todense(), name)
    if np.ma.is_masked(value):
        index = np.argwhere(np.ma.getmaskarray(value))[0].tolist()
        raise ValueError(f"{name} is masked at index {index}. Fill or drop the masked entries.")
    parts = value
    if isinstance(value, list | tuple):
        parts = [part if np.isscalar(part) else as_array(part, name) for part in value]
    array = np.asarray(parts) if is_concrete(parts) else jnp.asarray(parts)
    if array.dtype == object and (array.ndim or isinstance(value, numbers.Number)):
        array = _from_objects(np.asarray(array), name)
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.number, jnp.bool_)):
        raise TypeError(f"{name} must be a real number or an array of numbers, not {value!r}.")
    return array


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    """Frames with nullable or mixed columns arrive as arrays of Python objects."""
    for index, entry in np.ndenumerate(array):
        if not isinstance(entry, numbers.Number | np.bool_):
            raise ValueError(
                f"{name} has {entry!r} at index {list(index)}, which is missing or not a number."
                " Fill or drop it."
            )
    inferred = np.array(array.tolist())
    return inferred.astype(np.float64) if inferred.dtype == object else inferred


def as_sparse(value: Any, name: str) -> scipy.sparse.csr_array:
    """A new sparse matrix in double precision, with each nonzero entry stored once."""
    matrix: Any = value if scipy.sparse.issparse(value) else np.asarray(as_array(value, name))
    if jnp.issubdtype(matrix.dtype, jnp.complexfloating):
        raise TypeError(f"{name} must hold real numbers, but has dtype {matrix.dtype}.")
    if scipy.sparse.issparse(matrix):
        matrix = matrix.tocsr(copy=True)
        matrix.sum_duplicates()  # In its own dtype, as `toarray` does: true and true make true.
    matrix = scipy.sparse.csr_array(matrix.astype(np.float64))
    matrix.eliminate_zeros()
    return matrix


def as_inexact(value: Any, name: str = "The input") -> Any:
    """An array of floats, in a dtype that JAX has switched on."""
    array = as_array(value, name)
    is_inexact = jnp.issubdtype(array.dtype, jnp.inexact)
    dtype = jax.dtypes.canonicalize_dtype(array.dtype if is_inexact else float)
    return array if array.dtype == dtype else array.astype(dtype)


def would_round(array: Any) -> bool:
    """Whether `as_inexact` may lose digits of this array."""
    is_narrowed = array.dtype != jax.dtypes.canonicalize_dtype(array.dtype)
    return is_narrowed or jnp.issubdtype(array.dtype, jnp.integer)


def working_dtype(dtype: Any) -> np.dtype:
    """Half precision is stored as it is, but computed in float32."""
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    return np.dtype(np.float32) if dtype.itemsize < 4 else dtype


def widest_real_dtype(dtypes: Iterable[Any]) -> Any:
    """The dtype for numbers that arrays of these dtypes share, such as a rate."""
    real = (jnp.finfo(working_dtype(dtype)).dtype for dtype in dtypes)
    return max(real, key=lambda dtype: dtype.itemsize, default=float)


def as_wide(values: Any) -> jax.Array:
    """An inexact array of at least single precision."""
    array = as_inexact(values)
    return jnp.asarray(array, working_dtype(array.dtype))


def as_data(name: str, values: Any, *ndims: int) -> jax.Array:
    """A finite array as `as_wide` makes it, which is concrete if the values are."""
    given = as_array(values, f"`{name}`")
    if given.ndim not in ndims or given.size == 0:
        raise ValueError(
            f"`{name}` must be a non-empty array with ndim {' or '.join(map(str, ndims))}, "
            f"but has shape {given.shape}."
        )
    if (entries := known(given)) is not None:
        _check_range(name, entries)
    with jax.ensure_compile_time_eval():
        return as_wide(given)


def _check_range(name: str, entries: np.ndarray) -> None:
    if not np.isfinite(entries).all():
        index = np.argwhere(~np.isfinite(entries))[0].tolist()
        raise ValueError(f"`{name}` is not finite at index {index}. Replace or drop that entry.")
    if entries.dtype.kind in "fc" and entries.dtype != (dtype := working_dtype(entries.dtype)):
        size, info = float(np.abs(entries).max()), np.finfo(dtype)
        if size > float(info.max) or 0 < size < float(info.tiny):
            raise ValueError(
                f"`{name}` has a size of {size:g}, which {dtype} cannot hold. Rescale it, or enable"
                " float64."
            )


def same_shape(**values: Any) -> list[Any]:
    """The named arrays, broadcast to one shape and one dtype."""
    arrays = [as_inexact(value, name) for name, value in values.items()]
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
