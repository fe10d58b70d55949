"""What `minimize` returns, and why it may have no answer."""

from typing import Any, NamedTuple

import jax
import numpy as np

from omdjax.solvers.failure import explain


class Minimum(NamedTuple):
    """The result of `minimize`.

    Attributes:
        point: The answer, in the structure of the start.
        value: The objective there, with its l1 penalty.
        gap: On a bounded domain the Frank-Wolfe gap, which a convex objective's `value` exceeds
            its minimum by at most. Elsewhere a residual, in the same units.
        steps: How many steps were tried. Each takes one gradient.
        converged: Whether `gap` is within the tolerance.
    """

    point: Any
    value: jax.Array
    gap: jax.Array
    steps: jax.Array
    converged: jax.Array


class NotConverged(ValueError, RuntimeError):
    """`minimize` or `games.solve` has no certified answer.

    Attributes:
        result: The `Minimum` or `Solution` that it reached, from which another call can start.
    """

    result: Any


class Verdict(NamedTuple):
    """A result, with what an error message needs."""

    found: Minimum
    is_final: jax.Array
    tolerance: jax.Array
    rounding: jax.Array  # of the gap
    has_begun: jax.Array
    runs_away: jax.Array
    failure: jax.Array

    def cause(self, starts_on_edge: bool) -> str:
        found = self.found
        if not self.has_begun and self.failure:
            return f"The start cannot be brought into the domain: {explain(int(self.failure))}."
        if not self.has_begun:
            return (
                "The objective or its gradient is NaN or infinite at the start. Check its data, or"
                " start at a point of the domain where it is finite and smooth."
            )
        if self.runs_away:
            return (
                "The problem is unbounded: the objective keeps falling as the point runs away."
                " Check its sign, or add a penalty or a bounded domain."
            )
        if starts_on_edge:
            remedy = (
                "The start lies on the edge of the potential's support, as a weight of 0 does under"
                " entropy, and no step can leave it. Start inside"
            )
        elif found.gap < 64 * self.rounding and found.gap.dtype != np.float64:
            remedy = "That is as close as float32 resolves. Loosen `tolerance`, or enable float64"
        else:
            remedy = (
                "Raise `max_steps` or `tolerance`. The objective must have no kink (for an l1 term"
                " use l1=), and attain its minimum"
            )
        return (
            f"The solve did not converge in max_steps={found.steps}: the gap is {found.gap:.3g},"
            f" and the tolerance {self.tolerance:.3g}. {remedy}."
        )
