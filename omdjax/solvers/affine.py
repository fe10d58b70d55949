"""The separable problem under linear equations: damped Newton on their multipliers."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.reductions import largest, total
from omdjax.solvers import equations
from omdjax.solvers.box import Problem, Solution, respond
from omdjax.solvers.failure import Failure, flag
from omdjax.solvers.floats import clamp, divide_or_zero, eps
from omdjax.solvers.flows import Flows
from omdjax.solvers.implicit import with_tangent

Matrix = equations.Matrix | Flows

_MOST_TRIALS = 600
_ON_PATH, _NEAR_PATH = 0.02, 0.3  # The drift from which to advance, and that an advance may cause.


def on_affine(problem: Problem, matrix: Matrix, target: jax.Array, search: Any = None) -> Solution:
    """Maximises over the points between the problem's bounds with `matrix @ x == target`."""
    inputs = problem, matrix, target
    answer = (search or follow_path)(*lax.stop_gradient(inputs))
    x, dual, _, miss = with_tangent(_tangent, inputs, answer)
    failure = flag(~(lax.stop_gradient(miss) <= 1), Failure.NOT_CONVERGED)
    return Solution.unshifted(x, clamp(dual, *problem.dual_bounds), failure)


class _Path(NamedTuple):
    """A dual point on its way from the guess to the answer.

    The problem itself moves from one that the guess solves to the one that is posed. That keeps
    each trial near the equations and inside the range of the mirror map.
    """

    x: jax.Array
    dual: jax.Array
    multipliers: jax.Array
    progress: jax.Array  # from 0 to 1
    advance: jax.Array  # the progress to try next
    damping: jax.Array  # of the next correction
    drift: jax.Array  # from the equations, relative to their terms
    miss: jax.Array  # the same in units of what the answer is allowed


def follow_path(problem: Problem, matrix: Matrix, target: jax.Array) -> Any:
    curve, theta, magnitudes = problem.curve, problem.theta, matrix.map(jnp.abs)
    guess = clamp(curve.start(problem.guess + jnp.zeros_like(theta)), problem.lower, problem.upper)
    start = curve.dual(guess)
    start = jnp.where(jnp.isfinite(start), start, curve.forward(curve.interior(theta)))
    start = jnp.where(jnp.isinf(theta), theta, start)

    def excess(x: jax.Array) -> jax.Array:
        return matrix.times(x) - target

    def size(x: jax.Array) -> jax.Array:
        return magnitudes.times(jnp.abs(x)) + jnp.abs(target)

    def relative(errors: jax.Array, sizes: jax.Array, floor: float) -> jax.Array:
        return largest(divide_or_zero(jnp.abs(errors), sizes + floor * largest(sizes)))

    def pull(multipliers: jax.Array) -> jax.Array:
        return problem.weigh(matrix.transposed_times(multipliers))

    def attempt(path: _Path) -> _Path:
        advances = (path.progress < 1) & (path.drift <= _ON_PATH)
        progress = jnp.minimum(path.progress + jnp.where(advances, path.advance, 0.0), 1.0)
        # Large costs make the multipliers grow in proportion. The dual is then formed afresh, so
        # that the rounding of earlier trials leaves no trace.
        growth = jnp.where(advances & (path.progress > 0), progress / path.progress, 1.0)
        posed = jnp.where(
            jnp.isinf(theta) | (progress == 1), theta, start + progress * (theta - start)
        )
        base = jnp.where(advances, posed - pull(growth * path.multipliers), path.dual)

        sensitivity, residual = problem.sensitivity(path.dual, path.x), excess(path.x)
        moved = sensitivity * jnp.where(jnp.isinf(base), 0.0, base - path.dual)
        step = matrix.solver(problem.weigh(sensitivity))(residual + matrix.times(moved))
        step *= jnp.where(advances, 1.0, path.damping)
        dual = base - pull(step)
        x = problem.point(dual, path.x)

        errors = excess(x)
        wobble = jnp.abs(x) + sensitivity * jnp.abs(jnp.where(jnp.isinf(dual), 0.0, dual))
        miss = relative(errors, size(wobble), eps(x) ** 0.5) / (8 * eps(x))
        drift = relative(errors, size(x), _ON_PATH)
        # The dual objective is concave along a correction: do not overshoot its maximum.
        ascends = total(step * errors) >= -0.5 * jnp.abs(total(step * residual))
        accepted = jnp.where(advances, drift <= _NEAR_PATH, ascends | (miss <= 1))
        accepted &= jnp.isfinite(total(x))
        factor = jnp.where(accepted, 4.0, 0.25) + 0 * total(jnp.where(advances, 0.0, step))
        advance = jnp.where(advances, jnp.minimum(factor * path.advance, 1.0), path.advance)
        damping = jnp.where(advances, 1.0, jnp.minimum(factor * path.damping, 1.0))
        stayed = path._replace(advance=advance, damping=damping)
        multipliers, miss = (
            growth * path.multipliers + step,
            jnp.where(progress == 1, miss, jnp.inf),
        )
        new = _Path(x, dual, multipliers, progress, advance, damping, drift, miss)
        return _where(is_active(path), _where(accepted, new, stayed), path)

    def is_active(path: _Path) -> jax.Array:
        return (path.miss > 1) & (path.advance > 0) & (path.damping > 0)

    x, one = problem.point(start, guess), jnp.ones_like(theta[..., :1])
    one = jnp.where(jnp.isnan(total(jnp.abs(theta))), jnp.nan, one)
    drift = relative(excess(x), size(x), _ON_PATH)
    first = _Path(x, start, jnp.zeros_like(excess(x)), 0 * one, one, one, drift, one * jnp.inf)
    _, path = lax.while_loop(
        lambda carry: (carry[0] < _MOST_TRIALS) & jnp.any(is_active(carry[1])),
        lambda carry: (carry[0] + 1, attempt(carry[1])),
        (jnp.int32(0), first),
    )
    return path.x, path.dual, path.multipliers, path.miss


def _where(mask: jax.Array, path: _Path, other: _Path) -> _Path:
    return jax.tree.map(lambda a, b: jnp.where(mask, a, b), path, other)


def _tangent(inputs: Any, changes: Any, answer: Any) -> Any:
    (problem, matrix, _), (change, matrix_change, target_change) = inputs, changes
    x, dual, multipliers, miss = answer
    _, pull = jax.jvp(
        lambda problem, matrix: problem.weigh(matrix.transposed_times(multipliers)),
        (problem, matrix),
        (change, matrix_change),
    )
    change = change._replace(theta=change.theta - pull)
    sensitivity, move = respond(problem, change, dual, x)
    excess = jax.jvp(type(matrix).times, (matrix, x), (matrix_change, move))[1] - target_change
    step = matrix.solver(problem.weigh(sensitivity))(excess)
    push = problem.weigh(matrix.transposed_times(step))
    return move - sensitivity * push, change.theta - push, step, jnp.zeros_like(miss)
