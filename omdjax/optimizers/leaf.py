"""The compiled start and step of one leaf, from and to the stored state."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.branching import only_if
from omdjax.compiler.deferred import defer
from omdjax.compiler.fusion import in_place
from omdjax.compiler.meshes import sharded_like
from omdjax.compiler.stacking import WORTH_STACKING, map_stacked
from omdjax.geometry import moves
from omdjax.geometry.base import Geometry
from omdjax.inputs import working_dtype
from omdjax.methods import LeafState
from omdjax.optimizers.edits import follow
from omdjax.optimizers.rule import Rule
from omdjax.solvers.failure import Failure, flag, spoil


class Inputs(NamedTuple):
    """What a step is given, besides the state."""

    grad: jax.Array
    hint: jax.Array | None
    params: jax.Array | None


class Outcome(NamedTuple):
    state: LeafState
    factor: jax.Array  # for each point, or entry of a segment: 1, or NaN if the last step failed

    @classmethod
    def before(cls, rule: Rule, state: LeafState) -> "Outcome":
        """What a step's outcome replaces."""
        like = state.dual if rule.setting.domain.fails_in_parts else state.offset
        return cls(state, jnp.ones_like(like))


@jax.jit
def start(rule: Rule, params: jax.Array) -> LeafState:
    points = rule.setting.pack_point(params)
    state = rule.fitted().start(rule.setting.geometry(points), points)
    dual = jnp.where(jnp.isnan(state.dual), 0.0, state.dual)
    state = jax.tree.map(lambda part: jnp.where(jnp.isfinite(part), part, 0), state)
    return rule.store(state.replace(dual=dual))


@jax.jit
def first_step(rule: Rule, params: jax.Array, grad: jax.Array) -> jax.Array:
    """The point after one step from `params`."""

    def from_start(x: jax.Array) -> jax.Array:
        first = Outcome.before(rule, start(rule, x))
        return result_of(step(rule, jnp.bool(True), Inputs(grad, None, None), first))

    return defer(from_start, params)


@functools.partial(jax.jit, static_argnames="as_update")
def step_alike(
    rule: Rule, is_first: jax.Array, leaves: list[tuple[Inputs, Outcome]], as_update: bool
) -> list[Outcome]:
    """Steps leaves of one type."""
    one = sharded_like(leaves[0][1].state.point, functools.partial(step, as_update=as_update))
    if len(leaves) >= WORTH_STACKING:
        return map_stacked(lambda leaf: one(rule, is_first, *leaf), leaves, is_first)
    return [defer(one, rule, is_first, *leaf) for leaf in leaves]


@jax.jit
def result_of(outcome: Outcome, params: jax.Array | None = None) -> jax.Array:
    """The new point, or the update that takes `params` exactly there. NaN where it has failed."""
    point = outcome.state.point
    wide = working_dtype(point.dtype)
    result = point if params is None else point.astype(wide) - params.astype(wide)
    return (result * outcome.factor.astype(result.dtype)).astype(point.dtype)


@functools.partial(jax.jit, static_argnames="as_update")
def step(
    rule: Rule, is_first: jax.Array, given: Inputs, last: Outcome, as_update: bool = False
) -> Outcome:
    """With `as_update`, the new point is one that an addition to the parameters can reach."""
    stored = last.state
    rule, setting, before = rule.fitted(), rule.setting, rule.load(stored)
    grad, hint, held = jax.tree.map(setting.pack, given)
    params = None if held is None else setting.domain.on_present(held, 0.0)
    here = before.point if params is None else params
    geometry = setting.geometry(here)
    # Without parameters, only a bad first point can be outside.
    outside = (before.failure == Failure.OUTSIDE_SUPPORT) & (params is None)
    after = before
    if params is not None or not rule.is_potential_constant:
        before, after, has_left = follow(rule, geometry, before, params, is_first)
        outside |= has_left

    grad, hint = jax.tree.map(geometry.relevant_part, (grad, hint))
    rate, after = rule.rate.next(rule.method, geometry, after.replace(point=here), grad)
    after, found = rule.method.step(geometry, after, grad, rate, hint)
    if "rate" in after:
        after = after.replace(rate=rate + jnp.zeros_like(after.rate))

    failure = _diagnose(rule, geometry, rate, (grad, hint), found.failure)
    failure = flag(outside, Failure.OUTSIDE_SUPPORT, failure)
    landing = moves.as_stored(geometry, found.point, found.dual, stored.point)
    if as_update:
        landing = moves.reached_from(geometry, here, landing, found.dual, stored.point)
    # A point that fails keeps all that it had, and the code of its first failure.
    code = geometry.reduce(failure, jnp.max) if setting.domain.fails_in_parts else failure
    first_cause = jnp.where(before.failure == 0, code, before.failure)
    after = after.replace(point=landing, failure=first_cause)
    after = before.replace(signature=None, failure=None).where(failure != 0, after)
    point, rest = in_place(after.point, after.replace(point=None, signature=None), code)
    after = after.replace(**vars(rest), point=point)
    factor = spoil(jnp.ones_like(failure, after.offset.dtype), failure)
    return Outcome(rule.store(after), setting.layout.unpack(factor))


def _diagnose(
    rule: Rule, geometry: Geometry, rate: jax.Array, grads: Any, failure: jax.Array
) -> jax.Array:
    """The cause of each failure. The solvers see only that there is no answer."""
    bad_setting = geometry.somewhere(~jnp.isfinite(rate))
    for option in jax.tree.leaves(rule.method):
        bad_setting |= jnp.isnan(option).any()

    def explain(failure: jax.Array) -> jax.Array:
        for grad in jax.tree.leaves(lax.stop_gradient(grads)):
            is_cause = geometry.somewhere(~jnp.isfinite(grad)) & (failure != 0)
            failure = flag(is_cause, Failure.BAD_GRADIENT, failure)
        return failure

    return flag(bad_setting, Failure.BAD_SETTING, only_if(failure != 0, explain, failure))
