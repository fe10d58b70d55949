"""The stateless operations, compiled once for each setting."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from omdjax.geometry import moves
from omdjax.geometry.base import Geometry
from omdjax.geometry.context import run_like
from omdjax.geometry.setting import Setting
from omdjax.solvers import floats
from omdjax.solvers.box import Solution
from omdjax.solvers.failure import spoil


def _compiled(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    @jax.jit
    @functools.wraps(function)
    def wrapper(setting: Setting, x: jax.Array, *rest: Any) -> jax.Array:
        return run_like(x, function, setting, x, *rest)

    return wrapper


def origin_offset(geometry: Geometry, x: jax.Array) -> jax.Array:
    """The offset with which a freshly derived dual is most precise."""
    corner = x[(..., *[slice(1)] * geometry.ndim)]
    return jnp.full_like(corner.real, geometry.bias, corner.real.dtype)


def bregman(geometry: Geometry, x: jax.Array, y: jax.Array, dual: jax.Array) -> jax.Array:
    """The divergence of `x` from `y`, whose gradient is `dual`."""
    return geometry.value(x) - geometry.value(y) - geometry.inner(dual, x - y)


def _per_point(setting: Setting, values: jax.Array) -> jax.Array:
    return values.reshape(setting.layout.batch_shape)


@_compiled
def value(setting: Setting, x: jax.Array) -> jax.Array:
    points = setting.pack(x)
    return _per_point(setting, setting.geometry(points).value(points))


@_compiled
def mirror_map(setting: Setting, x: jax.Array) -> jax.Array:
    points = setting.pack(x)
    return setting.layout.unpack(setting.geometry(points).to_dual(points, 0.0))


@_compiled
def divergence(setting: Setting, x: jax.Array, y: jax.Array) -> jax.Array:
    x, y = setting.pack(x), setting.pack(y)
    geometry = setting.geometry(y)
    return _per_point(setting, bregman(geometry, x, y, geometry.to_dual(y, 0.0)))


def _maximize(setting: Setting, theta: jax.Array) -> tuple[Geometry, Solution]:
    unknown = jnp.full_like(theta, jnp.nan)
    geometry = setting.geometry(unknown)
    theta = geometry.center(-geometry.admit(theta), jnp.zeros_like(theta), floats.lift(1.0, theta))
    return geometry, geometry.solve(-theta, 0 * origin_offset(geometry, theta), unknown)


@_compiled
def inverse_map(setting: Setting, theta: jax.Array) -> jax.Array:
    _, found = _maximize(setting, setting.pack(theta))
    return setting.layout.unpack(spoil(found.point, found.failure)).astype(theta.dtype)


@_compiled
def conjugate(setting: Setting, theta: jax.Array) -> jax.Array:
    theta = setting.pack(theta)
    geometry, found = _maximize(setting, theta)
    height = geometry.inner(theta, found.point) - geometry.value(found.point)
    return _per_point(setting, spoil(height, found.failure))


def pack_rate(setting: Setting, rate: Any) -> jax.Array:
    """A rate in the solvers' form."""
    rate = setting.layout.per_entry(
        "learning_rate", jnp.asarray(rate, jnp.finfo(setting.dtype).dtype)
    )
    varies = rate.shape[-1] > 1 or (setting.layout.keeps_matrices and rate.shape[-2] > 1)
    if varies and (setting.layout.keeps_matrices or not setting.potential.is_separable):
        raise ValueError(
            "A per-coordinate learning_rate needs a separable vector potential. Give one number."
        )
    return rate


def per_coordinate(rate: jax.Array) -> jax.Array | None:
    return rate if rate.shape[-1] > 1 else None


@_compiled
def step(setting: Setting, x: jax.Array, grad: jax.Array | None, rate: Any) -> jax.Array:
    """One mirror step, or with no gradient the projection."""
    start = setting.pack(x)
    geometry = setting.geometry(start)
    theta, rates = geometry.dual(start), None
    if grad is not None:
        rate = pack_rate(setting, rate)
        rates = per_coordinate(rate)
        theta = moves.descend(
            theta, geometry.center(geometry.admit(setting.pack(grad)), theta, rate), rate
        )
    found = geometry.solve(theta, origin_offset(geometry, start), start, rates)
    point = moves.emit(geometry, found.point, found.dual, x)
    return setting.layout.unpack(spoil(point, found.failure)).astype(x.dtype)
