"""Curves whose inverse has a closed form. Their parameters are known while tracing."""

import dataclasses
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.solvers import floats
from omdjax.solvers.curves import Bounds, Curve, point_between
from omdjax.solvers.floats import lift, power

_NEARLY_LOGARITHMIC = 0.1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Family(Curve):
    """`scale * shape(x) + constant` on the interval `support`.

    Attributes:
        exponent: The power of x that the map resembles, 0 for a logarithm.
    """

    has_closed_form: ClassVar[bool] = True
    is_odd: ClassVar[bool] = False

    scale: float = 1.0
    constant: float = 0.0
    exponent: float = 0.0
    support: tuple[float, float] = (-math.inf, math.inf)

    @property
    def bias(self) -> float:
        return self.constant

    @property
    def is_uniform(self) -> bool:
        return True

    @property
    def is_barrier(self) -> bool:
        """Whether the map runs to minus infinity at a lower edge of 0."""
        return not self.is_odd and self.exponent <= 0 and self.support[0] == 0

    def edges(self, like: jax.Array) -> Bounds:
        lower, upper = (None if math.isinf(edge) else lift(edge, like) for edge in self.support)
        return lower, upper

    def walls(self, like: jax.Array) -> Bounds:
        lower, upper = self.edges(like)
        return None if self.is_barrier else lower, upper

    def interior(self, like: jax.Array, fraction: float = 0.5) -> jax.Array:
        with np.errstate(invalid="ignore"):
            return lift(point_between(np, *self.support, fraction), like)

    def limit(self, edge: jax.Array, inwards: jax.Array | float) -> jax.Array:
        return self.forward(edge)

    def inverse(self, theta: jax.Array, guess: jax.Array, skip: jax.Array) -> jax.Array:
        return self.backward(theta)

    def backward(self, theta: jax.Array) -> jax.Array:
        """The inverse of `forward`."""
        raise NotImplementedError

    def slope(self, theta: jax.Array, x: jax.Array) -> jax.Array:
        """`sensitivity` at `x = backward(theta)`, by the quicker of the two."""
        return self.sensitivity(x)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Logarithm(Family):
    """`scale * log(x)`."""

    def forward(self, x: jax.Array) -> jax.Array:
        return self.scale * floats.log(x)

    def backward(self, theta: jax.Array) -> jax.Array:
        return jnp.exp(theta / self.scale)

    def sensitivity(self, x: jax.Array) -> jax.Array:
        return x / self.scale


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Power(Family):
    """`scale * x**exponent` for x > 0. Near exponent 0, the 1 in `x**exponent` joins the bias."""

    @property
    def _is_shifted(self) -> bool:
        return abs(self.exponent) < _NEARLY_LOGARITHMIC

    @property
    def bias(self) -> float:
        return self.constant + self.scale * self._is_shifted

    def forward(self, x: jax.Array) -> jax.Array:
        if self._is_shifted:
            return self.scale * jnp.expm1(self.exponent * floats.log(x))
        return self.scale * power(jnp.abs(x), self.exponent)

    def backward(self, theta: jax.Array) -> jax.Array:
        if self._is_shifted:
            return jnp.exp(jnp.log1p(floats.clamp(theta / self.scale, -1.0, None)) / self.exponent)
        if self.exponent > 0:
            return power(floats.clamp(theta / self.scale, 0.0, None), 1 / self.exponent)
        return power(self._reciprocal(theta), -1 / self.exponent)

    def _reciprocal(self, theta: jax.Array) -> jax.Array:
        return 1 / jnp.abs(floats.clamp(theta / self.scale, 0.0, None))

    def slope(self, theta: jax.Array, x: jax.Array) -> jax.Array:
        if self._is_shifted or self.exponent > 0:
            return self.sensitivity(x)
        reciprocal, degree = self._reciprocal(theta), -1 / self.exponent
        factor = reciprocal / (self.scale * self.exponent)
        if degree in (1, 2):  # With no use for x, XLA sums both without storing it.
            return math.prod([reciprocal] * int(degree), start=factor)
        return factor * x

    def sensitivity(self, x: jax.Array) -> jax.Array:
        return power(x, 1 - self.exponent) / (self.scale * self.exponent)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class SignedPower(Family):
    """`scale * sign(x) * abs(x)**exponent`."""

    is_odd: ClassVar[bool] = True

    def forward(self, x: jax.Array) -> jax.Array:
        return self.scale * _signed_power(x, self.exponent)

    def backward(self, theta: jax.Array) -> jax.Array:
        if self.exponent == 0:
            return jnp.where(jnp.abs(theta) <= self.scale, 0.0, theta * jnp.inf)
        return _signed_power(theta / self.scale, 1 / self.exponent)

    def sensitivity(self, x: jax.Array) -> jax.Array:
        return power(jnp.abs(x), 1 - self.exponent) / lift(self.scale * self.exponent, x)


def _signed_power(x: jax.Array, p: float) -> jax.Array:
    if p == 1:
        return x
    return jnp.sign(x) * jnp.where(x == 0, 0.0, power(jnp.where(x == 0, 1.0, jnp.abs(x)), p))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, kw_only=True)
class Arcsinh(Family):
    """`scale * asinh(x / width)`."""

    is_odd: ClassVar[bool] = True

    width: float
    exponent: float = 0.5

    def forward(self, x: jax.Array) -> jax.Array:
        # Far out, x / width may overflow, and asinh is a logarithm to rounding.
        size = jnp.abs(x)
        far = size > self.width / floats.eps(x) ** 0.5
        logarithm = floats.log(jnp.where(far, size, 1.0)) + math.log(2 / self.width)
        ratio = jnp.where(far, 0.0, x) / self.width
        return self.scale * jnp.where(far, jnp.sign(x) * logarithm, jnp.arcsinh(ratio))

    def backward(self, theta: jax.Array) -> jax.Array:
        # Splitting the exponent keeps a tiny width times a huge sinh in range.
        t = theta / self.scale
        terms = jnp.finfo(t.dtype).bits // 8
        series = lift(self.width / math.factorial(2 * terms + 1), t)
        for k in reversed(range(terms)):
            series = series * (t * t) + self.width / math.factorial(2 * k + 1)
        root = jnp.exp(jnp.abs(t) / 2)
        square = floats.clamp(root * root, 1.0, None)  # XLA would divide by way of a second `exp`.
        size = (self.width / 2 * root) * root - self.width / 2 / square
        return jnp.where(jnp.abs(t) < 1, t * series, jnp.where(t < 0, -size, size))

    def sensitivity(self, x: jax.Array) -> jax.Array:
        unit = jax.lax.stop_gradient(jnp.abs(x) + self.width)
        return unit * jnp.sqrt((x / unit) ** 2 + (self.width / unit) ** 2) / self.scale


EUCLIDEAN = SignedPower(exponent=1.0)
