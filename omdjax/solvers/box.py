"""The separable problem between bounds, on which the other domains build."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.reductions import extremes
from omdjax.solvers import floats
from omdjax.solvers.curves import Bounds, Curve, fill, lifted
from omdjax.solvers.failure import Failure, flag
from omdjax.solvers.families import Family
from omdjax.solvers.floats import clamp
from omdjax.solvers.groups import WHOLE, Groups
from omdjax.solvers.implicit import with_derivative_of, with_tangent

_IN_CACHE = 2**16  # entries


class Problem(NamedTuple):
    """Maximise `<theta, x> - R(x)` between bounds. Arrays have the rank of `theta`.

    Attributes:
        curve: The gradient of R.
        theta: The dual point, [..., n].
        guess: A point near the answer, [..., n].
        shift: A guess of what the multipliers add to `theta`, [..., 1] or [..., n]. It is NaN for
            a point that has none, and None if there is no guess of any kind.
        rates: Per-coordinate rates, which divide each term of the objective.
        lower: The bound below, None if nothing can bind.
        upper: The bound above, None if nothing can bind.
        dual_bounds: The curve at those bounds, which `within` sets.
        groups: The entries that share one sum.
    """

    curve: Curve
    theta: jax.Array
    guess: jax.Array
    shift: jax.Array | None
    rates: jax.Array | None = None
    lower: jax.Array | None = None
    upper: jax.Array | None = None
    dual_bounds: Bounds = (None, None)
    groups: Groups = WHOLE

    @property
    def is_plain(self) -> bool:
        """Whether no bound can bind, and there is one rate."""
        return self.lower is None and self.upper is None and self.rates is None

    @property
    def ceiling(self) -> jax.Array | None:
        """The upper bound, or else the edge that weights approach."""
        return self.curve.edges(self.theta)[1] if self.upper is None else self.upper

    def within(self, bounds: Bounds) -> "Problem":
        """The problem between `bounds` too, cut down to the support."""
        bounds = lifted(bounds, self.theta)
        lower = self.lower if bounds[0] is None else clamp(bounds[0], self.lower, None)
        upper = self.upper if bounds[1] is None else clamp(bounds[1], None, self.upper)
        (first, last), (left, right) = self.curve.edges(self.theta), self.curve.walls(self.theta)
        lower = left if lower is None else clamp(lower, first, None)
        upper = right if upper is None else clamp(upper, None, last)
        least, most = (None if end is None else self.curve.dual(end) for end in (lower, upper))
        return self._replace(lower=lower, upper=upper, dual_bounds=(least, most))

    def nonnegative(self, cap: jax.Array | None = None) -> "Problem":
        """The problem between 0 and `cap`. A barrier at 0 needs no bound there."""
        is_barrier = isinstance(self.curve, Family) and self.curve.is_barrier
        return self.within((None if is_barrier else floats.lift(0.0, self.theta), cap))

    def pinned(self, theta: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Which coordinates `theta` presses on the lower bound, and which on the upper."""
        lower, upper = fill(self.dual_bounds, theta)
        return (theta < lower) | (theta == -jnp.inf), (theta > upper) | (theta == jnp.inf)

    def point(self, theta: jax.Array, guess: jax.Array) -> jax.Array:
        """The maximiser for `theta`. Not differentiable."""
        if self.curve.has_closed_form:
            return clamp(self.curve.inverse(theta, guess, theta), self.lower, self.upper)
        low, high = self.pinned(theta)
        return self.pin(self.curve.inverse(theta, guess, low | high), low, high)

    def pin(self, x: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
        edges = fill(self.curve.edges(x), x)
        lower = edges[0] if self.lower is None else self.lower
        upper = edges[1] if self.upper is None else self.upper
        return jnp.where(low, lower, jnp.where(high, upper, clamp(x, self.lower, self.upper)))

    def sensitivity(self, theta: jax.Array, x: jax.Array) -> jax.Array:
        """How fast each coordinate of the maximiser `x` follows its entry of `theta`."""
        fixed = lax.stop_gradient((self, theta, x))
        free = _is_free(*fixed)
        inside = with_derivative_of(x, self.curve.inside(x))
        slope = self.curve.sensitivity(jnp.where(free, inside, self.curve.interior(x)))
        return jnp.where(free, slope, 0.0)

    def weigh(self, x: jax.Array) -> jax.Array:
        """`x` times the per-coordinate rates, if any."""
        return x if self.rates is None else x * self.rates


class Solution(NamedTuple):
    """The maximiser and its dual point.

    Attributes:
        point: The maximiser.
        dual: The gradient of the potential there, less `offset`. It keeps what `point` loses
            to underflow.
        offset: One number for each point, which keeps `dual` small.
        multiplier: The offset that goes with the given `theta`, before any bound is applied.
        failure: A `Failure` code for each point.
        held: The coordinates that a bound holds back.
    """

    point: jax.Array
    dual: jax.Array
    offset: jax.Array
    multiplier: jax.Array
    failure: jax.Array
    held: jax.Array

    def where(self, mask: jax.Array, other: "Solution") -> "Solution":
        """This solution for the points in `mask`, which is [..., 1], and `other` for the rest."""
        return jax.tree.map(lambda own, rest: jnp.where(mask, own, rest), self, other)

    @classmethod
    def unshifted(
        cls, point: jax.Array, dual: jax.Array, failure: jax.Array, held: jax.Array | bool = False
    ) -> "Solution":
        zero = jnp.zeros_like(failure, jnp.finfo(point.dtype).dtype)
        return cls(point, dual, zero, zero, failure, jnp.zeros_like(point, bool) | held)


def _is_free(problem: Problem, theta: jax.Array, x: jax.Array) -> jax.Array:
    """Coordinates that are not held by a bound, a kink of the potential, or underflow."""
    curve = problem.curve
    low, high = problem.pinned(theta)
    slope = curve.sensitivity(curve.inside(x))
    free = ~(low | high) & jnp.isfinite(slope) & (slope > 0)
    if not curve.is_smooth:
        gap = jnp.maximum(64 * floats.eps(x) * jnp.abs(x), floats.tiny(x))
        jump = curve.forward(x + gap) - curve.forward(x - gap)
        free &= ~(jump > 8 * gap / slope + 64 * floats.eps(x) * jnp.abs(theta))
    return free


def respond(problem: Problem, change: Problem, theta: jax.Array, x: jax.Array) -> Any:
    """The maximiser's sensitivity at `theta`, and how `change` moves it at fixed multipliers."""
    sensitivity = problem.sensitivity(theta, x)
    free = sensitivity > 0
    curve = problem.curve
    inside = jnp.where(free, with_derivative_of(x, curve.inside(x)), curve.interior(x))
    _, bent = jax.jvp(lambda curve: curve.forward(inside), (curve,), (change.curve,))
    move = sensitivity * jnp.where(free, change.theta - bent, 0.0)
    low, high = lax.stop_gradient(problem).pinned(lax.stop_gradient(theta))
    for pressed, bound_change in ((low, change.lower), (high, change.upper)):
        if bound_change is not None:
            move = jnp.where(pressed, bound_change, move)
    return sensitivity, move


def maximize(problem: Problem) -> jax.Array:
    """The maximiser between the problem's bounds, infinite where there is none."""
    fixed = lax.stop_gradient(problem)
    return with_tangent(_tangent, problem, fixed.point(fixed.theta, fixed.guess))


def _tangent(problem: Problem, change: Problem, x: jax.Array) -> jax.Array:
    return respond(problem, change, problem.theta, x)[1]


def on_box(problem: Problem) -> Solution:
    x = maximize(problem)
    failed = ~_is_finite(problem, x)
    if problem.lower is not None and problem.upper is not None:
        failed |= ~floats.everywhere(problem.lower <= problem.upper)
    dual = clamp(problem.theta, *problem.dual_bounds)
    return Solution.unshifted(x, dual, flag(failed, Failure.NO_SOLUTION), dual != problem.theta)


def _is_finite(problem: Problem, x: jax.Array) -> jax.Array:
    """Whether each point is. If its extremes can tell, `x` need not be stored first."""
    bounds = [bound for bound in (problem.lower, problem.upper) if bound is not None]
    is_alike = problem.curve.has_closed_form and all(bound.shape[-1] == 1 for bound in bounds)
    if not is_alike or x.size <= _IN_CACHE:
        return floats.all_finite(x)
    low, high = (lax.stop_gradient(problem).point(end, end) for end in extremes(problem.theta))
    return jnp.isfinite(low) & jnp.isfinite(high)
