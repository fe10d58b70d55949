"""Accelerated mirror descent that finds its own rate, at one solve and one gradient a step.

    theta = dual + b * (its last move) - rate * (grad + b * (its last move))

For a quadratic under the Euclidean norm this is FISTA, but it only visits points of the domain.
The rate follows the objective's curvature relative to the regularizer's. Both come from differences
of gradients, which keep their digits near the answer, where differences of values have none.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from omdjax.compiler.deferred import defer
from omdjax.geometry import moves
from omdjax.geometry.maps import origin_offset
from omdjax.geometry.setting import Setting
from omdjax.minimization.problem import Leaves, Problem
from omdjax.minimization.regions import Region, inner
from omdjax.solvers import floats

_TOO_LONG = 1.5  # The stride, or rate times curvature, is best at 1 and unstable from 2.
_SEEKING = 4.0  # how fast the rate grows until it nears the curvature
_CREEPING = 1.1  # and with momentum, whose moves show little of the curvature
_FAR = 1 / 64  # A move of this much of the point shows in the value.


class Place(NamedTuple):
    """A leaf's point in the solvers' form, with its dual and its gradient; or their last move."""

    point: jax.Array
    dual: jax.Array
    grad: jax.Array


class Trial(NamedTuple):
    point: jax.Array
    dual: jax.Array
    offset: jax.Array
    failure: jax.Array


class State(NamedTuple):
    places: list[Place]
    moves: list[Place]
    offsets: Leaves
    value: jax.Array  # infinite until the start has been accepted
    magnitude: jax.Array  # of `<grad, point>` before centring, whose rounding blurs the gap
    rate: jax.Array
    streak: jax.Array  # steps since momentum was restarted
    refusals: jax.Array  # trials in a row
    failure: jax.Array  # of the last trial's solve


@jax.jit
def first_state(problem: Problem) -> State:
    """At a rate of 0, the first step projects the start and takes its gradient."""
    places, offsets = [], []
    for setting, start in zip(problem.settings, problem.start, strict=True):
        point = setting.pack_point(start)
        geometry = setting.geometry(point)
        places.append(Place(point, geometry.dual(point), jnp.zeros_like(point)))
        offsets.append(origin_offset(geometry, point))
    zero, none = jnp.zeros((), problem.dtype), jnp.int32(0)
    still = jax.tree.map(jnp.zeros_like, places)
    return State(places, still, offsets, zero + jnp.inf, zero, zero, none, none, none)


def step(problem: Problem, state: State, accelerated: bool) -> State:
    streak = state.streak.astype(problem.dtype)
    momentum = streak / (streak + 3) if accelerated else 0 * streak
    leaves = problem.settings, problem.regions, state.places, state.moves, state.offsets
    trials = [_trial(state.rate, momentum, *leaf) for leaf in zip(*leaves, strict=True)]
    point = [s.layout.unpack(t.point) for s, t in zip(problem.settings, trials, strict=True)]
    value, grads = problem.value_and_grad(point)

    def judge(state: State) -> State:
        proposal = _proposal(problem, state, trials, value + problem.penalty(point), grads)
        return _judged(problem, state, *proposal, momentum, accelerated)

    return defer(judge, state)


def _trial(
    rate: jax.Array,
    momentum: jax.Array,
    setting: Setting,
    region: Region,
    at: Place,
    move: Place,
    offset: jax.Array,
) -> Trial:
    def solve(_: Trial) -> Trial:
        geometry: Any = setting.geometry(at.point)
        ahead, last = rate.astype(setting.dtype), momentum.astype(setting.dtype)
        theta = at.dual + (last * move.dual - ahead * (at.grad + last * move.grad))
        if region.l1 is not None:
            theta = geometry.soft_threshold(theta, offset, ahead * setting.pack(region.l1))
        found = geometry.solve(theta, offset, at.point)
        point = moves.as_stored(geometry, found.point, found.dual, at.point)
        return Trial(point, found.dual, found.offset, found.failure.max())

    return defer(solve, Trial(at.point, at.dual, offset, jnp.int32(0)))


def _proposal(
    problem: Problem, state: State, trials: list[Trial], value: jax.Array, grads: Leaves
) -> tuple[State, Leaves]:
    """The state if the trials are accepted, and the size of each entry of their gradients."""
    places, changes, sizes = [], [], []
    for setting, trial, grad, at, offset in zip(
        problem.settings, trials, grads, state.places, state.offsets, strict=True
    ):
        geometry = setting.geometry(at.point)
        grad = geometry.relevant_part(setting.pack(grad))
        place = Place(trial.point, trial.dual, geometry.centred(grad))
        rise = geometry.shift(trial.dual - at.dual, trial.offset - offset)
        rise = jnp.where(jnp.isfinite(rise), rise, 0.0)
        places.append(place)
        changes.append(Place(place.point - at.point, rise, place.grad - at.grad))
        sizes.append(jnp.abs(grad))
    proposal = state._replace(
        places=places,
        moves=changes,
        offsets=[trial.offset for trial in trials],
        value=value,
        magnitude=problem.total(map(inner, sizes, (jnp.abs(place.point) for place in places))),
        failure=jnp.stack([trial.failure for trial in trials]).max(),
    )
    return proposal, sizes


def _judged(
    problem: Problem, old: State, new: State, sizes: Leaves, momentum: jax.Array, accelerated: bool
) -> State:
    """Keeps the better state, and adapts the rate and the momentum."""
    is_first = jnp.isinf(old.value)
    # What the gradient has added to the momentum.
    pushes = jax.tree.map(lambda a, b: a - momentum.astype(a.dtype) * b, new.moves, old.moves)
    stride = jnp.maximum(
        *(_stride(problem, old.rate, along, sizes) for along in (new.moves, pushes))
    )
    is_sound = (new.failure == 0) & jnp.isfinite(new.value + new.magnitude + stride)
    is_sound &= ~_has_climbed(problem, old, new)
    is_taken = is_sound & (stride <= _TOO_LONG)

    is_seeking = (old.streak == 0) | (not accelerated)
    factor = jnp.clip(1 / stride, 1 / 16, jnp.where(is_seeking, _SEEKING, _CREEPING))
    factor = jnp.where(is_taken, factor, jnp.where(is_sound, jnp.minimum(factor, 0.5), 0.25))
    rate = jnp.where(is_first & is_taken, _first_rate(problem, new), old.rate * factor)

    is_downhill = problem.total(map(inner, _each("dual", pushes), _each("point", new.moves))) >= 0
    goes_on = is_downhill & ((old.streak > 0) | (stride * _SEEKING > 1))
    # A second refusal is the momentum's fault.
    keeps = jnp.where(is_taken, goes_on, is_sound & (old.refusals == 0))
    return jax.tree.map(lambda a, b: jnp.where(is_taken, a, b), new, old)._replace(
        rate=jnp.minimum(rate, floats.huge(rate)),
        streak=jnp.where(keeps, old.streak + is_taken.astype(jnp.int32), 0),
        refusals=jnp.where(is_taken, 0, old.refusals + 1),
        failure=new.failure,
    )


def _each(field: str, places: list[Place]) -> Leaves:
    return [getattr(place, field) for place in places]


def _stride(problem: Problem, rate: jax.Array, along: list[Place], sizes: Leaves) -> jax.Array:
    """The rate times the relative curvature along a move, as far as rounding lets it show."""
    steps = _each("point", along)
    bend = problem.total(map(inner, _each("grad", along), steps))
    blur = 2 * problem.eps * problem.total(map(inner, sizes, map(jnp.abs, steps)))
    spent = problem.total(map(inner, _each("dual", along), steps))
    return jnp.where(spent <= 0, 0.0, rate * jnp.maximum(bend - blur, 0.0) / spent)


def _has_climbed(problem: Problem, old: State, new: State) -> jax.Array:
    """Gradients alone would miss a hill between two points of an objective that is not convex."""
    is_higher = new.value - old.value > 16 * problem.eps * jnp.abs(new.value)
    moved, size = (problem.largest(_each("point", part)) for part in (new.moves, old.places))
    return is_higher & (moved > _FAR * size)


def _first_rate(problem: Problem, state: State) -> jax.Array:
    """Moves the dual by 1, whatever the objective's scale."""
    strengths = [region.l1 for region in problem.regions if region.l1 is not None]
    force = problem.largest(_each("grad", state.places) + strengths)
    return 1 / jnp.where(force > floats.tiny(force), force, 1.0)
