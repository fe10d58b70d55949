"""The separable problem with a fixed sum: one multiplier for each point."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.branching import iterate
from omdjax.solvers.box import Problem, Solution, respond
from omdjax.solvers.curves import fill
from omdjax.solvers.failure import Failure, flag
from omdjax.solvers.floats import clamp, divide_or_zero
from omdjax.solvers.groups import Groups
from omdjax.solvers.implicit import with_tangent
from omdjax.solvers.multiplier import find_multiplier
from omdjax.solvers.shifts import Answer, above_floor, floor_of


def on_simplex(problem: Problem, mass: jax.Array) -> Solution:
    """Maximises over the points between the problem's bounds whose groups each sum to `mass`."""
    pivot = lax.stop_gradient(_pivot(*lax.stop_gradient((problem, mass))))
    theta = problem.theta - problem.weigh(pivot)
    shift = None if problem.shift is None else problem.shift + pivot
    problem = problem._replace(theta=theta, shift=shift)
    answer = find_multiplier(*lax.stop_gradient((problem, mass)))
    x, multiplier, miss = with_tangent(_tangent, (problem, mass), answer)
    failure = flag(~(lax.stop_gradient(miss) <= 1), Failure.NO_SOLUTION)
    lower, upper = problem.dual_bounds
    if problem.rates is not None:
        dual = clamp(theta + problem.weigh(multiplier), lower, upper)
        return Solution.unshifted(x, dual, failure)._replace(multiplier=multiplier - pivot)
    lower, upper = (None if bound is None else bound - multiplier for bound in (lower, upper))
    dual = clamp(theta, lower, upper)
    return Solution(x, dual, multiplier, multiplier - pivot, failure, dual != theta)


def on_masked_simplex(problem: Problem, mass: jax.Array, mask: jax.Array) -> Solution:
    """The same with zeros outside `mask`. A group with no entry in it is all zeros."""
    groups, theta, floor = problem.groups, problem.theta, floor_of(problem)
    is_empty = ~groups.somewhere(mask)
    # An empty group solves an easy problem in place of none.
    easy = lax.stop_gradient(clamp(problem.curve.interior(theta), problem.lower, problem.upper))
    mass = jnp.where(is_empty, groups.total_of_bound(easy, theta), mass)
    theta = jnp.where(mask, theta, jnp.where(is_empty, 0.0, -jnp.inf))
    found = on_simplex(problem._replace(theta=theta), mass)
    least = fill(problem.dual_bounds, theta)[0] - found.offset
    # Zero may lie outside the support.
    failure = flag(groups.somewhere(~mask & (floor != 0)), Failure.NO_SOLUTION, found.failure)
    return found._replace(
        point=jnp.where(mask, found.point, 0.0),
        dual=jnp.where(mask, found.dual, least),
        failure=failure,
        held=found.held | ~mask,
    )


def marginal(
    groups: Groups, score: jax.Array, room: jax.Array, spare: jax.Array, within: Any
) -> jax.Array:
    """The score at which `spare` runs out, if the highest scores take their `room` first.

    It may be off by `within`. The highest score, or else 0, is returned if that is near enough.
    """

    def run_out(*among: jax.Array) -> list[jax.Array]:
        rooms = groups.totals(*(jnp.where(some, room, 0.0) for some in among))
        return [taken > spare for taken in rooms]

    def is_wide(ends: Any) -> jax.Array:
        low, high = ends
        return (low < high) & (high - low > within)

    def halve(ends: Any) -> Any:
        """Each end becomes a score, so every pass drops at least one, and half of the range."""
        low, high = ends
        middle = low / 2 + high / 2
        middle = jnp.where((low <= middle) & (middle < high), middle, low)
        next_above = groups.least(jnp.where(score > middle, score, high))
        next_below = groups.largest(jnp.where(score <= middle, score, low))
        (is_full,), wide = run_out(score > middle), is_wide(ends)
        is_full |= low == -jnp.inf  # The first pass finds the least finite score.
        return jnp.where(wide & is_full, next_above, low), jnp.where(
            wide & ~is_full, next_below, high
        )

    top = groups.largest(jnp.where(jnp.isfinite(score), score, -jnp.inf))
    near_top, below, above = run_out(score >= top - within, score >= -within, score > within)
    near_zero = below & ~above
    high = jnp.where(near_zero & ~near_top, 0.0, top)
    first = jnp.where(near_top | near_zero, high, -jnp.inf), high
    return iterate(halve, is_wide, first, usual=3)[1]


def _pivot(problem: Problem, mass: jax.Array) -> jax.Array:
    """A shift that brings the coordinates that decide the multiplier close to zero."""
    score, groups, ceiling = problem.theta, problem.groups, problem.ceiling
    is_alike = problem.curve.is_uniform and problem.rates is None
    if is_alike and ceiling is None:  # Where this is not finite, there is no answer.
        return groups.largest(score)
    if not is_alike:
        even = problem.curve.inside(clamp(mass / groups.size(score), problem.lower, problem.upper))
        score = score - problem.curve.forward(even)
        score = score if problem.rates is None else score / problem.rates
        score = jnp.where(jnp.isfinite(score), score, -jnp.inf)
    pivot = groups.largest(score)
    if ceiling is not None:
        # The dual of a warm solve is kept, and would gather the rounding of every step.
        within = 32.0 if problem.shift is None else 4.0
        room = ceiling - floor_of(problem)
        pivot = marginal(groups, score, room, above_floor(problem, mass), within)
    return jnp.where(jnp.isfinite(pivot), pivot, 0.0)


def _tangent(inputs: Any, changes: Any, answer: Answer) -> Answer:
    (problem, _), (change, mass_change), (x, multiplier, miss) = inputs, changes, answer
    if problem.rates is not None:
        change = change._replace(theta=change.theta + multiplier * change.rates)
    sensitivity, move = respond(problem, change, problem.theta + problem.weigh(multiplier), x)
    sensitivity = problem.weigh(sensitivity)
    excess = problem.groups.total_of_change(move) - mass_change
    shift = divide_or_zero(-excess, problem.groups.total(sensitivity))
    return move + sensitivity * shift, shift, jnp.zeros_like(miss)
