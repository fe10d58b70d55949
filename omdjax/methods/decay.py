"""Weight decay: before each step, every weight shrinks by the fraction `rate * strength`."""

import jax

from omdjax.geometry.base import Geometry
from omdjax.methods.base import Aim, Penalty
from omdjax.methods.state import LeafState
from omdjax.solvers.floats import clamp, eps


class Decay(Penalty):
    name = "weight_decay"

    def aim(self, geometry: Geometry, state: LeafState, grad: jax.Array, rate: jax.Array) -> Aim:
        x, fraction = state.point, rate * self.strength
        # A smaller fraction would be lost in the rounding of x, so it takes its share of this one.
        probe = clamp(fraction, 4 * eps(x) ** 0.5, None)
        change = geometry.dual_change(x, x - probe.astype(x.dtype) * x, 16 * eps(x))
        dual = state.dual + (fraction / probe).astype(x.dtype) * change
        return self.inner.aim(geometry, state.replace(dual=dual), grad, rate)
