"""The linear multiplicative rule, in which a gradient g counts as `-log(1 - rate * g)`."""

from typing import Any

import jax
import jax.numpy as jnp

from omdjax.domains import Solution
from omdjax.geometry.base import Geometry
from omdjax.methods.base import Option
from omdjax.methods.state import LeafState


class Linear(Option):
    ignores_offset = False

    def step(
        self, geometry: Geometry, state: LeafState, grad: jax.Array, rate: jax.Array, hint: Any
    ) -> tuple[LeafState, Solution]:
        return self.inner.step(geometry, state, -jnp.log1p(-rate * grad), jnp.ones_like(rate), hint)
