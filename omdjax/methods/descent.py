"""Mirror descent: `theta = dual - rate * grad`, from the last point."""

import jax

from omdjax.geometry import moves
from omdjax.geometry.base import Geometry
from omdjax.methods.base import Aim, Method
from omdjax.methods.state import LeafState


class Descent(Method):
    shaped_fields = ()

    def aim(self, geometry: Geometry, state: LeafState, grad: jax.Array, rate: jax.Array) -> Aim:
        return Aim(moves.descend(state.dual, grad, rate), rate, state)
