"""Implicit derivatives of an answer, as the fixed point of a projected gradient step.

    x = land(x - rate * weights * grad(x))

The projection tells which entries or eigenvalues lie on a face, and knows how the domain moves.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jax.scipy.sparse.linalg import cg

from omdjax.minimization.problem import Leaves, Problem
from omdjax.minimization.regions import length
from omdjax.minimization.rims import barrier, may_have_rim, rim_pressure
from omdjax.minimization.tolerance import scatter
from omdjax.records import Record
from omdjax.solvers import floats
from omdjax.solvers.implicit import with_tangent

Linear = Callable[[jax.Array], jax.Array]

_MOST_ITERATIONS = 20_000


def differentiable(problem: Problem, point: Leaves, value: jax.Array) -> tuple[Leaves, jax.Array]:
    """An answer and its value, with their derivatives in all that `problem` holds."""
    point = with_tangent(_point_tangent, problem, point)
    return point, with_tangent(_value_tangent, (problem, point), value)


class _Step(Record):
    """The step's constants, which change no derivative, only how well it is computed.

    Attributes:
        rates: For each leaf, about the inverse of the curvature.
        weights: For each entry, 1 unless its curvature is far higher; None for matrices.
        pressures: How hard each point presses on its barrier's rim; None where there is none.
    """

    rates: Leaves
    weights: list[Any]
    pressures: list[Any]

    @classmethod
    def at(cls, problem: Problem, point: Leaves) -> "_Step":
        problem, point = lax.stop_gradient((problem, point))
        grads, curve = jax.linearize(lambda x: problem.value_and_grad(x)[1], point)
        signs = [jnp.where(scatter(x.real) < -0.5, -1, 1).astype(x.dtype) for x in point]
        sizes = [jnp.where((x == 0).all(), 1, x) for x in point]
        bends = problem.relevant(_finite(curve(jax.tree.map(jnp.multiply, signs, sizes))))
        rates, weights, pressures = [], [], []
        for setting, region, x, size, grad, bend, stiffness in zip(
            *(problem.settings, problem.regions, point, sizes),
            *(problem.relevant(grads), bends, curve(signs)),
            strict=True,
        ):
            # Entries that have left the support may have any gradient, which must not count.
            force = length(bend) + length(grad * size) / jnp.abs(size).max()
            force = jnp.maximum(force, float(jnp.finfo(x.dtype).eps) ** 0.5 * length(grad))
            rate = length(size) / jnp.where(force > floats.tiny(x) ** 0.5, force, 1.0)
            weight = jnp.fmax(1 / (1 + rate * jnp.abs(stiffness)), floats.tiny(x) ** 0.9)
            rates.append(rate)
            weights.append(None if region.plain.layout.keeps_matrices else weight)
            pressures.append(rim_pressure(setting, x, grad) if may_have_rim(setting) else None)
        return cls(rates, weights, pressures)

    def objective(self, problem: Problem, point: Leaves) -> jax.Array:
        barriers = (
            barrier(setting, x, pressure)
            for setting, x, pressure in zip(problem.settings, point, self.pressures, strict=True)
            if pressure is not None
        )
        return problem.objective(point).astype(problem.dtype) + problem.total(barriers)

    def aim(self, problem: Problem, point: Leaves) -> Leaves:
        grads = problem.relevant(list(map(jnp.conj, jax.grad(self.objective, 1)(problem, point))))
        return [
            x - rate.astype(x.dtype) * (grad if weight is None else weight * grad)
            for x, grad, rate, weight in zip(point, grads, self.rates, self.weights, strict=True)
        ]

    def land(self, problem: Problem, targets: Leaves) -> Leaves:
        leaves = zip(problem.regions, targets, self.rates, self.weights, strict=True)
        return [region.land(*leaf) for region, *leaf in leaves]

    def coordinates(self, problem: Problem, like: Leaves) -> tuple[Any, Any]:
        """Maps to and from one real vector, in which `aim` and `land` have symmetric slopes."""
        units = [1.0 if weight is None else jnp.sqrt(weight) for weight in self.weights]

        def split(leaves: Leaves) -> Any:
            scaled = (leaf / unit for leaf, unit in zip(leaves, units, strict=True))
            parts = [[x.real, x.imag] if jnp.iscomplexobj(x) else [x] for x in scaled]
            return jax.tree.map(lambda part: part.astype(problem.dtype), parts)

        unravel = ravel_pytree(split(like))[1]

        def join(vector: jax.Array) -> Leaves:
            whole = (lax.complex(*parts) if parts[1:] else parts[0] for parts in unravel(vector))
            return [x.astype(y.dtype) * unit for x, y, unit in zip(whole, like, units, strict=True)]

        return lambda leaves: ravel_pytree(split(leaves))[0], join


@jax.jit
def _point_tangent(problem: Problem, change: Problem, point: Leaves) -> Leaves:
    step = _Step.at(problem, point)
    to_vector, to_leaves = step.coordinates(problem, point)
    targets, aimed = jax.linearize(lambda x: step.aim(problem, x), point)
    _, landed = jax.linearize(lambda z: step.land(problem, z), targets)

    def aim(vector: jax.Array) -> jax.Array:
        return to_vector(aimed(to_leaves(vector)))

    def land(vector: jax.Array) -> jax.Array:
        return to_vector(landed(to_leaves(vector)))

    def response(force: jax.Array) -> jax.Array:
        return land(_solve(lambda v: land(v - _finite(aim(land(v)))), land(force), problem.eps))

    _, push = jax.jvp(lambda p: step.land(p, step.aim(p, point)), (problem,), (change,))
    moved = lax.custom_linear_solve(
        lambda v: v - land(aim(v)),
        to_vector(push),
        lambda _, v: v + response(_finite(aim(v))),
        lambda _, v: v + _finite(aim(response(v))),
    )
    return to_leaves(moved)


@jax.jit
def _value_tangent(inputs: Any, changes: Any, _: jax.Array) -> jax.Array:
    """By the envelope theorem, which needs no equations solved, nor a unique answer."""
    problem, point = inputs
    step = _Step.at(problem, point)
    targets = step.aim(problem, point)
    resting = step.land(problem, targets)

    def carried_along(problem: Problem) -> jax.Array:
        ends = zip(point, step.land(problem, targets), resting, strict=True)
        moved = [x + (end - rest) for x, end, rest in ends]
        return step.objective(problem, moved) + problem.penalty(moved)

    return jax.jvp(carried_along, (problem,), (changes[0],))[1]


def _solve(symmetric: Linear, right: jax.Array, eps: float) -> jax.Array:
    """NaN if it fails. The ridge serves the directions that `land` removes."""

    def product(v: jax.Array) -> jax.Array:
        return symmetric(v) + eps * v

    size = length(right)
    right = right / jnp.where(size == 0, 1.0, size)
    answer, _ = cg(product, right, tol=8 * eps, maxiter=_MOST_ITERATIONS)
    is_solved = length(product(answer) - right) <= eps**0.5 * (1 + length(answer))
    return jnp.where(is_solved, size * answer, jnp.nan)


def _finite(tree: Any) -> Any:
    """An entry on a face may have no curvature there, and needs none."""
    return jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, 0.0), tree)
