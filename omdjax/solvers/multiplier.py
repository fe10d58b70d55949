"""Finds the multiplier of a fixed sum: by quick steps first, and with safeguards if those fail."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp

from omdjax.compiler import reductions
from omdjax.compiler.branching import iterate, only_if
from omdjax.compiler.reductions import largest, total
from omdjax.solvers import floats
from omdjax.solvers.box import Problem
from omdjax.solvers.curves import fill
from omdjax.solvers.families import Family, Logarithm
from omdjax.solvers.floats import clamp, divide_or_zero, eps
from omdjax.solvers.roots import Probe, find_root

_QUICK_STEPS = 16
_LONG = 128  # entries of a point, from which on a third sum saves more passes than it costs

Answer = tuple[jax.Array, jax.Array, jax.Array]
Bracket = tuple[jax.Array, jax.Array]


class _Reading(NamedTuple):
    """What one multiplier gives."""

    excess: jax.Array  # of the point's sum over the mass
    step: jax.Array  # of the multiplier
    is_last: jax.Array  # whether that step reaches the answer
    point: jax.Array | None = None
    sum_below: jax.Array | None = None  # that of the point cut off at a ceiling


def find_multiplier(problem: Problem, mass: jax.Array) -> Answer:
    """The point, the multiplier, and the miss of the sum in units of what is allowed."""
    curve = problem.curve
    if isinstance(curve, Logarithm) and _is_plain(problem):
        weights = curve.backward(problem.theta)
        factor = mass / total(weights)
        multiplier = curve.forward(factor)
        return weights * factor, multiplier, 0 * multiplier
    start = jnp.where(jnp.isfinite(problem.shift), problem.shift, 0.0) + 0 * mass
    start = _limit(problem, mass)(start + jnp.zeros_like(problem.theta[..., :1]))
    x, shift, settled = (_newton if curve.has_closed_form else _joint_newton)(problem, mass, start)

    def finish(quick: Answer) -> Answer:
        x, shift, _ = quick
        safe = _search(problem, mass, jnp.where(jnp.isfinite(shift), shift, start), x, settled)
        return jax.tree.map(lambda old, new: jnp.where(settled, old, new), quick, safe)

    return only_if(~settled, finish, (x, shift, jnp.zeros_like(shift)))


def floor_of(problem: Problem) -> jax.Array:
    edge = fill(problem.curve.edges(problem.theta), problem.theta)[0]
    return edge if problem.lower is None else problem.lower


def above_floor(mass: jax.Array, floor: jax.Array, size: int) -> jax.Array:
    """What is left of the mass. XLA would sum a broadcast floor while compiling, and slowly."""
    return mass - total(floor) * (size // floor.shape[-1])


def _is_plain(problem: Problem) -> bool:
    return problem.lower is None and problem.upper is None and problem.rates is None


def _limit(problem: Problem, mass: jax.Array) -> Callable[[jax.Array], jax.Array]:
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
    floor = floor_of(problem)
    room = curve.forward(above_floor(mass, floor, problem.theta.shape[-1]) + floor) - theta
    room = room if problem.rates is None else room / problem.rates
    most = jnp.min(jnp.where(jnp.isnan(room), jnp.inf, room), -1, keepdims=True)
    return lambda shift: clamp(shift, None, most)


def _newton_step(current: jax.Array, mass: jax.Array, slope: jax.Array, p: float) -> jax.Array:
    """Newton's step on the p-th power of the sum, which is nearly linear in the multiplier."""
    ratio = current / mass
    near = eps(mass) ** 0.5
    if p == 1:  # The sum is linear between bounds, but far off it grows as more of them let go.
        p, near = 0.0, 0.25
    gain = -jnp.log(ratio) if abs(p) < 0.1 else (floats.power(ratio, -p) - 1) / p
    bent = (ratio > 0) & (jnp.abs(ratio - 1) > near)
    return jnp.where(bent, gain * current, mass - current) / slope


def _probe(
    problem: Problem, mass: jax.Array, guess: jax.Array, ceiling: jax.Array | None = None
) -> Callable[..., _Reading]:
    """Newton's step on the multiplier, from an exact inverse."""
    curve = problem.curve
    exponent = curve.exponent if isinstance(curve, Family) else 0.0
    tolerance = 4 * eps(mass) * _size(problem, mass)

    def probe(theta: jax.Array, shift: jax.Array) -> _Reading:
        x = problem.point(theta, guess)
        lower, upper = fill((problem.lower, problem.upper), x)
        sensitivity = curve.sensitivity(x)
        sensitivity = jnp.where((lower < x) & (x < upper) & (sensitivity > 0), sensitivity, 0.0)
        cut = [] if ceiling is None else [clamp(x, None, ceiling)]
        current, slope, *sum_below = reductions.totals(x, problem.weigh(sensitivity), *cut)
        excess = current - mass
        # Bounds that hold every weight may miss the mass by their own rounding.
        is_close = jnp.abs(excess) <= jnp.where(slope > 0, tolerance, 16 * tolerance)
        step = jnp.where(is_close, 0.0, _newton_step(current, mass, slope, exponent))
        if exponent == 1 and problem.upper is None:  # A step down a convex sum cannot overshoot.
            is_close |= (excess > 0) & (excess <= 16 * tolerance)
        return _Reading(excess, step, is_close, x, *sum_below)

    return probe


def _plain_probe(mass: jax.Array, curve: Family, size: int) -> Callable[..., _Reading]:
    """The same where nothing binds, so that a step which barely moves a weight needs no check."""
    p = curve.exponent
    is_bent = p <= -0.1 and size > _LONG

    def probe(theta: jax.Array, shift: jax.Array) -> _Reading:
        x = curve.backward(theta)
        slopes = curve.slope(theta, x)
        idle: Any = 0.0
        reach: Any = 4 * eps(x) ** 0.5
        if is_bent:
            # Small weights hardly move. The bend of the sum tells how much of it is idle.
            bends = jnp.where(x > 0, slopes * (slopes / x), 0.0)
            current, slope, bend = reductions.totals(x, slopes, bends)
            idle = current - slope * (slope / bend)
            is_resolved = jnp.isfinite(bend) & (bend > size * floats.tiny(x) / eps(x))
            reach = jnp.where(is_resolved & (idle <= 0.9 * mass), 2 * eps(x) ** (1 / 3), reach)
            idle = jnp.where(is_resolved, jnp.minimum(idle, 0.9 * mass), 0.0)
        else:
            current, slope = reductions.totals(x, slopes)
        step = _newton_step(current - idle, mass - idle, slope, p)
        top = curve.backward(shift)
        move = jnp.abs(step) * curve.slope(shift, top) * (1 + abs(p))
        is_close = (move <= reach * top) & (jnp.abs(current - mass) <= mass / 64)
        return _Reading(current - mass, step, is_close)

    return probe


def _newton(problem: Problem, mass: jax.Array, start: jax.Array) -> Answer:
    """Steps the multiplier of a closed form: quick, but it may not settle."""
    curve, size = problem.curve, problem.theta.shape[-1]
    if isinstance(curve, Family) and _is_plain(problem):
        probe, rest, usual = _plain_probe(mass, curve, size), None, 2 if size <= _LONG else 3
    else:
        probe, rest, usual = _probe(problem, mass, problem.guess), 0 * start, 6
    bracket, limit = _bracket(problem, mass, start), _limit(problem, mass)
    start = start if bracket is None else clamp(start, *bracket)

    def dual(shift: jax.Array, rest: jax.Array | None) -> jax.Array:
        """Near a bound the sum needs more digits than one float has, and `rest` holds those."""
        theta = problem.theta + problem.weigh(shift)
        return theta if rest is None else theta + problem.weigh(rest)

    def improve(carry: Any) -> Any:
        count, (shift, rest), bracket, was_settled = carry
        excess, step, settled, *_ = probe(dual(shift, rest), shift)
        step = step if rest is None else step + rest
        proposal = aim = shift + step
        if bracket is not None:
            bracket, proposal = _narrow(bracket, shift, excess, limit(aim))
            proposal = jnp.where(settled, aim, proposal)
        else:
            proposal = limit(aim)
        left = None if rest is None else jnp.where(proposal == aim, step - (aim - shift), 0.0)
        both = jax.tree.map(
            lambda old, new: jnp.where(was_settled, old, new), (shift, rest), (proposal, left)
        )
        return count + 1, both, bracket, was_settled | settled

    none_settled = start < -jnp.inf  # As a constant, this would take a kernel of its own.
    first = jnp.int32(0), (start, rest), bracket, none_settled
    _, (shift, rest), _, settled = iterate(improve, _is_unsettled, first, usual=usual)
    return problem.point(dual(shift, rest), problem.guess), shift, settled


def _is_unsettled(carry: Any) -> jax.Array:
    return (carry[0] < _QUICK_STEPS) & ~carry[-1]


def _bracket(problem: Problem, mass: jax.Array, like: jax.Array) -> Bracket | None:
    """Bounds on the multiplier, where its steps could cycle: under a cap, or on a linear map."""
    if problem.upper is None:
        is_linear = isinstance(problem.curve, Family) and problem.curve.exponent == 1
        return (like - jnp.inf, like + jnp.inf) if is_linear else None
    # One end puts all weights below those of a feasible point, and the other all above them.
    n, floor = problem.theta.shape[-1], 0 * mass if problem.lower is None else problem.lower
    spare = mass / n - jnp.mean(floor, -1, keepdims=True)
    room = jnp.minimum(problem.upper - floor, n * spare)
    feasible = floor + room * divide_or_zero(spare, jnp.mean(room, -1, keepdims=True))
    gaps = problem.curve.forward(feasible) - problem.theta
    gaps = gaps if problem.rates is None else gaps / problem.rates
    return reductions.least(gaps), largest(gaps)


def _narrow(
    bracket: Bracket, shift: jax.Array, residual: jax.Array, proposal: jax.Array
) -> tuple[Bracket, jax.Array]:
    """The bracket after a trial of `shift`, and its middle in place of a proposal outside it."""
    low = jnp.where(residual > 0, bracket[0], shift)
    high = jnp.where(residual > 0, shift, bracket[1])
    is_inside = ((low < proposal) & (proposal < high)) | (proposal == shift)
    return (low, high), jnp.where(is_inside, proposal, (low + high) / 2)


def _search(
    problem: Problem, mass: jax.Array, start: jax.Array, guess: jax.Array, skip: jax.Array
) -> Answer:
    """The safeguarded search. Where the sum jumps between two floats, it blends their points."""
    floor = floor_of(problem)
    most = above_floor(mass, floor, problem.theta.shape[-1]) + floor
    read, limit = _probe(problem, mass, guess, most), _limit(problem, mass)
    is_cheap = problem.curve.has_closed_form  # Then the search holds sums in place of points.

    def probe(shift: jax.Array) -> Probe:
        excess, step, is_last, x, sum_below = read(problem.theta + problem.weigh(shift), shift)
        kept = sum_below if is_cheap else clamp(cast(jax.Array, x), None, most)
        return Probe(excess, limit(shift + step), is_last & (step == 0), kept)

    def point_at(end: jax.Array) -> jax.Array:
        shift = jnp.where(root.settled | jnp.isinf(end), root.value, end)
        return clamp(problem.point(problem.theta + problem.weigh(shift), guess), None, most)

    root = find_root(probe, start, skip=skip, byproduct=start if is_cheap else guess)
    below, above = root.byproducts
    low, high = (point_at(root.low), point_at(root.high)) if is_cheap else (below, above)
    share = jnp.clip(divide_or_zero(mass - total(below), total(above - below)), 0.0, 1.0)
    x = low + share * (high - low)
    miss = jnp.abs(total(x) - mass) / (64 * eps(x) * _size(problem, mass))
    return x, root.value, jnp.where(root.settled, 0 * miss, miss + 0 * root.value)


def _size(problem: Problem, mass: jax.Array) -> jax.Array:
    """A bound on the sum of magnitudes, which sets the rounding error of the sum."""
    if problem.lower is None:
        return mass
    debt = jnp.maximum(-problem.lower, 0.0)
    return jnp.abs(mass) + total(debt) * (problem.theta.shape[-1] // debt.shape[-1])


def _joint_newton(problem: Problem, mass: jax.Array, start: jax.Array) -> Any:
    """Moves the point and the multiplier together: quick, but with no safeguard."""
    curve, limit = problem.curve, _limit(problem, mass)
    floor = floor_of(problem)
    ceiling = 2 * above_floor(mass, floor, problem.theta.shape[-1]) + reductions.largest(floor)

    def improve(carry: Any) -> Any:
        count, old, shift, was_settled = carry
        theta = problem.theta + problem.weigh(shift)
        low, high = problem.pinned(theta)
        forecast = curve.forecast(theta, curve.inside(old))
        pinned = low | high
        x = problem.pin(clamp(forecast.point, None, ceiling), low, high)
        sensitivity = problem.weigh(jnp.where(pinned, 0.0, forecast.sensitivity))
        current, slope = reductions.totals(x, sensitivity)
        close = jnp.abs(current - mass) <= 4 * eps(x) * _size(problem, mass)
        step = jnp.where(close, 0.0, limit(shift + _newton_step(current, mass, slope, 0.0)) - shift)
        # The step moves the point to first order, which is the last correction once it is short.
        move = sensitivity * jnp.where(close, 0.0, (mass - current) / slope)
        short = jnp.abs(move) <= (eps(x) ** 0.5 if curve.is_smooth else 8 * eps(x)) * curve.room(x)
        low_after, high_after = problem.pinned(theta + problem.weigh(step))
        steady = (low == low_after) & (high == high_after)
        settled = floats.everywhere((curve.is_settled(old, x) | pinned) & short & steady)
        moved = jnp.where(move > -x / 2, x + move, jnp.where(x > 0, x / 2, x))
        moved = jnp.where(was_settled, old, clamp(moved, problem.lower, problem.upper))
        return count + 1, moved, jnp.where(was_settled, shift, shift + step), was_settled | settled

    x = curve.start(problem.guess + jnp.zeros_like(problem.theta))
    first = jnp.int32(0), x, start, jnp.zeros_like(start, bool)
    _, x, shift, settled = iterate(improve, _is_unsettled, first, usual=5)
    return x, shift, settled
