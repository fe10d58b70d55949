"""The separable problem on matrices with given row and column sums, and its derivative."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.solvers.box import Problem, Solution, respond
from omdjax.solvers.continuation import search
from omdjax.solvers.failure import Failure, flag
from omdjax.solvers.floats import clamp
from omdjax.solvers.implicit import with_tangent
from omdjax.solvers.margins import column_sums, constants_with, row_sums
from omdjax.solvers.plans import Plans


def on_transport(problem: Problem, rows: jax.Array, columns: jax.Array) -> Solution:
    """Maximises over the flattened matrices with these sums, [..., n] and [..., m]."""
    flat, shape = problem.theta.shape, (rows.shape[-1], columns.shape[-1])

    def as_matrix(part: jax.Array) -> jax.Array:
        return part.reshape(*part.shape[:-1], *(shape if part.shape[-1] > 1 else (1, 1)))

    problem = jax.tree.map(as_matrix, problem)
    is_open = (rows[..., :, None] != 0) & (columns[..., None, :] != 0)
    plans = Plans(
        problem._replace(theta=jnp.where(is_open, problem.theta, -jnp.inf)),
        *(jnp.broadcast_to(sums, flat[:-1] + sums.shape[-1:]) for sums in (rows, columns)),
    )
    x, dual, _, miss = with_tangent(_tangent, plans, search(lax.stop_gradient(plans)))
    miss, dual = lax.stop_gradient(miss), clamp(dual, *problem.dual_bounds)
    failure = flag(jnp.isnan(miss), Failure.NO_SOLUTION, flag(miss > 1, Failure.NOT_CONVERGED))
    return Solution.unshifted(x.reshape(flat), dual.reshape(flat), failure)


def _tangent(plans: Plans, changes: Plans, answer: Any) -> Any:
    (x, dual, multipliers, miss), problem, change = answer, plans.problem, changes.problem
    if problem.rates is not None:
        change = change._replace(theta=change.theta + multipliers * change.rates)
    sensitivity, move = respond(problem, change, dual, x)
    lacking = changes.rows - row_sums(move), changes.columns - column_sums(move)
    shift = constants_with(problem.weigh(sensitivity), *lacking)
    push = problem.weigh(shift)
    return move + sensitivity * push, change.theta + push, shift, jnp.zeros_like(miss)
