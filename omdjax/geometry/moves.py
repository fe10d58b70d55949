"""The two ends of a step: pushing a dual point, and handing a point back in the user's dtype."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.geometry.base import Geometry
from omdjax.solvers import floats
from omdjax.solvers.floats import clamp, with_derivative_of


def expand(dual: jax.Array) -> jax.Array:
    """A stored dual with infinity in place of the largest float."""
    return jnp.where(jnp.abs(dual) < floats.huge(dual), dual, lax.stop_gradient(dual) * jnp.inf)


def block(dual: jax.Array, grad: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Moves infinite entries from `grad` to `dual`, where no rate multiplies them."""
    infinite = jnp.isinf(grad)
    if dual.dtype.kind != "c":
        dual = expand(dual)
    return jnp.where(infinite, -grad, dual), jnp.where(infinite, 0.0, grad)


def descend(dual: jax.Array, grad: jax.Array, rate: jax.Array) -> jax.Array:
    """`dual - rate * grad`, for a gradient that has been centred."""
    dual, grad = block(dual, grad)
    return dual - rate.astype(grad.dtype) * grad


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


def emit(geometry: Geometry, point: jax.Array, dual: jax.Array, like: Any) -> jax.Array:
    """`point` as the dtype of `like` holds it, off any edge that it could not leave again."""
    exact, fixed = lax.stop_gradient((point, geometry))
    guarded = clamp(fixed.inside(exact), *fixed.limits(lax.stop_gradient(dual), like))
    return with_derivative_of(point, rounded(guarded, like.dtype))


def reach(
    geometry: Geometry, params: jax.Array, point: jax.Array, dual: jax.Array, like: Any
) -> tuple[jax.Array, jax.Array]:
    """The update that takes `params` to the emitted `point`, and where the addition lands.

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
    update = with_derivative_of(point - params, update)
    landing = params + update
    return update, with_derivative_of(landing, rounded(lax.stop_gradient(landing), like.dtype))
