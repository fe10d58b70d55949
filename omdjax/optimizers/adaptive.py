"""Learning rates that follow the gradients. `omdjax.rates` has their public constructors."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.domains import Affine, Box, Unconstrained
from omdjax.geometry import moves
from omdjax.geometry.base import Geometry
from omdjax.geometry.maps import bregman
from omdjax.geometry.separable import Separable
from omdjax.geometry.setting import Setting
from omdjax.solvers import floats
from omdjax.solvers.compensated import Sum
from omdjax.solvers.records import pytree


class Round(NamedTuple):
    """What a rate may learn from: the point played, its dual, and the centred gradient there."""

    point: jax.Array
    theta: jax.Array
    offset: jax.Array
    grad: jax.Array
    rate: jax.Array


@pytree
class AdaptiveRate:
    """A rate of the form `coefficient / tally`. It is not callable, so optax leaves it alone."""

    diameter: Any

    def is_diagonal(self, setting: Setting) -> bool:
        """Whether each coordinate has its own rate."""
        return False

    @property
    def needs_diameter(self) -> bool:
        return self.diameter is None

    def measure(self, setting: Setting, geometry: Geometry, start: jax.Array) -> jax.Array:
        """The bound on the divergence, in the shape of the tally."""
        zero = jnp.zeros_like(start.real)
        zero = zero if self.is_diagonal(setting) else geometry.reduce(zero)
        if not self.needs_diameter:
            return zero + floats.lift(1.0 if self.diameter is None else self.diameter, zero)
        if isinstance(geometry.domain, Unconstrained | Affine):
            raise ValueError(
                "This adaptive rate cannot bound the divergence on this domain. Give diameter=, or"
                " use rates.scale_free()."
            )
        if self.is_diagonal(setting):
            lower, upper = geometry.domain.bounds()
            assert lower is not None and upper is not None
            return zero + (geometry.dual(upper) - geometry.dual(lower)) * (upper - lower) / 2
        return _farthest(geometry, start)

    def increment(
        self, geometry: Geometry, tally: jax.Array, diameter: jax.Array, last: Round
    ) -> jax.Array:
        """What this round adds to the tally, the root of the sum of squared gradients."""
        is_diagonal = tally.shape == last.grad.shape and isinstance(geometry, Separable)
        size = jnp.abs(last.grad) if is_diagonal else geometry.dual_norm(last.grad)
        unit = lax.stop_gradient(jnp.maximum(size, tally))
        old, new = (floats.divide_or_zero(part, unit) for part in (tally, size))
        return size * new / (old + jnp.sqrt(jnp.where(unit == 0, 1.0, old * old + new * new)))

    def coefficient(self, diameter: jax.Array) -> jax.Array:
        return jnp.sqrt(diameter)

    def learn(
        self, geometry: Geometry, tally: Sum, diameter: jax.Array, last: Round
    ) -> tuple[Sum, jax.Array]:
        """The new tally and rate. While the tally is 0 no gradient has counted, so 0 serves."""
        tally = tally.add(self.increment(geometry, tally.total, diameter, last))
        return tally, floats.divide_or_zero(self.coefficient(diameter), tally.total) + 0 * diameter


@pytree
class AdaGrad(AdaptiveRate):
    def is_diagonal(self, setting: Setting) -> bool:
        by_entry = setting.potential.is_separable and not setting.layout.keeps_matrices
        return by_entry and isinstance(setting.domain, Box | Unconstrained)


@pytree
class ScaleFree(AdaptiveRate):
    @property
    def needs_diameter(self) -> bool:
        return False


@pytree
class AdaHedge(AdaptiveRate):
    def coefficient(self, diameter: jax.Array) -> jax.Array:
        return diameter

    def increment(
        self, geometry: Geometry, tally: jax.Array, diameter: jax.Array, last: Round
    ) -> jax.Array:
        """The mixability gap: what seeing this gradient first would have gained."""
        theta = moves.descend(last.theta, last.grad, last.rate)
        ahead = geometry.solve(theta, last.offset, last.point).point
        cost = bregman(geometry, ahead, last.point, geometry.shift(last.theta, last.offset))
        gap = geometry.inner(last.grad, last.point - ahead) - floats.divide_or_zero(cost, last.rate)
        # The gap at an infinite rate, which is the first one, bounds every other.
        most = jnp.sqrt(diameter) * geometry.dual_norm(last.grad)
        if not isinstance(geometry.domain, Unconstrained | Affine):
            regret = geometry.inner(last.grad, last.point) - geometry.least(last.grad)
            most = jnp.where(jnp.isfinite(regret), regret, most)
        gap = jnp.where((tally > 0) & (gap < most), gap, most)
        return jnp.where(gap > 0, gap, 0.0)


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
