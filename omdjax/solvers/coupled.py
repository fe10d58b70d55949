"""Any smooth convex potential: projected Newton steps, from Hessian-vector products alone."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.precision import matmul
from omdjax.solvers.failure import Failure, flag
from omdjax.solvers.floats import eps
from omdjax.solvers.implicit import implicit_root
from omdjax.solvers.krylov import Tangents, conjugate_gradients, dot
from omdjax.solvers.regions import Map, Region, is_sizeable

_MOST_STEPS = 400
_MOST_TRIALS = 40


def _most_products(x: jax.Array) -> int:
    return min(4 * x.size + 16, 5000)


class _Model(NamedTuple):
    """The problem to second order at one point, on the face that the point lies on."""

    gradient: jax.Array
    hessian: Map
    metric: jax.Array
    tangents: Tangents
    multipliers: jax.Array
    binding: jax.Array


def _model(potential: Map, region: Region, theta: jax.Array, x: jax.Array) -> _Model:
    gradient, curvature = jax.linearize(jax.grad(potential), x)
    metric, free = region.metric(x, curvature), region.is_free(x)
    normals = jax.jacrev(region.equations)(x)
    binding = jnp.ones_like(normals[:, 0], bool)
    if region.is_ball:
        on_sphere = region.equations(x) >= -32 * eps(x) * dot(x, x)
        binding = on_sphere & (dot(theta - gradient, jnp.where(free, metric * x, 0.0)) > 0)
    tangents = Tangents.of(
        jnp.where(binding[:, None], normals, 0.0),
        lambda vector: jnp.where(free, region.precondition(metric, vector), 0.0),
        jnp.where(free, metric, 0.0) if metric.ndim == 1 else None,
    )
    multipliers = tangents.multipliers(theta - gradient)

    def hessian(vector: jax.Array) -> jax.Array:
        product = curvature(vector) + multipliers * vector if region.is_ball else curvature(vector)
        return jnp.where(free, product, 0.0)

    return _Model(gradient, hessian, metric, tangents, multipliers, binding)


def _is_balanced(
    region: Region, model: _Model, theta: jax.Array, x: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Whether the gradient meets `theta` on this face: roughly, and to rounding.

    A point that runs away to infinity takes steps that are short beside it, but never balances.
    """
    pull = jnp.where(region.is_free(x), model.tangents.reduce(theta - model.gradient), 0.0)
    residual = jnp.abs(pull)
    size = jnp.abs(theta) + jnp.abs(model.gradient)
    stiffness = jnp.abs(model.hessian(_wiggle(region, x)))
    stiffness = jnp.fmax(stiffness, jnp.nanmax(jnp.where(is_sizeable(x), stiffness, 0.0)))
    roughly = ~jnp.any(residual > 0.02 * jnp.max(size) + 256 * eps(x) * stiffness)
    if model.metric.ndim != 1:
        return roughly, jnp.all(residual <= 4 * eps(x) * size)
    # Beside a cusp at zero, steps are tiny at first, however far a coordinate has to go.
    is_growing = (pull * x >= 0) & (residual * model.metric > jnp.abs(x) / 16)
    is_settled = ~jnp.any(is_growing & (residual > 1e-3 * jnp.max(size)))
    size += region.scale(x) / model.metric
    return is_settled & roughly, is_settled & jnp.all(residual <= 4 * eps(x) * size)


def _rounding(
    region: Region, model: _Model, theta: jax.Array, x: jax.Array, height: jax.Array
) -> jax.Array:
    """The objective's rounding error. Large terms of a stiff potential may cancel in `height`."""
    terms = jnp.nan_to_num(jnp.abs(model.hessian(_wiggle(region, x))), posinf=0.0)
    terms += jnp.abs(theta) + jnp.abs(model.gradient)
    return 16 * eps(x) * (jnp.abs(height) + dot(terms, jnp.abs(x)))


def _wiggle(region: Region, x: jax.Array) -> jax.Array:
    """A direction of the point's own size, with no pattern that a potential would share."""
    return jnp.cos(jnp.arange(x.size, dtype=x.dtype)) * region.scale(x)


def search(
    potential: Map, region: Region, theta: jax.Array, guess: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The maximiser of `<theta, x> - potential(x)` and a failure code. Not differentiable.

    Steps alternate: a scaled gradient step finds the bounds that bind, and a Newton step moves
    along that face. The search ends when both are negligible.
    """

    def value(x: jax.Array) -> jax.Array:
        return jnp.where(region.contains(x), potential(x), jnp.nan)

    def unfinished(carry: Any) -> jax.Array:
        count, _, height, quiet = carry
        return (count < _MOST_STEPS) & jnp.isfinite(height) & ((quiet < 2) | (count % 2 == 1))

    def advance(carry: Any) -> Any:
        count, x, height, quiet = carry
        model = _model(potential, region, theta, x)
        downhill = theta - model.gradient
        reduced = model.tangents.reduce(downhill)
        is_newton = count % 2 == 1
        roughly, exactly = _is_balanced(region, model, theta, x)
        products = jnp.where(is_newton & ~exactly, _most_products(x), 0)
        newton, miss = conjugate_gradients(model.hessian, model.tangents, downhill, 1e-3, products)
        scaled = region.precondition(model.metric, downhill if region.is_ball else reduced)
        step = jnp.where(is_newton, newton, scaled)
        # A Newton step stays on its face: the projection's rounding must not lift a bound.
        on_bound = ~region.is_free(x).reshape(model.metric.shape)
        metric = jnp.where(is_newton & on_bound, 0.0, model.metric)
        slack = _rounding(region, model, theta, x, height)

        def rejected(trial: Any) -> jax.Array:
            tries, _, y, new_height = trial
            gain = dot(theta, y - x) - (new_height - height)
            enough = gain >= 1e-4 * jnp.maximum(dot(downhill, y - x), 0.0) - slack
            return (tries == 0) | ((tries < _MOST_TRIALS) & ~(enough & jnp.isfinite(new_height)))

        def shorten(trial: Any) -> Any:
            tries, length, _, _ = trial
            y = region.land(x, length * step, metric)
            return tries + 1, length * jnp.where(tries < 4, 0.5, 0.125), y, value(y)

        first = jnp.int32(0), jnp.ones_like(height), x, height
        tries, _, y, new_height = lax.while_loop(rejected, shorten, first)
        short = region.is_short(x, jnp.where(tries == 1, y - x, step)) & ~(is_newton & (miss > 0.1))
        same_face = jnp.all(region.is_free(x) == region.is_free(y))
        quiet = jnp.where(roughly & (short | (exactly & same_face)), quiet + 1, 0)
        moved = tries < _MOST_TRIALS
        return count + 1, jnp.where(moved, y, x), jnp.where(moved, new_height, height), quiet

    starts = region.starts(guess)
    heights = jax.vmap(value)(starts)
    choice = jnp.where(jnp.isfinite(heights[0]), 0, 1)
    first = jnp.int32(0), starts[choice], heights[choice], jnp.zeros_like(heights[0], jnp.int32)
    _, x, height, quiet = lax.while_loop(unfinished, advance, first)
    direction = _wiggle(region, x)
    product = jax.jvp(jax.grad(potential), (x,), (direction,))[1]
    concave = dot(direction, product) < -1e-3 * dot(jnp.abs(direction), jnp.abs(product))
    failure = flag(concave, Failure.NOT_CONVEX, flag(quiet < 2, Failure.NOT_CONVERGED))
    return x, flag(~jnp.isfinite(height), Failure.NO_SOLUTION, failure)


def differentiate(
    potential: Map, region: Region, theta: jax.Array, x: jax.Array, fixed: tuple[Map, Region]
) -> tuple[jax.Array, jax.Array]:
    """The known maximiser `x` and the constraints' pull on it, with implicit derivatives.

    `fixed` is the potential and the region again, with their gradients stopped.
    """
    model = _model(*fixed, lax.stop_gradient(theta), x)
    free, tangents = fixed[1].is_free(x), model.tangents

    def place(unknown: jax.Array) -> jax.Array:
        return jnp.where(free, unknown, region.pin(x))

    def pull(point: jax.Array, multipliers: jax.Array) -> jax.Array:
        return jax.vjp(region.equations, point)[1](jnp.where(model.binding, multipliers, 0.0))[0]

    # The point and the multipliers are one vector: JAX cannot transpose a partly constant solve.
    def conditions(unknowns: jax.Array) -> jax.Array:
        point = place(unknowns[: x.size])
        balance = jax.grad(potential)(point) - theta + pull(point, unknowns[x.size :])
        equations = jnp.where(model.binding, region.equations(point), 0.0)
        return jnp.concatenate([jnp.where(free, balance, 0.0), equations])

    def solve(_: Any, right: jax.Array) -> jax.Array:
        force, excess = jnp.where(free, right[: x.size], 0.0), right[x.size :]
        across = tangents.precondition(matmul(tangents.solve_gram(excess), tangents.normals))
        along, miss = conjugate_gradients(
            model.hessian, tangents, force - model.hessian(across), 4 * eps(x), _most_products(x)
        )
        move = jnp.where(miss <= eps(x) ** 0.5, across + along, jnp.nan)
        return jnp.concatenate([move, tangents.multipliers(force - model.hessian(move))])

    unknowns = implicit_root(
        conditions,
        jnp.concatenate([x, model.multipliers]),
        lambda linear, right: lax.custom_linear_solve(linear, right, solve, symmetric=True),
    )
    point = place(unknowns[: x.size])
    return point, pull(point, unknowns[x.size :])
