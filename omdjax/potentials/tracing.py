"""A potential traced at one shape, in a form that is safe to use as a cache key."""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from omdjax.solvers.arguments import is_concrete
from omdjax.solvers.floats import at_full_precision


@dataclasses.dataclass(frozen=True)
class Trace:
    """The computation of a potential. Two traces are equal when they compute the same.

    Concrete scalars that the potential captures are part of the trace, so a changed value makes
    a new one. Arrays and tracers are its `captured` inputs.
    """

    key: Hashable
    point: jax.ShapeDtypeStruct
    captured: tuple[jax.ShapeDtypeStruct, ...]
    jaxpr: core.Jaxpr = dataclasses.field(compare=False, repr=False)
    scalars: tuple[Any, ...] = dataclasses.field(compare=False, repr=False)

    def constants(self, captured: Sequence[Any]) -> list[Any]:
        supplied = iter(captured)
        return [next(supplied) if scalar is None else scalar for scalar in self.scalars]

    def __call__(self, captured: Sequence[Any], x: jax.Array) -> jax.Array:
        (value,) = interpret(self.jaxpr, [*self.constants(captured), x], _inline)
        return jax.numpy.asarray(value, x.dtype)


def trace(potential: Callable[..., Any], point: jax.ShapeDtypeStruct) -> tuple[Trace, tuple]:
    """Traces `potential` afresh, and returns the trace and the values that it captured."""
    # JAX caches traces by function, which would hide a captured value that has changed.
    closed, output = jax.make_jaxpr(lambda x: potential(x), return_shape=True)(point)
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
    key = _describe((closed.jaxpr, scalars), outermost=closed.jaxpr)
    return Trace(_Hashed(key), point, types, _without_constants(closed), scalars), captured


def _is_number(value: Any) -> bool:
    return not jax.dtypes.issubdtype(value.dtype, jax.dtypes.extended)


def _without_constants(closed: Any) -> core.Jaxpr:
    """The bare jaxpr. Newer ones hold their constants, which would keep tracers alive."""
    inner = closed.jaxpr
    inputs = [*inner.constvars, *inner.invars]
    info = inner.debug_info.with_unknown_names()
    return core.Jaxpr([], inputs, inner.outvars, inner.eqns, inner.effects, info)


class _Hashed(tuple):
    """A tuple that hashes itself once."""

    def __init__(self, items: tuple) -> None:
        self._hash = super().__hash__()

    def __hash__(self) -> int:
        return self._hash


def _describe(value: Any, outermost: Any = None) -> Any:
    """A hashable description of a jaxpr or of one of its parameters, numbers included."""
    if isinstance(value, core.ClosedJaxpr | core.Jaxpr):
        jaxpr = getattr(value, "jaxpr", value)
        names: dict[Any, Any] = {var: i for i, var in enumerate([*jaxpr.constvars, *jaxpr.invars])}

        def name(atom: Any) -> Any:
            return (_describe(np.asarray(atom.val)), atom.aval) if is_literal(atom) else names[atom]

        steps = [] if value is outermost else [_describe(tuple(getattr(value, "consts", ())))]
        for eqn in jaxpr.eqns:
            settings = tuple((key, _describe(setting)) for key, setting in eqn.params.items())
            steps.append((eqn.primitive, tuple(map(name, eqn.invars)), settings))
            names.update({var: (len(steps), i) for i, var in enumerate(eqn.outvars)})
        return tuple(steps), tuple(map(name, jaxpr.outvars))
    if isinstance(value, tuple | list):
        return tuple(_describe(item, outermost) for item in value)
    if hasattr(value, "__array__") and not isinstance(value, type):
        return np.shape(value), np.asarray(value).tobytes()
    # Derivative rules are new objects at each trace; the function that they belong to is here.
    return None if callable(value) or hasattr(value, "call_wrapped") else value


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Computes on concrete values now, even within `jit` or `shard_map`. NaN is a finding here."""
    no_mesh = jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ()))
    with jax.core.eval_context(), no_mesh, jax.debug_nans(False), jax.debug_infs(False):
        yield


def is_literal(atom: Any) -> bool:
    return isinstance(atom, core.Literal)


def interpret(
    jaxpr: core.Jaxpr,
    inputs: Sequence[Any],
    apply: Callable[[core.JaxprEqn, list[Any]], Sequence[Any]],
) -> list[Any]:
    """Walks `jaxpr`, with `apply` giving the outputs of each equation."""
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(atom: Any) -> Any:
        return atom.val if is_literal(atom) else values[atom]

    for eqn in jaxpr.eqns:
        values.update(zip(eqn.outvars, apply(eqn, list(map(read, eqn.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def bind(eqn: core.JaxprEqn, inputs: Sequence[Any]) -> Sequence[Any]:
    """Applies the equation to new inputs, which in `shard_map` must vary over the same devices."""
    varying = [jax.typeof(value).manual_axis_type.varying for value in inputs]
    if axes := frozenset().union(*varying):
        pairs = zip(inputs, varying, strict=True)
        inputs = [jax.lax.pcast(value, tuple(axes - own), to="varying") for value, own in pairs]
    if eqn.primitive.name == "dot_general" and eqn.params["precision"] is None:

        def product(*arrays: Any, precision: Any) -> jax.Array:
            return eqn.primitive.bind(*arrays, **eqn.params | {"precision": (precision, precision)})

        # A product of vectors must stay a plain equation, to be read as a sum of terms.
        if all(jax.numpy.ndim(value) <= 1 for value in inputs):
            return [product(*inputs, precision=jax.lax.Precision.HIGHEST)]
        return [at_full_precision(product, *inputs)]
    outputs = eqn.primitive.bind(*inputs, **eqn.primitive.get_bind_params(eqn.params))
    return outputs if eqn.primitive.multiple_results else [outputs]


def enter(eqn: core.JaxprEqn, inputs: list[Any], apply: Callable[..., Any]) -> list[Any]:
    """Walks the body of a call."""
    body = eqn.params.get("jaxpr") or eqn.params["call_jaxpr"]
    return interpret(getattr(body, "jaxpr", body), [*getattr(body, "consts", ()), *inputs], apply)


def _inline(eqn: core.JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
    return enter(eqn, inputs, _inline) if eqn.primitive.name == "jit" else bind(eqn, inputs)
