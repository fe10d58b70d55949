"""The separable problem on the l1 and l2 balls."""

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.reductions import total
from omdjax.solvers import box, floats
from omdjax.solvers.box import Problem, Solution
from omdjax.solvers.curves import Reflected, Stiffened
from omdjax.solvers.failure import Failure, flag
from omdjax.solvers.families import Family, SignedPower
from omdjax.solvers.floats import clamp, eps, lift, norm
from omdjax.solvers.implicit import implicit_root
from omdjax.solvers.roots import Probe, find_root
from omdjax.solvers.simplex import on_simplex


def on_l1_ball(problem: Problem, radius: jax.Array) -> Solution:
    """Where the ball binds, the answer lies on the simplex of the free answer's orthant."""
    curve = problem.curve
    free = box.on_box(problem.within((None, None)))
    length = lax.stop_gradient(total(jnp.abs(free.point)))
    binds = length > radius
    sign = jnp.where(free.point < 0, -1.0, 1.0).astype(free.point.dtype)
    symmetric = isinstance(curve, Family) and (
        curve.support[0] >= 0 or (curve.is_odd and curve.support[0] == -curve.support[1])
    )
    floor = None if isinstance(curve, Family) and curve.is_barrier else lift(0.0, radius)
    folded = problem._replace(
        curve=curve if symmetric else Reflected(curve, sign),
        theta=sign * problem.theta,
        guess=jnp.abs(problem.guess),
    ).within((floor, None))
    face = on_simplex(folded, jnp.where(binds, radius, length))
    dual = sign * (face.dual + face.offset)
    solution = Solution.unshifted(sign * face.point, dual, face.failure, face.held)
    return solution.where(binds, free)


def _stiffened_guess(problem: Problem, stiffness: jax.Array) -> jax.Array:
    """The guess, moved to where the larger of two odd terms gives from half to all of theta."""
    curve, sign, size = problem.curve, jnp.sign(problem.theta), jnp.abs(problem.theta)
    if not (isinstance(curve, Family) and curve.is_odd):
        return problem.guess
    least, most = (jnp.fmin(curve.backward(part), part / stiffness) for part in (size / 2, size))
    return sign * clamp(sign * problem.guess, least, most)


def on_l2_ball(problem: Problem, radius: jax.Array) -> Solution:
    """The ball's multiplier adds a quadratic to the potential."""
    problem = problem.within((None, None))
    curve = problem.curve
    is_linear = isinstance(curve, SignedPower) and curve.exponent == 1
    if is_linear and problem.lower is None and problem.upper is None and problem.rates is None:
        x = box.maximize(problem)
        length = norm(x)
        binds = length > radius
        x = jnp.where(binds, floats.divide(x, jnp.where(binds, length, 1.0)) * radius, x)
        failure = flag(~jnp.isfinite(length), Failure.NO_SOLUTION)
        return Solution.unshifted(x, curve.forward(x), failure)

    def stiffen(problem: Problem, multiplier: jax.Array) -> Problem:
        stiffness = problem.weigh(multiplier)
        if is_linear:  # Dividing theta keeps the closed form.
            slope = curve.forward(jnp.ones_like(multiplier))
            return problem._replace(theta=problem.theta * floats.divide(slope, slope + stiffness))
        guess = _stiffened_guess(*lax.stop_gradient((problem, stiffness)))
        stiffened = Stiffened(problem.curve, stiffness)
        return problem._replace(curve=stiffened, guess=guess).within((None, None))

    def shortfall(problem: Problem, radius: jax.Array, multiplier: jax.Array) -> jax.Array:
        """Nearly linear in the multiplier."""
        length = norm(box.maximize(stiffen(problem, multiplier)))
        return floats.divide(radius, jnp.where(length == 0, 1.0, length)) - 1

    fixed, fixed_radius = lax.stop_gradient((problem, radius))
    binds = ~(norm(box.maximize(fixed)) <= fixed_radius)

    def probe(multiplier: jax.Array) -> Probe:
        miss, slope = jax.jvp(
            lambda m: shortfall(fixed, fixed_radius, m), (multiplier,), (multiplier,)
        )
        return Probe(miss, multiplier * (1 - miss / slope), jnp.abs(miss) <= 8 * eps(miss))

    pull = jnp.where(jnp.isfinite(fixed.theta), fixed.theta, 0.0)
    start = jnp.clip(norm(pull) / fixed_radius, floats.tiny(pull) ** 0.5, floats.huge(pull) / 2)
    found = find_root(probe, start, 0.0, skip=~binds).value
    multiplier = implicit_root(
        lambda m: jnp.where(binds, shortfall(problem, radius, m), m), jnp.where(binds, found, 0.0)
    )
    x = box.maximize(stiffen(problem, multiplier))
    pull = problem.weigh(multiplier) * x
    cancels = jnp.abs(pull) > jnp.abs(problem.theta) / 2
    dual = jnp.where(cancels, curve.dual(x), clamp(problem.theta - pull, *problem.dual_bounds))
    failed = ~(norm(x) <= radius * (1 + eps(x) ** 0.5))
    return Solution.unshifted(x, dual, flag(failed, Failure.NO_SOLUTION))
