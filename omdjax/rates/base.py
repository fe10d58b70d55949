"""What a rate is, and the rate that is simply given."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from omdjax.geometry import moves
from omdjax.geometry.base import Geometry
from omdjax.geometry.setting import Setting
from omdjax.methods import Method
from omdjax.methods.state import LeafState
from omdjax.records import Record
from omdjax.solvers.floats import lift


class Rate(Record):
    """A learning rate that follows the gradients. Subclass it, and pass it as `learning_rate`.

    A subclass lists its settings as annotated fields, which may be traced and differentiated. It
    defines `update`, and `start` if it remembers anything. Each point has its own rate.
    """

    fits_mirror_state: ClassVar[bool] = False  # Each array that it adds is a field there.
    may_be_per_coordinate: ClassVar[bool] = False

    def start(self, geometry: Geometry, state: LeafState) -> LeafState:
        """The first state, with this rate's own arrays added by `state.replace`."""
        return state

    def update(
        self, geometry: Geometry, state: LeafState, grad: jax.Array, theta: jax.Array
    ) -> tuple[jax.Array, LeafState]:
        """The rate for the step along `grad`, one for each point, and the state.

        `grad` is finite, and has lost any constant that the domain ignores. `theta` is the dual of
        `state.point`, less `state.offset`. `geometry.dual_norm(grad)` is the gradient's size.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `update`.")

    def next(
        self, method: Method, geometry: Geometry, state: LeafState, grad: jax.Array
    ) -> tuple[jax.Array, LeafState]:
        theta = method.last_theta(geometry, state)
        _, grad = moves.block(theta, geometry.center(grad, theta, lift(jnp.inf, theta)))
        rate, state = self.update(geometry, state, grad, theta)
        return lift(rate, grad), state

    def check(self, method: Method) -> None:
        """Raises a ValueError if the rate does not suit the method."""

    def check_start(self, state: LeafState) -> None:
        # Raises if a concrete first state shows that the rate cannot work.
        pass

    def fit(self, setting: Setting) -> "Rate":
        # This rate with its arrays in the solvers' form.
        return self

    def is_per_coordinate(self, geometry: Geometry) -> bool:
        is_separable = geometry.is_by_coordinate and geometry.domain.is_product
        return self.may_be_per_coordinate and is_separable


class Given(Rate):
    """A number or an array, or a schedule's value for this step."""

    value: Any

    fits_mirror_state = True

    def fit(self, setting: Setting) -> Rate:
        layout, value = setting.layout, jnp.asarray(self.value, jnp.finfo(setting.dtype).dtype)
        value = layout.per_entry("learning_rate", value)
        varies = value.shape[-1] > 1 or (layout.keeps_matrices and value.shape[-2] > 1)
        if varies and (layout.keeps_matrices or not setting.potential.is_separable):
            raise ValueError(
                "A per-coordinate learning_rate needs a separable vector potential. Give one"
                " number."
            )
        return Given(value)

    def start(self, geometry: Geometry, state: LeafState) -> LeafState:
        return (
            state.replace(rate=jnp.zeros_like(state.rate + self.value))
            if "rate" in state
            else state
        )

    def next(
        self, method: Method, geometry: Geometry, state: LeafState, grad: jax.Array
    ) -> tuple[jax.Array, LeafState]:
        return self.value, state
