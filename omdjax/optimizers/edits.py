"""Brings a state up to date with edited parameters, and with a potential that has changed.

The state is the source of truth while the parameters are what the last step handed out. That is
how a weight that underflows comes back.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.branching import anywhere, only_if, seldom
from omdjax.compiler.reductions import total
from omdjax.geometry.base import Geometry
from omdjax.methods import Change, LeafState
from omdjax.optimizers.rule import Rule
from omdjax.optimizers.signature import compare, signature_of
from omdjax.solvers import floats
from omdjax.solvers.implicit import differentiated_as, with_derivative_of


class Followed(NamedTuple):
    """A state that is up to date.

    Attributes:
        state: What a point keeps if its step fails. Outside the support, that is what it had.
        start: What the step begins from. Outside the support it may be anything.
        outside: Which points lie outside the support.
    """

    state: LeafState
    start: LeafState
    outside: jax.Array

    @classmethod
    def unchanged(cls, state: LeafState) -> "Followed":
        """The point stays out of a branch, which would only copy it."""
        rest = state.replace(point=None)
        return cls(rest, rest, state.failure < 0)


def follow(
    rule: Rule, geometry: Geometry, state: LeafState, params: jax.Array | None, is_first: jax.Array
) -> Followed:
    # Recomputing this costs less than storing it for every step of a trajectory.
    formula = jax.checkpoint(_follow_differentiably, prevent_cse=False)
    found = differentiated_as(formula, _follow_quickly, rule, geometry, state, params, is_first)
    return found._replace(state=found.state.replace(point=state.point))


def _follow_quickly(rule: Rule, geometry: Geometry, state: LeafState, *rest: Any) -> Followed:
    is_stale, renew = _inspect(rule, geometry, state, *rest)
    found = only_if(is_stale, lambda last: renew(last.state), Followed.unchanged(state))
    # A CPU then holds one state, and an accelerator need not know first which points are outside.
    start = lax.platform_dependent(*found[:2], cpu=lambda a, _: a, default=lambda _, b: b)
    return found._replace(start=start)


def _follow_differentiably(
    rule: Rule, geometry: Geometry, state: LeafState, params: jax.Array | None, is_first: jax.Array
) -> Followed:
    is_stale, renew = _inspect(rule, geometry, state, params, is_first)
    if params is not None:  # An edit too small to see still has a derivative.
        is_stale |= is_first
        edit = with_derivative_of(params - state.point, jnp.zeros_like(params))
        gradient = geometry.shift(rule.method.last_theta(geometry, state), state.offset)
        change = geometry.hessian_product(state.point + edit / 2, gradient, edit)
        state = rule.method.nudged(state, with_derivative_of(change, jnp.zeros_like(change)))
    same = Followed.unchanged(state)
    # Without this checkpoint, the usual branch would have to fill the other's residuals with zeros.
    renewed = jax.checkpoint(lambda: renew(same.state)[::2], prevent_cse=False)
    kept, outside = lax.cond(anywhere(is_stale), renewed, lambda: same[::2])
    return Followed(kept, kept, outside)


def _inspect(
    rule: Rule, geometry: Geometry, state: LeafState, params: jax.Array | None, is_first: jax.Array
) -> tuple[jax.Array, Callable[[LeafState], Followed]]:
    """Whether anything may have changed, and the function that then renews a state."""
    point = state.point
    signature = signature_of(rule.setting.potential, geometry, point)
    rounding = 2 * float(jnp.finfo(rule.stored_dtype).eps) + 14 * floats.eps(point)
    is_stale = signature != state.signature
    if params is not None:
        moved = jnp.abs(lax.stop_gradient(params - point)).reshape(
            *point.shape[: -geometry.ndim], -1
        )
        is_stale |= total(moved).reshape(state.failure.shape) != 0
        is_stale |= is_first & (state.failure != 0)

    def renew(old: LeafState) -> Followed:
        here = point if params is None else geometry.unflushed(params, point)
        new, fresh = old.replace(point=point), rule.start(geometry, here)
        if not geometry.domain.of_vectors.has_multiplier:  # There the offset is a known constant.
            dual = geometry.shift(new.dual, new.offset - fresh.offset)
            new = new.replace(dual=dual, offset=fresh.offset)
        is_other, is_fresh = old.signature != signature, seldom(is_first)
        is_other = is_other if rule.setting.potential.captured else seldom(is_other)
        is_changed, is_large = (is_other & flag for flag in compare(old.signature, signature))
        # A constant potential can only have been swapped for another, which counts as an edit.
        adapts = not rule.is_potential_constant or "origin" in old
        if params is not None:
            new = _after_edits(rule, geometry, new, fresh, rounding, is_large & (not adapts))
        if adapts:
            adapted = rule.method.adapted(geometry, new, Change(fresh, is_large, rounding))
            new = adapted.where(is_changed, new)
        if params is not None:  # The first point is the one that the first update is given.
            new = fresh.where(is_fresh, new)
        outside = geometry.somewhere(jnp.isnan(new.dual))
        # Taking it from the old one lets an accelerator write it in the kernel that compares them.
        latest = jnp.where(is_fresh | is_other, signature, old.signature)
        new = new.replace(point=None, signature=latest)
        return Followed(old.replace(signature=None, failure=None).where(outside, new), new, outside)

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
