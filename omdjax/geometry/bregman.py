"""The Bregman divergence, with relative accuracy where its three terms cancel."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from omdjax.compiler.branching import only_if
from omdjax.geometry.base import Geometry
from omdjax.solvers.floats import eps
from omdjax.solvers.implicit import with_derivative_of

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(6)
_WELL_RESOLVED = 2.0**14  # times the rounding of its terms


def bregman(geometry: Geometry, x: jax.Array, y: jax.Array, dual: jax.Array) -> jax.Array:
    """The divergence of `x` from `y`, whose gradient is `dual`, to the rounding of its terms."""
    return geometry.value(x) - geometry.value(y) - geometry.inner(dual, x - y)


def divergence(geometry: Geometry, x: jax.Array, y: jax.Array, step: jax.Array) -> jax.Array:
    """The divergence of `x` from `y`. `step` is `x - y`, perhaps with more digits."""
    direct = bregman(geometry, x, y, geometry.to_dual(y, 0.0))
    geometry, x, y, step, value = lax.stop_gradient((geometry, x, y, step, direct))
    dual = geometry.to_dual(y, 0.0)
    size = jnp.abs(geometry.value(x)) + jnp.abs(geometry.value(y))
    size += geometry.inner(jnp.abs(dual), jnp.abs(y))

    def refine(value: jax.Array) -> jax.Array:
        integral, stiffness = _integral(geometry, y, step)
        # A kink or a pole on the way misleads the integral, which then contradicts the terms.
        agrees = jnp.abs(integral - value) <= 8 * eps(value) * (size + stiffness)
        return jnp.where(agrees & jnp.isfinite(size + stiffness), integral, value)

    is_near = geometry.reduce(jnp.abs(step)) <= geometry.reduce(jnp.abs(y)) / 8
    value = only_if(is_near | (value <= _WELL_RESOLVED * 8 * eps(value) * size), refine, value)
    is_same = ~geometry.somewhere(step != 0) & ~jnp.isnan(geometry.value(y))
    value = jnp.where(is_same, 0.0, jnp.maximum(value, 0.0))
    return with_derivative_of(direct, jnp.where(geometry.supports_differ(x, y), jnp.inf, value))


def _integral(geometry: Geometry, y: jax.Array, step: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Taylor's remainder, `(1 - t) <step, H(y + t step) step>` over [0, 1], and `<y, H(y) y>`."""
    dtype, times = y.real.dtype, np.append((_NODES + 1) / 2, 0.0)

    def curvature(time: jax.Array) -> jax.Array:
        direction = jnp.where(time == 0, y, step)
        point = y + time.astype(y.dtype) * step
        return geometry.inner(jax.jvp(geometry.dual, (point,), (direction,))[1], direction)

    *curvatures, stiffness = lax.map(curvature, jnp.asarray(times, dtype))
    weights = ((1 - times[:-1]) * _WEIGHTS / 2).tolist()
    integral = sum(weight * part for weight, part in zip(weights, curvatures, strict=True))
    return jnp.asarray(integral), stiffness
