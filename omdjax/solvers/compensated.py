"""Sums that stay accurate over many float32 additions."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp


class Sum(NamedTuple):
    """A running sum in two floats.

    Attributes:
        value: The sum, rounded.
        error: What that rounding left out.
    """

    value: jax.Array
    error: jax.Array

    @classmethod
    def zeros_like(cls, x: jax.Array) -> Self:
        return cls(jnp.zeros_like(x), jnp.zeros_like(x))

    @property
    def total(self) -> jax.Array:
        return self.value + self.error

    def add(self, x: jax.Array) -> "Sum":
        """Knuth's two-sum, which is exact whichever term is larger."""
        term = x + self.error
        value = self.value + term
        absorbed = value - self.value
        return Sum(value, (self.value - (value - absorbed)) + (term - absorbed))
