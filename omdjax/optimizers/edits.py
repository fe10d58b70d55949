"""Brings a state up to date with edited parameters, and with a potential that has changed.

The state is the source of truth while the parameters are what the last step handed out. That is
how a weight that underflows comes back.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.branching import anywhere, only_if
from omdjax.geometry.base import Geometry
from omdjax.methods import Change, LeafState
from omdjax.optimizers.rule import Rule
from omdjax.optimizers.signature import compare, signature_of
from omdjax.solvers import floats
from omdjax.solvers.implicit import differentiated_as, with_derivative_of

Outcome = tuple[LeafState, jax.Array]  # The state, and which points lie outside the support.


def follow(
    rule: Rule, geometry: Geometry, state: LeafState, params: jax.Array | None, count: jax.Array
) -> Outcome:
    """The state to step from. Points outside the support keep the one that they had."""
    # Recomputing this costs less than storing it for every step of a trajectory.
    formula = jax.checkpoint(_follow_differentiably, prevent_cse=False)
    return differentiated_as(formula, _follow_quickly, rule, geometry, state, params, count)


def _follow_quickly(rule: Rule, geometry: Geometry, state: LeafState, *rest: Any) -> Outcome:
    is_stale, renew = _inspect(rule, geometry, state, *rest)
    renewed, outside = only_if(is_stale, lambda outcome: renew(outcome[0]), _unchanged(state))
    return renewed.replace(point=state.point), outside


def _follow_differentiably(
    rule: Rule, geometry: Geometry, state: LeafState, params: jax.Array | None, count: jax.Array
) -> Outcome:
    is_stale, renew = _inspect(rule, geometry, state, params, count)
    if params is not None:  # An edit too small to see still has a derivative.
        is_stale |= count == 0
        edit = with_derivative_of(params - state.point, jnp.zeros_like(params))
        gradient = geometry.shift(rule.method.last_theta(geometry, state), state.offset)
        change = geometry.hessian_product(state.point + edit / 2, gradient, edit)
        state = rule.method.nudged(state, with_derivative_of(change, jnp.zeros_like(change)))
    same = _unchanged(state)
    renewed, outside = lax.cond(anywhere(is_stale), lambda: renew(same[0]), lambda: same)
    return renewed.replace(point=state.point), outside


def _unchanged(state: LeafState) -> Outcome:
    """The point stays out of the branch, which would only copy it."""
    return state.replace(point=None), state.failure < 0


def _inspect(
    rule: Rule, geometry: Geometry, state: LeafState, params: jax.Array | None, count: jax.Array
) -> tuple[jax.Array, Callable[[LeafState], Outcome]]:
    """Whether anything may have changed, and the function that then renews a state."""
    point = state.point
    signature = signature_of(rule.setting.potential, geometry, point)
    rounding = 2 * float(jnp.finfo(rule.stored_dtype).eps) + 14 * floats.eps(point)
    is_stale = signature != state.signature
    if params is not None:
        is_stale |= jnp.sum(jnp.abs(lax.stop_gradient(params - point))) != 0
        is_stale |= (count == 0) & jnp.any(state.failure != 0)

    def renew(old: LeafState) -> Outcome:
        here = point if params is None else geometry.unflushed(params, point)
        new, fresh = old.replace(point=point), rule.start(geometry, here)
        is_changed, is_large = compare(old.signature, signature)
        # A constant potential can only have been swapped for another, which counts as an edit.
        adapts = not rule.is_potential_constant or "origin" in old
        if params is not None:
            new = _after_edits(rule, geometry, new, fresh, rounding, is_large & (not adapts))
        if adapts:
            adapted = rule.method.adapted(geometry, new, Change(fresh, is_large, rounding))
            new = adapted.where(is_changed, new)
        if params is not None:  # The first point is the one that the first update is given.
            new = fresh.where(count == 0, new)
        outside = geometry.reduce(jnp.isnan(new.dual), jnp.any)
        kept = old.replace(signature=None, failure=None)
        return kept.where(outside, new.replace(point=None, signature=signature)), outside

    return is_stale, renew


def _after_edits(
    rule: Rule,
    geometry: Geometry,
    state: LeafState,
    fresh: LeafState,
    rounding: float,
    is_new: jax.Array,
) -> LeafState:
    """An edit within rounding moves the dual along, and a larger one derives it again."""
    method = rule.method
    fixed, old, new = lax.stop_gradient((geometry, state.point, fresh.point))
    edited = fixed.edited(new, old, rounding) | is_new
    change = jnp.where(edited, 0.0, fixed.dual_change(old, new, rounding))
    state = method.nudged(state, change)
    return method.restarted(geometry, state, fresh, edited, method.last_theta(geometry, state))
