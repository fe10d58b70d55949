"""Splits a traced potential into `outer(sum of one term for each coordinate)`, where it can be."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from omdjax.compiler.jaxprs import enter, interpret
from omdjax.inputs import is_concrete
from omdjax.potentials import tracing
from omdjax.potentials.formula import Formula, translate
from omdjax.potentials.tracing import Trace
from omdjax.solvers import floats

Function = Callable[[Sequence[Any], jax.Array], jax.Array]  # Of the captured values and a point.


class Term(NamedTuple):
    """A formula, and the function that computes its coefficients from the captured values."""

    formula: Formula
    coefficients: Callable[[Sequence[Any]], tuple[jax.Array, ...]]
    is_constant: bool


class Structure(NamedTuple):
    """A potential `outer(inner(x))` whose inner part is separable.

    Attributes:
        gradient: The gradient of the inner part.
        value: One coordinate's share of the inner part, up to a constant, if that is a formula.
        inner: The inner part.
        outer: None if the potential is its inner part.
    """

    gradient: Term
    value: Term | None
    inner: Function
    outer: Function | None


@functools.lru_cache(maxsize=1024)
def structure(trace: Trace) -> Structure | None:
    """None if the coordinates are coupled in any other way."""
    if gradient := _term(trace, lambda captured: jax.grad(lambda x: trace(captured, x))):
        value = _term(trace, lambda captured: lambda x: trace(captured, x), summed=True)
        return Structure(gradient, value, trace, None)
    inner, outer = functools.partial(_first_sum, trace), functools.partial(_after_first_sum, trace)
    if jax.eval_shape(outer, trace.captured, jax.ShapeDtypeStruct((), trace.point.dtype)) is None:
        return None
    if gradient := _term(trace, lambda captured: jax.grad(lambda x: inner(captured, x))):
        value = _term(trace, lambda captured: lambda x: inner(captured, x), summed=True)
        return Structure(gradient, value, inner, outer)
    return None


def _term(trace: Trace, function: Callable[..., Any], summed: bool = False) -> Term | None:
    formulas = []

    def coefficients(captured: Sequence[Any]) -> tuple[jax.Array, ...]:
        result = translate(function(captured), trace.point, summed=summed)
        formulas.append(result and result[0])
        return result[1] if result else ()

    # Traced once and for all: another trace might find another formula, with other coefficients.
    closed = jax.make_jaxpr(coefficients)(trace.captured)
    if formulas[0] is None:
        return None
    if not closed.out_avals:
        return Term(formulas[0], lambda captured: (), True)

    @jax.jit
    def compute(captured: Sequence[Any]) -> tuple[jax.Array, ...]:
        return tuple(interpret(closed.jaxpr, [*closed.consts, *captured], tracing.inline))

    return Term(formulas[0], compute, False)


class _OfX(NamedTuple):
    """A value that depends on x other than through the sum; None if x is not given."""

    array: Any


def _walk(trace: Trace, captured: Sequence[Any], x: Any, at_sum: Callable[..., Any]) -> Any:
    """Evaluates the potential, replacing its first sum over x by `at_sum` of it."""
    pending = [at_sum]

    def apply(eqn: Any, inputs: list[Any]) -> Sequence[Any]:
        if eqn.primitive.name == "jit":
            return enter(eqn, inputs, apply)
        if not any(isinstance(value, _OfX) for value in inputs):
            return tracing.bind(eqn, inputs)
        arrays = [value.array if isinstance(value, _OfX) else value for value in inputs]
        outputs = [None] * len(eqn.outvars) if x is None else _evaluate(eqn, arrays)
        is_sum = eqn.primitive.name in ("reduce_sum", "dot_general")
        if pending and is_sum and eqn.outvars[0].aval.shape == ():
            return [pending.pop()(outputs[0], eqn.outvars[0].aval.dtype)]
        return [_OfX(output) for output in outputs]

    return interpret(trace.jaxpr, [*trace.constants(captured), _OfX(x)], apply)[0]


def _evaluate(eqn: Any, arrays: list[Any]) -> Sequence[Any]:
    if eqn.primitive.name == "pow" and is_concrete(arrays[1]) and np.ndim(arrays[1]) == 0:
        return [floats.power(arrays[0], float(arrays[1]))]  # Many times quicker than `pow`.
    return tracing.bind(eqn, arrays)


def _first_sum(trace: Trace, captured: Sequence[Any], x: jax.Array) -> jax.Array:
    sums = []

    def record(total: jax.Array, _: Any) -> jax.Array:
        sums.append(total)
        return total

    _walk(trace, captured, x, record)
    return sums[0].astype(x.dtype) if sums else jax.numpy.zeros((), x.dtype)


def _after_first_sum(trace: Trace, captured: Sequence[Any], total: jax.Array) -> Any:
    result = _walk(trace, captured, None, lambda _, dtype: total.astype(dtype))
    return None if isinstance(result, _OfX) else jax.numpy.asarray(result, total.dtype)
