"""The stateless operations, compiled once for each setting."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from omdjax.compiler.deferred import COLD, defer
from omdjax.compiler.meshes import sharded_like
from omdjax.compiler.precision import full_precision
from omdjax.geometry import bregman, moves
from omdjax.geometry.base import Geometry
from omdjax.geometry.setting import Setting
from omdjax.solvers import floats
from omdjax.solvers.box import Solution
from omdjax.solvers.failure import spoil


def _compiled(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    @jax.jit
    @functools.wraps(function)
    def wrapper(setting: Setting, x: jax.Array, *rest: Any) -> jax.Array:
        with full_precision():
            return sharded_like(x, function)(setting, x, *rest)

    return wrapper


def origin_offset(geometry: Geometry, x: jax.Array) -> jax.Array:
    """The offset with which a freshly derived dual is most precise."""
    corner = x[(..., *[slice(1)] * geometry.ndim)]
    return jnp.full_like(corner.real, geometry.bias, corner.real.dtype)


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
def divergence(setting: Setting, x: jax.Array, y: jax.Array, step: jax.Array | None) -> jax.Array:
    x, y = setting.pack(x), setting.pack(y)
    step = x - y if step is None else setting.pack(step)
    return _per_point(setting, bregman.divergence(setting.geometry(y), x, y, step))


def _maximize(setting: Setting, theta: jax.Array) -> tuple[Geometry, Solution]:
    unknown = jnp.full_like(theta, jnp.nan)
    geometry = setting.geometry(unknown)
    theta = geometry.center(
        -geometry.relevant_part(theta), jnp.zeros_like(theta), floats.lift(1.0, theta)
    )
    return geometry, geometry.solve(-theta, 0 * origin_offset(geometry, theta), unknown)


@_compiled
def inverse_map(setting: Setting, theta: jax.Array) -> jax.Array:
    def solve(theta: jax.Array) -> jax.Array:
        _, found = _maximize(setting, setting.pack(theta))
        return setting.layout.unpack(spoil(found.point, found.failure)).astype(theta.dtype)

    return defer(solve, theta, tactic=COLD)


@_compiled
def conjugate(setting: Setting, theta: jax.Array) -> jax.Array:
    theta = setting.pack(theta)
    geometry, found = _maximize(setting, theta)
    height = geometry.inner(theta, found.point) - geometry.value(found.point)
    return _per_point(setting, spoil(height, found.failure))


@_compiled
def project(setting: Setting, y: jax.Array) -> jax.Array:
    def solve(y: jax.Array) -> jax.Array:
        start = setting.pack(y)
        geometry = setting.geometry(start)
        found = geometry.solve(geometry.dual(start), origin_offset(geometry, start), start)
        point = moves.as_stored(geometry, found.point, found.dual, y)
        return setting.layout.unpack(spoil(point, found.failure)).astype(y.dtype)

    return defer(solve, y, tactic=COLD)
