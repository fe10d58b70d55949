"""Finds the multiplier of a fixed sum: by quick steps first, and with safeguards if those fail."""

from typing import cast

import jax
import jax.numpy as jnp

from omdjax.compiler.branching import only_if
from omdjax.solvers.box import Problem
from omdjax.solvers.families import Logarithm
from omdjax.solvers.floats import clamp, divide_or_zero
from omdjax.solvers.joint import joint_newton
from omdjax.solvers.newton import newton, reader
from omdjax.solvers.roots import Probe, find_root
from omdjax.solvers.shifts import (
    Answer,
    above_floor,
    first_shift,
    floor_of,
    limiter,
    rounding_of_sum,
)
from omdjax.solvers.surrogate import guessed


def find_multiplier(problem: Problem, mass: jax.Array) -> Answer:
    """The point, the multiplier, and the miss of the sum in units of what is allowed."""
    curve = problem.curve
    if isinstance(curve, Logarithm) and problem.is_plain:
        weights = curve.backward(problem.theta)
        factor = mass / problem.groups.total(weights)
        return weights * factor, curve.forward(factor), 0 * factor
    start, bracket = first_shift(problem, mass)
    if problem.shift is None and not curve.has_closed_form:
        guess, start = guessed(problem, mass, start, bracket)
        problem = problem._replace(guess=guess)
    quickly = newton if curve.has_closed_form else joint_newton
    x, shift, settled = quickly(problem, mass, start, bracket)

    def finish(quick: Answer) -> Answer:
        x, shift, _ = quick
        safe = _search(problem, mass, jnp.where(jnp.isfinite(shift), shift, start), x, settled)
        return jax.tree.map(lambda old, new: jnp.where(settled, old, new), quick, safe)

    return only_if(~settled, finish, (x, shift, jnp.zeros_like(shift)))


def _search(
    problem: Problem, mass: jax.Array, start: jax.Array, guess: jax.Array, skip: jax.Array
) -> Answer:
    """The safeguarded search. Where the sum jumps between two floats, it blends their points."""
    most, total = above_floor(problem, mass) + floor_of(problem), problem.groups.total
    read, limit = reader(problem, mass, guess, most), limiter(problem, mass)
    is_cheap = problem.curve.has_closed_form  # Then the search holds sums in place of points.

    def probe(shift: jax.Array) -> Probe:
        excess, step, is_last, x, sum_below = read(problem.theta + problem.weigh(shift), shift)
        kept = sum_below if is_cheap else clamp(cast(jax.Array, x), None, most)
        return Probe(excess, limit(shift + step), is_last & (step == 0), kept)

    def point_at(end: jax.Array) -> jax.Array:
        shift = jnp.where(root.settled | jnp.isinf(end), root.value, end)
        return clamp(problem.point(problem.theta + problem.weigh(shift), guess), None, most)

    root = find_root(probe, start, skip=skip, byproduct=start if is_cheap else guess)
    below, above = root.byproducts
    low, high = (point_at(root.low), point_at(root.high)) if is_cheap else (below, above)
    share = jnp.clip(divide_or_zero(mass - total(below), total(above - below)), 0.0, 1.0)
    x = low + share * (high - low)
    miss = jnp.abs(total(x) - mass) / (64 * rounding_of_sum(problem, mass))
    return x, root.value, jnp.where(root.settled, 0 * miss, miss + 0 * root.value)
