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
from omdjax.solvers.implicit import differentiated_as, with_derivative_of
from omdjax.solvers.roots import only_if


def load(setting: Setting, leaf: MirrorState) -> MirrorState:
    """A stored state in the solvers' form."""
    packed = jax.tree.map(setting.layout.pack, leaf._replace(count=None, signature=None))
    return packed._replace(signature=leaf.signature, point=packed.point.astype(setting.dtype))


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
    state = MirrorState(None, params, dual, offset, _signature(geometry, params), failure)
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


@jax.jit
def _signature(geometry: Geometry, like: jax.Array) -> jax.Array:
    geometry, like = lax.stop_gradient((geometry, like))
    return jnp.nan_to_num(geometry.signature(like))


def follow(
    stored: Any,
    rule: Rule,
    setting: Setting,
    geometry: Geometry,
    state: MirrorState,
    params: jax.Array,
    count: jax.Array,
) -> tuple[MirrorState, jax.Array]:
    """The state to step from, given the parameters as they now are in the dtype `stored`.

    Returns:
        That state, and which points lie outside the support. Those keep their old dual.
    """

    def quick(*arguments: Any) -> Any:
        is_edited, resume = _inspect(stored, *arguments)
        return _around(arguments[3], lambda rest: only_if(is_edited, lambda c: resume(c[0]), rest))

    def differentiable(*arguments: Any) -> Any:
        _, _, geometry, state, params, _ = arguments
        is_edited, resume = _inspect(stored, *arguments)
        # An edit too small to see still has a derivative.
        edit = with_derivative_of(params - state.point, jnp.zeros_like(params))
        gradient = geometry.shift(last_theta(geometry, state), state.offset)
        change = geometry.hessian_product(state.point + edit / 2, gradient, edit)
        state = state._replace(dual=with_derivative_of(state.dual + change, state.dual))
        needed = floats.anywhere(is_edited)
        return _around(state, lambda rest: lax.cond(needed, lambda: resume(rest[0]), lambda: rest))

    # Recomputing this costs less than storing it for every step of a trajectory.
    formula = jax.checkpoint(differentiable, prevent_cse=False)
    return differentiated_as(formula, quick, rule, setting, geometry, state, params, count)


def _around(state: MirrorState, change: Any) -> tuple[MirrorState, jax.Array]:
    """Applies `change` to all but the point, which it would only copy."""
    changed, outside = change((state._replace(point=None), state.failure < 0))
    return changed._replace(point=state.point), outside


def _inspect(
    stored: Any,
    rule: Rule,
    setting: Setting,
    geometry: Geometry,
    state: MirrorState,
    params: jax.Array,
    count: jax.Array,
) -> tuple[jax.Array, Any]:
    """Whether anything may have changed, and the function that then brings a state up to date."""
    tolerance = 2 * float(jnp.finfo(stored).eps) + 14 * floats.eps(params)
    here, expected = lax.stop_gradient((params, state.point))
    signature = _signature(geometry, params)
    drift = jnp.abs(signature - state.signature)
    is_stale = (count == 0) | (drift > max(64 * floats.eps(params), 1e-10) * signature)

    def resume(old: MirrorState) -> tuple[MirrorState, jax.Array]:
        fresh = begin(rule, setting, geometry, params, old.rate)._replace(point=None)
        changed = geometry.edited(here, expected, tolerance) | is_stale
        touched = geometry.reduce(changed, jnp.any)
        # A point that changed throughout starts afresh; otherwise the rest keeps its history.
        offset = jnp.where(geometry.reduce(changed, jnp.all), fresh.offset, old.offset)
        kept = old.dual
        if rule.is_lazy:
            kept = jnp.where(
                touched, geometry.greedy(last_theta(geometry, old), offset, params), kept
            )
        cleared = {
            name: jnp.where(touched, 0.0, value)
            for name in ("losses", "losses_error", "penalty")
            if (value := getattr(old, name)) is not None
        }
        new = old._replace(
            dual=jnp.where(changed, geometry.shift(fresh.dual, fresh.offset - offset), kept),
            offset=offset,
            signature=jnp.where(is_stale, signature, old.signature),
            **cleared,
        )
        new = jax.tree.map(lambda first, later: jnp.where(count == 0, first, later), fresh, new)
        outside = geometry.reduce(jnp.isnan(new.dual), jnp.any)
        return keep_where(outside, old, new), outside

    return is_stale | (jnp.sum(jnp.abs(here - expected)) != 0), resume


def keep_where(mask: jax.Array, old: MirrorState, new: MirrorState) -> MirrorState:
    """`new`, except that the points in `mask` keep all that they had, bar their failure code."""
    old, varying = (state._replace(signature=None, failure=None) for state in (old, new))
    kept = jax.tree.map(lambda old, new: jnp.where(mask, old, new), old, varying)
    return kept._replace(signature=new.signature, failure=new.failure)
