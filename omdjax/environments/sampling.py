"""Drawing indices and subsets from a single uniform number."""

import functools
import itertools

import jax
import jax.numpy as jnp

from omdjax.compiler.refusal import refusing_derivatives
from omdjax.compiler.threefry import draw_uniform

# Up to this many weights are searched in one unrolled pass, and more in blocks of `_BLOCK`.
# On CPU that is ten times faster than `cumsum`.
_UNROLLED, _BLOCK = 16, 8


def as_chances(probabilities: jax.Array) -> jax.Array:
    """Marks the probabilities of an environment's draw, in which regret has no derivative."""
    reason = (
        "Autodiff cannot see how random draws change with their probabilities. Use differences over"
        " many runs, or play against the means with `environments.sequence`."
    )
    return refusing_derivatives(reason, probabilities)


def draw_index(key: jax.Array, probabilities: jax.Array) -> jax.Array:
    """Draws an index with the given probabilities. One of probability zero is never drawn."""
    return index_at(draw_uniform(key, probabilities.dtype), probabilities)


def index_at(uniform: jax.Array, probabilities: jax.Array) -> jax.Array:
    """The index whose stretch of [0, 1) holds `uniform`."""
    # Uniform floats lie on a grid that includes 0. Without the move to the middle of the cell,
    # the first index would come up once in 2^23 draws, however small its probability.
    return _search(probabilities, uniform + jnp.finfo(uniform.dtype).epsneg)[0]


def _search(weights: jax.Array, target: jax.Array) -> tuple[jax.Array, jax.Array]:
    """With the weights laid end to end: the one that holds `target`, and how far into it."""
    if len(weights) > _UNROLLED:
        blocks = jnp.pad(weights, (0, -len(weights) % _BLOCK)).reshape(-1, _BLOCK)
        block, rest = _search(sum(blocks.T[1:], start=blocks[:, 0]), target)
        index, rest = _search(pick(blocks, block), rest)
        return block * _BLOCK + index, rest
    # Summed in order, a zero weight ends exactly where it starts, and so holds no target.
    *starts, total = itertools.accumulate(weights, initial=jnp.zeros_like(target))
    target = jnp.minimum(target, total * (1 - jnp.finfo(total.dtype).epsneg))
    index = sum(((at <= target).astype(jnp.int32) for at in starts[1:]), start=jnp.int32(0))
    start = functools.reduce(jnp.maximum, [jnp.where(at <= target, at, 0) for at in starts])
    return index, target - start


def pick(values: jax.Array, index: jax.Array) -> jax.Array:
    """`values[index]` for an index known to be in range."""
    if values.ndim == 1 and len(values) <= _UNROLLED and jnp.ndim(index) == 0:
        # Unlike a lookup, comparisons are vectorised across runs.
        return functools.reduce(
            lambda found, at: jnp.where(index == at, values[at], found),
            range(1, len(values)),
            values[0],
        )
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def draw_subset(key: jax.Array, inclusion: jax.Array, size: int) -> jax.Array:
    """A mask of at most `size` entries, each set with its probability in `inclusion`.

    This is systematic sampling: lay the probabilities end to end, and take those hit by a comb
    with teeth one apart and a uniform offset.
    """
    offset = draw_uniform(key, inclusion.dtype)
    teeth_passed = jnp.minimum(jnp.floor(jnp.cumsum(inclusion) + offset), size)
    teeth_passed = jax.lax.cummax(jnp.where(inclusion > 0, teeth_passed, 0))
    return jnp.diff(teeth_passed, prepend=0.0) > 0
