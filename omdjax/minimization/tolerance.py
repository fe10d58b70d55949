"""The default tolerance: a small part of how much the objective varies around the point.

That scale is blind to a factor on the objective, to a constant in it, and to where the run began.
"""

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.minimization.problem import Leaves, Problem
from omdjax.minimization.regions import inner

_SHARES = {32: (3e-6, 1e-4), 64: (1e-11, 1e-6)}  # of the scale: the first aim, and what suffices
_PATIENCE = 1000  # steps, over which the aim relaxes from the one to the other
_PROBE = 2.0**-7  # of each entry
_GOLDEN = (5**0.5 - 1) / 2


def default_tolerances(
    problem: Problem, point: Leaves, grads: Leaves, magnitude: jax.Array, steps: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The gap at which to stop after so many steps, and the gap that counts as converged."""
    anchors = list(map(anchor, point, problem.start))
    nearby = [x + _PROBE * scatter(a) * a for x, a in zip(point, anchors, strict=True)]
    others = problem.relevant(problem.value_and_grad(nearby)[1])
    curvature = problem.total(
        region.sway(x, jnp.where(jnp.isfinite(other), other - grad, 0.0), size_of(a))
        for region, x, a, grad, other in zip(
            problem.regions, point, anchors, grads, others, strict=True
        )
    )
    slope = problem.total(map(inner, map(jnp.abs, grads), map(jnp.abs, anchors)))
    scale = 2 * curvature / _PROBE + slope + problem.penalty(anchors)
    tight, loose = _SHARES[32 if problem.eps > 1e-10 else 64]

    def after(progress: jax.Array | float) -> jax.Array:
        rounding = 4 * 8**progress * problem.eps * magnitude
        return tight * (loose / tight) ** progress * scale + rounding

    return after(jnp.minimum(steps.astype(scale.dtype) / _PATIENCE, 1.0)), after(1.0)


def anchor(x: jax.Array, start: jax.Array) -> jax.Array:
    """`x`, unless it has shrunk to nothing, and only the start can give it a size."""
    least = float(jnp.finfo(x.dtype).eps) * start
    return jnp.where(jnp.abs(x).max() < jnp.abs(least).max(), least, x)


def size_of(x: jax.Array) -> jax.Array:
    size = jnp.abs(x).max()
    return jnp.where(size > 0, size, 1.0)


def scatter(like: jax.Array) -> jax.Array:
    """Fixed numbers between -1 and 0 with no pattern that an objective is likely to ignore."""
    counts = jax.lax.iota(np.uint32, like.size).reshape(like.shape) + np.uint32(1)
    bits = (counts * counts + counts) // np.uint32(2) * np.uint32(_GOLDEN * 2**32)
    return bits.astype(like.dtype) * -(2.0**-32)
