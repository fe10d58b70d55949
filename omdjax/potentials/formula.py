"""An elementwise jaxpr, rewritten as a formula for one coordinate."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.compiler.jaxprs import enter, interpret
from omdjax.compiler.operations import CALLS
from omdjax.inputs import is_concrete
from omdjax.potentials import tracing
from omdjax.potentials.operations import JAX, NUMPY, SWITCHES, Operations

_RESHAPES = frozenset(["broadcast_in_dim", "reshape", "squeeze", "copy", "name", "pvary"])
_JOINS = frozenset(["concatenate", "stack"])


class Step(NamedTuple):
    """An operation on earlier steps, or one of the inputs "x", "coefficient" and "number"."""

    name: str
    operands: tuple[int, ...] = ()
    payload: Any = None


@dataclasses.dataclass(frozen=True)
class Formula:
    """A function of one coordinate and some coefficients. Its last step is its result."""

    steps: tuple[Step, ...]

    @property
    def numbers(self) -> list[float]:
        return [float(step.payload) for step in self.steps if step.name == "number"]

    @property
    def has_switches(self) -> bool:
        return any(step.name in SWITCHES for step in self.steps)

    def run(self, operations: Operations, x: Any, coefficients: Any) -> list[Any]:
        """The value of every step."""
        values: list[Any] = []
        for name, operands, payload in self.steps:
            if operands:
                values.append(operations[name](*(values[i] for i in operands)))
            elif name == "coefficient":
                values.append(coefficients[payload])
            else:
                values.append(x if name == "x" else payload)
        return values

    @functools.partial(jax.jit, static_argnums=0)
    def __call__(self, x: jax.Array, coefficients: Sequence[jax.Array]) -> jax.Array:
        ranked = [jax.lax.expand_dims(c, range(x.ndim - c.ndim)) for c in coefficients]
        return self.run(JAX, x, ranked)[-1] + jnp.zeros_like(x)


class _Varying(NamedTuple):
    """A value that depends on x. `step` is None if it does so through other coordinates."""

    step: int | None


class _Stacked(NamedTuple):
    """Values of the point's size that lie side by side on `axis`, as in `stack([x, 1 - x])`."""

    parts: list[Any]
    axis: int


class _Uniform(NamedTuple):
    """An array that does not depend on x, and whose entries all equal `scalar`."""

    array: Any
    scalar: Any


def translate(
    function: Callable[[jax.Array], jax.Array], point: jax.ShapeDtypeStruct, *, summed: bool = False
) -> tuple[Formula, tuple[jax.Array, ...]] | None:
    """The formula of an elementwise `function` and its coefficients, or None if it is not one.

    Whatever does not depend on x is folded into a number, or computed here as a coefficient.
    With `summed`, sums over the coordinates are passed through.
    """
    closed = jax.make_jaxpr(function)(point)
    translator = _Translator(point, summed)
    inputs = [*closed.consts, _Varying(0)]
    (result,) = interpret(closed.jaxpr, inputs, translator.apply)
    last = translator.operand(result, closed.out_avals[0].shape)
    return None if last is None else translator.finish(last)


class _Translator:
    def __init__(self, point: jax.ShapeDtypeStruct, summed: bool) -> None:
        self.point, self.summed = point, summed
        self.steps = [Step("x")]
        self.coefficients: list[jax.Array] = []

    def apply(self, eqn: Any, inputs: list[Any]) -> Sequence[Any]:
        inputs = [_classify(value) for value in inputs]
        varies = any(isinstance(value, _Varying | _Stacked) for value in inputs)
        if eqn.primitive.name in CALLS and (varies or all(map(_is_number, inputs))):
            return enter(eqn, inputs, self.apply)
        name, extra = _operation(eqn, self.summed)
        if not varies:
            outputs = tracing.bind(eqn, [_array(value) for value in inputs])
            if name is None or not all(isinstance(value, _Uniform) for value in inputs):
                return outputs
            return [_Uniform(outputs[0], _fold(name, [value.scalar for value in inputs] + extra))]
        if eqn.primitive.name in _JOINS or any(isinstance(value, _Stacked) for value in inputs):
            return self.apply_to_stack(eqn, inputs) or [_Varying(None)] * len(eqn.outvars)
        shape = eqn.outvars[0].aval.shape if eqn.outvars else ()
        fits = math.prod(shape) == self.point.size or (self.summed and shape == ())
        if name is None or not fits:
            return [_Varying(None)] * len(eqn.outvars)
        if eqn.primitive.name == "dot_general":
            shape = max((var.aval.shape for var in eqn.invars), key=len)
        return [self.combined(name, inputs + extra, shape)]

    def apply_to_stack(self, eqn: Any, inputs: list[Any]) -> Sequence[Any] | None:
        """Makes a stack, works on each of its parts, or takes it apart. None for anything else."""
        kind, first = eqn.primitive.name, inputs[0]
        axis = eqn.params.get("dimension", eqn.params.get("axis"))
        if kind in _JOINS:
            fits = all(var.aval.size == self.point.size for var in eqn.invars)
            is_flat = all(isinstance(value, _Varying | _Uniform) for value in inputs)
            return [_Stacked(inputs, axis)] if fits and is_flat else None
        if kind in ("split", "unstack"):
            fits = all(var.aval.size == self.point.size for var in eqn.outvars)
            return (
                [self.combined("same", [p]) for p in first.parts]
                if fits and axis == first.axis
                else None
            )
        if kind == "reduce_sum":
            fits = eqn.outvars[0].aval.size == self.point.size and eqn.params["axes"] == (
                first.axis,
            )
            total = functools.reduce(lambda a, b: self.combined("add", [a, b]), first.parts)
            return [total] if fits or (self.summed and not eqn.outvars[0].aval.shape) else None
        name, extra = _operation(eqn, summed=False)
        stacks = [value for value in inputs if isinstance(value, _Stacked)]
        is_even = all(isinstance(value, _Stacked | _Uniform) for value in inputs)
        layouts = {(stack.axis, len(stack.parts)) for stack in stacks}
        keeps_shape = all(var.aval.shape in ((), eqn.outvars[0].aval.shape) for var in eqn.invars)
        if (
            name is None
            or kind == "dot_general"
            or not (is_even and keeps_shape)
            or len(layouts) > 1
        ):
            return None
        ((axis, count),) = layouts
        columns = (v.parts if isinstance(v, _Stacked) else [v] * count for v in inputs + extra)
        return [_Stacked([self.combined(name, row) for row in zip(*columns, strict=True)], axis)]

    def combined(self, name: str, inputs: Sequence[Any], shape: tuple[int, ...] = ()) -> _Varying:
        operands = [self.operand(value, shape) for value in inputs]
        return _Varying(None if None in operands else self.add_operation(name, operands))

    def operand(self, value: Any, shape: tuple[int, ...]) -> int | None:
        value = _classify(value)
        if isinstance(value, _Varying | _Stacked):
            return getattr(value, "step", None)
        if _is_number(value):
            return self.add(Step("number", payload=value.scalar))
        array = value.scalar if isinstance(value, _Uniform) else jnp.broadcast_to(value, shape)
        self.coefficients.append(array.astype(self.point.dtype).reshape(-1))
        step = self.add(Step("coefficient", payload=len(self.coefficients) - 1))
        return (
            self.add_operation("ne", [step, self.operand(0.0, ())]) if array.dtype == bool else step
        )

    def add_operation(self, name: str, operands: list[Any]) -> int:
        ones = [self.steps[i] == Step("number", payload=1.0) for i in operands]
        if name == "same" or (name in ("mul", "div", "pow", "integer_pow") and ones[1]):
            return operands[0]
        if name == "mul" and ones[0]:
            return operands[1]
        if name == "div" and operands[0] == operands[1]:  # From x * log(x); NaN at 0 as it stands.
            return self.add(Step("number", payload=1.0))
        if all(self.steps[i].name == "number" for i in operands):
            number = _fold(name, [self.steps[i].payload for i in operands])
            return self.add(Step("number", payload=number))
        return self.add(Step(name, tuple(operands)))

    def add(self, step: Step) -> int:
        """The index of `step`, which is shared with an equal earlier one."""
        for index, earlier in enumerate(self.steps):
            if earlier == step and type(earlier.payload) is type(step.payload):
                return index
        self.steps.append(step)
        return len(self.steps) - 1

    def finish(self, last: int) -> tuple[Formula, tuple[jax.Array, ...]]:
        """Drops the steps and coefficients that `last` does not need."""
        needed = {last}
        for index in range(last, -1, -1):
            needed.update(self.steps[index].operands if index in needed else ())
        position = {index: i for i, index in enumerate(sorted(needed))}
        steps, coefficients = [], []
        for name, operands, payload in (self.steps[index] for index in position):
            if name == "coefficient":
                coefficients.append(self.coefficients[payload])
                payload = len(coefficients) - 1
            steps.append(Step(name, tuple(position[i] for i in operands), payload))
        return Formula(tuple(steps)), tuple(coefficients)


def _classify(value: Any) -> Any:
    if isinstance(value, _Varying | _Stacked | _Uniform) or np.size(value) != 1:
        return value
    if not is_concrete(value):
        return _Uniform(value, value.reshape(()))
    number = np.asarray(value).item()
    return _Uniform(value, number if isinstance(number, bool | complex) else float(number))


def _is_number(value: Any) -> bool:
    return isinstance(value, _Uniform) and isinstance(value.scalar, bool | float)


def _array(value: Any) -> Any:
    return value.array if isinstance(value, _Uniform) else value


def _fold(name: str, scalars: list[Any]) -> Any:
    if name == "same":
        return scalars[0]
    if not is_concrete(scalars):
        with jax.numpy_dtype_promotion("standard"):
            return JAX[name](*scalars)
    with np.errstate(all="ignore"):
        return np.asarray(NUMPY[name](*scalars)).item()


def _operation(eqn: Any, summed: bool) -> tuple[str | None, list[float]]:
    """The elementwise operation that `eqn` performs, if any, and its operands from parameters."""
    name = eqn.primitive.name
    types = [var.aval.dtype for var in (*eqn.invars, *eqn.outvars)]
    if not all(t == np.bool_ or jnp.issubdtype(t, jnp.floating) for t in types[-1:]):
        return None, []
    if name == "convert_element_type" and not jnp.issubdtype(types[0], jnp.complexfloating):
        return {(True, False): "indicator", (False, True): None}.get(
            (types[0] == np.bool_, types[1] == np.bool_), "same"
        ), []
    if name in _RESHAPES and eqn.params.get("dimensions" if name == "reshape" else "") is None:
        return "same", []
    if name == "reduce_sum":
        before, after = eqn.invars[0].aval, eqn.outvars[0].aval
        only_squeezes = not eqn.params["axes"] or (after.ndim and after.size == before.size)
        return "same" if summed or only_squeezes else None, []
    if name == "dot_general":
        (contracted, _), (batched, _) = eqn.params["dimension_numbers"]
        ranks = [var.aval.ndim for var in eqn.invars]
        aligned = max(ranks) <= 1 and (min(ranks) == 0 or batched or (summed and contracted))
        return "mul" if aligned else None, []
    if name == "integer_pow":
        return name, [float(eqn.params["y"])]
    if name == "select_n" and types[0] != np.bool_:
        return None, []
    return name if name in NUMPY else None, []
