"""What a few evaluations tell about a potential that is not separable."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.compiler.meshes import eagerly
from omdjax.inputs import is_concrete
from omdjax.potentials.kinks import is_jump
from omdjax.potentials.tracing import Trace
from omdjax.solvers.regions import least_weight

_TOWARDS_ZERO = np.array([1.0, 0.8, 0.6, 0.45, 0.3, 0.2])


class Traits(NamedTuple):
    """The findings.

    Attributes:
        is_concave: It curves downwards wherever it was tried.
        is_positive: It is undefined where any coordinate is negative.
        is_barrier: Its gradient grows without bound towards a zero coordinate or eigenvalue.
        has_tip: Its gradient jumps at the origin, as that of a norm does.
        least_size: If autodiff fails at zeros, as for a power of a norm, how near them it works.
    """

    is_concave: bool = False
    is_positive: bool = False
    is_barrier: bool = False
    has_tip: bool = False
    least_size: float = 0.0


def probe(trace: Trace, captured: tuple[Any, ...], order: int | None) -> Traits:
    """Probes a potential of vectors, or of flattened square matrices of the given `order`.

    A traced value has a stand-in, which tells about the support but not about convexity.
    """
    known = [c if is_concrete(c) else np.full(c.shape, 0.5).astype(c.dtype) for c in captured]
    n, dtype = order or trace.point.size, trace.point.dtype
    ramp, sizes = np.linspace(0.3, 0.6, n), least_weight(trace.point) ** _TOWARDS_ZERO
    inside = np.stack([ramp / n, ramp])
    negative, shrinking = np.tile(ramp / n, (2, 3, 1))
    negative[[0, 1, 2], [0, n // 2, n - 1]] = -1e-6 / n
    shrinking[:, 0] = np.array([1e-4, 1e-7, 1e-10]) / n
    central = np.outer([0.0, *sizes], ramp)
    across = np.outer([-1e-7, 1e-7, -1e-5, 1e-5], ramp)
    groups = inside, negative, shrinking, central, across
    with eagerly():
        found = _evaluate(trace, order, known, np.concatenate(groups).astype(dtype))
    ends = np.cumsum([len(group) for group in groups[:-1]])
    values, gradients, bends = (np.split(np.asarray(part), ends) for part in found)

    defined = np.isfinite(values[0]) & np.isfinite(bends[0])
    is_concave = is_concrete(captured) and defined.any() and np.all(bends[0][defined] < 0)
    is_positive = np.isfinite(values[0][0]) and not np.isfinite(values[1]).any()
    slopes, sides = gradients[2][:, 0], gradients[4]
    with np.errstate(all="ignore"):
        far, near = -np.diff(slopes)
        has_tip = is_jump(sides[1] - sides[0], sides[3] - sides[2], sides) and is_concrete(captured)
    is_barrier = slopes[-1] == -np.inf or (far > 1e-6 * abs(slopes[-1]) and near > 0.9 * far)
    works = np.isfinite(gradients[3]).all(axis=1) & np.isfinite(bends[3])
    is_cusp = np.isfinite(values[3][0]) and np.isfinite(values[4]).all() and not works[0]
    least_size = sizes[works[1:].argmax()] if is_cusp and works.any() else 0.0
    has_tip = bool(has_tip and np.isfinite(values[3][0]))
    return Traits(bool(is_concave), bool(is_positive), bool(is_barrier), has_tip, float(least_size))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _evaluate(trace: Trace, order: int | None, captured: list[Any], points: jax.Array) -> Any:
    """The value, the gradient and a curvature at each point."""

    def potential(x: jax.Array) -> jax.Array:
        return trace(captured, x if order is None else jnp.diag(x).ravel())

    def at(x: jax.Array) -> tuple[jax.Array, ...]:
        direction = jnp.cos(jnp.arange(len(x), dtype=x.dtype)) * points[1]
        (value, gradient), (_, product) = jax.jvp(jax.value_and_grad(potential), (x,), (direction,))
        terms = direction * product
        return value, gradient, jnp.sum(terms) + 1e-3 * jnp.sum(jnp.abs(terms))

    return jax.vmap(at)(points)
