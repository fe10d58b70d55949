"""Adam's moments, whose ratio takes the gradient's place in a step."""

from typing import Any

import jax
import jax.numpy as jnp

from omdjax.domains import Solution
from omdjax.geometry import moves
from omdjax.geometry.base import Geometry
from omdjax.methods.base import Option
from omdjax.methods.state import LeafState
from omdjax.solvers import floats
from omdjax.solvers.floats import clamp, lift


class Adam(Option):
    """The moments are kept free of bias, as weighted means whose total weights are kept too."""

    b1: Any
    b2: Any
    eps: Any

    takes_plain_steps = False

    @property
    def own_fields(self) -> dict[str, bool]:
        return {"mean": True, "mean_square": True, "mean_weight": False, "square_weight": False}

    def start(self, geometry: Geometry, state: LeafState) -> LeafState:
        state = self.inner.start(geometry, state)
        mean, square = jnp.zeros_like(state.dual), jnp.zeros_like(state.dual.real)
        zero = jnp.zeros_like(state.offset)
        return state.replace(mean=mean, mean_square=square, mean_weight=zero, square_weight=zero)

    def step(
        self, geometry: Geometry, state: LeafState, grad: jax.Array, rate: jax.Array, hint: Any
    ) -> tuple[LeafState, Solution]:
        grad = geometry.center(grad, state.dual, lift(jnp.inf, grad))
        finite = geometry.along_domain(moves.block(state.dual, grad)[1], state.point)
        limit = floats.huge(finite) ** 0.5 / 2**12  # Sums of squares must not overflow.
        finite *= (limit / clamp(jnp.abs(finite), limit, None)).astype(finite.dtype)
        squares = (finite * jnp.conj(finite)).real
        if not geometry.takes_entrywise_scales:
            squares = geometry.reduce(squares, jnp.mean)
        mean, mean_weight = _averaged(state.mean, state.mean_weight, finite, self.b1)
        square, square_weight = _averaged(state.mean_square, state.square_weight, squares, self.b2)
        is_zero = floats.is_zero(square)  # The root has no derivative there.
        size = jnp.where(is_zero, 0.0, jnp.sqrt(jnp.where(is_zero, 1.0, square)))
        direction = floats.divide_or_zero(mean, (size + lift(self.eps, size)).astype(mean.dtype))
        state = state.replace(
            mean=mean, mean_square=square, mean_weight=mean_weight, square_weight=square_weight
        )
        direction = jnp.where(jnp.isinf(grad), grad, direction)
        return self.inner.step(geometry, state, direction, rate, hint)


def _averaged(
    mean: jax.Array, weight: jax.Array, new: jax.Array, decay: Any
) -> tuple[jax.Array, jax.Array]:
    weight = lift(decay, weight) * weight + 1
    return mean + (new - mean) * (1 / weight).astype(mean.dtype), weight
