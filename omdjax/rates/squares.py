"""Rates that fall with the root of the summed squares of the gradients."""

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.geometry.base import Geometry
from omdjax.methods.state import LeafState
from omdjax.rates.tally import Tallied
from omdjax.solvers import floats


class ScaleFree(Tallied):
    def coefficient(self, diameter: jax.Array) -> jax.Array:
        return jnp.sqrt(diameter)

    def increment(
        self, geometry: Geometry, state: LeafState, grad: jax.Array, theta: jax.Array
    ) -> jax.Array:
        """`hypot(tally, size) - tally`, in a form that neither overflows nor cancels."""
        size = jnp.abs(grad) if self.is_per_coordinate(geometry) else geometry.dual_norm(grad)
        tally = state.tally + state.tally_error
        unit = lax.stop_gradient(jnp.maximum(size, tally))
        old, new = (floats.divide_or_zero(part, unit) for part in (tally, size))
        squares = jnp.where(floats.is_zero(unit), 1.0, old * old + new * new)
        return size * new / (old + jnp.sqrt(squares))


class AdaGrad(ScaleFree):
    may_be_per_coordinate = True
