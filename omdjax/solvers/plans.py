"""The moves towards a transport plan.

Every trial ends by solving the rows as simplices, so only the columns can be off. Their multipliers
move by solving them as simplices too, which always helps, or by a Newton step, which is quicker.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from omdjax.compiler.reductions import largest, total
from omdjax.records import Record
from omdjax.solvers.box import Problem, Solution
from omdjax.solvers.compensated import Sum
from omdjax.solvers.curves import fill
from omdjax.solvers.families import Logarithm
from omdjax.solvers.floats import binade, divide_or_zero, eps, power_of_two
from omdjax.solvers.margins import Coupling, column_scalings, column_sums, row_sums, spread
from omdjax.solvers.simplex import on_masked_simplex

Multipliers = tuple[jax.Array, jax.Array]

_FORCING = 0.03  # the part of its error that a Newton step may leave
_SOFT_DEPTH = 4  # log2 of a typical score, in units that change a weight by its own size


class Trial(NamedTuple):
    """A plan with the right row sums. Numbers for each plan are [..., 1]."""

    x: jax.Array
    dual: jax.Array  # the scores plus `u + v`, with the digits that this sum would lose
    u: jax.Array
    v: jax.Array
    excess: jax.Array  # of the column sums
    error: jax.Array  # the largest, relative to the column or to a tenth of a typical one
    miss: jax.Array  # the largest, in roundings; NaN if there is no answer


class Plans(Record):
    """A problem whose arrays have the shape of the plans, and its marginals."""

    problem: Problem
    rows: jax.Array
    columns: jax.Array

    def begun(self, hardness: jax.Array, multipliers: Multipliers, guess: jax.Array) -> Trial:
        """What a first trial starts from, for the scores times `hardness`."""
        # The terms are large, and cancel at the entries that matter. So `u + v` is kept exact.
        (u, v), weigh = multipliers, self.problem.weigh
        rounded, lost = Sum.zeros_like(u[..., None]).add(u[..., None]).add(v[..., None, :])
        dual = (hardness[..., None] * self.problem.theta + weigh(rounded)) + weigh(lost)
        unknown = jnp.full_like(hardness, jnp.inf)
        return Trial(guess + jnp.zeros_like(dual), dual, u, v, 0 * v, unknown, unknown)

    def tried(self, last: Trial, step: jax.Array, rounding: jax.Array) -> Trial:
        """The trial after a `step` of the columns' multipliers."""
        problem, columns = self.problem, self.columns
        dual = last.dual + problem.weigh(step[..., None, :])
        found = _lines_solved(problem._replace(theta=dual, guess=last.x), self.rows)
        x, dual = found.point, dual + problem.weigh(found.multiplier)
        excess = column_sums(x) - columns
        miss = largest(divide_or_zero(jnp.abs(excess), rounding))
        typical = jnp.mean(columns, -1, keepdims=True)
        error = largest(divide_or_zero(jnp.abs(excess), columns + typical / 10))
        has_failed = jnp.any(found.failure != 0, -2) | jnp.isnan(total(excess))
        u, v = last.u + found.multiplier[..., 0], last.v + step
        return Trial(x, dual, u, v, excess, error, jnp.where(has_failed, jnp.nan, miss))

    def rounding(self) -> jax.Array:
        """How far rounding moves each column's sum. A weight is known only as well as its dual."""
        curve, columns = self.problem.curve, self.columns[..., None, :]

        def wobble(count: int) -> jax.Array:
            x = curve.inside(jnp.minimum(columns / count, curve.interior(columns)))
            relative = jnp.mean(curve.sensitivity(x) * jnp.abs(curve.forward(x)) / x, axis=-2)
            return jnp.where(relative >= 0, relative, 0.0)

        relative = jnp.minimum(wobble(1), wobble(self.rows.shape[-1]))
        return 2 * eps(columns) * (relative * self.columns + 2 * self._scale())

    def column_step(self, last: Trial) -> jax.Array:
        curve = self.problem.curve
        if isinstance(curve, Logarithm) and self.problem.is_plain:
            return curve.forward(column_scalings(last.x, self.rows, self.columns))
        problem = self.problem._replace(theta=last.dual, guess=last.x)
        found = _lines_solved(jax.tree.map(jnp.matrix_transpose, problem), self.columns)
        return jnp.where(found.failure == 0, found.multiplier, jnp.nan)[..., 0]

    def newton_step(self, last: Trial, damping: jax.Array) -> jax.Array:
        """Each entry resists the step by how soon it would carry the mass that is misplaced.

        Slopes alone would ignore the entries that are about to get weight, and overshoot them.
        """
        curve, scale = self.problem.curve, self._scale()
        misplaced = jnp.mean(jnp.abs(last.excess), -1, keepdims=True)
        flow = jnp.minimum(jnp.minimum(misplaced, self.rows)[..., None], self.columns[..., None, :])
        flow = curve.inside(jnp.minimum(flow, curve.interior(flow)))
        way = jnp.maximum(curve.forward(flow) - last.dual, 0.0) + flow / curve.sensitivity(flow)
        resistance = jnp.where(way > 0, damping[..., None] * flow / way, 0.0)
        coupling = Coupling.of(self.problem.weigh(self._slopes(last.x) + resistance))
        error = largest(divide_or_zero(jnp.abs(last.excess), scale))
        left = jnp.minimum(error, 1.0) * jnp.minimum(_FORCING, jnp.sqrt(error))
        most_steps = 100 + min(last.x.shape[-2:])
        return coupling.solve(-last.excess, jnp.maximum(left, eps(left)) * scale, most_steps)

    def cold_start(self) -> tuple[Multipliers, jax.Array]:
        """Multipliers that put each line's best score at 0, and a hardness that is easy there."""
        problem = self.problem
        scores = problem.theta if problem.rates is None else problem.theta / problem.rates
        u = -_finite(largest(scores)[..., 0])
        v = -_finite(jnp.max(scores + u[..., None], axis=-2))
        even = jnp.mean(self.rows, -1, keepdims=True)[..., None] / v.shape[-1]
        even = problem.curve.inside(jnp.minimum(even, problem.curve.interior(even)))
        depths = (scores + spread(u, v)) * problem.weigh(problem.curve.sensitivity(even)) / even
        # A mean of logarithms, since scores of -1e9 often stand for forbidden pairs.
        counts = jnp.isfinite(depths)
        logs = jnp.where(counts, binade(1 + jnp.abs(depths)).astype(u.dtype) + 0.5, 0.0)
        depth = divide_or_zero(total(row_sums(logs)), total(row_sums(counts.astype(u.dtype))))
        return (u, v), power_of_two(-jnp.clip(jnp.ceil(depth - _SOFT_DEPTH), 0, 100), u)

    def _scale(self) -> jax.Array:
        """What a column's error is relative to. By a wall, a row's rounding moves every weight."""
        return self.columns + (0.0 if self.problem.lower is None else largest(self.rows) / 2)

    def _slopes(self, x: jax.Array) -> jax.Array:
        lower, upper = fill((self.problem.lower, self.problem.upper), x)
        slopes = self.problem.curve.sensitivity(x)
        return jnp.where((lower < x) & (x < upper) & (x > 0) & jnp.isfinite(slopes), slopes, 0.0)


def _lines_solved(problem: Problem, sums: jax.Array) -> Solution:
    """Solves each line on the last axis. An empty one keeps its multiplier."""
    mass = sums[..., None]
    found = on_masked_simplex(problem._replace(shift=0 * mass), mass, mass != 0)
    return found._replace(multiplier=jnp.where(mass == 0, 0.0, found.multiplier))


def _finite(x: jax.Array) -> jax.Array:
    return jnp.where(jnp.isfinite(x), x, 0.0)
