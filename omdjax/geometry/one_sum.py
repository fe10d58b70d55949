"""Route 2 for `outer(sum of terms)`: one more unknown, the slope of `outer`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.domains import Simplex, Unconstrained
from omdjax.domains.base import pytree
from omdjax.geometry.separable import Coordinatewise
from omdjax.potentials.potential import each_point
from omdjax.solvers import floats
from omdjax.solvers.box import Solution
from omdjax.solvers.failure import Failure, flag
from omdjax.solvers.floats import divide, eps, largest, lift, total
from omdjax.solvers.roots import Probe, find_root, implicit_root


@pytree
class OneSum(Coordinatewise):
    def _sum(self, x: jax.Array) -> jax.Array:
        parts, captured = self.potential.structure, self.potential.captured
        value = each_point(lambda x: parts.inner(captured, x), x)[..., None]
        # At a zero entry the terms' own derivative may be NaN, so differentiate beside it.
        nudged = floats.with_derivative_of(
            x, self.curve.inside(jnp.where(x == 0, floats.tiny(x), x))
        )
        beside = each_point(lambda x: parts.inner(captured, x), nudged)[..., None]
        return floats.with_derivative_of(
            beside, lax.stop_gradient(jnp.where(jnp.isnan(value), beside, value))
        )

    def _outer(self, s: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The outer function and its slope, which at 0 is the limit from above."""
        outer: Any = self.potential.structure.outer

        def evaluate(s: jax.Array) -> Any:
            return each_point(jax.value_and_grad(lambda s: outer(self.potential.captured, s)), s, 0)

        limit = lax.stop_gradient(evaluate(lift(floats.tiny(s) ** 0.9, s)))
        singular = (s == 0) & ~jnp.isfinite(lax.stop_gradient(evaluate(lift(0.0, s))[1]))
        value, slope = evaluate(jnp.where(singular, 0.5, s))
        return jnp.where(singular, limit[0], value), jnp.where(singular, limit[1], slope)

    def _unit(self, x: jax.Array) -> jax.Array:
        size = largest(jnp.abs(x))
        return jnp.where(size == 0, 1.0, size)

    def dual(self, x: jax.Array) -> jax.Array:
        gain, degree = lift(1.0, x), self.potential.degree
        if degree is not None:
            x, gain = x / self._unit(x), self._unit(x) ** degree
        value, slope = self._outer(self._sum(x))
        slope = jnp.where(jnp.isnan(value), jnp.nan, slope)
        return gain * slope * (self.curve.dual(x) + self.curve.bias)

    def compliance(self, x: jax.Array, held: jax.Array) -> tuple[jax.Array, jax.Array]:
        return super().compliance(x, held)[0], divide(lift(1.0, x), self._outer(self._sum(x))[1])

    def signature(self, like: jax.Array) -> jax.Array:
        n = self.potential.trace.point.size
        probe = self.curve.interior(lift(jnp.zeros(n), like), 0.3 / n) + lift(jnp.zeros(n), like)
        return super().signature(like) + jnp.nan_to_num(jnp.mean(jnp.abs(self.dual(probe))))

    def inside(self, x: jax.Array) -> jax.Array:
        """Pulls a point back from the rim of a barrier, onto which it may have rounded."""
        if self.potential.degree is not None:
            return x
        fixed = lax.stop_gradient(self)
        outside = ~jnp.isfinite(
            fixed._outer(fixed._sum(lax.stop_gradient(x) * (1 + 4 * eps(x))))[0]
        )
        return x * jnp.where(outside, 1 - 16 * eps(x), 1.0).astype(x.dtype)

    def solve(
        self, theta: jax.Array, offset: jax.Array, guess: jax.Array, rates: jax.Array | None = None
    ) -> Solution:
        theta, degree = theta + offset, self.potential.degree
        if degree is None or not isinstance(self.domain, Unconstrained):
            found = self._solve(theta, guess)
        else:
            unit = self._unit(theta)
            found = self._solve(theta / unit, guess / self._unit(guess))
            point = found.point * unit ** (1 / degree)
            failure = flag(~floats.all_finite(point), Failure.NO_SOLUTION, found.failure)
            found = found._replace(point=point, dual=theta, failure=failure)
        return found._replace(multiplier=found.multiplier + offset)

    def _is_flat(self, like: jax.Array) -> jax.Array:
        """Whether the terms are multiples of abs(x), as in the l_p barrier at p = 1."""
        low, high = (self.curve.forward(lift(x, like)) for x in (0.25, 0.5))
        return floats.everywhere(low == high) & isinstance(self.domain, Unconstrained)

    def _trial(
        self, theta: jax.Array, guess: jax.Array, unknown: jax.Array
    ) -> tuple[Solution, Any]:
        """The point for one value of the unknown, and a residual that rises with the unknown.

        The unknown is the outer slope. For flat terms the slope is known and the point lies on
        the coordinates of largest `abs(theta)`, so there it is the point's l1 norm.
        """
        flat = self._is_flat(theta)
        slope = jnp.where(flat, 1.0, unknown)
        scaled = divide(jnp.where(flat, 0.0, theta), slope) - self.curve.bias
        found = self.solve_terms(self.problem(scaled, guess))
        ratios = divide(theta, jnp.where(flat, self.curve.forward(lift(0.5, theta)), 1.0))
        needed = jnp.max(jnp.abs(ratios), axis=-1, keepdims=True)
        signs = jnp.where(jnp.abs(ratios) == needed, jnp.sign(theta), 0.0)
        point = jnp.where(flat, unknown * signs / jnp.maximum(total(abs(signs)), 1.0), found.point)
        s, reference = self._sum(point), lax.stop_gradient(self._sum(guess))
        value, actual = self._outer(s)
        # Beyond a pole the formula may be finite again, but it no longer rises with the sum.
        falls = (s > reference) & (value < self._outer(reference)[0] - 1e-3 * (1 + jnp.abs(value)))
        ratio = divide(jnp.where(flat, needed, slope), actual)
        ratio = jnp.where(jnp.isnan(ratio) | (falls & (ratio > 0)), -1.0, ratio)
        found = found._replace(
            point=point,
            dual=jnp.where(flat, theta, slope * found.dual),
            offset=jnp.where(flat, 0.0, slope * (found.offset + self.curve.bias)),
            multiplier=slope
            * (found.multiplier + self.curve.bias)
            * float(isinstance(self.domain, Simplex)),
        )
        return found, jnp.where(flat, 1 - ratio, ratio - 1)

    def _solve(self, theta: jax.Array, guess: jax.Array) -> Solution:
        guess = lax.stop_gradient(jnp.where(jnp.isfinite(guess), guess, 0.0))
        fixed, fixed_theta = lax.stop_gradient((self, theta))
        flat = fixed._is_flat(theta)

        def probe(unknown: jax.Array) -> Probe:
            miss, slope = jax.jvp(
                lambda u: fixed._trial(fixed_theta, guess, u)[1], (unknown,), (unknown,)
            )
            # Far above the root the ratio is a power of the unknown, so step in logarithms.
            logarithmic = jnp.exp(-jnp.log1p(miss) * (1 + miss) / slope)
            factor = jnp.where((miss > -0.5) & ~flat, logarithmic, 1 - miss / slope)
            settled = (jnp.abs(factor - 1) <= 4 * eps(miss)) & (slope > 0) & (abs(miss) < 0.5)
            return Probe(miss, unknown * factor, settled)

        start = fixed._outer(fixed._sum(guess))[1]
        start = jnp.where((start > 1e-10) & (start < 1e10) & ~flat, start, 0.5)
        zero = jnp.zeros_like(start)
        rests = flat & (fixed._trial(fixed_theta, guess, jnp.where(flat, zero, 1.0))[1] >= 0)
        root = find_root(probe, start, 0.0, skip=rests)
        unknown = jnp.where(root.settled, root.value, jnp.where(flat, root.low, root.high))
        unknown = implicit_root(
            lambda u: jnp.where(rests, u, self._trial(theta, guess, u)[1]),
            jnp.where(rests, 0.0, unknown),
        )
        found, _ = self._trial(theta, guess, unknown)
        s = lax.stop_gradient(self._sum(found.point))
        underflows = (jnp.abs(s) < floats.tiny(s) ** 0.8) & (
            largest(abs(found.point)) > eps(s) ** 2
        )
        lost = ~jnp.isfinite(root.value + s) | (root.value == 0) | underflows
        if isinstance(self.domain, Unconstrained) and not any(
            e is not None for e in self.curve.walls(theta)
        ):
            found = found._replace(dual=theta, offset=zero)
        return found._replace(failure=flag(lost, Failure.NO_SOLUTION, found.failure))
