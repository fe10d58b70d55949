"""One step of one leaf, in the dual space. This is where the algorithms are."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from omdjax.domains import Simplex
from omdjax.geometry import moves
from omdjax.geometry.base import Geometry
from omdjax.geometry.maps import per_coordinate
from omdjax.optimizers.adaptive import Round
from omdjax.optimizers.memory import last_theta
from omdjax.optimizers.rule import Rule
from omdjax.optimizers.state import MirrorState
from omdjax.solvers import floats
from omdjax.solvers.box import Solution
from omdjax.solvers.compensated import Sum
from omdjax.solvers.floats import lift


class Inputs(NamedTuple):
    """What one step is given. `hint` and `magnet_point` may be None, and `rate` if adaptive."""

    grad: Any
    rate: Any
    hint: Any
    magnet_point: Any


def advance(
    rule: Rule, geometry: Geometry, state: MirrorState, inputs: Inputs, is_stabilized: bool
) -> tuple[MirrorState, Solution]:
    """The next state, whose `point` and `failure` are still to be set, and the point to play."""
    previous_rate = state.rate
    if rule.adaptive is not None:
        theta = last_theta(geometry, state)
        _, grad = moves.block(theta, geometry.center(inputs.grad, theta, lift(jnp.inf, theta)))
        last = Round(state.point, theta, state.offset, grad, state.rate)
        tally = Sum(state.tally, state.tally_error)
        tally, rate = rule.adaptive.learn(geometry, tally, state.diameter, last)
        state = state._replace(tally=tally.value, tally_error=tally.error)
        inputs = inputs._replace(rate=rate)
    if state.rate is not None:
        state = state._replace(rate=inputs.rate + jnp.zeros_like(state.rate))
    if rule.is_lazy:
        return _follow_the_leader(rule, geometry, state, inputs)
    if is_stabilized:
        fall = floats.divide_or_zero(previous_rate - inputs.rate, previous_rate)
        state = state._replace(
            dual=_blend(state.dual, geometry.to_dual(state.origin, state.offset), fall)
        )
    return _descend(rule, geometry, state, inputs)


def _follow_the_leader(
    rule: Rule, geometry: Geometry, state: MirrorState, inputs: Inputs
) -> tuple[MirrorState, Solution]:
    dual, grad = moves.block(
        state.dual, geometry.center(inputs.grad, state.dual, inputs.rate, state.losses)
    )
    losses = Sum(state.losses, state.losses_error).add(grad)
    state = state._replace(dual=dual, losses=losses.value, losses_error=losses.error)
    if rule.l1 is not None:
        state = state._replace(penalty=state.penalty + lift(rule.l1, state.penalty))
    ahead = state
    if rule.is_optimistic:
        hint = geometry.center(
            inputs.grad if inputs.hint is None else inputs.hint, dual, inputs.rate
        )
        ahead = state._replace(dual=moves.descend(dual, hint, inputs.rate))
        if rule.l1 is not None:
            ahead = ahead._replace(penalty=state.penalty + lift(rule.l1, state.penalty))
    theta = last_theta(geometry, ahead)
    found = geometry.solve(theta, state.offset, state.point, per_coordinate(inputs.rate))
    return state._replace(offset=found.multiplier), found


def _descend(
    rule: Rule, geometry: Any, state: MirrorState, inputs: Inputs
) -> tuple[MirrorState, Solution]:
    rate = inputs.rate
    # The magnet's divergence joins the step's own, which leaves a smaller rate for the rest.
    damping = 1.0 if rule.magnet is None else 1 + lift(rule.magnet, rate) * rate
    rates = per_coordinate(rate / damping)

    def push(dual: jax.Array, offset: jax.Array, grad: jax.Array) -> jax.Array:
        theta = moves.descend(dual, grad, rate)
        if rule.magnet is not None:
            magnet = inputs.magnet_point if rule.has_own_magnet else state.origin
            pull = lift(rule.magnet, rate) * rate / damping
            theta = _blend(theta, geometry.to_dual(magnet, offset), pull)
        if rule.l1 is not None:
            theta = geometry.soft_threshold(theta, offset, lift(rule.l1, rate) * rate / damping)
        return theta

    if rule.is_linear:
        inputs = inputs._replace(grad=-jnp.log1p(-rate * inputs.grad))
        rate = jnp.ones_like(rate)
    grad = geometry.center(inputs.grad, state.dual, rate)
    hint = grad if inputs.hint is None else geometry.center(inputs.hint, state.dual, rate)
    theta = push(state.dual, state.offset, grad)
    if rule.is_optimistic and geometry.is_transparent and rates is None:
        # The anchor's projection would only shift its dual, so one solve serves both.
        found = geometry.solve(push(theta, state.offset, hint), state.offset, state.point)
        dual = geometry.shift(theta, found.multiplier - found.offset)
        return state._replace(dual=dual, offset=found.offset), found
    found = geometry.solve(theta, state.offset, state.point, rates)
    if rule.share is not None:
        found = _share(geometry, found, lift(rule.share, theta))
    state = state._replace(dual=found.dual, offset=found.offset)
    if rule.is_optimistic:
        played = geometry.solve(
            push(found.dual, found.offset, hint), found.offset, found.point, rates
        )
        found = played._replace(failure=jnp.maximum(found.failure, played.failure))
    return state, found


def _blend(dual: jax.Array, other: jax.Array, weight: jax.Array) -> jax.Array:
    """`dual + weight * (other - dual)`, in which a coordinate at infinity stays there."""
    weight = weight.astype(dual.dtype)
    finite = (jnp.abs(dual) < floats.huge(dual)) & ~jnp.isinf(other)
    blended = dual + weight * (jnp.where(finite, other, 0.0) - jnp.where(finite, dual, 0.0))
    return jnp.where(jnp.isinf(other) & (weight != 0), other, blended)


def _share(geometry: Geometry, found: Solution, share: jax.Array) -> Solution:
    """Mixes in the domain's most even point."""
    domain = geometry.domain
    assert isinstance(domain, Simplex)
    even = domain.total / found.point.shape[-1] + jnp.zeros_like(found.point)
    if domain.floor.shape[-1] > 1 or domain.cap.shape[-1] > 1:
        even = domain.nearest(even)
    mixed = found.point + share * (even - found.point)
    # With no share the dual stays, as it may know more than the point does.
    idle = (share == 0) & (found.point < floats.tiny(mixed) ** 0.5)
    dual = geometry.to_dual(jnp.where(idle, even, mixed), found.offset)
    return found._replace(point=mixed, dual=jnp.where(idle, found.dual, dual))
