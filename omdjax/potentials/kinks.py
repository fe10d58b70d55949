"""Finds a jump in the gradient of a coupled potential, on which Newton's method cannot land.

`abs`, `maximum` and `where` also spell smooth functions, such as Huber's. So each one is followed
to a point where it switches, and the gradient is compared across that point.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from omdjax.compiler.jaxprs import enter, interpret, primitives
from omdjax.compiler.meshes import eagerly
from omdjax.compiler.operations import CALLS
from omdjax.potentials.tracing import Trace, bind

_STEP = 2.0**-18  # of a segment: some tens of floats in float32


def _is_extreme(pick: Any) -> Callable[..., jax.Array]:
    return lambda x, axes, **_: x == pick(x, axes, keepdims=True)


# For each operation with branches, which of them it takes.
_BRANCHES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["abs", "sign"], lambda x, **_: x < 0),
    **dict.fromkeys(["max", "min", "lt", "le", "gt", "ge"], lambda a, b, **_: a < b),
    **dict.fromkeys(["sort", "top_k"], lambda x, *_, **__: jnp.argsort(x.ravel())),
    "clamp": lambda low, x, high, **_: (x < low) | (x > high),
    "reduce_max": _is_extreme(jnp.max),
    "reduce_min": _is_extreme(jnp.min),
}


def find_kink(trace: Trace, captured: Sequence[Any], is_positive: bool) -> str | None:
    """The name of an operation at which the gradient jumps, if one is found."""
    if not primitives(trace.jaxpr) & _BRANCHES.keys():
        return None
    size, rng = trace.point.size, np.random.default_rng(0)
    # Across the simplex, across the unit box, outwards, and on two scales past the origin.
    segments = [rng.dirichlet(np.ones(size), 2), rng.uniform(0.01, 1, (2, size))]
    segments += [rng.uniform(0.1, 1, (2, size)) * [[0.1 / size], [10]]]
    for scale in () if is_positive else (1.0, 30.0):
        far, aside = scale * rng.normal(size=(2, size))
        segments += [np.stack([far, aside / 4 - far])]
    with eagerly():
        jumps = _jumps(trace, captured, np.asarray(segments, trace.point.dtype))
        return next((name for (_, name), found in jumps.items() if found), None)


def _branches(trace: Trace, captured: Sequence[Any], x: jax.Array) -> list[tuple[str, jax.Array]]:
    taken = []

    def apply(eqn: Any, inputs: list[Any]) -> Sequence[Any]:
        if (name := eqn.primitive.name) in CALLS:
            return enter(eqn, inputs, apply)
        if name in _BRANCHES and jnp.issubdtype(eqn.invars[0].aval.dtype, jnp.floating):
            taken.append((name, _BRANCHES[name](*map(jnp.asarray, inputs), **eqn.params)))
        return bind(eqn, inputs)

    interpret(trace.jaxpr, [*trace.constants(captured), x], apply)
    return taken


@functools.partial(jax.jit, static_argnums=0)
def _jumps(trace: Trace, captured: Sequence[Any], segments: jax.Array) -> dict[Any, jax.Array]:
    names: list[str] = []

    def along(ends: jax.Array) -> jax.Array:
        def point(time: jax.Array) -> jax.Array:
            return ends[0] + time * (ends[1] - ends[0])

        first = _branches(trace, captured, ends[0])
        names[:] = [name for name, _ in first]

        def jumps_at(index: jax.Array) -> jax.Array:
            def halve(_: Any, span: jax.Array) -> jax.Array:
                pairs = zip(first, _branches(trace, captured, point(span.mean())), strict=True)
                has_switched = jnp.stack([jnp.any(a != b) for (_, a), (_, b) in pairs])[index]
                return span.at[jnp.int32(has_switched)].set(span.mean())

            time = lax.fori_loop(0, 22, halve, jnp.array([0, 1], ends.dtype))[1]
            times = time + _STEP * jnp.array([-1, 1, -8, 8], ends.dtype)
            slopes = jax.vmap(jax.grad(lambda x: trace(captured, x)))(jax.vmap(point)(times))
            return is_jump(slopes[1] - slopes[0], slopes[3] - slopes[2], slopes)

        return lax.map(jumps_at, jnp.arange(len(first))) if first else jnp.zeros(0, bool)

    found = lax.map(along, segments).any(axis=0)
    return {(index, name): found[index] for index, name in enumerate(names)}


def is_jump(narrow: Any, wide: Any, gradients: Any) -> Any:
    """Whether a change of the gradient fails to shrink with the step, and is more than rounding."""
    narrow, wide = abs(narrow).max(), abs(wide).max()
    return (narrow > 0.9 * wide) & (narrow > 1e-3 * abs(gradients).max()) & (wide < np.inf)
