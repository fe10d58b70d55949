"""The separable problem with a fixed sum: one multiplier for each point."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.reductions import largest, least, total
from omdjax.solvers.box import Problem, Solution, respond
from omdjax.solvers.failure import Failure, flag
from omdjax.solvers.floats import clamp, divide_or_zero
from omdjax.solvers.implicit import with_tangent
from omdjax.solvers.multiplier import Answer, above_floor, find_multiplier, floor_of


def on_simplex(problem: Problem, mass: jax.Array) -> Solution:
    """Maximises over the points between the problem's bounds that sum to `mass`."""
    pivot = lax.stop_gradient(_pivot(*lax.stop_gradient((problem, mass))))
    theta = problem.theta - problem.weigh(pivot)
    problem = problem._replace(theta=theta, shift=problem.shift + pivot)
    answer = find_multiplier(*lax.stop_gradient((problem, mass)))
    x, multiplier, miss = with_tangent(_tangent, (problem, mass), answer)
    failure = flag(~(lax.stop_gradient(miss) <= 1), Failure.NO_SOLUTION)
    lower, upper = problem.dual_bounds
    if problem.rates is not None:
        dual = clamp(theta + problem.weigh(multiplier), lower, upper)
        return Solution.unshifted(x, dual, failure)
    lower, upper = (None if bound is None else bound - multiplier for bound in (lower, upper))
    dual = clamp(theta, lower, upper)
    return Solution(x, dual, multiplier, multiplier - pivot, failure, dual != theta)


def marginal(score: jax.Array, room: jax.Array, spare: jax.Array, within: Any) -> jax.Array:
    """The score at which `spare` runs out, if the highest scores take their `room` first.

    It may be off by `within`. The highest score, or else 0, is returned if that is near enough.
    """

    def runs_out(among: jax.Array) -> jax.Array:
        return total(jnp.where(among, room, 0.0)) > spare

    def is_wide(low: jax.Array, high: jax.Array) -> jax.Array:
        return (low < high) & (high - low > within)

    def halve(ends: Any) -> Any:
        """Each end is a score, so every pass drops at least one, and half of the range."""
        low, high = ends
        middle = low / 2 + high / 2
        middle = jnp.where((low <= middle) & (middle < high), middle, low)
        next_above = least(jnp.where(score > middle, score, high))
        next_below = largest(jnp.where(score <= middle, score, low))
        full, wide = runs_out(score > middle), is_wide(low, high)
        return jnp.where(wide & full, next_above, low), jnp.where(wide & ~full, next_below, high)

    top = largest(jnp.where(jnp.isfinite(score), score, -jnp.inf))
    bottom = least(jnp.where(jnp.isfinite(score), score, jnp.inf))
    near_top = runs_out(score >= top - within)
    near_zero = runs_out(score >= -within) & ~runs_out(score > within)
    high = jnp.where(near_zero & ~near_top, 0.0, top)
    first = jnp.where(near_top | near_zero, high, bottom), high
    return lax.while_loop(lambda ends: jnp.any(is_wide(*ends)), halve, first)[1]


def _pivot(problem: Problem, mass: jax.Array) -> jax.Array:
    """A shift that brings the coordinates that decide the multiplier close to zero."""
    score, n = problem.theta, problem.theta.shape[-1]
    is_alike = problem.curve.is_uniform and problem.rates is None
    if is_alike and problem.upper is None:  # Where this is not finite, there is no answer.
        return largest(score)
    if not is_alike:
        even = problem.curve.inside(clamp(mass / n, problem.lower, problem.upper))
        score = score - problem.curve.forward(even)
        score = score if problem.rates is None else score / problem.rates
        score = jnp.where(jnp.isfinite(score), score, -jnp.inf)
    pivot = largest(score)
    if problem.upper is not None:
        floor = floor_of(problem)
        pivot = marginal(score, problem.upper - floor, above_floor(mass, floor, n), 4.0)
    return jnp.where(jnp.isfinite(pivot), pivot, 0.0)


def _tangent(inputs: Any, changes: Any, answer: Answer) -> Answer:
    (problem, _), (change, mass_change), (x, multiplier, miss) = inputs, changes, answer
    if problem.rates is not None:
        change = change._replace(theta=change.theta + multiplier * change.rates)
    sensitivity, move = respond(problem, change, problem.theta + problem.weigh(multiplier), x)
    sensitivity = problem.weigh(sensitivity)
    excess = jnp.sum(move, axis=-1, keepdims=True) - mass_change
    shift = divide_or_zero(-excess, total(sensitivity))
    return move + sensitivity * shift, shift, jnp.zeros_like(miss)
