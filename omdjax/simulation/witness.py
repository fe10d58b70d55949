"""What `resume` knows a learner and an environment by: how they behave.

Their code cannot serve, since it changes with JAX and with this library, and a saved run must
outlive both. So each is given a few fixed questions, and its answers are compared up to rounding.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from omdjax.optimizers import MirrorState
from omdjax.optimizers.state import ExtendedState
from omdjax.simulation.learner import redefines
from omdjax.simulation.match import Match, State

_ROUNDS_ASKED = 32
_ROUNDING = 1e-5  # between devices, routes and versions


class Witness(NamedTuple):
    """Each answer is a number and how far rounding may move it, on the last axis."""

    first: Any  # the first run's learner before its first round
    learner: jax.Array
    environment: jax.Array
    terms: jax.Array | None  # contexts, availability, comparator and delay, if there are any


def question(match: Match, first: Any, state: State) -> Witness:
    """Asks the learner for a step from `first` and from now, and asks about some past rounds."""
    run = jax.tree.map(lambda leaf: leaf[0], state.runs)
    key, learner = jax.random.key(0, impl="threefry2x32"), match.learner_in(jnp.int32(0))
    losses = jax.tree.map(_pattern, match.scored.losses(key, jnp.int32(0), run.memory))

    def ask_learner(is_first: jax.Array) -> jax.Array:
        before = jax.tree.map(lambda *both: jnp.where(is_first, *both), first, run.learner)
        action, ready = learner.act(before, key)
        after = learner.update(ready, action, learner.sees(losses, action))
        memory = match.environment.remember(run.memory, action)
        return jnp.stack([_change(before, after), _mark(action), _mark(memory)])

    def ask_environment(round: jax.Array) -> jax.Array:
        drawn = match.scored.losses(jax.random.fold_in(key, round), round, run.memory)
        return jnp.stack([_mark(drawn), _mark(match.scored.means(round, run.memory))])

    def ask_terms(round: jax.Array) -> jax.Array | None:
        environment, comparator, delay = match.environment, match.comparator, match.delay
        context = environment.context(round)
        told = learner.given(context).rivals(losses, jnp.int32(0)) if is_advised else context
        compared = comparator.measure and (int(comparator.measure), comparator.point_in(round))
        parts = told, environment.available(round), compared, delay and delay.length_in(round)
        return jnp.stack(list(map(_mark, parts))) if jax.tree.leaves(parts) else None

    is_advised = redefines(match.learner, "rivals")
    steps = jax.lax.map(ask_learner, jnp.array([True, False])).reshape(-1, 2)
    best = _mark(match.best_of(learner, losses))
    stride, index = (state.round - 1) // _ROUNDS_ASKED, jnp.arange(_ROUNDS_ASKED, dtype=jnp.int32)
    rounds = jnp.maximum(state.round - 1 - index * jnp.maximum(stride, 1), 0)
    answers = jax.lax.map(lambda round: (ask_environment(round), ask_terms(round)), rounds)
    return Witness(first, jnp.vstack([steps, best]), *answers)


def differ(earlier: jax.Array, now: jax.Array) -> jax.Array:
    """Whether two sets of answers disagree. NaN, as from a failed run, says nothing."""
    return jnp.any(jnp.abs(earlier[..., 0] - now[..., 0]) > earlier[..., 1] + now[..., 1])


def _weights(like: jax.Array) -> jax.Array:
    ramp = jnp.arange(like.size, dtype=jnp.int32) * 37 % 64
    return (0.1 + ramp.astype(jnp.float32) / 80).reshape(like.shape)


def _pattern(like: Any) -> jax.Array:
    like = jnp.asarray(like)
    return (_weights(like) / math.prod(like.shape[1:]) ** 0.5).astype(like.dtype)


def _numbers(tree: Any) -> list[jax.Array]:
    leaves = map(jnp.asarray, jax.tree.leaves(tree))
    return [leaf for leaf in leaves if not jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)]


def _mark(tree: Any) -> jax.Array:
    """A weighted sum of all entries."""
    terms = [leaf.real.astype(jnp.float32) * _weights(leaf) for leaf in _numbers(tree)]
    flat = jnp.concatenate([jnp.zeros(1, jnp.float32), *map(jnp.ravel, terms)])
    return jnp.stack([flat.sum(), _ROUNDING * jnp.linalg.norm(flat)])


def _change(before: Any, after: Any) -> jax.Array:
    """How far a step has moved a learner's state."""
    moved, rounding = jnp.float32(0), jnp.float32(0)
    for old, new in zip(*map(_visible, (before, after)), strict=True):
        noise = _ROUNDING + 2 * float(jnp.finfo(new.dtype).eps)
        old, new = _sizes(old), _sizes(new)
        moved += jnp.linalg.norm(new - old)
        rounding += noise * jnp.linalg.norm(new)
    return jnp.stack([moved, rounding + 10 * _ROUNDING * moved])


def _visible(state: Any) -> list[jax.Array]:
    """The floats of a state, less those whose form depends on an optimizer's route."""
    nodes = jax.tree.leaves(state, is_leaf=_is_optimizers)
    shown = [(node.point, node.rate) if _is_optimizers(node) else node for node in nodes]
    return [leaf for leaf in _numbers(shown) if jnp.issubdtype(leaf.dtype, jnp.inexact)]


def _is_optimizers(node: Any) -> bool:
    return isinstance(node, MirrorState | ExtendedState)


def _sizes(array: jax.Array) -> jax.Array:
    """Matrices count by the lengths of their rows, since LAPACK may choose any eigenvectors."""
    sizes = jnp.abs(array).astype(jnp.float32)
    return jnp.ravel(jnp.linalg.norm(sizes, axis=-1) if array.ndim > 1 else sizes)
