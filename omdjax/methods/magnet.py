"""The magnet: each step also pays `rate * strength * divergence(y, point)`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from omdjax.geometry import moves
from omdjax.geometry.base import Geometry
from omdjax.methods.base import Aim, Method, Option
from omdjax.methods.state import LeafState
from omdjax.solvers.floats import lift


class Magnet(Option):
    strength: Any
    point: Any  # None for the first point

    takes_plain_steps = False

    def map_trees(self, function: Callable[[str, Any], Any]) -> Method:
        point = None if self.point is None else function("magnet_point", self.point)
        return dataclasses.replace(self, inner=self.inner.map_trees(function), point=point)

    @property
    def shaped_fields(self) -> tuple[str, ...] | None:
        return self._with_field("origin", self.point is None)

    def start(self, geometry: Geometry, state: LeafState) -> LeafState:
        state = self.inner.start(geometry, state)
        return state.replace(origin=state.point) if self.point is None else state

    def aim(self, geometry: Geometry, state: LeafState, grad: jax.Array, rate: jax.Array) -> Aim:
        theta, rate, state = self.inner.aim(geometry, state, grad, rate)
        # The magnet's divergence joins the step's own, which leaves a smaller rate for the rest.
        strength = lift(self.strength, rate)
        rate = rate / (1 + strength * rate)
        point = state.origin if self.point is None else self.point.astype(theta.dtype)
        magnet = geometry.to_dual(jnp.broadcast_to(point, theta.shape), state.offset)
        return Aim(moves.blend(theta, magnet, strength * rate), rate, state)
