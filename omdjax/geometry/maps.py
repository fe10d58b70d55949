"""The stateless operations, compiled once for each setting."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from omdjax.compiler.deferred import COLD, WARM, defer
from omdjax.compiler.meshes import sharded_like
from omdjax.compiler.precision import full_precision
from omdjax.geometry import bregman, moves
from omdjax.geometry.base import Geometry
from omdjax.geometry.causes import note_failure
from omdjax.geometry.setting import Setting
from omdjax.solvers import floats
from omdjax.solvers.box import Solution
from omdjax.solvers.failure import spoil
from omdjax.solvers.implicit import with_derivative_of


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


def _maximize(
    setting: Setting, theta: jax.Array, guess: jax.Array | None = None
) -> tuple[Geometry, jax.Array, Solution]:
    """The geometry, the part of the packed `theta` that counts, and the answer."""
    geometry = setting.geometry(jnp.full_like(theta, jnp.nan) if guess is None else guess)
    theta = geometry.relevant_part(theta)
    found = geometry.maximize(theta, guess)
    note_failure(geometry, (setting.potential.captured, geometry.domain), theta, found.failure)
    return geometry, theta, found


@_compiled
def inverse_map(setting: Setting, theta: jax.Array, guess: jax.Array | None) -> jax.Array:
    start = None if guess is None else jax.lax.stop_gradient(setting.pack_point(guess))

    def solve(theta: jax.Array) -> jax.Array:
        *_, found = _maximize(setting, setting.pack(theta), start)
        return setting.layout.unpack(spoil(found.point, found.failure)).astype(theta.dtype)

    return defer(solve, theta, tactic=COLD if guess is None else WARM)


@_compiled
def conjugate(setting: Setting, theta: jax.Array) -> jax.Array:
    geometry, theta, found = _maximize(setting, setting.pack(theta))
    height = geometry.inner(theta, found.point) - geometry.value(found.point)
    return _per_point(setting, spoil(height, geometry.reduce(found.failure, jnp.max)))


@_compiled
def fenchel_young_gap(setting: Setting, theta: jax.Array, y: jax.Array) -> jax.Array:
    """`conjugate(theta) + value(y) - <theta, y>`, without the terms that cancel."""
    geometry, theta, found = _maximize(setting, setting.pack(theta))
    x, y = found.point, setting.pack_point(y)
    centred = -geometry.centred(-theta)
    level = jax.lax.stop_gradient(jnp.where(jnp.isfinite(theta), theta - centred, 0.0))
    # The level counts only if `y` lies outside the domain by more than rounding.
    excess = geometry.inner(level, x - y)
    is_rounding = abs(excess) <= 8 * floats.eps(x) * geometry.inner(abs(level), abs(x) + abs(y))
    # Nor does it count as `theta` moves `x`. This solve is compiled only for other derivatives.
    held = geometry.maximize(jax.lax.stop_gradient(theta)).point
    excess = with_derivative_of(
        geometry.inner(level, held - y), jnp.where(is_rounding, 0.0, excess)
    )
    gap = geometry.inner(centred, x - y) + excess + geometry.value(y) - geometry.value(x)
    return _per_point(setting, spoil(gap, geometry.reduce(found.failure, jnp.max)))


@_compiled
def project(setting: Setting, y: jax.Array) -> jax.Array:
    def solve(y: jax.Array) -> jax.Array:
        start = setting.pack_point(y)
        geometry = setting.geometry(start)
        found = geometry.solve(geometry.dual(start), origin_offset(geometry, start), start)
        point = moves.as_stored(geometry, found.point, found.dual, y)
        return setting.layout.unpack(spoil(point, found.failure)).astype(y.dtype)

    return defer(solve, y, tactic=COLD)
