"""The separable problem on a tree, by a primal-dual interior-point method.

A potential such as the Euclidean one gives whole subtrees the weight 0. Newton's method on the
multipliers alone then crawls from one kink to the next.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.branching import only_if
from omdjax.compiler.reductions import largest, least, total
from omdjax.solvers import floats
from omdjax.solvers.affine import follow_path
from omdjax.solvers.box import Problem
from omdjax.solvers.curves import fill
from omdjax.solvers.flows import Flows
from omdjax.solvers.shifts import floor_of

_MOST_STEPS = 600
_AIM, _ALLOWED = 4, 256  # roundings of error in a weight


class _Iterate(NamedTuple):
    room: jax.Array  # of the point above its floor
    pressure: jax.Array  # of that floor
    dual: jax.Array
    multipliers: jax.Array
    stride: jax.Array  # the part of the last step that was taken
    error: jax.Array  # in roundings


def search_tree(problem: Problem, flows: Flows, target: jax.Array) -> Any:
    """The point, its dual, the multipliers, and the error in units of what is allowed."""
    if problem.lower is not None:
        return _search_inside(problem, flows, target)
    # A barrier has no kinks, and following its multipliers gives even the least weights exactly.
    found = follow_path(problem, flows, target)
    has_failed = ~(found[-1] <= 1)

    def repair(found: Any) -> Any:
        inside = _search_inside(problem, flows, target)
        return jax.tree.map(lambda new, old: jnp.where(has_failed, new, old), inside, found)

    return only_if(has_failed, repair, found)


def _search_inside(problem: Problem, flows: Flows, target: jax.Array) -> Any:
    curve, tree, eps = problem.curve, flows.tree, floats.eps(problem.theta)
    rates, floor = problem.weigh(jnp.ones_like(problem.theta)), floor_of(problem)
    is_ruled_out = problem.theta == -jnp.inf
    theta = jnp.where(is_ruled_out, 0.0, problem.theta)
    unit = (curve.forward(1 + 0 * theta) - curve.forward((1 + 3 * floor) / 4)) / rates
    theta = jnp.where(is_ruled_out, -16 * rates * total(jnp.abs(theta) / rates + unit), theta)

    def improve(at: _Iterate) -> _Iterate:
        room, pressure, x = at.room, at.pressure, floor + at.room
        aim = jnp.mean(room * pressure, -1, keepdims=True) * jnp.maximum((1 - at.stride) ** 2, 0.1)
        force = (at.dual - curve.forward(x)) / rates + aim / room
        weights = room / (room / (rates * curve.sensitivity(x)) + pressure)
        step = flows.solver(weights)(flows.times(x + weights * force) - target)
        push = flows.transposed_times(step)
        growth = weights * (force - push) / room
        rise = aim / (room * pressure) - 1 - growth
        stride = 1 / jnp.maximum(-least(jnp.minimum(growth, rise)) / 0.99, 1.0)
        room, pressure = room * (1 + stride * growth), pressure * (1 + stride * rise)
        slack = jnp.minimum(room, pressure * rates * curve.sensitivity(floor + room))
        error = largest(jnp.maximum(slack, jnp.abs(growth * at.room))) / eps
        dual, multipliers = at.dual - stride * rates * push, at.multipliers + stride * step
        new = _Iterate(room, pressure, dual, multipliers, stride, error)
        is_sound = (at.error > _AIM) & floats.all_finite(room * pressure)
        at = at._replace(stride=0 * stride)
        return jax.tree.map(lambda a, b: jnp.where(is_sound, a, b), new, at)

    x = jnp.maximum(tree.strategy(tree.behaviour(0 * theta)), eps)
    one = jnp.ones_like(x[..., :1])
    pressure = largest(unit + x * jnp.abs(theta) / rates) / x
    first = _Iterate(x, pressure, theta, 0 * flows.times(x), one / 2, one * jnp.inf)
    _, last = lax.while_loop(
        lambda c: (c[0] < _MOST_STEPS) & jnp.any((c[1].error > _AIM) & (c[1].stride > 0)),
        lambda c: (c[0] + 1, improve(c[1])),
        (jnp.int32(0), first),
    )
    is_held = (last.dual <= fill(problem.dual_bounds, x)[0]) & (last.room <= _ALLOWED * eps)
    x = tree.strategy(tree.behaviour(floor + jnp.where(is_held | is_ruled_out, 0.0, last.room)))
    allowed = floats.clamp(floor + last.room, None, problem.upper)
    error = jnp.maximum(last.error, largest(jnp.abs(x - allowed)) / eps)
    return x, jnp.where(is_ruled_out, -jnp.inf, last.dual), last.multipliers, error / _ALLOWED
