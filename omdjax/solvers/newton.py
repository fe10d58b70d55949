"""Steps on the multiplier of a fixed sum, for a curve whose inverse is exact."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from omdjax.compiler.branching import iterate
from omdjax.compiler.fusion import stored_on_cpu
from omdjax.solvers import floats
from omdjax.solvers.box import Problem
from omdjax.solvers.curves import fill
from omdjax.solvers.families import Family
from omdjax.solvers.floats import clamp, eps
from omdjax.solvers.shifts import (
    Answer,
    Bracket,
    limiter,
    most_quick_steps,
    narrow,
    newton_step,
    rounding_of_sum,
)

_LONG = 128  # entries of a point, from which on a third sum saves more passes than it costs


class Reading(NamedTuple):
    """What one multiplier gives."""

    excess: jax.Array  # of the point's sum over the mass
    step: jax.Array  # of the multiplier
    is_last: jax.Array  # whether that step reaches the answer
    point: jax.Array | None = None
    sum_below: jax.Array | None = None  # that of the point cut off at a ceiling


def reader(
    problem: Problem, mass: jax.Array, guess: jax.Array, ceiling: jax.Array | None = None
) -> Callable[..., Reading]:
    """Newton's step on the multiplier, between any bounds."""
    curve = problem.curve
    exponent = curve.exponent if isinstance(curve, Family) else 0.0
    tolerance = 4 * rounding_of_sum(problem, mass)

    def read(theta: jax.Array, shift: jax.Array) -> Reading:
        x = problem.point(theta, guess)
        lower, upper = fill((problem.lower, problem.upper), x)
        sensitivity = curve.sensitivity(x)
        sensitivity = jnp.where((lower < x) & (x < upper) & (sensitivity > 0), sensitivity, 0.0)
        cut = [] if ceiling is None else [clamp(x, None, ceiling)]
        current, slope, *sum_below = problem.groups.totals(x, problem.weigh(sensitivity), *cut)
        excess = current - mass
        # Bounds that hold every weight may miss the mass by their own rounding.
        is_close = jnp.abs(excess) <= jnp.where(slope > 0, tolerance, 16 * tolerance)
        step = jnp.where(is_close, 0.0, newton_step(current, mass, slope, exponent))
        if exponent == 1 and problem.upper is None:  # A step down a convex sum cannot overshoot.
            is_close |= (excess > 0) & (excess <= 16 * tolerance)
        return Reading(excess, step, is_close, x, *sum_below)

    return read


def _power_reader(problem: Problem, mass: jax.Array, curve: Family) -> Callable[..., Reading]:
    """The same where nothing binds, so that a step which barely moves a weight needs no check."""
    p, size, totals = curve.exponent, problem.theta.shape[-1], problem.groups.totals
    is_bent = p <= -0.1 and size > _LONG

    def read(theta: jax.Array, shift: jax.Array) -> Reading:
        x = curve.backward(theta)
        slopes = curve.slope(theta, x)
        idle: Any = 0.0
        reach: Any = 4 * eps(x) ** 0.5
        if is_bent:
            # Small weights hardly move. The bend of the sum tells how much of it is idle.
            bends = jnp.where(x > 0, slopes * (slopes / x), 0.0)
            current, slope, bend = totals(x, slopes, bends)
            idle = current - slope * (slope / bend)
            is_resolved = jnp.isfinite(bend) & (bend > size * floats.tiny(x) / eps(x))
            reach = jnp.where(is_resolved & (idle <= 0.9 * mass), 2 * eps(x) ** (1 / 3), reach)
            idle = jnp.where(is_resolved, jnp.minimum(idle, 0.9 * mass), 0.0)
        else:
            current, slope = totals(x, slopes)
        step = newton_step(current - idle, mass - idle, slope, p)
        top = curve.backward(shift)
        move = jnp.abs(step) * curve.slope(shift, top) * (1 + abs(p))
        is_close = (move <= reach * top) & (jnp.abs(current - mass) <= mass / 64)
        return Reading(current - mass, step, is_close)

    return read


def _saturating_reader(problem: Problem, mass: jax.Array, curve: Family) -> Callable[..., Reading]:
    """The same for a map that is logarithmic towards both edges of its support."""

    def read(theta: jax.Array, shift: jax.Array) -> Reading:
        x = stored_on_cpu(curve.backward(theta))
        current, slope = problem.groups.totals(x, curve.sensitivity(x))
        is_close = jnp.abs(current - mass) <= 4 * eps(x) * mass
        step = newton_step(current, mass, slope, 0.0)
        is_short = jnp.abs(step) <= 2 * eps(x) ** 0.5 * curve.scale
        return Reading(
            current - mass, jnp.where(is_close & ~is_short, 0.0, step), is_close | is_short
        )

    return read


def newton(problem: Problem, mass: jax.Array, start: jax.Array, bracket: Bracket | None) -> Answer:
    """The point, the multiplier, and whether they have settled: quick, but they may not."""
    curve, size = problem.curve, problem.theta.shape[-1]
    rest: jax.Array | None = 0 * start
    read, usual = reader(problem, mass, problem.guess), 6
    if isinstance(curve, Family) and problem.is_plain:
        if problem.ceiling is None:
            read, rest, usual = _power_reader(problem, mass, curve), None, 2 if size <= _LONG else 3
        else:
            read = _saturating_reader(problem, mass, curve)
    if bracket is None and isinstance(curve, Family) and curve.exponent >= 1:  # Steps could cycle.
        bracket = start - jnp.inf, start + jnp.inf
    limit = limiter(problem, mass)

    def dual(shift: jax.Array, rest: jax.Array | None) -> jax.Array:
        """Near a bound the sum needs more digits than one float has, and `rest` holds those."""
        theta = problem.theta + problem.weigh(shift)
        return theta if rest is None else theta + problem.weigh(rest)

    def improve(carry: Any) -> Any:
        count, (shift, rest), bracket, was_settled = carry
        excess, step, settled, *_ = read(dual(shift, rest), shift)
        step = step if rest is None else step + rest
        proposal = aim = shift + step
        if bracket is not None:
            bracket, proposal = narrow(bracket, shift, excess, limit(aim))
            proposal = jnp.where(settled, aim, proposal)
        else:
            proposal = limit(aim)
        left = None if rest is None else jnp.where(proposal == aim, step - (aim - shift), 0.0)
        both = jax.tree.map(
            lambda old, new: jnp.where(was_settled, old, new), (shift, rest), (proposal, left)
        )
        return count + 1, both, bracket, was_settled | settled

    def is_unsettled(carry: Any) -> jax.Array:
        return (carry[0] < most_quick_steps(problem)) & ~carry[-1]

    none_settled = start < -jnp.inf  # As a constant, this would take a kernel of its own.
    first = jnp.int32(0), (start, rest), bracket, none_settled
    _, (shift, rest), _, settled = iterate(improve, is_unsettled, first, usual=usual)
    return problem.point(dual(shift, rest), problem.guess), shift, settled
