"""The compiled start and step of one leaf, from and to the stored state."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.geometry import moves
from omdjax.geometry.base import Geometry
from omdjax.geometry.context import run_like
from omdjax.geometry.maps import pack_rate
from omdjax.geometry.setting import Setting
from omdjax.optimizers import memory
from omdjax.optimizers.advance import Inputs, advance
from omdjax.optimizers.rule import Rule
from omdjax.optimizers.state import MirrorState
from omdjax.solvers.failure import Failure, flag, spoil
from omdjax.solvers.floats import anywhere
from omdjax.solvers.roots import only_if

_WORTH_STACKING = 4


@jax.jit
def start(rule: Rule, setting: Setting, params: jax.Array, rate: Any) -> MirrorState:
    return run_like(params, _start, rule, setting, params, rate)


def _start(rule: Rule, setting: Setting, params: jax.Array, rate: Any) -> MirrorState:
    if rule.l1 is not None and not setting.potential.is_separable:
        raise ValueError("l1 is exact only for a separable potential. Use l1_ball, or drop it.")
    points = setting.pack(params)
    rate = None if rate is None else pack_rate(setting, rate)
    state = memory.begin(rule, setting, setting.geometry(points), points, rate)
    dual = jnp.where(jnp.isnan(state.dual), 0.0, state.dual)
    state = jax.tree.map(lambda part: jnp.where(jnp.isfinite(part), part, 0), state)
    return memory.store(setting, state._replace(dual=dual), params.dtype)


class Shared(NamedTuple):
    """What a group of like leaves has in common."""

    rule: Rule
    setting: Setting
    steps: jax.Array
    rate: Any
    magnet_point: Any


class Job(NamedTuple):
    """What each leaf brings. `hint` and `params` may be None."""

    state: MirrorState
    grad: Any
    hint: Any
    params: Any


@functools.partial(jax.jit, static_argnames="as_update")
def step(shared: Shared, jobs: list[Job], as_update: bool) -> list[tuple[jax.Array, MirrorState]]:
    """For each leaf, the new point or the update that reaches it, and the new state."""

    def one(job: Job) -> tuple[jax.Array, MirrorState]:
        return run_like(job.state.point, functools.partial(_step, as_update), shared, job)

    if len(jobs) < _WORTH_STACKING:
        return list(map(one, jobs))

    @jax.jit
    def together(stacked: Job) -> Any:
        return jax.vmap(one)(stacked), [jnp.uint32(index) for index in range(len(jobs))]

    def nothing(stacked: Job) -> Any:
        return jax.tree.map(jnp.zeros_like, together(stacked))

    # Always true, but XLA cannot fuse across it. So the step is compiled once, and since the
    # indices are no longer constants, one kernel serves every leaf's slice.
    stacked = jax.tree.map(lambda *parts: jnp.stack(parts), *jobs)
    results, indices = lax.cond(anywhere(shared.steps >= 0), together, nothing, stacked)
    return [_take(results, index) for index in indices]


@jax.jit
def _take(tree: Any, index: jax.Array) -> Any:
    return jax.tree.map(lambda part: lax.dynamic_index_in_dim(part, index, keepdims=False), tree)


def _step(as_update: bool, shared: Shared, job: Job) -> tuple[jax.Array, MirrorState]:
    (rule, setting, count, rate, magnet_point), (stored, grad, hint, params) = shared, job
    like = stored.point
    before = memory.load(setting, stored)
    here = before.point if params is None else setting.pack(params)
    geometry = setting.geometry(here)
    if params is None:  # Only a bad first point can be outside.
        outside = before.failure == Failure.OUTSIDE_SUPPORT
    else:
        arguments = rule, setting, geometry, before, here, count
        before, outside = memory.follow(like.dtype, *arguments)
    inputs = Inputs(
        geometry.admit(setting.pack(grad)),
        None if rate is None else pack_rate(setting, rate),
        None if hint is None else geometry.admit(setting.pack(hint)),
        None if magnet_point is None else _pack_like(setting, magnet_point),
    )
    after, found = advance(
        rule, geometry, before._replace(point=here), inputs, rule.is_stabilized(setting)
    )
    failure = _diagnose(rule, geometry, before, inputs, found.failure)
    failure = flag(outside, Failure.OUTSIDE_SUPPORT, failure)
    result = landing = moves.emit(geometry, found.point, found.dual, like)
    if as_update:
        result, landing = moves.reach(geometry, here, result, found.dual, like)

    first_cause = jnp.where(before.failure == 0, failure, before.failure)
    kept = memory.keep_where(
        failure != 0, before, after._replace(point=landing, failure=first_cause)
    )
    result = setting.layout.unpack(spoil(result, failure)).astype(like.dtype)
    return result, memory.store(setting, kept, like.dtype)


def _pack_like(setting: Setting, array: Any) -> jax.Array:
    array = jnp.asarray(array)
    setting.layout.per_entry("magnet_point", array)
    return setting.pack(jnp.broadcast_to(array, setting.layout.shape))


def _diagnose(
    rule: Rule, geometry: Geometry, state: MirrorState, inputs: Inputs, failure: jax.Array
) -> jax.Array:
    """The cause of each failure. The solvers see only that there is no answer."""
    settings = [part for part in (inputs.rate, state.diameter) if part is not None]
    bad_setting = jnp.zeros_like(failure, bool)
    for part in settings:
        bad_setting |= geometry.reduce(~jnp.isfinite(part), jnp.any)
    for option in jax.tree.leaves((rule.magnet, rule.l1, rule.share)):
        bad_setting |= jnp.isnan(option).any()
    if rule.adaptive is not None:
        bad_setting |= state.failure == Failure.BAD_SETTING

    def explain(failure: jax.Array) -> jax.Array:
        for grad in jax.tree.leaves(lax.stop_gradient((inputs.grad, inputs.hint))):
            is_cause = geometry.reduce(~jnp.isfinite(grad), jnp.any) & (failure != 0)
            failure = flag(is_cause, Failure.BAD_GRADIENT, failure)
        return failure

    return flag(bad_setting, Failure.BAD_SETTING, only_if(failure != 0, explain, failure))
