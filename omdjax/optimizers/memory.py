"""One leaf's state: how it starts, and how it follows edits made outside the optimizer.

The state is the source of truth while the parameters are what the last step handed out. That is
how a weight that underflows comes back.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.geometry.base import Geometry
from omdjax.geometry.maps import origin_offset
from omdjax.geometry.setting import Setting
from omdjax.optimizers.rule import Rule
from omdjax.optimizers.state import MirrorState
from omdjax.solvers import floats
from omdjax.solvers.failure import Failure, flag


def load(setting: Setting, leaf: MirrorState) -> MirrorState:
    """A stored state in the solvers' form."""
    packed = jax.tree.map(setting.layout.pack, leaf._replace(count=None, signature=None))
    dual = packed.dual
    if not setting.layout.keeps_matrices:
        dual = jnp.where(jnp.abs(dual) < floats.huge(dual), dual, lax.stop_gradient(dual) * jnp.inf)
    point = packed.point.astype(setting.dtype)
    return packed._replace(count=leaf.count, signature=leaf.signature, point=point, dual=dual)


def store(setting: Setting, state: MirrorState, dtype: Any) -> MirrorState:
    """The inverse of `load`. optax's wrappers multiply states by zero, so all must be finite."""
    dual = state.dual
    if not setting.layout.keeps_matrices:
        dual = floats.clamp(dual, -floats.huge(dual), floats.huge(dual))
    packed = state._replace(count=None, signature=None, point=state.point.astype(dtype), dual=dual)
    return jax.tree.map(setting.layout.unpack, packed)._replace(signature=state.signature)


def begin(
    rule: Rule, setting: Setting, geometry: Geometry, params: jax.Array, rate: jax.Array | None
) -> MirrorState:
    """The state whose first point is `params`. Its dual is NaN outside the support."""
    offset = origin_offset(geometry, params)
    dual = geometry.dual(params)
    failure = flag(geometry.reduce(jnp.isnan(dual), jnp.any), Failure.OUTSIDE_SUPPORT)
    signature = jnp.nan_to_num(lax.stop_gradient(geometry).signature(lax.stop_gradient(params)))
    state = MirrorState(None, params, dual, offset, signature, failure)
    if rule.adaptive is not None:
        diameter = rule.adaptive.measure(setting, geometry, params)
        unbounded = geometry.reduce(~jnp.isfinite(diameter), jnp.any) & (failure == 0)
        zero = jnp.zeros_like(diameter)
        state = state._replace(rate=zero, tally=zero, tally_error=zero, diameter=diameter)
        state = state._replace(failure=flag(unbounded, Failure.BAD_SETTING, failure))
    elif rule.keeps_rate(setting):
        assert rate is not None
        state = state._replace(rate=jnp.zeros_like(offset + rate))
    if rule.is_lazy:
        penalty = None if rule.l1 is None else jnp.zeros_like(offset)
        zero = jnp.zeros_like(dual)
        state = state._replace(losses=zero, losses_error=zero, penalty=penalty)
    return state._replace(origin=params) if rule.keeps_origin(setting) else state


def last_theta(geometry: Any, state: MirrorState) -> jax.Array:
    """The dual point that the last step solved for, less any optimism."""
    if state.losses is None:
        return state.dual
    theta = state.dual - state.rate.astype(state.dual.dtype) * (state.losses + state.losses_error)
    if state.penalty is None:
        return theta
    return geometry.soft_threshold(theta, state.offset, state.rate * state.penalty)


def follow(
    rule: Rule,
    setting: Setting,
    geometry: Geometry,
    state: MirrorState,
    params: jax.Array,
    stored: Any,
) -> MirrorState:
    """The state to step from, given the parameters as they now are in the dtype `stored`."""
    tolerance = 2 * float(jnp.finfo(stored).eps) + 14 * floats.eps(params)
    fixed, here, expected = lax.stop_gradient((geometry, params, state.point))
    signature = jnp.nan_to_num(fixed.signature(here))
    is_first = state.count == 0
    drift = jnp.abs(signature - state.signature)
    is_stale = is_first | (drift > max(64 * floats.eps(params), 1e-10) * signature)
    state = state._replace(count=None)

    def unedited() -> MirrorState:
        last = last_theta(geometry, state)
        return state._replace(
            dual=_track(geometry, state.dual, last, state.offset, params, state.point)
        )

    def edited() -> MirrorState:
        fresh = begin(rule, setting, geometry, params, state.rate)
        changed = fixed.edited(here, expected, tolerance) | is_stale
        touched = geometry.reduce(changed, jnp.any)
        # A point that changed throughout starts afresh; otherwise the rest keeps its history.
        whole = geometry.reduce(changed, jnp.all)
        offset = jnp.where(whole, fresh.offset, state.offset)
        kept = unedited().dual
        if rule.is_lazy:
            restarted = geometry.greedy(
                last_theta(geometry, state._replace(dual=kept)), offset, params
            )
            kept = jnp.where(touched, restarted, kept)
        dual = jnp.where(changed, geometry.shift(fresh.dual, fresh.offset - offset), kept)
        outside = geometry.reduce(jnp.isnan(dual), jnp.any)
        cleared = {
            name: jnp.where(touched, 0.0, value)
            for name in ("losses", "losses_error", "penalty")
            if (value := getattr(state, name)) is not None
        }
        resumed = state._replace(
            dual=dual,
            offset=offset,
            signature=jnp.where(is_stale, signature, state.signature),
            failure=flag(outside & (state.failure == 0), Failure.OUTSIDE_SUPPORT, state.failure),
            **cleared,
        )
        return jax.tree.map(lambda new, old: jnp.where(is_first, new, old), fresh, resumed)

    # Only what an edit can change passes through the conditional, which copies its results.
    names = [name for name in MirrorState._fields if name not in ("count", "point")]
    is_edited = is_stale | jnp.any(fixed.edited(here, expected, tolerance))
    parts = lax.cond(
        is_edited,
        *(lambda f=f: [getattr(s, n) for s in [f()] for n in names] for f in (edited, unedited)),
    )
    return state._replace(point=params, **dict(zip(names, parts, strict=True)))


@jax.custom_jvp
def _track(
    geometry: Geometry,
    dual: jax.Array,
    theta: jax.Array,
    offset: jax.Array,
    params: jax.Array,
    expected: jax.Array,
) -> jax.Array:
    """`dual`, with the derivative that an infinitesimal edit of `params` would give it."""
    return dual


@_track.defjvp
def _track_jvp(primals: Any, tangents: Any) -> Any:
    def tracked(dual: jax.Array, params: jax.Array, expected: jax.Array) -> jax.Array:
        geometry, _, theta, offset = primals[:4]
        edit = floats.with_derivative_of(params - expected, jnp.zeros_like(params))
        gradient = geometry.shift(theta, offset)
        return dual + geometry.hessian_product(params / 2 + expected / 2, gradient, edit)

    return jax.jvp(tracked, (primals[1], *primals[4:]), (tangents[1], *tangents[4:]))
