"""Dual stabilisation: as the rate falls, the dual moves back towards the first one."""

from typing import Any

import jax
import jax.numpy as jnp

from omdjax.domains import Solution
from omdjax.geometry import moves
from omdjax.geometry.base import Geometry
from omdjax.methods.base import Option
from omdjax.methods.state import LeafState
from omdjax.solvers import floats


class Stabilized(Option):
    """Without it, a falling rate can cost mirror descent linear regret.

    Attributes:
        rate: If given, nothing is done where this rate is one for each coordinate.
    """

    rate: Any = None

    @property
    def shaped_fields(self) -> tuple[str, ...] | None:
        return self._with_field("origin", self.rate is None or not self.rate.may_be_per_coordinate)

    def start(self, geometry: Geometry, state: LeafState) -> LeafState:
        state = self.inner.start(geometry, state)
        if self.rate is not None and self.rate.is_per_coordinate(geometry):
            return state
        return state.replace(origin=state.point, rate=jnp.zeros_like(state.offset))

    def step(
        self, geometry: Geometry, state: LeafState, grad: jax.Array, rate: jax.Array, hint: Any
    ) -> tuple[LeafState, Solution]:
        if "origin" in state:
            fall = floats.divide_or_zero(state.rate - rate, state.rate)
            first = geometry.to_dual(state.origin, state.offset)
            state = state.replace(dual=moves.blend(state.dual, first, fall))
        return self.inner.step(geometry, state, grad, rate, hint)
