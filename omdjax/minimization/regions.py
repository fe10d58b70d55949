"""Where an answer may lie: the part of the domain within the potential's support.

A region measures how far a point is from the best one. It is Euclidean whatever the regularizer,
since a projection lands on the faces that entropy only approaches. Arrays have the leaf's shape.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.compiler import reductions
from omdjax.domains import Acts, Domain
from omdjax.geometry.maps import origin_offset
from omdjax.geometry.setting import Setting, bind
from omdjax.inputs import holds
from omdjax.potentials.potential import Support
from omdjax.records import Record
from omdjax.solvers import floats
from omdjax.solvers.curves import fill, lifted
from omdjax.solvers.failure import spoil


class Region(Record):
    """Any region. One projected gradient step bounds its gap.

    Attributes:
        plain: Half the squared norm, on the potential's support and the domain.
        l1: The strength of the penalty; None for none.
    """

    plain: Setting
    l1: Any

    @property
    def domain(self) -> Domain:
        return self.plain.domain.astype(self.plain.dtype)

    def penalty(self, x: jax.Array) -> Any:
        return 0.0 if self.l1 is None else jnp.sum(floats.lift(self.l1, x) * jnp.abs(x))

    def land(self, target: jax.Array, rate: jax.Array, weights: Any = None) -> jax.Array:
        """Where a step towards `target` ends. Entries move at `rate`, times their `weights`."""
        theta, rate = self.plain.pack(target), self.plain.layout.pack(floats.lift(rate, target))
        geometry: Any = self.plain.geometry(theta)
        theta, weights = geometry.relevant_part(theta), jax.tree.map(self.plain.pack, weights)
        offset = origin_offset(geometry, theta)
        if self.l1 is not None:
            amount = rate * self.plain.pack(self.l1) * (1.0 if weights is None else weights)
            theta = geometry.soft_threshold(theta, offset, amount)
        found = geometry.solve(theta, offset, jax.lax.stop_gradient(theta), weights)
        return self.plain.layout.unpack(spoil(found.point, found.failure))

    def gap(self, x: jax.Array, grad: jax.Array, size: jax.Array) -> jax.Array:
        """At least what the linear model can gain from `x`, whose largest entry is about `size`."""
        rate = jnp.maximum(length(x), size) / jnp.maximum(length(grad), floats.tiny(size) ** 0.5)
        end = self.land(x - rate.astype(x.dtype) * grad, rate)
        # What remains of the gradient once the region's walls and the penalty have pushed back.
        remainder = (x - end) / rate.astype(x.dtype)
        gained = inner(grad - remainder, x - end) + self.penalty(x) - self.penalty(end)
        return gained + self._most_gain(x, remainder)

    def sway(self, x: jax.Array, change: jax.Array, size: jax.Array) -> jax.Array:
        """About how much a `change` of the gradient moves the gap."""
        if self.domain.mass is None:
            return self._most_gain(x, change)
        return inner(jnp.abs(change), jnp.abs(x))

    def _most_gain(self, x: jax.Array, grad: jax.Array) -> jax.Array:
        """The same for a set around the region; if there is none, for a ball around `x`."""
        domain, packed = self.domain, self.plain.pack(grad)
        nearby = length(grad) * jnp.maximum(length(x), 1.0)
        if domain.has_linear_minimum:
            least = jnp.sum(domain.least(packed))
        elif domain.mass is not None and _lies_above(domain, 0.0):
            least = jnp.sum(domain.mass * reductions.least(packed))
        else:
            return nearby
        return jnp.where(jnp.isinf(least), nearby, inner(grad, x) - least)


class Bounded(Region):
    """A domain that knows its linear minimum, and so its Frank-Wolfe gap."""

    def gap(self, x: jax.Array, grad: jax.Array, size: jax.Array) -> jax.Array:
        if self.l1 is None:
            return self._most_gain(x, grad)
        # A simplex has one sign. On a ball, the penalty cancels what it can of each entry.
        strength = floats.lift(self.l1, x)
        pull = jnp.clip(-grad, -strength, strength) if self.domain.mass is None else strength
        return self._most_gain(x, grad + pull) + self.penalty(x) - jnp.sum(pull * x)


class Cut(Bounded):
    """Such a domain, of which the support may leave out a part."""

    def gap(self, x: jax.Array, grad: jax.Array, size: jax.Array) -> jax.Array:
        return jnp.fmin(Bounded.gap(self, x, grad, size), Region.gap(self, x, grad, size))


class Intervals(Region):
    """An interval for each entry. One that has no end is cut off near the point."""

    def gap(self, x: jax.Array, grad: jax.Array, size: jax.Array) -> jax.Array:
        x, grad = self.plain.pack(x), self.plain.pack(grad)
        down, up, zoom = self._room(x, size)
        moves = [-down, up]
        if self.l1 is None:
            return jnp.sum(zoom * jnp.maximum(*(-grad * move for move in moves)))
        strength = self.plain.pack(self.l1)
        moves.append(jnp.clip(-x, -down, up))
        gains = [-grad * move + strength * (jnp.abs(x) - jnp.abs(x + move)) for move in moves]
        return jnp.sum(zoom * jnp.max(jnp.stack(gains), axis=0))

    def sway(self, x: jax.Array, change: jax.Array, size: jax.Array) -> jax.Array:
        down, up, zoom = self._room(self.plain.pack(x), size)
        return jnp.sum(zoom * jnp.abs(self.plain.pack(change)) * jnp.maximum(down, up))

    def _room(self, x: jax.Array, size: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """How far each entry can fall and rise, and a factor that lets small points count."""
        first, last = fill(self.plain.geometry(x).edges(x), x)
        lower, upper = fill(lifted(self.domain.bounds(), x), x)
        down, up = x - jnp.maximum(lower, first), jnp.minimum(upper, last) - x
        is_open = jnp.isinf(down + up)
        down, up = (jnp.where(is_open, jnp.minimum(room, size), room) for room in (down, up))
        return down, up, jnp.where(is_open, jnp.maximum(1 / size, 1.0), 1.0)


def region_of(setting: Setting, domain: Domain, start: Any, l1: Any) -> Region:
    support = _support(setting, start)
    acts = Acts.EIGENVALUES if setting.order else setting.acts
    plain = bind(_half_square, acts, support, domain, start)
    if domain.is_product and domain.takes_coupled and not plain.layout.keeps_matrices:
        return Intervals(plain, l1)
    if not domain.has_linear_minimum:
        return Region(plain, l1)
    is_within = holds(support.upper, np.isposinf) and _lies_above(domain, support.lower)
    return (Bounded if is_within and not domain.is_product else Cut)(plain, l1)


def inner(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.sum((jnp.conj(a) * b).real)


def length(x: jax.Array) -> jax.Array:
    return floats.norm(x.ravel())[0]


def _half_square(x: jax.Array) -> jax.Array:
    return jnp.sum(x * x) / 2


def _support(setting: Setting, start: Any) -> Support:
    potential = setting.potential
    if setting.order:
        return Support(0.0, np.inf, stated=True)
    if potential.bounds is None and (potential.is_support_known or potential.is_coupled):
        lower, upper = potential.support
        return Support(max(lower, 0.0) if setting.traits.is_positive else lower, upper, True)
    lower, upper = _edges(setting, start)
    return Support(lower, upper, stated=True)


@jax.jit
def _edges(setting: Setting, start: jax.Array) -> tuple[jax.Array, jax.Array]:
    x = setting.pack_point(start)
    lower, upper = fill(setting.geometry(x).edges(x), x.real)
    return lower.ravel(), upper.ravel()


def _lies_above(domain: Domain, edge: Any) -> bool:
    lower: Any = domain.of_vectors.bounds()[0]
    lower = -np.inf if lower is None else lower
    return holds(edge, lambda edge: holds(lower, lambda lower: np.min(lower) >= np.max(edge)))
