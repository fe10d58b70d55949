"""The separable problem under linear equations: damped Newton on their multipliers."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.solvers import floats
from omdjax.solvers.box import Problem, Solution, respond
from omdjax.solvers.equations import Matrix, gram_solver
from omdjax.solvers.failure import Failure, flag
from omdjax.solvers.floats import clamp, eps, everywhere, norm, total
from omdjax.solvers.implicit import implicit

_MOST_TRIALS = 600


def on_affine(problem: Problem, matrix: Matrix, target: jax.Array) -> Solution:
    """Maximises over the points between the problem's bounds with `matrix @ x == target`."""
    x, dual, _, miss = implicit(_search, _tangent, problem, matrix, target)
    failure = flag(~(lax.stop_gradient(miss) <= 1), Failure.NOT_CONVERGED)
    return Solution.unshifted(x, clamp(dual, *problem.dual_bounds), failure)


class _Path(NamedTuple):
    """A dual point on its way from the guess to the answer.

    Starting at the guess keeps every trial inside the range of the mirror map.
    """

    x: jax.Array
    dual: jax.Array
    owed: jax.Array  # The part of theta that `dual` has yet to take in.
    multipliers: jax.Array
    stride: jax.Array
    miss: jax.Array


def _search(problem: Problem, matrix: Matrix, target: jax.Array) -> Any:
    curve, magnitudes = problem.curve, matrix.map(jnp.abs)

    def excess(x: jax.Array) -> jax.Array:
        return matrix.times(x) - target

    def size(x: jax.Array) -> jax.Array:
        return magnitudes.times(jnp.abs(x)) + jnp.abs(target)

    def attempt(carry: tuple[jax.Array, _Path]) -> tuple[jax.Array, _Path]:
        count, path = carry
        sensitivity = problem.sensitivity(path.dual, path.x)
        residual = excess(path.x)
        arrived = everywhere(path.owed == 0)
        solve = gram_solver(matrix, problem.weigh(sensitivity))
        step = solve(residual + matrix.times(sensitivity * path.owed))
        direction = path.owed - problem.weigh(matrix.transposed_times(step))
        dual = path.dual + path.stride * direction
        x = problem.point(dual, path.x)
        # Once nothing is owed, the dual objective is concave along the step: do not overshoot.
        ascends = total(step * excess(x)) >= -0.5 * jnp.abs(total(step * residual))
        stays_near = norm(excess(x)) <= jnp.maximum(norm(residual), 0.25 * norm(size(path.x)))
        wobble = jnp.abs(x) + sensitivity * jnp.abs(jnp.where(jnp.isinf(dual), 0.0, dual))
        allowed = 8 * eps(x) * (size(wobble) + eps(x) ** 0.5 * floats.largest(size(x)))
        owed = jnp.where(arrived, 0.0, (1 - path.stride) * direction)
        miss = floats.largest(floats.divide_or_zero(jnp.abs(excess(x)), allowed))
        miss = jnp.where(everywhere(owed == 0), miss, jnp.inf)
        accepted = (jnp.where(arrived, ascends, stays_near) | (miss <= 1)) & jnp.isfinite(total(x))
        multipliers = path.multipliers + jnp.where(arrived, path.stride, 1.0) * step
        moved = _Path(x, dual, owed, multipliers, jnp.minimum(4 * path.stride, 1.0), miss)
        stayed = path._replace(stride=path.stride / 4 + 0 * total(step))
        new = jax.tree.map(lambda a, b: jnp.where(accepted, a, b), moved, stayed)
        return count + 1, jax.tree.map(lambda a, b: jnp.where(is_active(path), a, b), new, path)

    def is_active(path: _Path) -> jax.Array:
        return (path.miss > 1) & (path.stride > 0)

    theta = problem.theta
    guess = clamp(curve.start(problem.guess + jnp.zeros_like(theta)), problem.lower, problem.upper)
    dual = curve.dual(guess)
    dual = jnp.where(jnp.isfinite(dual), dual, curve.forward(curve.interior(theta)))
    dual = jnp.where(jnp.isinf(theta), theta, dual)
    owed = jnp.where(jnp.isinf(theta), 0.0, theta - dual)
    x = problem.point(dual, guess)
    one = jnp.ones_like(theta[..., :1])
    first = _Path(x, dual, owed, jnp.zeros_like(excess(x)), one, one * jnp.inf)
    _, path = lax.while_loop(
        lambda carry: (carry[0] < _MOST_TRIALS) & jnp.any(is_active(carry[1])),
        attempt,
        (jnp.int32(0), first),
    )
    return path.x, path.dual, path.multipliers, path.miss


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
    step = gram_solver(matrix, problem.weigh(sensitivity))(excess)
    push = problem.weigh(matrix.transposed_times(step))
    return move - sensitivity * push, change.theta - push, step, jnp.zeros_like(miss)
