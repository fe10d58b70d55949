"""A potential traced at one shape, in a form that is safe to use as a cache key."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from omdjax.compiler.contents import Contents, contents
from omdjax.compiler.jaxprs import enter, interpret, rebind, without_constants
from omdjax.compiler.precision import at_full_precision, full_precision
from omdjax.inputs import is_concrete
from omdjax.potentials.modules import trace_with_modules

_HIGHEST = (jax.lax.Precision.HIGHEST,) * 2


@dataclasses.dataclass(frozen=True)
class Trace:
    """The computation of a potential. Two traces are equal when they compute the same.

    Concrete scalars that the potential captures are part of the trace, so a changed value makes
    a new one. Arrays and tracers are its `captured` inputs.
    """

    key: Contents
    point: jax.ShapeDtypeStruct
    captured: tuple[jax.ShapeDtypeStruct, ...]
    jaxpr: core.Jaxpr = dataclasses.field(compare=False, repr=False)
    scalars: tuple[Any, ...] = dataclasses.field(compare=False, repr=False)

    def constants(self, captured: Sequence[Any]) -> list[Any]:
        supplied = iter(captured)
        return [next(supplied) if scalar is None else scalar for scalar in self.scalars]

    def __call__(self, captured: Sequence[Any], x: jax.Array) -> jax.Array:
        (value,) = interpret(self.jaxpr, [*self.constants(captured), x], inline)
        return jax.numpy.asarray(value, x.dtype)


def trace(potential: Callable[..., Any], point: jax.ShapeDtypeStruct) -> tuple[Trace, tuple]:
    """Traces `potential` afresh, and returns the trace and the values that it captured."""
    # JAX caches traces by function, which would hide a captured value that has changed.
    with full_precision():
        closed, output = trace_with_modules(
            lambda: jax.make_jaxpr(lambda x: potential(x), return_shape=True)(point),
            lambda: potential(jax.numpy.full_like(point, 0.5 / point.size)),
        )
    if getattr(output, "shape", None) != () or not jax.dtypes.issubdtype(output.dtype, np.floating):
        raise ValueError(
            f"The potential must return a real scalar, but for a point of shape {point.shape} it"
            f" returned {output}. Sum over the coordinates with jnp.sum."
        )
    scalars = tuple(
        np.asarray(c) if is_concrete(c) and np.ndim(c) == 0 and _is_number(c) else None
        for c in closed.consts
    )
    captured = tuple(
        c if isinstance(c, jax.Array) else np.asarray(c)
        for c, scalar in zip(closed.consts, scalars, strict=True)
        if scalar is None
    )
    types = tuple(jax.ShapeDtypeStruct(c.shape, c.dtype) for c in captured)
    jaxpr = without_constants(closed)
    with full_precision():  # This traces its rules.
        key = contents(jaxpr, scalars)
    return Trace(key, point, types, jaxpr, scalars), captured


def _is_number(value: Any) -> bool:
    return not jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended)


def bind(eqn: core.JaxprEqn, inputs: Sequence[Any]) -> Sequence[Any]:
    """Applies the equation to new inputs, which in `shard_map` must vary over the same devices."""
    varying = [jax.typeof(value).manual_axis_type.varying for value in inputs]
    if axes := frozenset().union(*varying):
        pairs = zip(inputs, varying, strict=True)
        inputs = [jax.lax.pcast(value, tuple(axes - own), to="varying") for value, own in pairs]
    if eqn.primitive.name == "dot_general" and eqn.params["precision"] == _HIGHEST:

        def product(*arrays: Any, precision: Any) -> jax.Array:
            return eqn.primitive.bind(*arrays, **eqn.params | {"precision": (precision, precision)})

        # A product of vectors must stay a plain equation, to be read as a sum of terms.
        if any(jax.numpy.ndim(value) > 1 for value in inputs):
            return [at_full_precision(product, *inputs)]
    return rebind(eqn, inputs)


def inline(eqn: core.JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
    return enter(eqn, inputs, inline) if eqn.primitive.name == "jit" else bind(eqn, inputs)
