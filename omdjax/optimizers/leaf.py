"""The compiled start and step of one leaf, from and to the stored state."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.geometry import moves
from omdjax.geometry.base import Geometry
from omdjax.geometry.maps import pack_rate
from omdjax.geometry.setting import Setting
from omdjax.optimizers import memory
from omdjax.optimizers.advance import Inputs, advance
from omdjax.optimizers.rule import Rule
from omdjax.optimizers.state import MirrorState
from omdjax.solvers.failure import Failure, flag, spoil


@jax.jit
def start(rule: Rule, setting: Setting, params: jax.Array, rate: Any) -> MirrorState:
    if rule.l1 is not None and not setting.potential.is_separable:
        raise ValueError("l1 is exact only for a separable potential. Use l1_ball, or drop it.")
    with jax.default_matmul_precision("highest"):
        points = setting.pack(params)
        rate = None if rate is None else pack_rate(setting, rate)
        state = memory.begin(rule, setting, setting.geometry(points), points, rate)
    dual = jnp.where(jnp.isnan(state.dual), 0.0, state.dual)
    state = jax.tree.map(lambda part: jnp.where(jnp.isfinite(part), part, 0), state)
    return memory.store(setting, state._replace(dual=dual), params.dtype)


@functools.partial(jax.jit, static_argnames="as_update")
def step(
    rule: Rule,
    setting: Setting,
    stored: MirrorState,
    inputs: Inputs,
    params: jax.Array | None,
    as_update: bool,
) -> tuple[jax.Array, MirrorState]:
    """The new point, or the update that reaches it from `params`, and the new state."""
    with jax.default_matmul_precision("highest"):
        like = stored.point
        before = memory.load(setting, stored)
        here = before.point if params is None else setting.pack(params)
        geometry = setting.geometry(here)
        if params is not None:
            before = memory.follow(rule, setting, geometry, before, here, like.dtype)
        inputs = Inputs(
            geometry.admit(setting.pack(inputs.grad)),
            None if inputs.rate is None else pack_rate(setting, inputs.rate),
            None if inputs.hint is None else geometry.admit(setting.pack(inputs.hint)),
            None if inputs.magnet_point is None else _pack_like(setting, inputs.magnet_point),
        )
        after, found = advance(rule, geometry, before, inputs, rule.is_stabilized(setting))
        failure = _diagnose(rule, geometry, before, inputs, found.failure)
        result = landing = moves.emit(geometry, found.point, found.dual, like)
        if as_update:
            result, landing = moves.reach(geometry, here, result, found.dual, like)

    # A point that failed keeps all that it had, and the first cause.
    previous = memory.load(setting, stored)._replace(count=None, signature=None, failure=None)
    after = after._replace(point=landing, count=None, signature=None, failure=None)
    kept = jax.tree.map(lambda new, old: jnp.where(failure == 0, new, old), after, previous)
    kept = kept._replace(
        signature=before.signature, failure=jnp.where(before.failure == 0, failure, before.failure)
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
    # A first point outside the support stays so until the parameters are given again.
    unstarted = (state.failure == Failure.OUTSIDE_SUPPORT) & (state.count is not None)

    def explain() -> jax.Array:
        bad_gradient = jnp.zeros_like(bad_setting)
        for grad in jax.tree.leaves((inputs.grad, inputs.hint)):
            bad_gradient |= geometry.reduce(~jnp.isfinite(grad), jnp.any)
        outside = geometry.reduce(jnp.isnan(state.dual), jnp.any)
        cause = flag(bad_gradient, Failure.BAD_GRADIENT, failure)
        return jnp.where(failure == 0, 0, flag(outside, Failure.OUTSIDE_SUPPORT, cause))

    cause = lax.cond(jnp.any(failure != 0), explain, lambda: failure)
    return flag(unstarted, Failure.OUTSIDE_SUPPORT, flag(bad_setting, Failure.BAD_SETTING, cause))
