"""Sums and extremes over the last axis, in the forms that XLA runs quickly on a CPU.

They are one primitive, so that the form is chosen once the platform and the whole batch are known.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

_SHORT = 32  # entries of a point
_FEW = 2**15  # entries in all
_PIECES = (5, 4, 6, 7, 3)  # the quickest first
FOR_A_LIBRARY = 2**12  # XLA hands reductions of so many entries to one.

_OPERATIONS = {
    "or": (lax.bitwise_or, False),
    "max": (lax.max, -np.inf),  # keeps a NaN
    "sum": (lax.add, 0.0),
    "largest": (lax.max, -np.inf),
    "least": (lax.min, np.inf),
}


def totals(*arrays: jax.Array) -> list[jax.Array]:
    """The sum over each point, for arrays of one shape."""
    return _over_point.bind(*jnp.broadcast_arrays(*arrays), kind="sum")


def total(x: jax.Array) -> jax.Array:
    return totals(x)[0]


def largest(x: jax.Array) -> jax.Array:
    """The largest entry of each point, as a constant. A NaN makes it arbitrary."""
    return _over_point.bind(lax.stop_gradient(jnp.asarray(x)), kind="largest")[0]


def least(x: jax.Array) -> jax.Array:
    return _over_point.bind(lax.stop_gradient(jnp.asarray(x)), kind="least")[0]


def somewhere(mask: jax.Array) -> jax.Array:
    """Whether `mask` holds for some entry of each point."""
    return _over_point.bind(mask, kind="or")[0]


def extremes(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The least and the largest entry of each point, as constants. A NaN shows in one."""
    high, negated = _over_point.bind(*lax.stop_gradient((x, -x)), kind="max")
    return -negated, high


def _plain(*arrays: jax.Array, kind: str) -> list[jax.Array]:
    operation, identity = _OPERATIONS[kind]
    if kind == "sum":
        return [jnp.sum(x, axis=-1, keepdims=True, dtype=x.dtype) for x in arrays]
    return [
        lax.reduce(x, np.array(identity, x.dtype), operation, [x.ndim - 1])[..., None]
        for x in arrays
    ]


def _on_cpu(*arrays: jax.Array, kind: str) -> list[jax.Array]:
    """XLA stores what leads to a lone reduction. One of several arrays shares a loop with it.

    That loop is vectorised for integers, and for floats only if it runs across a point's pieces.
    """
    *batch, length = (first := arrays[0]).shape
    axis, is_short = len(batch), length <= _SHORT
    if kind == "or" and not is_short:  # XLA would take three kernels.
        bits = first.astype(jnp.int32)
        return [lax.bitwise_or(*_in_one_loop([bits, -bits], kind, axis))[..., None] != 0]
    if length < 2 or first.dtype not in (jnp.float32, jnp.float64):
        return _plain(*arrays, kind=kind)
    is_in_line = needs_no_library(first, kind)
    if kind != "sum" and (kind == "max" or is_in_line):
        ranks = _in_one_loop([_ranked(x) for x in arrays], kind, axis)
        return [_ranked(rank, first.dtype)[..., None] for rank in ranks]
    pieces = _pieces(length)
    if pieces > 1 and (is_in_line or len(arrays) > 1):
        cut = [x.reshape(*batch, pieces, length // pieces) for x in arrays]
        arrays = _in_one_loop(cut, kind, axis)
    if is_in_line:
        return [result[..., None] for result in _in_one_loop(arrays, kind, axis)]
    return _plain(*arrays, kind=kind)


def needs_no_library(x: Any, kind: str) -> bool:
    """Whether a CPU reduces such an array in a loop of XLA's own."""
    length = x.shape[-1]
    if kind == "or" or length < 2:
        return True
    is_accurate = kind != "sum" or length // _pieces(length) <= 2 * _SHORT
    is_quicker = length <= _SHORT or x.size <= _FEW
    return x.dtype in (jnp.float32, jnp.float64) and is_accurate and is_quicker


def _pieces(length: int) -> int:
    return next((count for count in _PIECES if length > _SHORT and length % count == 0), 1)


def _in_one_loop(arrays: Sequence[jax.Array], kind: str, axis: int) -> Any:
    if len(arrays) == 1:  # XLA would drop a twin that is not used.
        return [lax.max(*_in_one_loop([*arrays, *arrays], kind, axis))]
    (operation, identity), dtype = _OPERATIONS[kind], arrays[0].dtype
    if jnp.issubdtype(dtype, jnp.integer) and np.isinf(identity):
        identity = np.iinfo(dtype).max if identity > 0 else np.iinfo(dtype).min
    starts = (np.array(identity, dtype),) * len(arrays)
    return lax.reduce(tuple(arrays), starts, lambda a, b: tuple(map(operation, a, b)), [axis])


def _ranked(x: jax.Array, dtype: Any = None) -> jax.Array:
    """Floats as integers in the same order, which compare more quickly; or with `dtype`, back."""
    bits = lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")
    flipped = jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
    return flipped if dtype is None else lax.bitcast_convert_type(flipped, dtype)


def _types(*avals: Any, kind: str) -> list[Any]:
    return _types_under(jax.sharding.get_abstract_mesh(), avals, kind)


@functools.lru_cache(maxsize=4096)
def _types_under(mesh: Any, avals: Any, kind: str) -> list[Any]:
    return jax.make_jaxpr(functools.partial(_plain, kind=kind))(*avals).out_avals


def _batched(axis: Any, arrays: Any, axes: Any, *, kind: str) -> Any:
    if all(own is None for own in axes):
        return _over_point.bind(*arrays, kind=kind), axes
    arrays = [
        jnp.broadcast_to(x, (axis.size, *x.shape)) if own is None else jnp.moveaxis(x, own, 0)
        for x, own in zip(arrays, axes, strict=True)
    ]
    return _over_point.bind(*arrays, kind=kind), [0] * len(arrays)


def _differentiated(primals: Any, tangents: Any, *, kind: str) -> Any:
    answers = _over_point.bind(*primals, kind=kind)
    return answers, [
        ad.Zero(jax.typeof(answer).to_tangent_aval())
        if type(tangent) is ad.Zero
        else _plain(tangent, kind=kind)[0]
        for answer, tangent in zip(answers, tangents, strict=True)
    ]


_over_point = core.Primitive("over_point")
_over_point.multiple_results = True
_over_point.def_impl(_plain)
_over_point.def_abstract_eval(_types)
ad.primitive_jvps[_over_point] = _differentiated
batching.fancy_primitive_batchers[_over_point] = _batched
mlir.register_lowering(_over_point, mlir.lower_fun(_plain))
mlir.register_lowering(_over_point, mlir.lower_fun(_on_cpu), platform="cpu")
