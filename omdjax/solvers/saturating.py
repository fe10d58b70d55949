"""Closed forms on a bounded support, whose map is infinite at both edges."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from omdjax.solvers import floats
from omdjax.solvers.curves import Bounds
from omdjax.solvers.families import Family


@dataclasses.dataclass(frozen=True, kw_only=True)
class Saturating(Family):
    """`scale * shape(p, q)`, where p and q are the parts of the support below and above x.

    Each formula also takes or gives `p - q`, which keeps its digits in the middle.
    """

    @staticmethod
    def shape(xp: Any, p: Any, q: Any, difference: Any) -> Any:
        raise NotImplementedError

    @staticmethod
    def compliance(xp: Any, p: Any, q: Any) -> Any:
        """The reciprocal of the shape's slope in p."""
        raise NotImplementedError

    @staticmethod
    def tail(size: jax.Array) -> jax.Array:
        """The q at which the shape is `size`, which is not negative."""
        raise NotImplementedError

    @staticmethod
    def difference(value: jax.Array) -> jax.Array:
        raise NotImplementedError

    def walls(self, like: jax.Array) -> Bounds:
        return None, None

    def parts(self, x: Any) -> tuple[Any, Any, Any]:
        lower, upper = self.support
        unit = 1 / (upper - lower)
        return (x - lower) * unit, (upper - x) * unit, (x - (lower + upper) / 2) * (2 * unit)

    def forward(self, x: jax.Array) -> jax.Array:
        return self.scale * self.shape(jnp, *self.parts(x))

    def backward(self, theta: jax.Array) -> jax.Array:
        (lower, upper), value = self.support, theta / self.scale
        gap = (upper - lower) * self.tail(jnp.abs(value))
        x = jnp.where(value < 0, lower + gap, upper - gap)
        if lower < 0 < upper:  # Small numbers then lie in the middle.
            central = (lower + upper) / 2 + (upper - lower) / 2 * self.difference(value)
            x = jnp.where(jnp.abs(value) < 1, central, x)
        return x

    def sensitivity(self, x: jax.Array) -> jax.Array:
        lower, upper = self.support
        return self.compliance(jnp, *self.parts(x)[:2]) * ((upper - lower) / self.scale)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Logit(Saturating):
    """`log(p / q)`, the map of Fermi-Dirac entropies."""

    @staticmethod
    def shape(xp: Any, p: Any, q: Any, difference: Any) -> Any:
        log = floats.log if xp is jnp else xp.log
        is_central = abs(difference) < 0.5
        central = 2 * xp.arctanh(xp.where(is_central, difference, 0.0))
        return xp.where(is_central, central, log(p) - log(q))

    @staticmethod
    def compliance(xp: Any, p: Any, q: Any) -> Any:
        return p * q

    @staticmethod
    def tail(size: jax.Array) -> jax.Array:
        return 1 / (1 + jnp.exp(size))

    @staticmethod
    def difference(value: jax.Array) -> jax.Array:
        return jnp.tanh(value / 2)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class TwoPoles(Saturating):
    """`1 / q - 1 / p`, the map of a logarithmic barrier at each edge."""

    @staticmethod
    def shape(xp: Any, p: Any, q: Any, difference: Any) -> Any:
        return (floats.divide if xp is jnp else xp.divide)(difference, p * q)

    @staticmethod
    def compliance(xp: Any, p: Any, q: Any) -> Any:
        return (p * q) ** 2 / (p * p + q * q)

    @staticmethod
    def tail(size: jax.Array) -> jax.Array:
        return 1 / (1 + size / 2 + _root(size))

    @staticmethod
    def difference(value: jax.Array) -> jax.Array:
        return value / 2 / (1 + _root(jnp.abs(value)))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Semicircle(Saturating):
    """`(p - q) / sqrt(p * q)`, the map of Hellinger's potential."""

    @staticmethod
    def shape(xp: Any, p: Any, q: Any, difference: Any) -> Any:
        return (floats.divide if xp is jnp else xp.divide)(difference, xp.sqrt(p * q))

    @staticmethod
    def compliance(xp: Any, p: Any, q: Any) -> Any:
        return 2 * (p * q) * xp.sqrt(p * q)

    @staticmethod
    def tail(size: jax.Array) -> jax.Array:
        return 1 / (_root(size) * (2 * _root(size) + size))

    @staticmethod
    def difference(value: jax.Array) -> jax.Array:
        return value / 2 / _root(jnp.abs(value))


def _root(size: jax.Array) -> jax.Array:
    """`sqrt(1 + size**2 / 4)`, with no overflow."""
    return jnp.where(size > 1e9, size / 2, jnp.sqrt(1 + size * size / 4))


SATURATING = Logit, TwoPoles, Semicircle
