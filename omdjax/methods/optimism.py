"""Optimism: the point played lies one more step ahead, along a hint."""

from typing import Any

import jax
import jax.numpy as jnp

from omdjax.domains import Solution
from omdjax.geometry.base import Geometry
from omdjax.methods.base import Change, Option
from omdjax.methods.state import LeafState
from omdjax.records import static


class Optimistic(Option):
    """The state stays that of the plain step, which is called the anchor.

    Only the played point is stored, so a changed potential needs to know how far the anchor's dual
    lies from that point's. With `keeps_lead` the state holds this, in its field `losses`.
    """

    keeps_lead: bool = static()

    takes_hint = True

    @property
    def shaped_fields(self) -> tuple[str, ...] | None:
        return self._with_field("losses", self.keeps_lead)

    def start(self, geometry: Geometry, state: LeafState) -> LeafState:
        state = self.inner.start(geometry, state)
        return state.replace(losses=jnp.zeros_like(state.dual)) if self.keeps_lead else state

    def step(
        self, geometry: Geometry, state: LeafState, grad: jax.Array, rate: jax.Array, hint: Any
    ) -> tuple[LeafState, Solution]:
        grad = self.centred(geometry, state, grad, rate)
        hint = grad if hint is None else geometry.center(hint, state.dual, rate)
        aim = self.aim(geometry, state, grad, rate)
        if (anchor := self.unsolved(geometry, aim)) is not None:  # One solve serves both.
            played = self.aim(geometry, anchor, hint, rate).answer(geometry)
            anchor = self.recentred(geometry, anchor, played)
        else:
            anchor, found = self.solve(geometry, aim)
            played = self.aim(geometry, anchor, hint, rate).answer(geometry)
            played = played._replace(failure=jnp.maximum(found.failure, played.failure))
        if self._has_lead(state):
            lead = geometry.shift(anchor.dual - played.dual, anchor.offset - played.offset)
            anchor = anchor.replace(losses=jnp.where(jnp.isfinite(lead), lead, 0.0))
        return anchor, played

    def restarted(
        self, geometry: Geometry, state: LeafState, fresh: LeafState, edited: jax.Array, theta: Any
    ) -> LeafState:
        state = self.inner.restarted(geometry, state, fresh, edited, theta)
        return (
            state.replace(losses=jnp.where(edited, 0.0, state.losses))
            if self._has_lead(state)
            else state
        )

    def adapted(self, geometry: Geometry, state: LeafState, change: Change) -> LeafState:
        if self._has_lead(state):
            played = state.replace(dual=state.dual - state.losses)
            played = self.inner.adapted(geometry, played, change)
            return played.replace(dual=played.dual + state.losses)
        adapted = self.inner.adapted(geometry, state, change)
        is_leader = "losses" in state  # Its dual belongs to the first point, which has no lead.
        return adapted if is_leader else adapted.where(change.is_large, state)

    def _has_lead(self, state: LeafState) -> bool:
        return self.keeps_lead and "losses" in state  # A state of format version 1 has none.
