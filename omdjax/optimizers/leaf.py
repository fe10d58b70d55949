"""The compiled start and step of one leaf, from and to the stored state."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.branching import only_if
from omdjax.compiler.meshes import sharded_like
from omdjax.compiler.stacking import map_stacked
from omdjax.geometry import moves
from omdjax.geometry.base import Geometry
from omdjax.methods import LeafState
from omdjax.optimizers.edits import follow
from omdjax.optimizers.rule import Rule
from omdjax.solvers.failure import Failure, flag, spoil


@jax.jit
def start(rule: Rule, params: jax.Array) -> LeafState:
    points = rule.setting.pack(params)
    state = rule.fitted().start(rule.setting.geometry(points), points)
    dual = jnp.where(jnp.isnan(state.dual), 0.0, state.dual)
    state = jax.tree.map(lambda part: jnp.where(jnp.isfinite(part), part, 0), state)
    return rule.store(state.replace(dual=dual))


@functools.partial(jax.jit, static_argnames="as_update")
def step_stacked(rule: Rule, count: jax.Array, leaves: list[Any], as_update: bool) -> list[Any]:
    """`step` for like leaves, each given as its state, gradient, hint and parameters."""
    one = sharded_like(leaves[0][0].point, functools.partial(step, as_update=as_update))
    return map_stacked(lambda leaf: one(rule, count, *leaf), leaves, count)


@jax.jit
def first_step(rule: Rule, params: jax.Array, grad: jax.Array) -> jax.Array:
    """The point after one step from `params`."""
    return step(rule, jnp.int32(0), start(rule, params), grad, None, None)[0]


@functools.partial(jax.jit, static_argnames="as_update")
def step(
    rule: Rule,
    count: jax.Array,
    stored: LeafState,
    grad: jax.Array,
    hint: jax.Array | None,
    params: jax.Array | None,
    as_update: bool = False,
) -> tuple[jax.Array, LeafState]:
    """The new point or the update that reaches it, and the new state."""
    rule, setting, before = rule.fitted(), rule.setting, rule.load(stored)
    grad, hint, params = jax.tree.map(setting.pack, (grad, hint, params))
    here = before.point if params is None else params
    geometry = setting.geometry(here)
    # Without parameters, only a bad first point can be outside.
    outside = (before.failure == Failure.OUTSIDE_SUPPORT) & (params is None)
    if params is not None or not rule.is_potential_constant:
        before, has_left = follow(rule, geometry, before, params, count)
        outside |= has_left

    grad, hint = jax.tree.map(geometry.relevant_part, (grad, hint))
    rate, after = rule.rate.next(rule.method, geometry, before.replace(point=here), grad)
    after, found = rule.method.step(geometry, after, grad, rate, hint)
    if "rate" in after:
        after = after.replace(rate=rate + jnp.zeros_like(after.rate))

    failure = _diagnose(rule, geometry, rate, (grad, hint), found.failure)
    failure = flag(outside, Failure.OUTSIDE_SUPPORT, failure)
    result = landing = moves.as_stored(geometry, found.point, found.dual, stored.point)
    if as_update:
        result, landing = moves.update_to(geometry, here, result, found.dual, stored.point)
    # A point that fails keeps all that it had, and the code of its first failure.
    first_cause = jnp.where(before.failure == 0, failure, before.failure)
    after = after.replace(point=landing, failure=first_cause)
    after = before.replace(signature=None, failure=None).where(failure != 0, after)
    result = setting.layout.unpack(spoil(result, failure)).astype(rule.stored_dtype)
    return result, rule.store(after)


def _diagnose(
    rule: Rule, geometry: Geometry, rate: jax.Array, grads: Any, failure: jax.Array
) -> jax.Array:
    """The cause of each failure. The solvers see only that there is no answer."""
    bad_setting = geometry.reduce(~jnp.isfinite(rate), jnp.any)
    for option in jax.tree.leaves(rule.method):
        bad_setting |= jnp.isnan(option).any()

    def explain(failure: jax.Array) -> jax.Array:
        for grad in jax.tree.leaves(lax.stop_gradient(grads)):
            is_cause = geometry.reduce(~jnp.isfinite(grad), jnp.any) & (failure != 0)
            failure = flag(is_cause, Failure.BAD_GRADIENT, failure)
        return failure

    return flag(bad_setting, Failure.BAD_SETTING, only_if(failure != 0, explain, failure))
