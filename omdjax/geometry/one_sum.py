"""Route 2 for `outer(sum of terms)`: one more unknown, the slope of `outer`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.branching import only_if
from omdjax.compiler.reductions import largest, total
from omdjax.geometry.separable import Coordinatewise
from omdjax.potentials.potential import each_point
from omdjax.records import pytree
from omdjax.solvers import floats
from omdjax.solvers.box import Solution
from omdjax.solvers.failure import Failure, flag
from omdjax.solvers.families import SignedPower
from omdjax.solvers.floats import divide, eps, lift
from omdjax.solvers.implicit import implicit_root, with_derivative_of
from omdjax.solvers.roots import Probe, find_root


@pytree
class OneSum(Coordinatewise):
    def _sum(self, x: jax.Array) -> jax.Array:
        parts, captured = self.potential.structure, self.potential.captured
        value = each_point(lambda x: parts.inner(captured, x), x)[..., None]
        # At a zero entry the terms' own derivative may be NaN, so differentiate beside it.
        nudged = with_derivative_of(x, self.curve.inside(jnp.where(x == 0, floats.tiny(x), x)))
        beside = each_point(lambda x: parts.inner(captured, x), nudged)[..., None]
        return with_derivative_of(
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
        return jnp.where(floats.is_zero(size), 1.0, size)

    def dual(self, x: jax.Array) -> jax.Array:
        gain, degree = lift(1.0, x), self.potential.degree
        if degree is not None:
            x, gain = x / self._unit(x), self._unit(x) ** degree
        value, slope = self._outer(self._sum(x))
        slope = jnp.where(jnp.isnan(value), jnp.nan, slope)
        return gain * slope * (self.curve.dual(x) + self.curve.bias)

    def compliance(self, x: jax.Array, held: jax.Array) -> tuple[jax.Array, jax.Array]:
        return super().compliance(x, held)[0], divide(lift(1.0, x), self._outer(self._sum(x))[1])

    def probe(self, like: jax.Array) -> jax.Array:
        n = self.potential.trace.point.size
        probe = self.curve.interior(lift(jnp.zeros(n), like), 0.3 / n) + lift(jnp.zeros(n), like)
        return super().probe(like) + jnp.nan_to_num(jnp.mean(jnp.abs(self.dual(probe))))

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
        theta, curve = theta + offset, self.curve
        guess = lax.stop_gradient(jnp.where(jnp.isfinite(guess), guess, 0.0))
        is_free = self.domain.is_whole_space and not jax.tree.leaves(curve.walls(theta))
        if is_free and isinstance(curve, SignedPower) and curve.bias == 0:
            found = self._along_ray(theta, guess, curve.exponent)
        elif is_free and not curve.is_smooth:
            # A traced exponent may turn out to be 1, which leaves the terms with no inverse.
            flat = floats.everywhere(
                curve.forward(lift(0.25, theta)) == curve.forward(lift(0.5, theta))
            )
            ray = self._along_ray(theta, guess, 0.0, skip=~flat)
            nested = self._nested(jnp.where(flat, 0.0, theta), guess)
            found = ray.where(flat, nested)
        else:
            found = self._nested(theta, guess)
        if is_free:
            found = found._replace(dual=theta, offset=jnp.zeros_like(offset))
        return found._replace(multiplier=found.multiplier + offset)

    def _ratio(self, slope: jax.Array, s: jax.Array, inside: jax.Array) -> jax.Array:
        """`slope` over the outer slope at `s`; negative past the pole above the sum `inside`."""
        value, actual = self._outer(s)
        # There the formula may be finite again, but it no longer rises with the sum.
        falls = (s > inside) & (value < self._outer(inside)[0] - 1e-3 * (1 + jnp.abs(value)))
        ratio = divide(slope, actual)
        return jnp.where(jnp.isnan(ratio) | (falls & (ratio > 0)), -1.0, ratio)

    def _along_ray(
        self, theta: jax.Array, guess: jax.Array, p: float, skip: jax.Array | bool = False
    ) -> Solution:
        """For terms whose gradient is a power p: theta fixes the direction, up to one length."""
        scale = jnp.abs(self.curve.forward(lift(1.0, theta)))
        if p == 0:  # The limit from above: the largest entries share the length equally.
            size = jnp.max(jnp.abs(theta), axis=-1, keepdims=True)
            signs = jnp.where(jnp.abs(theta) == size, jnp.sign(theta), 0.0)
            direction = signs / jnp.maximum(total(jnp.abs(signs)), 1.0)
        else:
            size = self._unit(theta)
            direction = SignedPower(exponent=p).backward(theta / size)
        at_origin = self._sum(jnp.zeros_like(theta[(slice(1),) * (theta.ndim - 1)]))
        rise = self._sum(direction) - at_origin

        def residual(geometry: OneSum, terms: Any, length: jax.Array) -> jax.Array:
            slope, at_origin, rise = terms
            power = floats.power(length, p)
            return 1 - geometry._ratio(
                divide(slope, power), at_origin + rise * power * length, at_origin
            )

        terms = size / scale, at_origin, rise
        if (degree := self.potential.degree) is not None:
            slope = self._outer(jnp.where(rise == 0, 1.0, rise))[1]  # Any serves at the origin.
            length = divide(terms[0], slope) ** (1 / degree)
        else:
            start = jnp.where(largest(jnp.abs(guess)) > 0, largest(jnp.abs(guess)), 0.1)
            rests = (residual(self, terms, jnp.zeros_like(size)) >= 0) & (p == 0)
            length = _root(residual, self, terms, start, rests | skip, is_length=True)
        point = length * direction
        return Solution.unshifted(
            point, theta, flag(~floats.all_finite(point + theta), Failure.NO_SOLUTION)
        )

    def _scaled(self, theta: jax.Array, guess: jax.Array, slope: jax.Array) -> Solution:
        problem = self.problem(divide(theta, slope) - self.curve.bias, guess)
        return self.if_convex(self.domain.maximize(problem))

    def _nested(self, theta: jax.Array, guess: jax.Array) -> Solution:
        """Finds the outer slope, with a separable solve for each trial of it."""
        inside = lax.stop_gradient(self)._sum(guess)

        def residual(geometry: OneSum, theta: jax.Array, slope: jax.Array) -> jax.Array:
            s = geometry._sum(geometry._scaled(theta, guess, slope).point)
            return geometry._ratio(slope, s, inside) - 1

        start = lax.stop_gradient(self)._outer(inside)[1]
        start = jnp.where((start > 1e-10) & (start < 1e10), start, 1.0)
        # At theta = 0 the point is the same for every slope, and it gives the slope instead.
        is_zero = floats.everywhere(theta == 0)
        slope = _root(
            residual, self, jnp.where(is_zero, 1e-3, theta), start, is_zero, is_length=False
        )
        fixed = lax.stop_gradient(self)

        def slope_at_zero(one: jax.Array) -> jax.Array:
            return fixed._outer(fixed._sum(fixed._scaled(0 * one * guess, guess, one).point))[1]

        at_zero = only_if(is_zero, slope_at_zero, jnp.ones_like(start))
        slope = jnp.where(is_zero, jnp.clip(at_zero, 1e-15, 1e15), slope)
        found = self._scaled(theta, guess, slope)
        s = lax.stop_gradient(self._sum(found.point))
        underflows = (abs(s) < floats.tiny(s) ** 0.8) & (largest(abs(found.point)) > eps(s) ** 2)
        lost = ~jnp.isfinite(slope + s) | underflows
        offset, multiplier = (slope * (part + self.curve.bias) for part in found[2:4])
        return found._replace(
            dual=slope * found.dual,
            offset=offset,
            multiplier=multiplier if self.domain.has_multiplier else jnp.zeros_like(offset),
            failure=flag(lost, Failure.NO_SOLUTION, found.failure),
        )


def _root(
    residual: Callable[[OneSum, Any, jax.Array], jax.Array],
    geometry: OneSum,
    data: Any,
    start: jax.Array,
    is_zero: jax.Array,
    is_length: bool,
) -> jax.Array:
    """The differentiable positive root of a rising residual, which is a ratio's distance from 1."""
    fixed = lax.stop_gradient((geometry, data))
    sign = -1 if is_length else 1

    def probe(unknown: jax.Array) -> Probe:
        miss, slope = jax.jvp(lambda u: residual(*fixed, u), (unknown,), (unknown,))
        # Away from a pole the ratio is nearly a power of the unknown, so step in logarithms.
        ratio = 1 + sign * miss
        logarithmic = jnp.exp(-sign * jnp.log(ratio) * ratio / slope)
        factor = jnp.where(ratio > 0.5, logarithmic, 1 - miss / slope)
        settled = (jnp.abs(factor - 1) <= 4 * eps(miss)) & (slope > 0) & (abs(miss) < 0.5)
        return Probe(miss, unknown * factor, settled)

    root = find_root(probe, start, 0.0, skip=is_zero)
    # If the search ends between two floats, take the one that is inside the pole.
    value = jnp.where(root.settled, root.value, root.low if is_length else root.high)
    value = jnp.where(jnp.isfinite(root.value) & ((root.value > 0) | is_length), value, jnp.nan)
    rests = is_zero | (value == 0)

    def condition(unknown: jax.Array) -> jax.Array:
        return jnp.where(rests, unknown, residual(geometry, data, jnp.where(rests, start, unknown)))

    return implicit_root(condition, jnp.where(rests, 0.0, value))
