"""A barrier such as `lp_barrier` confines its points by itself, to a set that is no box."""

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.geometry.maps import origin_offset
from omdjax.geometry.setting import Setting
from omdjax.minimization.regions import inner
from omdjax.solvers import floats


def may_have_rim(setting: Setting) -> bool:
    """Whether it is a function of one sum that no domain confines."""
    potential = setting.potential
    is_of_one_sum = not (potential.is_separable or potential.is_coupled)
    return is_of_one_sum and potential.degree is None and setting.domain.is_whole_space


def rim_gap(setting: Setting, x: jax.Array, grad: jax.Array) -> jax.Array:
    """The Frank-Wolfe gap on the support, whose best point an endless step finds; or NaN."""
    if not may_have_rim(setting):
        return jnp.full((), jnp.nan, x.real.dtype)
    x, grad = setting.pack(x), setting.pack(grad)
    geometry = setting.geometry(x)
    reach = geometry.reduce(jnp.abs(grad), jnp.max) * floats.eps(x)
    theta = -grad / jnp.maximum(reach, floats.tiny(x)).astype(x.dtype)
    found = geometry.solve(theta, origin_offset(geometry, x), x)
    return jnp.where(found.failure.any(), jnp.nan, inner(grad, x - found.point))


def rim_pressure(setting: Setting, x: jax.Array, grad: jax.Array) -> jax.Array:
    """The multiple of each point's potential whose gradient balances `grad`; 0 off the rim."""
    setting, x, grad = lax.stop_gradient((setting, x, grad))
    x, grad = _inset(setting, x), setting.pack(grad)
    geometry = setting.geometry(x)
    normal = geometry.to_dual(x, 0.0)
    pressure = floats.divide_or_zero(-geometry.inner(grad, normal), geometry.inner(normal, normal))
    is_near = ~jnp.isfinite(geometry.value(x * (1 + 2**-6)))
    return jnp.where(is_near, jnp.maximum(pressure, 0.0), 0.0)


def barrier(setting: Setting, x: jax.Array, pressure: jax.Array) -> jax.Array:
    """What to add to the objective so that `x` is its free minimum."""
    x = _inset(setting, x)
    return jnp.sum(pressure * setting.geometry(x).value(x))


def _inset(setting: Setting, x: jax.Array) -> jax.Array:
    """Right at the rim, rounding would swamp all curvature along it."""
    return setting.pack(x) * (1 - 8 * floats.eps(x) ** 0.5)
