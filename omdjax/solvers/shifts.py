"""Where the multiplier of a fixed sum can lie, and how to step towards it."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from omdjax.solvers import floats
from omdjax.solvers.box import Problem
from omdjax.solvers.curves import fill
from omdjax.solvers.floats import clamp, divide_or_zero, eps

Answer = tuple[jax.Array, jax.Array, jax.Array]
Bracket = tuple[jax.Array, jax.Array]


def floor_of(problem: Problem) -> jax.Array:
    edge = fill(problem.curve.edges(problem.theta), problem.theta)[0]
    return edge if problem.lower is None else problem.lower


def above_floor(problem: Problem, mass: jax.Array) -> jax.Array:
    """What is left of the mass when every entry has its floor."""
    return mass - problem.groups.total_of_bound(floor_of(problem), problem.theta)


def rounding_of_sum(problem: Problem, mass: jax.Array) -> jax.Array:
    """One rounding of the sum of magnitudes, which a negative floor makes larger than the mass."""
    if problem.lower is None:
        return eps(mass) * mass
    debt = problem.groups.total_of_bound(jnp.maximum(-problem.lower, 0.0), problem.theta)
    return eps(mass) * (jnp.abs(mass) + debt)


def limiter(problem: Problem, mass: jax.Array) -> Callable[[jax.Array], jax.Array]:
    """Clips multipliers to where no coordinate exceeds the mass, clear of a barrier's pole."""
    curve, theta, groups = problem.curve, problem.theta, problem.groups
    if problem.ceiling is not None:
        return lambda shift: shift
    if curve.is_uniform and problem.rates is None:
        n = groups.size(theta)
        lower = 0.0 if problem.lower is None else jnp.min(problem.lower, -1, keepdims=True)
        most = curve.forward(mass - (n - 1) * jnp.minimum(lower, 0.0))
        least = curve.forward(mass / n)
        if problem.lower is not None:
            highest = jnp.max(problem.lower, -1, keepdims=True)
            least = jnp.where(highest <= mass / n, least, -jnp.inf)
        return lambda shift: clamp(shift, least, most)
    room = curve.forward(above_floor(problem, mass) + floor_of(problem)) - theta
    room = room if problem.rates is None else room / problem.rates
    most = groups.least(jnp.where(jnp.isnan(room), jnp.inf, room))
    return lambda shift: clamp(shift, None, most)


def first_shift(problem: Problem, mass: jax.Array) -> tuple[jax.Array, Bracket | None]:
    """Where to start, and under a ceiling, bounds on the multiplier."""
    groups, theta = problem.groups, problem.theta
    # As a constant, an unknown shift would take a GPU kernel for each array that starts from it.
    shift = jnp.nan * theta[..., :1] if problem.shift is None else problem.shift
    shift += 0 * mass + groups.zeros(theta)
    if problem.ceiling is None:
        return limiter(problem, mass)(jnp.where(jnp.isfinite(shift), shift, 0.0)), None
    # One end puts all weights below those of a feasible point, and the other all above them.
    floor, spare = floor_of(problem), above_floor(problem, mass)
    room = jnp.minimum(problem.ceiling - floor, spare)
    is_present = theta > -jnp.inf
    share = jnp.minimum(divide_or_zero(spare, groups.total(jnp.where(is_present, room, 0.0))), 1.0)
    gaps = problem.curve.forward(problem.curve.inside(floor + room * share)) - theta
    gaps = gaps if problem.rates is None else gaps / problem.rates
    low, high = groups.least(gaps), groups.largest(jnp.where(is_present, gaps, -jnp.inf))
    cold = low + (high - low) * 0.7 * jnp.sqrt(share)  # About right for bell-shaped scores.
    start = jnp.where(jnp.isfinite(shift), shift, jnp.where(jnp.isfinite(cold), cold, 0.0))
    return clamp(start, low, high), (low, high)


def most_quick_steps(problem: Problem) -> int:
    """Under a ceiling, scores that are far apart make the sum a staircase, which is bisected."""
    return 16 if problem.ceiling is None else 40


def narrow(
    bracket: Bracket, shift: jax.Array, residual: jax.Array, proposal: jax.Array
) -> tuple[Bracket, jax.Array]:
    """The bracket after a trial of `shift`, and its middle in place of a proposal outside it."""
    low = jnp.where(residual > 0, bracket[0], shift)
    high = jnp.where(residual > 0, shift, bracket[1])
    is_inside = ((low < proposal) & (proposal < high)) | (proposal == shift)
    return (low, high), jnp.where(is_inside, proposal, (low + high) / 2)


def newton_step(current: jax.Array, mass: jax.Array, slope: jax.Array, p: float) -> jax.Array:
    """Newton's step on the p-th power of the sum, which is nearly linear in the multiplier."""
    ratio = current / mass
    near = eps(mass) ** 0.5
    if p == 1:  # The sum is linear between bounds, but far off it grows as more of them let go.
        p, near = 0.0, 0.25
    gain = -jnp.log(ratio) if abs(p) < 0.1 else (floats.power(ratio, -p) - 1) / p
    bent = (ratio > 0) & (jnp.abs(ratio - 1) > near)
    return jnp.where(bent, gain * current, mass - current) / slope
