"""What a few evaluations tell about a potential that is not separable."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.potentials.tracing import Trace, eagerly
from omdjax.solvers.arguments import is_concrete


class Traits(NamedTuple):
    """The findings.

    Attributes:
        is_concave: It curves downwards wherever it was tried.
        is_positive: It is undefined where any coordinate is negative.
        is_barrier: Its gradient grows without bound towards a zero coordinate or eigenvalue.
    """

    is_concave: bool = False
    is_positive: bool = False
    is_barrier: bool = False


def probe(trace: Trace, captured: tuple[Any, ...], order: int | None) -> Traits:
    """Probes a potential of vectors, or of flattened square matrices of the given `order`.

    A traced value has a stand-in, which tells about the support but not about convexity.
    """
    known = [c if is_concrete(c) else np.full(c.shape, 0.5).astype(c.dtype) for c in captured]
    with eagerly():
        values, slopes, bends = map(np.asarray, _evaluate(trace, order, known))
    defined = np.isfinite(values[:2]) & np.isfinite(bends)
    is_concave = is_concrete(captured) and defined.any() and np.all(bends[defined] < 0)
    is_positive = np.isfinite(values[0]) and not np.isfinite(values[2:5]).any()
    with np.errstate(all="ignore"):
        far, near = -np.diff(slopes[5:])
    is_barrier = slopes[-1] == -np.inf or (far > 1e-6 * abs(slopes[-1]) and near > 0.9 * far)
    return Traits(bool(is_concave), bool(is_positive), bool(is_barrier))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _evaluate(trace: Trace, order: int | None, captured: list[Any]) -> tuple[jax.Array, ...]:
    n = order or trace.point.size
    ramp = np.linspace(0.3, 0.6, n)
    points = np.stack([ramp / n, ramp] + [ramp / n] * 6)
    points[[2, 3, 4], [0, n // 2, n - 1]] = -1e-6 / n
    points[5:, 0] = np.array([1e-4, 1e-7, 1e-10]) / n
    directions = points[:2] * np.cos(np.arange(n))

    def potential(x: jax.Array) -> jax.Array:
        return trace(captured, x if order is None else jnp.diag(x).ravel())

    def bend(x: jax.Array, direction: jax.Array) -> jax.Array:
        terms = direction * jax.jvp(jax.grad(potential), (x,), (direction,))[1]
        return jnp.sum(terms) + 1e-3 * jnp.sum(jnp.abs(terms))

    at, along = (jnp.asarray(array, trace.point.dtype) for array in (points, directions))
    values, gradients = jax.vmap(jax.value_and_grad(potential))(at)
    return values, gradients[:, 0], jax.vmap(bend)(at[:2], along)
