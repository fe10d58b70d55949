"""Small tools for floating-point arrays."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import ArrayLike

from omdjax.compiler.reductions import largest, somewhere, total


def eps(x: Any) -> float:
    return float(jnp.finfo(x.dtype).eps)


def tiny(x: Any) -> float:
    """The least positive number that survives arithmetic: XLA flushes float32's subnormals."""
    info = jnp.finfo(x.dtype)
    return float(info.smallest_subnormal if x.dtype == jnp.float16 else info.tiny)


def huge(x: Any) -> float:
    return float(jnp.finfo(x.dtype).max)


def binade(x: jax.Array) -> jax.Array:
    """`floor(log2(x))` for a positive `x`, read from its bits."""
    info = jnp.finfo(x.dtype)
    return (lax.bitcast_convert_type(x, f"int{info.bits}") >> info.nmant) + (info.minexp - 1)


def power_of_two(exponent: jax.Array, like: jax.Array) -> jax.Array:
    """The inverse of `binade`. Unlike `exp2`, it is exact."""
    info = jnp.finfo(like.dtype)
    bits = (exponent.astype(f"int{info.bits}") - (info.minexp - 1)) << info.nmant
    return lax.bitcast_convert_type(bits, like.dtype)


def lift(value: ArrayLike, like: jax.Array) -> jax.Array:
    """`value` with the real dtype and the rank of `like`."""
    array = jnp.asarray(value, jnp.finfo(like.dtype).dtype)
    if array.ndim == like.ndim:
        return array
    return lax.expand_dims(array, range(like.ndim - array.ndim))


def all_finite(x: jax.Array) -> jax.Array:
    """Whether each point is finite. A sum of floats is quicker than a reduction of booleans."""
    return jnp.isfinite(total(lax.stop_gradient(x) * 0.0))


def everywhere(mask: jax.Array) -> jax.Array:
    """Whether `mask` holds on the whole of each point."""
    return ~somewhere(~mask)


def is_zero(x: jax.Array) -> jax.Array:
    """Zero or subnormal. A CPU flushes those; a GPU keeps them, and their inverses overflow."""
    return jnp.abs(x) < tiny(x)


def norm(x: jax.Array) -> jax.Array:
    """The Euclidean norm of each point: no overflow, and a zero derivative at the origin."""
    scale = largest(jnp.abs(x))
    squares = total(jnp.square(divide(jnp.abs(x), jnp.where(is_zero(scale), 1.0, scale))))
    return scale * jnp.sqrt(jnp.where(is_zero(squares), 1.0, squares))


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
    return jnp.where(is_zero(b), 0.0, divide(a, jnp.where(is_zero(b), 1.0, b)))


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
