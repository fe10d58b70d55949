"""The two ends of a step: pushing a dual point, and handing a point back in the user's dtype."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.geometry.base import Geometry
from omdjax.solvers import floats
from omdjax.solvers.floats import clamp
from omdjax.solvers.implicit import with_derivative_of


def block(dual: jax.Array, grad: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Moves infinite entries from `grad` to `dual`, where no rate multiplies them."""
    infinite = jnp.isinf(grad)
    return jnp.where(infinite, -grad, _expand(dual)), jnp.where(infinite, 0.0, grad)


def _expand(dual: jax.Array) -> jax.Array:
    """A stored dual with infinity in place of the largest float, which doubling overflows."""
    return (dual + dual) / 2


@jax.custom_jvp
def descend(dual: jax.Array, grad: jax.Array, rate: jax.Array) -> jax.Array:
    """`dual - rate * grad`, for a centred gradient. An infinite entry counts even at rate 0."""
    return _expand(dual) - jnp.where(jnp.isinf(grad), grad, rate.astype(grad.dtype) * grad)


@descend.defjvp
def _descend_jvp(primals: Any, tangents: Any) -> Any:
    def finite_part(dual: jax.Array, grad: jax.Array, rate: jax.Array) -> jax.Array:
        return dual - rate.astype(grad.dtype) * jnp.where(jnp.isinf(grad), 0.0, grad)

    return descend(*primals), jax.jvp(finite_part, primals, tangents)[1]


def blend(dual: jax.Array, other: jax.Array, weight: jax.Array) -> jax.Array:
    """`dual + weight * (other - dual)`, in which a coordinate at infinity stays there."""
    weight = weight.astype(dual.dtype)
    finite = (jnp.abs(dual) < floats.huge(dual)) & ~jnp.isinf(other)
    blended = dual + weight * (jnp.where(finite, other, 0.0) - jnp.where(finite, dual, 0.0))
    return jnp.where(jnp.isinf(other) & (weight != 0), other, blended)


def rounded(x: jax.Array, dtype: Any) -> jax.Array:
    """`x` as `dtype` would hold it. XLA may skip a plain conversion there and back."""
    if x.dtype == dtype:
        return x
    if dtype == jnp.float16:  # reduce_precision would flush its subnormals.
        step = float(jnp.finfo(dtype).smallest_subnormal)
        coarse = jnp.round(x / step) * step
        small = jnp.abs(x) < float(jnp.finfo(dtype).tiny)
        return jnp.where(small, coarse, lax.reduce_precision(x, 5, 10))
    info = jnp.finfo(dtype)
    return lax.reduce_precision(x, info.nexp, info.nmant)


def as_stored(geometry: Geometry, point: jax.Array, dual: jax.Array, like: Any) -> jax.Array:
    """`point` as the dtype of `like` holds it, off any edge that it could not leave again."""
    exact, fixed = lax.stop_gradient((point, geometry))
    guarded = clamp(fixed.inside(exact), *fixed.limits(lax.stop_gradient(dual), like))
    return with_derivative_of(point, rounded(guarded, like.dtype))


def reached_from(
    geometry: Geometry, params: jax.Array, point: jax.Array, dual: jax.Array, like: Any
) -> jax.Array:
    """Where `params` lands when the update towards the stored `point` is added to it.

    The addition rounds to the precision of `params`. Where that would cross a limit, the update
    stops one float short of it.
    """
    fixed, start, end, dual = lax.stop_gradient((geometry, params, point, dual))
    update = rounded(end - start, like.dtype)
    landing = start + update
    for limit, inwards in zip(fixed.limits(dual, like), (1.0, -1.0), strict=True):
        if limit is not None:
            crosses = inwards * rounded(landing, like.dtype) < inwards * rounded(limit, like.dtype)
            shortened = rounded(update + inwards * floats.eps(like) * jnp.abs(update), like.dtype)
            update = jnp.where(crosses, shortened, update)
    return with_derivative_of(point, rounded(start + update, like.dtype))
