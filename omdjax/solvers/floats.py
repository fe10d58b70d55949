"""Small tools for floating-point arrays."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

_SHORT = 32
_FEW = 4096  # On fewer entries, XLA's CPU maximum is not vectorised, and a comparison is quicker.


def eps(x: Any) -> float:
    return float(jnp.finfo(x.dtype).eps)


def tiny(x: Any) -> float:
    """The least positive number that survives arithmetic: XLA flushes float32's subnormals."""
    info = jnp.finfo(x.dtype)
    return float(info.smallest_subnormal if x.dtype == jnp.float16 else info.tiny)


def huge(x: Any) -> float:
    return float(jnp.finfo(x.dtype).max)


def lift(value: ArrayLike, like: jax.Array) -> jax.Array:
    """`value` with the real dtype and the rank of `like`."""
    array = jnp.asarray(value, jnp.finfo(like.dtype).dtype)
    if array.ndim == like.ndim:
        return array
    return lax.expand_dims(array, range(like.ndim - array.ndim))


def _reduce_short(operation: Any, identity: float, *arrays: jax.Array) -> list[jax.Array]:
    """One loop over short points. XLA's CPU kernel for a lone reduction is 5 times slower there."""
    operands = tuple(jnp.broadcast_arrays(*arrays)) * (2 if len(arrays) == 1 else 1)
    starts = tuple(np.array(identity, array.dtype) for array in operands)
    results = lax.reduce(
        operands, starts, lambda a, b: tuple(map(operation, a, b)), (operands[0].ndim - 1,)
    )
    return [result[..., None] for result in results[: len(arrays)]]


def _is_short(x: jax.Array) -> bool:
    return x.ndim > 0 and 1 < x.shape[-1] <= _SHORT


@jax.custom_jvp
def totals(*arrays: jax.Array) -> list[jax.Array]:
    """The sum over each point, for arrays of one shape. Tangents need `jnp.sum` instead."""
    if _is_short(arrays[0]):
        return _reduce_short(lax.add, 0.0, *arrays)
    return [jnp.sum(array, axis=-1, keepdims=True) for array in arrays]


@totals.defjvp
def _totals_jvp(primals: Any, tangents: Any) -> Any:
    return totals(*primals), [jnp.sum(tangent, axis=-1, keepdims=True) for tangent in tangents]


def total(x: jax.Array) -> jax.Array:
    return totals(x)[0]


def _extreme(pick: Any, beats: Any, identity: float) -> Callable[[jax.Array], jax.Array]:
    @jax.custom_batching.custom_vmap
    def reduce(x: jax.Array) -> jax.Array:
        start = np.array(identity, x.dtype)
        if x.shape[-1] > _SHORT and x.size < _FEW:
            # Only a first round, since devices cannot share a reduction by comparison.
            window = (1,) * (x.ndim - 1) + (_SHORT,)
            x = lax.reduce_window(
                x, start, lambda a, b: lax.select(beats(a, b), a, b), window, window, "SAME"
            )
        if _is_short(x):
            return _reduce_short(pick, identity, x)[0]
        return lax.reduce(x, start, pick, (x.ndim - 1,))[..., None]

    reduce.def_vmap(lambda size, is_batched, x: (reduce(x), True))  # To see the whole size.
    return jax.jit(lambda x: reduce(lax.stop_gradient(x)), inline=True)


# The extreme entries of each point, as constants. A NaN makes them arbitrary: only sums keep it.
largest = _extreme(lax.max, lax.gt, -np.inf)
least = _extreme(lax.min, lax.lt, np.inf)


def all_finite(x: jax.Array) -> jax.Array:
    """Whether each point is finite. A sum of floats is quicker than a reduction of booleans."""
    return jnp.isfinite(total(lax.stop_gradient(x) * 2.0**-32))


def everywhere(mask: jax.Array) -> jax.Array:
    """Whether `mask` holds on the whole of each point."""
    return jnp.all(mask, axis=-1, keepdims=True)


@jax.custom_batching.custom_vmap
def anywhere(mask: jax.Array) -> jax.Array:
    """`jnp.any`, which spans the axes of `vmap` too, so that a branch on it stays one branch."""
    return jnp.any(mask)


anywhere.def_vmap(lambda size, is_batched, mask: (anywhere(mask), False))


def norm(x: jax.Array) -> jax.Array:
    """The Euclidean norm of each point: no overflow, and a zero derivative at the origin."""
    scale = largest(jnp.abs(x))
    squares = total(jnp.square(divide(jnp.abs(x), jnp.where(scale == 0, 1.0, scale))))
    return scale * jnp.sqrt(jnp.where(squares == 0, 1.0, squares))


def at_full_precision(product: Callable[..., jax.Array], *arrays: jax.Array) -> jax.Array:
    """Calls `product` with the highest `precision`. A CPU has no other, and is slower if asked."""
    default = functools.partial(product, precision=lax.Precision.DEFAULT)
    highest = functools.partial(product, precision=lax.Precision.HIGHEST)
    return lax.platform_dependent(*arrays, cpu=default, default=highest)


def matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    return at_full_precision(jnp.matmul, a, b)


def clamp(x: jax.Array, lower: ArrayLike | None, upper: ArrayLike | None) -> jax.Array:
    """`jnp.clip`, except that a tie gives its whole derivative to `x`."""
    if lower is not None:
        x = jnp.where(x < lower, lower, x)
    if upper is not None:
        x = jnp.where(x > upper, upper, x)
    return x


def just_inside(edge: jax.Array, inwards: ArrayLike, steps: float = 1.0) -> jax.Array:
    """About `steps` floats from a finite `edge`, in the direction of the sign `inwards`."""
    edge = lax.stop_gradient(edge)
    gap = jnp.maximum(jnp.abs(edge) * (0.51 * eps(edge) * steps), tiny(edge) * steps)
    return jnp.where(jnp.isinf(edge), edge, edge + inwards * gap)


@jax.custom_jvp
def divide(a: jax.Array, b: jax.Array) -> jax.Array:
    """`a / b`. JAX's derivative squares `b`, which overflows below 1e-19; this one does not."""
    return a / b


@divide.defjvp
def _divide_jvp(primals: Any, tangents: Any) -> Any:
    (a, b), (da, db) = primals, tangents
    quotient, inverse = divide(a, b), _reciprocal(b)
    return quotient, da * inverse - quotient * (db * inverse)


def _reciprocal(x: jax.Array) -> jax.Array:
    """XLA stores each quotient that is used twice, so derivatives share this one."""
    return divide(jnp.ones((), x.dtype), x)


def divide_or_zero(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.where(b == 0, 0.0, divide(a, jnp.where(b == 0, 1.0, b)))


@jax.custom_jvp
def log(x: jax.Array) -> jax.Array:
    """`jnp.log`, with higher derivatives that go through `divide`."""
    return jnp.log(x)


@log.defjvp
def _log_jvp(primals: Any, tangents: Any) -> Any:
    return log(*primals), tangents[0] * _reciprocal(*primals)


def power(x: jax.Array, p: float) -> jax.Array:
    """`x ** p` for x >= 0. On CPU, `pow` costs 3 times `exp(p * log(x))` and 15 times `sqrt`."""
    if p < 0 and (2 * p).is_integer():
        return _reciprocal(power(x, -p))
    if p.is_integer():
        return x ** int(p)
    if (2 * p).is_integer():
        return jnp.sqrt(x) * x ** int(p)
    return jnp.exp(p * log(x))
