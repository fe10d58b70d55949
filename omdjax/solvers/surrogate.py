"""A first guess for a curve with no closed form: the answer for the power law that it resembles.

The law is fitted at one point, so a pass costs a fraction of one over the curve's own formula. For
a power or a logarithm with traced parameters it is the curve, and only a check remains.
"""

from typing import Any

import jax
import jax.numpy as jnp

from omdjax.compiler.branching import iterate
from omdjax.compiler.fusion import stored_on_cpu
from omdjax.solvers.box import Problem
from omdjax.solvers.floats import clamp, eps
from omdjax.solvers.shifts import (
    Bracket,
    above_floor,
    floor_of,
    limiter,
    most_quick_steps,
    narrow,
    newton_step,
)


def guessed(
    problem: Problem, mass: jax.Array, start: jax.Array, bracket: Bracket | None
) -> tuple[jax.Array, jax.Array]:
    """A point, which is NaN where the law has none, and its multiplier."""
    curve, limit, theta = problem.curve, limiter(problem, mass), problem.theta
    floor, (lower, upper) = floor_of(problem), curve.edges(theta)
    anchor = floor + above_floor(problem, mass) / 2
    if upper is not None and lower is not None:
        anchor = jnp.where(jnp.isinf(upper - lower), anchor, (lower + upper) / 2)
    law = curve.law_at(curve.inside(anchor))
    exponent = jnp.where(jnp.abs(law.exponent) > 64 * eps(mass), law.exponent, eps(mass) ** 2)

    def weights(shift: jax.Array) -> tuple[jax.Array, jax.Array]:
        rise = exponent * ((theta + problem.weigh(shift) - law.value) * law.compliance)
        ratio = jnp.exp(jnp.minimum(jnp.log1p(clamp(rise, -1.0, None)) / exponent, 40.0))
        ratio = stored_on_cpu(ratio)
        crowding = 1 / (1 - law.depth + law.depth * ratio)
        x = law.edge + law.reach * (ratio * crowding)
        slope = law.unit * law.compliance * (ratio * crowding) * crowding / (1 + rise)
        bounded = clamp(x, problem.lower, problem.upper)
        return bounded, jnp.where((bounded == x) & (rise > -1), slope, 0.0)

    def improve(carry: Any) -> Any:
        count, shift, bracket, was_close = carry
        x, slopes = weights(shift)
        current, slope = problem.groups.totals(x, problem.weigh(slopes))
        proposal = limit(shift + newton_step(current, mass, slope, 0.0))
        bracket, proposal = narrow(bracket, shift, current - mass, proposal)
        is_close = ~(jnp.abs(current - mass) > eps(mass) ** 0.5 * jnp.minimum(mass, 1.0))
        shift = jnp.where(was_close | ~jnp.isfinite(proposal), shift, proposal)
        return count + 1, shift, bracket, was_close | is_close

    def is_open(carry: Any) -> jax.Array:
        return (carry[0] < most_quick_steps(problem) // 2) & ~carry[-1]

    first = (
        jnp.int32(0),
        start,
        bracket or (start - jnp.inf, start + jnp.inf),
        jnp.zeros_like(start, bool),
    )
    shift = iterate(improve, is_open, first, usual=3)[1]
    x, slopes = weights(shift)
    return jnp.where((slopes > 0) | (jnp.abs(exponent) < 0.01), x, jnp.nan), shift
