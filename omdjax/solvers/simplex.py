"""The separable problem with a fixed sum: one multiplier for each point."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.solvers import floats
from omdjax.solvers.box import Problem, Solution, respond
from omdjax.solvers.curves import fill
from omdjax.solvers.failure import Failure, flag
from omdjax.solvers.families import Family, Logarithm
from omdjax.solvers.floats import clamp, divide_or_zero, eps, largest, total
from omdjax.solvers.roots import Probe, find_root, only_if

_JOINT_STEPS = 12


def on_simplex(problem: Problem, mass: jax.Array) -> Solution:
    """Maximises over the points between the problem's bounds that sum to `mass`."""
    pivot = lax.stop_gradient(_pivot(*lax.stop_gradient((problem, mass))))
    theta = problem.theta - problem.weigh(pivot)
    problem = problem._replace(theta=theta, shift=problem.shift + pivot)
    x, multiplier, miss = _maximize(problem, mass)
    failure = flag(~(lax.stop_gradient(miss) <= 1), Failure.NO_SOLUTION)
    lower, upper = problem.dual_bounds
    if problem.rates is not None:
        dual = clamp(theta + problem.weigh(multiplier), lower, upper)
        return Solution.unshifted(x, dual, failure)
    lower, upper = (None if bound is None else bound - multiplier for bound in (lower, upper))
    dual = clamp(theta, lower, upper)
    return Solution(x, dual, multiplier, multiplier - pivot, failure, dual != theta)


def marginal(score: jax.Array, room: jax.Array, spare: jax.Array) -> jax.Array:
    """The score at which `spare` runs out, if the highest scores take their `room` first."""

    def probe(level: jax.Array) -> Probe:
        above = score > level
        full = total(jnp.where(above, room, 0.0)) > spare
        # Stepping from score to score ends early when few coordinates fill up.
        below = largest(jnp.where(score < level, score, -jnp.inf))
        found = ~full & (total(jnp.where(score >= level, room, 0.0)) > spare)
        found |= ~full & (below == -jnp.inf)
        return Probe(jnp.where(full, -1.0, 1.0), jnp.where(found, level, below), found)

    start = largest(jnp.where(score < jnp.inf, score, -jnp.inf))
    root = find_root(probe, start)
    return jnp.where(root.settled, root.value, root.high)


def _pivot(problem: Problem, mass: jax.Array) -> jax.Array:
    """A shift that brings the coordinates that decide the multiplier close to zero."""
    score, n = problem.theta, problem.theta.shape[-1]
    if not problem.curve.is_uniform or problem.rates is not None:
        even = problem.curve.inside(clamp(mass / n, problem.lower, problem.upper))
        score = score - problem.curve.forward(even)
        score = score if problem.rates is None else score / problem.rates
        score = jnp.where(jnp.isfinite(score), score, -jnp.inf)
    pivot = largest(score)
    if problem.upper is not None:
        floor = _floor(problem)
        pivot = marginal(score, problem.upper - floor, mass - total(floor))
    return jnp.where(jnp.isfinite(pivot), pivot, 0.0)


def _floor(problem: Problem) -> jax.Array:
    edge = fill(problem.curve.edges(problem.theta), problem.theta)[0]
    return jnp.zeros_like(problem.theta) + (edge if problem.lower is None else problem.lower)


@jax.custom_jvp
def _maximize(problem: Problem, mass: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The point, the multiplier, and the miss of the sum in units of what is allowed."""
    curve = problem.curve
    if isinstance(curve, Logarithm) and _is_plain(problem):
        weights = curve.backward(problem.theta)
        factor = mass / total(weights)
        multiplier = curve.forward(factor)
        return weights * factor, multiplier, 0 * multiplier
    shift = jnp.where(jnp.isfinite(problem.shift), problem.shift, 0.0) + 0 * mass
    shift = _limit(problem, mass)(shift + jnp.zeros_like(problem.theta[..., :1]))
    if curve.has_closed_form:
        return _search(problem, mass, shift, None, False)
    x, shift, settled = _joint_newton(problem, mass, shift)

    def finish(result: Any) -> Any:
        found = _search(problem, mass, shift, result[0], settled)
        return jax.tree.map(lambda old, new: jnp.where(settled, old, new), result, found)

    return only_if(~jnp.all(settled), finish, (x, shift, jnp.zeros_like(shift)))


@_maximize.defjvp
def _maximize_jvp(primals: Any, tangents: Any) -> Any:
    (problem, mass), (change, mass_change) = primals, tangents
    x, multiplier, miss = _maximize(problem, mass)
    if problem.rates is not None:
        change = change._replace(theta=change.theta + multiplier * change.rates)
    sensitivity, move = respond(problem, change, problem.theta + problem.weigh(multiplier), x)
    sensitivity = problem.weigh(sensitivity)
    excess = jnp.sum(move, axis=-1, keepdims=True) - mass_change
    shift = divide_or_zero(-excess, total(sensitivity))
    return (x, multiplier, miss), (move + sensitivity * shift, shift, jnp.zeros_like(miss))


def _is_plain(problem: Problem) -> bool:
    return problem.lower is None and problem.upper is None and problem.rates is None


def _limit(problem: Problem, mass: jax.Array) -> Any:
    """Clips multipliers to where no coordinate exceeds the mass, clear of a barrier's pole."""
    curve, theta = problem.curve, problem.theta
    if problem.upper is not None:
        return lambda shift: shift
    if curve.is_uniform and problem.rates is None:
        lower = 0.0 if problem.lower is None else jnp.min(problem.lower, -1, keepdims=True)
        most = curve.forward(mass - (theta.shape[-1] - 1) * jnp.minimum(lower, 0.0))
        least = curve.forward(mass / theta.shape[-1])
        if problem.lower is not None:
            least = jnp.where(largest(problem.lower) <= mass / theta.shape[-1], least, -jnp.inf)
        return lambda shift: clamp(shift, least, most)
    floor = _floor(problem)
    room = curve.forward(mass - total(floor) + floor) - theta
    room = room if problem.rates is None else room / problem.rates
    most = jnp.min(jnp.where(jnp.isnan(room), jnp.inf, room), -1, keepdims=True)
    return lambda shift: clamp(shift, None, most)


def _newton_step(current: jax.Array, mass: jax.Array, slope: jax.Array, p: float) -> jax.Array:
    """Newton's step on the p-th power of the sum, which is nearly linear in the multiplier."""
    ratio = mass / current
    linear = (mass - current) / slope
    if p == 1:
        return linear
    gain = jnp.log(ratio) if abs(p) < 0.1 else (floats.power(ratio, p) - 1) / p
    bent = (ratio > 0) & (jnp.abs(ratio - 1) > eps(mass) ** 0.5)
    return jnp.where(bent, gain * current / slope, linear)


def _search(problem: Problem, mass: jax.Array, start: jax.Array, guess: Any, skip: Any) -> Any:
    """The safeguarded search for the multiplier, with an exact inverse at each step."""
    curve, limit = problem.curve, _limit(problem, mass)
    exponent = curve.exponent if isinstance(curve, Family) else 0.0
    tolerance = 4 * eps(mass) * _size(problem, mass)

    def point(shift: jax.Array) -> jax.Array:
        return problem.point(problem.theta + problem.weigh(shift), guess)

    def probe(shift: jax.Array) -> Probe:
        x = point(shift)
        sensitivity = curve.sensitivity(x)
        if not (_is_plain(problem) and curve.has_closed_form):
            lower, upper = fill((problem.lower, problem.upper), x)
            sensitivity = jnp.where((lower < x) & (x < upper) & (sensitivity > 0), sensitivity, 0.0)
        current, slope = floats.totals(x, problem.weigh(sensitivity))
        step = _newton_step(current, mass, slope, exponent)
        settled = jnp.abs(current - mass) <= tolerance
        if isinstance(curve, Family) and _is_plain(problem):
            # Nothing binds, so a step that barely moves the largest weight needs no check.
            top = curve.backward(shift)
            move = jnp.abs(step) * curve.sensitivity(top) * (1 + abs(exponent))
            settled |= (move <= 4 * eps(x) ** 0.5 * top) & (jnp.abs(current - mass) <= mass / 64)
        else:
            step = jnp.where(settled, 0.0, step)
        return Probe(current - mass, limit(shift + step), settled)

    root = find_root(probe, start, skip=skip)

    def blend(_: Any) -> Any:
        # Where the sum jumps between neighbouring multipliers, the answer lies between their points.
        floor = _floor(problem)
        ends = jnp.stack(
            [jnp.where(root.settled, root.value, end) for end in (root.low, root.high)]
        )
        low, high = clamp(jax.vmap(point)(ends), None, (mass - total(floor) + floor)[None])
        share = jnp.clip(divide_or_zero(mass - total(low), total(high - low)), 0.0, 1.0)
        x = low + share * (high - low)
        return x, jnp.abs(total(x) - mass) / (16 * tolerance) + 0 * root.value

    if curve.has_closed_form:
        x, miss = only_if(~jnp.all(root.settled), blend, (point(root.value), 0 * root.value))
    else:
        x, miss = blend(None)
    return x, root.value, jnp.where(root.settled, 0.0, miss)


def _size(problem: Problem, mass: jax.Array) -> jax.Array:
    """A bound on the sum of magnitudes, which sets the rounding error of the sum."""
    if problem.lower is None:
        return mass
    debt = jnp.maximum(-problem.lower, 0.0)
    return jnp.abs(mass) + total(debt) * (problem.theta.shape[-1] // debt.shape[-1])


def _joint_newton(problem: Problem, mass: jax.Array, start: jax.Array) -> Any:
    """Moves the point and the multiplier together: quick, but with no safeguard."""
    curve, limit = problem.curve, _limit(problem, mass)
    floor = _floor(problem)
    ceiling = 2 * (mass - total(floor)) + floats.largest(floor)

    def unfinished(carry: Any) -> jax.Array:
        return (carry[0] < _JOINT_STEPS) & ~jnp.all(carry[-1])

    def improve(carry: Any) -> Any:
        count, old, shift, _ = carry
        theta = problem.theta + problem.weigh(shift)
        low, high = problem.pinned(theta)
        forecast = curve.forecast(theta, curve.inside(old))
        pinned = low | high
        x = problem.pin(clamp(forecast.point, None, ceiling), low, high)
        sensitivity = problem.weigh(jnp.where(pinned, 0.0, forecast.sensitivity))
        current, slope = floats.totals(x, sensitivity)
        close = jnp.abs(current - mass) <= 4 * eps(x) * _size(problem, mass)
        step = jnp.where(close, 0.0, limit(shift + _newton_step(current, mass, slope, 0.0)) - shift)
        # The step moves the point to first order, which is the last correction once it is short.
        move = sensitivity * jnp.where(close, 0.0, (mass - current) / slope)
        short = jnp.abs(move) <= (eps(x) ** 0.5 if curve.is_smooth else 8 * eps(x)) * jnp.abs(x)
        low_after, high_after = problem.pinned(theta + problem.weigh(step))
        steady = (low == low_after) & (high == high_after)
        settled = floats.everywhere((curve.is_settled(old, x) | pinned) & short & steady)
        moved = jnp.where(move > -x / 2, x + move, jnp.where(x > 0, x / 2, x))
        return count + 1, clamp(moved, problem.lower, problem.upper), shift + step, settled

    x = curve.start(problem.guess + jnp.zeros_like(problem.theta))
    first = jnp.int32(0), x, start, jnp.zeros_like(start, bool)
    _, x, shift, settled = lax.while_loop(unfinished, improve, first)
    return x, jnp.where(jnp.isfinite(shift), shift, start), settled
