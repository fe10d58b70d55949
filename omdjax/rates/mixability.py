"""AdaHedge's rate, which falls with the summed mixability gaps."""

import jax
import jax.numpy as jnp

from omdjax.geometry import moves
from omdjax.geometry.base import Geometry
from omdjax.geometry.bregman import bregman
from omdjax.methods import Method
from omdjax.methods.state import LeafState
from omdjax.rates.tally import Tallied
from omdjax.solvers import floats


class AdaHedge(Tallied):
    def check(self, method: Method) -> None:
        if not method.takes_plain_steps:
            raise ValueError(
                "rates.adahedge() measures plain steps, so it takes no magnet, l1 or share. Use"
                " rates.scale_free()."
            )

    def coefficient(self, diameter: jax.Array) -> jax.Array:
        return diameter

    def increment(
        self, geometry: Geometry, state: LeafState, grad: jax.Array, theta: jax.Array
    ) -> jax.Array:
        """The gap: what seeing this gradient first would have gained."""
        point, offset, rate = state.point, state.offset, state.rate
        ahead = geometry.solve(moves.descend(theta, grad, rate), offset, point).point
        cost = bregman(geometry, ahead, point, geometry.shift(theta, offset))
        gap = geometry.inner(grad, point - ahead) - floats.divide_or_zero(cost, rate)
        # The gap at an infinite rate, which is the first one, bounds every other.
        most = jnp.sqrt(state.diameter) * geometry.dual_norm(grad)
        if geometry.domain.has_linear_minimum:
            regret = geometry.inner(grad, point) - geometry.least(grad)
            most = jnp.where(jnp.isfinite(regret), regret, most)
        gap = jnp.where((state.tally > 0) & (gap < most), gap, most)
        return jnp.where(gap > 0, gap, 0.0)
