"""Steps on a point and the multiplier of its sum together, for a curve with no closed form."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from omdjax.compiler.branching import iterate
from omdjax.solvers.box import Problem
from omdjax.solvers.floats import clamp, eps, tiny
from omdjax.solvers.shifts import (
    Answer,
    Bracket,
    above_floor,
    floor_of,
    limiter,
    most_quick_steps,
    narrow,
    newton_step,
    rounding_of_sum,
)


class _Estimate(NamedTuple):
    passes: jax.Array
    x: jax.Array  # A weight that is pinned keeps its last free place, in case it comes back.
    shift: jax.Array
    step: jax.Array  # the last of `shift`
    bracket: Bracket | None
    is_settled: jax.Array


def joint_newton(
    problem: Problem, mass: jax.Array, start: jax.Array, bracket: Bracket | None
) -> Answer:
    """The point, the multiplier, and whether they have settled: quick, but they may not."""
    curve, groups, limit = problem.curve, problem.groups, limiter(problem, mass)
    floor, ceiling = floor_of(problem), problem.ceiling
    most = 2 * above_floor(problem, mass) + jnp.max(floor, -1, keepdims=True)

    def improve(old: _Estimate) -> _Estimate:
        shift, bracket = old.shift, old.bracket
        theta, last = problem.theta + problem.weigh(shift), curve.start(old.x)
        low, high = problem.pinned(theta)
        pinned, forecast = low | high, curve.forecast(theta, last)
        x = problem.pin(clamp(forecast.point, None, most), low, high)
        sensitivity = jnp.where(pinned, 0.0, forecast.sensitivity)
        # Near a wall, the rounding of the dual is more than a small weight's own.
        noise = 4 * eps(x) * jnp.abs(jnp.where(pinned, 0.0, theta)) * sensitivity + 1024 * tiny(x)
        sensitivity = problem.weigh(sensitivity)

        current, slope = groups.totals(x, sensitivity)
        proposal = limit(shift + newton_step(current, mass, slope, 0.0))
        if bracket is not None and ceiling is not None:
            doubt = jnp.where(forecast.is_reached, jnp.abs(x - last), ceiling - floor)
            doubt = groups.total(jnp.where(pinned, 0.0, doubt))
            bracket, proposal = _guarded(old, bracket, current - mass, doubt, proposal)
        close = jnp.abs(current - mass) <= 4 * rounding_of_sum(problem, mass)
        step = jnp.where(close, 0.0, proposal - shift)

        # The step moves the point to first order, which is the last correction once it is short.
        move, room = sensitivity * jnp.where(close, 0.0, (mass - current) / slope), curve.room(x)
        short = jnp.abs(move) <= (eps(x) ** 0.5 if curve.is_smooth else 8 * eps(x)) * room + noise
        low_after, high_after = problem.pinned(theta + problem.weigh(step))
        steady = (low == low_after) & (high == high_after)
        is_exact = curve.is_settled(last, x) | (jnp.abs(x - last) <= noise)
        settled = groups.everywhere((is_exact | pinned) & short & steady)
        if ceiling is None:  # A spike's weight must take up the whole sum at once.
            move = jnp.maximum(move, -room / 2)
        else:
            move = jnp.where(settled, move, clamp(sensitivity * step, -room / 2, room / 2))
        x = clamp(x + move, problem.lower, problem.upper)
        x = jnp.where(old.is_settled | (pinned & ~settled), old.x, x)
        shift = jnp.where(old.is_settled, shift, shift + step)
        return _Estimate(old.passes + 1, x, shift, step, bracket, old.is_settled | settled)

    def is_open(estimate: _Estimate) -> jax.Array:
        return (estimate.passes < most_quick_steps(problem)) & ~estimate.is_settled

    x = problem.guess + jnp.zeros_like(problem.theta)
    first = _Estimate(jnp.int32(0), x, start, 0 * start, bracket, jnp.zeros_like(start, bool))
    found = iterate(improve, is_open, first, usual=5)
    return found.x, found.shift, found.is_settled


def _guarded(
    old: _Estimate, bracket: Bracket, excess: jax.Array, doubt: jax.Array, proposal: jax.Array
) -> tuple[Bracket, jax.Array]:
    """The bracket and the next multiplier, when the `excess` may be off by `doubt`.

    While its sign is not sure, a step that looks wrong waits for the point to improve.
    """
    is_sure = doubt < jnp.abs(excess)
    narrower, inside = narrow(bracket, old.shift, excess, proposal)
    turns_back = (proposal - old.shift) * old.step < -old.step * old.step / 2
    goes_on = is_sure | ((inside == proposal) & ~turns_back)
    bracket = jax.tree.map(lambda new, old: jnp.where(is_sure, new, old), narrower, bracket)
    return bracket, jnp.where(goes_on, inside, old.shift)
