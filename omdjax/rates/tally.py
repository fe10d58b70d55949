"""Rates of the form `coefficient / tally`, where the tally grows with the gradients."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from omdjax.geometry.base import Geometry
from omdjax.geometry.bregman import bregman
from omdjax.inputs import holds
from omdjax.methods.state import LeafState
from omdjax.rates.base import Rate
from omdjax.solvers import floats
from omdjax.solvers.compensated import Sum
from omdjax.solvers.failure import Failure, flag
from omdjax.solvers.floats import lift


class Tallied(Rate):
    diameter: Any  # a bound on the divergence from the first point; None to compute it

    fits_mirror_state = True

    def coefficient(self, diameter: jax.Array) -> jax.Array:
        raise NotImplementedError

    def increment(
        self, geometry: Geometry, state: LeafState, grad: jax.Array, theta: jax.Array
    ) -> jax.Array:
        """What this round adds to the tally."""
        raise NotImplementedError

    def start(self, geometry: Geometry, state: LeafState) -> LeafState:
        zero = jnp.zeros_like(state.point.real)
        zero = zero if self.is_per_coordinate(geometry) else geometry.reduce(zero)
        diameter = zero + self._diameter(geometry, state.point)
        unbounded = geometry.somewhere(~jnp.isfinite(diameter)) & (state.failure == 0)
        failure = flag(unbounded, Failure.BAD_SETTING, state.failure)
        return state.replace(
            rate=zero, tally=zero, tally_error=zero, diameter=diameter, failure=failure
        )

    def check_start(self, state: LeafState) -> None:
        if holds(state.failure == Failure.BAD_SETTING, np.any):
            raise ValueError(
                "The divergence is unbounded on this domain, so the adaptive rate cannot set its"
                " scale. Give diameter=, or use rates.scale_free()."
            )

    def update(
        self, geometry: Geometry, state: LeafState, grad: jax.Array, theta: jax.Array
    ) -> tuple[jax.Array, LeafState]:
        tally = Sum(state.tally, state.tally_error).add(
            self.increment(geometry, state, grad, theta)
        )
        coefficient = self.coefficient(state.diameter)
        # While the tally is 0 no gradient has counted, so a rate of 0 serves. A tally that is
        # hardly more must not overflow the rate.
        least = lax.stop_gradient(coefficient) * (4 * floats.tiny(coefficient))
        rate = floats.divide_or_zero(coefficient, floats.clamp(tally.total, least, None))
        rate = jnp.where(floats.is_zero(tally.total), 0.0, rate)
        is_unbounded = state.failure == Failure.BAD_SETTING
        state = state.replace(tally=tally.value, tally_error=tally.error)
        return jnp.where(is_unbounded, jnp.nan, rate), state

    def _diameter(self, geometry: Geometry, start: jax.Array) -> jax.Array:
        if self.diameter is not None:
            return lift(self.diameter, start)
        if not geometry.domain.has_linear_minimum:
            raise ValueError(
                "This adaptive rate cannot bound the divergence on this domain. Give diameter=, or"
                " use rates.scale_free()."
            )
        if not self.is_per_coordinate(geometry):
            return _farthest(geometry, start)
        lower, upper = geometry.domain.bounds()
        assert lower is not None and upper is not None
        return (geometry.dual(upper) - geometry.dual(lower)) * (upper - lower) / 2


def _farthest(geometry: Geometry, start: jax.Array) -> jax.Array:
    """The divergence from `start` to the domain's corners along and against its gradient.

    For a potential that treats coordinates alike, this is the largest divergence.
    """
    dual = geometry.to_dual(start, 0.0)
    direction = lax.stop_gradient(jnp.where(jnp.isinf(dual), floats.huge(dual) ** 0.25, dual))
    rows = jnp.arange(1, start.shape[-1] + 1) / start.shape[-1]
    ramp = floats.lift(
        rows if geometry.ndim == 1 else jnp.eye(start.shape[-2], len(rows)) * rows[None], start
    )
    size = 1 + geometry.reduce(jnp.abs(jnp.where(jnp.isinf(dual), 0.0, direction)), jnp.max)
    direction += (1e-2 * size * ramp).astype(start.dtype)  # Breaks ties.
    corner = jax.grad(lambda loss: jnp.sum(geometry.least(loss)))
    far = [bregman(geometry, jnp.conj(corner(d)), start, dual) for d in (direction, -direction)]
    # The second corner may lie on a coordinate that the start has ruled out.
    return jnp.where(jnp.isfinite(far[1]) & (far[1] > far[0]), far[1], far[0])
