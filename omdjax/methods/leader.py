"""Follow the regularized leader: `theta = first dual - rate * sum of grads`."""

from typing import Any

import jax
import jax.numpy as jnp

from omdjax.domains import Solution
from omdjax.geometry import moves
from omdjax.geometry.base import Geometry
from omdjax.methods.base import Aim, Change, Method
from omdjax.methods.state import LeafState
from omdjax.records import static
from omdjax.solvers import floats
from omdjax.solvers.compensated import Sum


class Leader(Method):
    """Its `dual` stays that of the first point, and its `offset` is the last solve's multiplier."""

    keeps_origin: bool = static()  # A potential that changes needs the first point again.

    @property
    def shaped_fields(self) -> tuple[str, ...] | None:
        return ("losses", "losses_error", *["origin"] * self.keeps_origin)

    def start(self, geometry: Geometry, state: LeafState) -> LeafState:
        zero, origin = jnp.zeros_like(state.dual), state.point if self.keeps_origin else None
        rate = jnp.zeros_like(state.offset)
        return state.replace(losses=zero, losses_error=zero, rate=rate, origin=origin)

    def centred(
        self, geometry: Geometry, state: LeafState, grad: jax.Array, rate: jax.Array
    ) -> jax.Array:
        return geometry.center(grad, state.dual, rate, state.losses)

    def aim(self, geometry: Geometry, state: LeafState, grad: jax.Array, rate: jax.Array) -> Aim:
        dual, grad = moves.block(state.dual, grad)
        state = _with_loss(state.replace(dual=dual), grad)
        return Aim(_theta(state, rate), rate, state)

    def solve(self, geometry: Geometry, aim: Aim) -> tuple[LeafState, Solution]:
        found = aim.answer(geometry)
        return self.recentred(geometry, aim.state, found), found

    def unsolved(self, geometry: Geometry, aim: Aim) -> LeafState:
        return aim.state

    def recentred(self, geometry: Geometry, state: LeafState, found: Solution) -> LeafState:
        return state.replace(offset=found.multiplier)

    def last_theta(self, geometry: Geometry, state: LeafState) -> jax.Array:
        return _theta(state, state.rate)

    def nudged(self, state: LeafState, change: jax.Array) -> LeafState:
        """The edit counts as the gradient that would have made it, unless the rate is 0."""
        rate = state.rate.astype(change.dtype)
        state = state.replace(dual=state.dual + jnp.where(rate == 0, change, 0.0))
        return _with_loss(state, -floats.divide_or_zero(change, rate))

    def restarted(
        self, geometry: Geometry, state: LeafState, fresh: LeafState, edited: jax.Array, theta: Any
    ) -> LeafState:
        """Starts again from an edited point. Its other weights keep their hidden history."""
        kept = geometry.dual_of_answer(theta, state.offset, fresh.point)
        dual = jnp.where(edited, fresh.dual, geometry.shift(kept, state.offset - fresh.offset))
        return _begun(fresh).replace(dual=dual).where(geometry.somewhere(edited), state)

    def adapted(self, geometry: Geometry, state: LeafState, change: Change) -> LeafState:
        if "origin" not in state:
            return _begun(change.fresh).where(change.is_large, state)
        fresh, offset = geometry.dual(state.origin), change.fresh.offset
        dual = geometry.refreshed(state.origin, fresh, state.dual, offset, change.rounding)
        dual = jnp.where(change.is_large, fresh, dual)
        is_blocked = jnp.abs(state.dual) >= floats.huge(dual)
        return state.replace(dual=jnp.where(is_blocked, state.dual, dual), offset=offset)


def _theta(state: LeafState, rate: jax.Array) -> jax.Array:
    return state.dual - rate.astype(state.dual.dtype) * (state.losses + state.losses_error)


def _with_loss(state: LeafState, loss: jax.Array) -> LeafState:
    losses = Sum(state.losses, state.losses_error).add(loss)
    return state.replace(losses=losses.value, losses_error=losses.error)


def _begun(fresh: LeafState) -> LeafState:
    """The arrays that starting again resets. The rate and what it has learned go on."""
    names = "dual", "offset", "origin", "losses", "losses_error", "penalty"
    return LeafState(**{name: vars(fresh).get(name) for name in names})
