"""Routes 1 and 2: a sum of one term for each coordinate."""

from typing import cast

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler import reductions
from omdjax.compiler.branching import seldom
from omdjax.domains import Domain
from omdjax.geometry.base import Geometry, limit_value
from omdjax.potentials.potential import Potential, each_point
from omdjax.records import pytree
from omdjax.solvers import floats
from omdjax.solvers.box import Problem, Solution
from omdjax.solvers.curves import Bounds, Curve, fill, lifted
from omdjax.solvers.failure import Failure, flag
from omdjax.solvers.families import Family, SignedPower
from omdjax.solvers.floats import clamp, just_inside, lift


@pytree
class Coordinatewise(Geometry):
    """What sums of terms and functions of one such sum have in common."""

    potential: Potential
    curve: Curve
    domain: Domain

    def value(self, x: jax.Array) -> jax.Array:
        """A barrier's infinite terms do not count at the entries that the domain leaves out."""
        filled = self.domain.on_present(x, self.curve.interior(x))
        if filled is x or not self.potential.is_separable:
            return self._value(x)
        whole, rest = self._value(x), self._value(filled)
        if term := self.potential.structure.value:
            terms = term.formula(filled, term.coefficients(self.potential.captured))
            rest -= reductions.total(terms - self.domain.on_present(terms, 0.0))
        return jnp.where(jnp.isinf(whole), rest, whole)

    def _value(self, x: jax.Array) -> jax.Array:
        near = far = jnp.where(x == 0, floats.tiny(x), x)
        for edge, inwards in zip(self.curve.edges(x), (1.0, -1.0), strict=True):
            if edge is not None:
                near = jnp.where(x == edge, just_inside(edge, inwards), near)
                far = jnp.where(x == edge, just_inside(edge, inwards, 16), far)
        return limit_value(lambda x: each_point(self.potential, x), x, near, far)[..., None]

    def problem(self, theta: jax.Array, guess: jax.Array) -> Problem:
        return Problem(self.curve, theta, guess, jnp.zeros_like(theta[..., :1]))

    def if_convex(self, solution: Solution) -> Solution:
        """Fails the solution if a traced value has made the potential concave."""
        if self.curve.has_closed_form:
            return solution
        low, high = (self.curve.forward(self.curve.interior(solution.point, f)) for f in (0.2, 0.8))
        concave = ~floats.everywhere(low <= high)
        return solution._replace(failure=flag(concave, Failure.NOT_CONVEX, solution.failure))

    def compliance(self, x: jax.Array, held: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The inverse of the Hessian's diagonal part: each entry's own factor, and a common one."""
        own = self.problem(x, x).sensitivity(
            lax.stop_gradient(self.curve).dual(lax.stop_gradient(x)), x
        )
        return jnp.where(held, 0.0, own), jnp.ones_like(x[..., :1])

    def edges(self, like: jax.Array) -> Bounds:
        return self.curve.edges(like)

    def limits(self, dual: jax.Array, like: jax.Array) -> Bounds:
        limits = list(lifted(self.domain.bounds(), dual))
        for side, (edge, inwards) in enumerate(
            zip(self.curve.edges(dual), (1.0, -1.0), strict=True)
        ):
            if edge is not None:
                # Stay off an edge where the mirror map is infinite, unless the dual is too.
                avoid = jnp.isinf(self.curve.limit(edge, inwards)) & jnp.isfinite(dual)
                near = just_inside(edge.astype(like.dtype), inwards).astype(edge.dtype)
                limit = jnp.where(avoid, near, edge)
                bound = limits[side]
                limits[side] = (
                    limit
                    if bound is None
                    else inwards * jnp.maximum(inwards * limit, inwards * bound)
                )
        return limits[0], limits[1]

    def probe(self, like: jax.Array) -> jax.Array:
        like = lift(0.0, like)
        probes = (self.curve.forward(self.curve.interior(like, f)) for f in (0.137, 0.41, 0.83))
        sizes = sum(k * jnp.abs(probe + self.curve.bias) for k, probe in enumerate(probes, 2))
        assert isinstance(sizes, jax.Array)
        return jnp.mean(sizes * (2 - jnp.cos(lift(jnp.arange(sizes.shape[-1]), like))))


@pytree
class Separable(Coordinatewise):
    @property
    def bias(self) -> float:
        return self.curve.bias

    @property
    def only_shifts_dual(self) -> bool:
        curve = self.curve
        is_open_above = isinstance(curve, Family) and curve.support[1] == jnp.inf
        return is_open_above and self.domain.only_shifts_dual(cast(Family, curve))

    @property
    def is_by_coordinate(self) -> bool:
        return True

    @property
    def is_quadratic(self) -> bool:
        return isinstance(self.curve, SignedPower) and self.curve.exponent == 1

    def dual(self, x: jax.Array) -> jax.Array:
        return self.curve.dual(x)

    def solve(
        self, theta: jax.Array, offset: jax.Array, guess: jax.Array, rates: jax.Array | None = None
    ) -> Solution:
        shift = offset - self.bias
        if self.domain.has_multiplier and rates is None:
            found = self.domain.maximize(
                Problem(self.curve, theta, guess, lax.stop_gradient(shift))
            )
            multiplier = found.multiplier + self.bias
        else:
            found = self.domain.maximize(self.problem(theta + shift, guess)._replace(rates=rates))
            multiplier = offset
        return self.if_convex(
            found._replace(offset=found.offset + self.bias, multiplier=multiplier)
        )

    def maximize(self, theta: jax.Array, guess: jax.Array | None = None) -> Solution:
        if not self.domain.takes_any_offset:
            return super().maximize(theta, guess)
        if guess is None:
            guess, shift = jnp.full_like(theta, jnp.nan), None
        else:
            shift = lax.stop_gradient(self)._shift_towards(guess, lax.stop_gradient(theta))
        return self.if_convex(self.domain.maximize(Problem(self.curve, theta, guess, shift)))

    def _shift_towards(self, guess: jax.Array, theta: jax.Array) -> jax.Array:
        """What the multipliers would add to `theta` if `guess` were its answer."""
        gap = self.dual(guess) - theta
        weights = jnp.where(jnp.isfinite(gap), self._mobility(guess), 0.0)
        # Small weights still tell how the multipliers of a nearly sparse plan hang together.
        weights += jnp.where(weights > 0, jnp.mean(weights, -1, keepdims=True) / 64, 0.0)
        shift = self.domain.ignored_part(jnp.where(weights > 0, gap, 0.0), weights)
        return jnp.where(self.somewhere(weights > 0), shift, jnp.nan)

    def _mobility(self, x: jax.Array) -> jax.Array:
        """How fast each entry follows its dual: 0 on a bound, as half precision would store it."""
        first, last = fill(self.curve.edges(x), x)
        lower, upper = fill(lifted(self.domain.bounds(), x), x)
        lower, upper = lower * (1 + jnp.sign(lower) / 128), upper * (1 - jnp.sign(upper) / 128)
        is_free = (jnp.maximum(first, lower) < x) & (x < jnp.minimum(last, upper))
        slope = self.curve.sensitivity(jnp.where(is_free, x, self.curve.interior(x)))
        return jnp.where(is_free & jnp.isfinite(slope), slope, 0.0)

    def along_domain(self, grad: jax.Array, x: jax.Array) -> jax.Array:
        if self.domain.is_product or not self.domain.is_flat:
            return grad
        part = self.domain.ignored_part(grad, self._mobility(x))
        return self.domain.on_present(grad - part, 0.0)

    @property
    def takes_entrywise_scales(self) -> bool:
        return self.domain.is_product or self.domain.is_flat

    def edited(self, params: jax.Array, point: jax.Array, tolerance: float) -> jax.Array:
        return ~(jnp.abs(params - point) <= tolerance * jnp.abs(point))

    def unflushed(self, params: jax.Array, point: jax.Array) -> jax.Array:
        if all(edge is None for edge in self.curve.edges(point)):
            return params
        # Other weights shrink too in `p / p.sum()`, but not when a weight is set to 0 on purpose.
        new, old = (jnp.abs(lax.stop_gradient(x)) for x in (params, point))
        is_lost = (new == 0) & (old > 0) & (old <= 2 * floats.tiny(old))
        has_shrunk = self.somewhere((new > 0) & (new < old))
        has_lost = seldom(self.somewhere(is_lost))
        return jnp.where(has_lost & has_shrunk & is_lost, point, params)

    def refreshed(
        self, x: jax.Array, fresh: jax.Array, kept: jax.Array, offset: jax.Array, rounding: float
    ) -> jax.Array:
        fixed, here, offset = lax.stop_gradient((self, x, offset))
        if all(edge is None for edge in fixed.curve.edges(x)):
            return fresh
        reach = rounding * reductions.largest(jnp.abs(here)) + 2 * floats.tiny(x)
        edges = fixed.curve.edges(x)
        low, high = (fixed.to_dual(clamp(here + by, *edges), offset) for by in (-reach, reach))
        # A weight on the least float hides any depth. Others differ little unless they are rounded.
        differs = jnp.abs(fresh - kept) > jnp.abs(fresh + offset) / 128
        is_least = (here != 0) & (jnp.abs(here) <= 2 * floats.tiny(x))
        return jnp.where((low <= kept) & (kept <= high) & (differs | is_least), kept, fresh)

    def dual_of_answer(self, theta: jax.Array, offset: jax.Array, point: jax.Array) -> jax.Array:
        if not (self.domain.has_multiplier or self.domain.is_product):
            return self.to_dual(point, offset)
        bounds = self.problem(theta, point).within(self.domain.bounds()).dual_bounds
        return clamp(theta, *(None if b is None else b + (self.bias - offset) for b in bounds))

    def hessian_product(self, x: jax.Array, dual: jax.Array, change: jax.Array) -> jax.Array:
        # Near an edge, `params + updates` may have rounded x far from where its dual says it is.
        fixed, here, dual = lax.stop_gradient((self, x, dual))
        slope = fixed.compliance(here, jnp.zeros_like(x, bool))[0]
        lower, upper = fill(fixed.curve.edges(x), x)
        room = jnp.minimum(here - lower, upper - here)
        agrees = jnp.abs(fixed.dual(here) + self.bias - dual) * slope <= 1e-3 * room
        trusted = (agrees & (room > floats.tiny(x) ** 0.5)) | (
            room > 1e-3 * reductions.largest(abs(here))
        )
        trusted |= jnp.isfinite(fixed.dual(here)) & (room == 0)
        own = self.compliance(x, ~trusted)[0]
        return floats.divide_or_zero(change, own)

    def soft_threshold(self, theta: jax.Array, offset: jax.Array, amount: jax.Array) -> jax.Array:
        """The dual point whose answer also pays `amount * sum(abs(x))`."""
        if self.domain.mass is not None:  # Entries have one sign, and their sum is fixed.
            return theta - amount if amount.shape[-1] > 1 else theta
        zero = self.to_dual(clamp(lift(0.0, theta), *self.curve.edges(theta)), offset)
        return clamp(zero + jnp.zeros_like(theta), theta - amount, theta + amount)
