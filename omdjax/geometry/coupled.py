"""Route 3: a potential with no structure to use."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler import reductions
from omdjax.domains import Domain
from omdjax.geometry.base import Geometry, limit_value
from omdjax.potentials.potential import Potential, each_point
from omdjax.potentials.probing import Traits
from omdjax.records import pytree, static
from omdjax.solvers import coupled, floats
from omdjax.solvers.box import Solution
from omdjax.solvers.curves import Bounds, fill
from omdjax.solvers.failure import Failure, flag
from omdjax.solvers.floats import just_inside, lift
from omdjax.solvers.implicit import with_derivative_of
from omdjax.solvers.perturbation import hermitian
from omdjax.solvers.regions import Bounded, Cone, Region, least_weight


@pytree
class Coupled(Geometry):
    """A potential of vectors, or with `order`, of flattened positive definite matrices."""

    potential: Potential
    domain: Domain
    traits: Traits = static()
    order: int | None = static()

    def edges(self, like: jax.Array) -> tuple[jax.Array, jax.Array]:
        lower, upper = (lift(edge, like) for edge in fill(self.potential.edges(), like))
        is_positive = self.traits.is_positive and not self.order
        return jnp.maximum(lower, 0.0) if is_positive else lower, upper

    def _potential(self, x: jax.Array) -> jax.Array:
        x = self.relevant_part(x)
        if not (size := self.traits.least_size) or self.order:
            return self.potential(x)
        # Autodiff fails at zeros, so take the mean of two points beside them.
        beside = size * jnp.linspace(0.3, 0.6, x.size, dtype=x.dtype)
        here = lax.stop_gradient(x)
        shift = jnp.where(jnp.abs(here) < beside, beside, 0.0)
        middle = x - jnp.where(shift > 0, here, 0.0)
        return self.potential(middle + shift) / 2 + self.potential(middle - shift) / 2

    def _gradient(self, x: jax.Array) -> jax.Array:
        return each_point(jax.grad(self._potential), x)

    def _nudge(self, x: jax.Array, steps: float = 1.0) -> jax.Array:
        """`x` with its zeros and the entries on an edge moved just inside."""
        lower, upper = self.edges(x)
        near = jnp.where(x == lower, just_inside(lower, 1.0, steps), x)
        near = jnp.where(x == upper, just_inside(upper, -1.0, steps), near)
        return jnp.where((x == 0) & (upper > 0), least_weight(x) * steps, near)

    def relevant_part(self, grad: jax.Array) -> jax.Array:
        if not self.order:
            return grad
        return hermitian(grad.reshape(*grad.shape[:-1], self.order, self.order)).reshape(grad.shape)

    def center(
        self, grad: jax.Array, dual: jax.Array, rate: jax.Array, past: jax.Array | float = 0.0
    ) -> jax.Array:
        if not self.order or self.domain.mass is None:
            return super().center(grad, dual, rate, past)
        identity = lift(jnp.eye(self.order).ravel(), grad)
        return grad - identity * reductions.least((past + grad)[..., :: self.order + 1])

    def value(self, x: jax.Array) -> jax.Array:
        near, far = self._nudge(x), self._nudge(x, 16)
        return limit_value(
            lambda x: each_point(self.potential, self.relevant_part(x)), x, near, far
        )[..., None]

    def dual(self, x: jax.Array) -> jax.Array:
        lower, upper = self.edges(x)
        here = lax.stop_gradient(x)
        regular = floats.everywhere(jnp.isfinite(lax.stop_gradient(self)._gradient(here)))
        near = with_derivative_of(x, jnp.where(regular, here, self._nudge(here)))
        gradient = self._gradient(near)
        if self.traits.is_barrier and not self.order:
            gradient = jnp.where(x == lower, -jnp.inf, gradient)
        outside = jnp.isnan(self.value(here)) | (x < lower) | (x > upper)
        if self.order:
            outside |= ~each_point(Cone(self.order, None).contains, here)[..., None]
        return jnp.where(outside, jnp.nan, gradient)

    def probe(self, like: jax.Array) -> jax.Array:
        n = self.order or like.shape[-1]
        probe = jnp.linspace(0.3, 0.6, n, dtype=like.dtype) / n
        gradient = self._gradient(jnp.diag(probe).ravel() if self.order else probe)
        weights = 2 - jnp.cos(jnp.arange(gradient.size, dtype=like.dtype))
        return jnp.nan_to_num(jnp.mean(jnp.abs(gradient) * weights))

    def edited(self, params: jax.Array, point: jax.Array, tolerance: float) -> jax.Array:
        if not self.order:
            return super().edited(params, point, tolerance)
        return ~(floats.norm(params - point) <= tolerance * floats.norm(point))

    def refreshed(
        self, x: jax.Array, fresh: jax.Array, kept: jax.Array, offset: jax.Array, rounding: float
    ) -> jax.Array:
        is_held = x - self.edges(x)[0] <= rounding * reductions.largest(jnp.abs(x))
        return jnp.where(is_held & self.traits.is_barrier, kept, fresh)

    def limits(self, dual: jax.Array, like: jax.Array) -> Bounds:
        if self.order:
            return None, None
        lower, upper = fill(self.domain.bounds(), dual)
        edge = self.edges(dual)[0]
        if self.traits.is_barrier:
            edge += jnp.where(jnp.isfinite(dual), lift(floats.tiny(like), dual), 0.0)
        return jnp.maximum(lower, edge), upper

    def _region(self, domain: Domain, dead: jax.Array) -> Region:
        """The region for one point, in which `dead` coordinates stay on their lower bound."""
        if self.order:
            return Cone(self.order, domain.mass)
        zero = jnp.zeros_like(dead, self.potential.trace.point.dtype)
        (first, last), (lower, upper) = self.edges(zero), fill(domain.bounds(), zero)
        lower = floats.clamp(lower, just_inside(first, 1.0) + least_weight(zero), None) + zero
        upper = jnp.where(dead, lower, floats.clamp(upper, None, just_inside(last, -1.0)))
        middle = jnp.where(
            jnp.isinf(first), 0.0, first + jnp.minimum(last - first, 1 / zero.size) / 2
        )
        is_ball = domain.has_inequality
        return Bounded(
            domain.equations, domain.maximize, lower, upper, first + zero, middle + zero, is_ball
        )

    def solve(
        self, theta: jax.Array, offset: jax.Array, guess: jax.Array, rates: jax.Array | None = None
    ) -> Solution:
        batch = theta.shape[:-1]
        axes = self.domain.batch_axes()

        def flatten(array: jax.Array) -> jax.Array:
            rows = jnp.broadcast_to(array, batch + array.shape[-1:])
            return rows.reshape(math.prod(batch), array.shape[-1])

        bounds = jax.tree.map(
            lambda axis, part: part if axis is None else flatten(part),
            axes,
            self.domain,
            is_leaf=lambda axis: axis is None,
        )
        if batch:
            found = jax.vmap(self._solve_one, (axes, 0, 0))(
                bounds, flatten(theta + offset), flatten(guess)
            )
        else:
            found = self._solve_one(self.domain, theta + offset, guess)
        found = jax.tree.map(lambda array: array.reshape(batch + array.shape[-1:]), found)
        return found._replace(multiplier=offset)

    def _solve_one(self, domain: Domain, theta: jax.Array, guess: jax.Array) -> Any:
        dead = theta == -jnp.inf
        theta = self.relevant_part(jnp.where(dead, 0.0, theta))
        region = self._region(domain, dead)
        geometry, fixed_domain, fixed_theta, guess = lax.stop_gradient((self, domain, theta, guess))
        fixed = geometry._potential, geometry._region(fixed_domain, dead)
        x, failure = coupled.search(*fixed, fixed_theta, guess)
        failure = flag(~jnp.isfinite(fixed_theta).all(), Failure.NO_SOLUTION, failure)
        point, pull = coupled.differentiate(self._potential, region, theta, x, fixed)
        # A weight that a barrier keeps off zero has its history in the dual alone.
        edge = self.edges(x)[0]
        at_edge = x <= just_inside(edge, 1.0) + least_weight(x)
        hidden = at_edge & self.traits.is_barrier
        follows = hidden | (fixed[1].is_free(x) & (not region.is_ball))
        dual = jnp.where(follows, jnp.where(dead, -jnp.inf, theta - pull), self._gradient(point))
        point = jnp.where(at_edge & (dead | ~hidden), edge, self.relevant_part(point))
        return Solution.unshifted(point, dual, failure[None])
