"""An exact l1 penalty, which shrinks the dual point towards that of zero."""

from typing import Any

import jax
import jax.numpy as jnp

from omdjax.domains import Domain
from omdjax.geometry.base import Geometry
from omdjax.methods.base import Aim, Penalty
from omdjax.methods.state import LeafState


class L1(Penalty):
    """Each step also pays `rate * strength * sum(abs(y))`."""

    name = "l1"

    def check(self, regularizer: Any, domain: Domain) -> None:
        self.inner.check(regularizer, domain)
        if regularizer.ndim == 2 or domain.ndim == 2:
            raise ValueError(
                "l1 needs a separable vector potential, not a matrix one. Use nuclear_ball instead."
            )
        if not domain.takes_l1:
            raise ValueError(
                "l1 is exact on a box, a ball, or a simplex with no negative floor, but not on this"
                f" {type(domain).__name__.lower()} domain."
            )

    def start(self, geometry: Geometry, state: LeafState) -> LeafState:
        if not geometry.is_by_coordinate:
            raise ValueError("l1 is exact only for a separable potential. Use l1_ball, or drop it.")
        return self.inner.start(geometry, state)

    def aim(self, geometry: Any, state: LeafState, grad: jax.Array, rate: jax.Array) -> Aim:
        theta, rate, state = self.inner.aim(geometry, state, grad, rate)
        theta = geometry.soft_threshold(theta, state.offset, self.strength * rate)
        return Aim(theta, rate, state)


class SummedL1(L1):
    """For FTRL, where every round's loss includes the penalty."""

    def start(self, geometry: Geometry, state: LeafState) -> LeafState:
        penalty = jnp.zeros_like(state.offset + self.strength)
        return super().start(geometry, state).replace(penalty=penalty)

    def aim(self, geometry: Any, state: LeafState, grad: jax.Array, rate: jax.Array) -> Aim:
        theta, rate, state = self.inner.aim(geometry, state, grad, rate)
        state = state.replace(penalty=state.penalty + self.strength)
        return Aim(geometry.soft_threshold(theta, state.offset, rate * state.penalty), rate, state)

    def last_theta(self, geometry: Any, state: LeafState) -> jax.Array:
        theta = self.inner.last_theta(geometry, state)
        return geometry.soft_threshold(theta, state.offset, state.rate * state.penalty)
