"""Safeguarded roots of increasing scalar functions, one for each entry of an array."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from omdjax.compiler.branching import iterate
from omdjax.solvers.floats import huge, just_inside, tiny

_TRUSTED_STEPS = 12  # After these, every other step bisects.
_LONGEST_STRIDE = 2.0**16  # Formulas overflow far out, so bisection goes there by stages.


class Probe(NamedTuple):
    """What one evaluation tells `find_root`.

    Attributes:
        residual: Negative below the root and positive above it. NaN means "too far from the start".
        proposal: Where to look next, such as a Newton step. It may be wild or NaN.
        settled: Whether the proposal is accurate enough to be the answer.
        byproduct: An array that the evaluation made, if the caller wants it back.
    """

    residual: jax.Array
    proposal: jax.Array
    settled: jax.Array
    byproduct: jax.Array | None = None


class Root(NamedTuple):
    """The answer of `find_root`.

    Attributes:
        value: The root; infinite if the sign never changes, NaN if the start gave NaN.
        low: The last point known to lie below it.
        high: The last point known to lie above it.
        settled: Whether a probe accepted it. If not, `low` and `high` are neighbouring floats.
        byproducts: Those of `low` and `high`, or twice that of the probe which settled.
    """

    value: jax.Array
    low: jax.Array
    high: jax.Array
    settled: jax.Array
    byproducts: Any


def find_root(
    probe: Callable[[jax.Array], Probe],
    start: jax.Array,
    low: ArrayLike = -jnp.inf,
    high: ArrayLike = jnp.inf,
    *,
    skip: jax.Array | bool = False,
    byproduct: jax.Array | None = None,
) -> Root:
    """Follows `probe`'s proposals inside a bracket, and bisects in the order of floats.

    The search ends within twice the dtype's number of bits, whatever is proposed. It is not
    differentiable: see `implicit.implicit_root`.

    Args:
        probe: Evaluates the function at an array of the shape of `start`.
        start: The first guess.
        low: A bound below the root, which is not evaluated.
        high: A bound above the root, which is not evaluated.
        skip: Entries whose `start` is the answer already.
        byproduct: An array like the probe's byproduct, if it has one.
    """
    most_steps = _TRUSTED_STEPS + 2 * jnp.finfo(start.dtype).bits + 32

    def unfinished(carry: tuple[jax.Array, Root]) -> jax.Array:
        step, root = carry
        return (step < most_steps) & ~_is_done(root)

    def refine(carry: tuple[jax.Array, Root]) -> tuple[jax.Array, Root]:
        step, root = carry
        x, done = root.value, _is_done(root)
        residual, proposal, settled, made = probe(x)
        lost = jnp.isnan(residual)
        above = jnp.where(lost, x > start, residual > 0)
        low, high = jnp.where(above, root.low, x), jnp.where(above, x, root.high)
        # A step that rounds to nothing moves by one float, so that the bracket closes.
        nudged = jnp.where(proposal == x, just_inside(x, jnp.where(above, -1.0, 1.0)), proposal)
        trusted = (low < nudged) & (nudged < high) & ((step < _TRUSTED_STEPS) | (step % 2 == 1))
        value = jnp.where(trusted, nudged, _midpoint(low, high))
        settled = (settled & ~lost) | (residual == 0)
        answer = jnp.where((low <= proposal) & (proposal <= high) & (residual != 0), proposal, x)
        value = jnp.where(settled, answer, jnp.where(lost & (step == 0), jnp.nan, value))
        byproducts = None
        if made is not None:
            sides = zip((~above, above), root.byproducts, strict=True)
            is_both = settled | (step == 0)
            byproducts = [jnp.where(side | is_both, made, old) for side, old in sides]
        new = Root(value, low, high, settled, byproducts)
        return step + 1, jax.tree.map(lambda old, new: jnp.where(done, old, new), root, new)

    zero = jnp.zeros_like(start)
    byproducts = None if byproduct is None else [byproduct] * 2
    first = Root(start, zero + low, zero + high, jnp.zeros_like(start, bool) | skip, byproducts)
    _, root = iterate(refine, unfinished, (jnp.int32(0), first), usual=4)
    nearer_zero = jnp.where(jnp.abs(root.low) < jnp.abs(root.high), root.low, root.high)
    end = jnp.where(root.low < -huge(start), -jnp.inf, nearer_zero)
    end = jnp.where(root.high > huge(start), jnp.inf, end)
    return root._replace(value=jnp.where(root.settled | jnp.isnan(root.value), root.value, end))


def _is_done(root: Root) -> jax.Array:
    return root.settled | ~((root.low < root.value) & (root.value < root.high))


def _midpoint(low: jax.Array, high: jax.Array) -> jax.Array:
    """Halves the floats in the bracket, roughly. Zero comes first: kinks and edges sit there."""
    negative = high <= 0
    near = jnp.abs(jnp.where(negative, high, low))
    is_open = jnp.isinf(low) | jnp.isinf(high)
    far = jnp.minimum(jnp.abs(jnp.where(negative, low, high)), huge(low))
    # Far apart, floats are evenly spaced in their logarithms, and close together, in their values.
    mean = jnp.where(
        far < 1, (near + far) / 2, near + (far - near) / 2
    )  # Neither flushes nor overflows.
    middle = jnp.where(far > 4 * near, jnp.sqrt(near) * jnp.sqrt(far), mean)
    middle = jnp.minimum(middle, jnp.maximum(near, 1.0) * _LONGEST_STRIDE)
    middle = jnp.where(is_open & (far <= 4 * near), far, middle)
    middle = jnp.where(near == 0, tiny(low), middle)
    return jnp.where((low < 0) & (high > 0), 0.0, jnp.where(negative, -middle, middle))
