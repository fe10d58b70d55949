"""`vmap` over the last axis that stays there, so that every operation is vectorised across runs.

JAX's own moves the batch to the front, and XLA then works through short points an entry at a time.
Here a sum over a point is a few additions of whole rows, in an order that no batch size changes.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from omdjax.compiler import operations
from omdjax.compiler.branching import Loop, iterate, only_if
from omdjax.compiler.fusion import stored
from omdjax.compiler.jaxprs import enter, interpret, rebind
from omdjax.compiler.platforms import branch_for

VECTOR = 8  # floats
_MOST_TERMS = 16  # in one chain of additions
_LONGEST_CHAIN = 20  # of operations that a CPU may repeat for each reader of their result
_FOLDS: dict[str, tuple[Any, Any]] = {
    "sum": (lax.add, jnp.sum),
    "max": (lax.max, jnp.max),
    "min": (lax.min, jnp.min),
    "largest": (lambda a, b: lax.select(a > b, a, b), jnp.max),  # quicker, as NaN need not spread
    "least": (lambda a, b: lax.select(a < b, a, b), jnp.min),
    "and": (lax.bitwise_and, jnp.all),
    "or": (lax.bitwise_or, jnp.any),
}


@dataclasses.dataclass
class _Runs:
    """A value for each run, on the last axis, with the operations since it was last in memory."""

    array: jax.Array
    chain: frozenset[int] = frozenset()
    is_choice: bool = False  # Stored in place, it would become a slow masked store.

    def store(self) -> None:
        if self.chain:
            self.array, self.chain = stored(self.array), frozenset()


def across_runs(
    jaxpr: core.Jaxpr, inputs: Sequence[Any], varies: Sequence[bool], is_cpu: bool
) -> list[jax.Array]:
    """The outputs for each run. It keeps no derivative rules."""
    runs = next(x.shape[-1] for x, own in zip(inputs, varies, strict=True) if own)
    values = [_Runs(x) if own else x for x, own in zip(inputs, varies, strict=True)]
    return _Mapping(runs, is_cpu).call(jaxpr, values)


@dataclasses.dataclass(frozen=True)
class _Mapping:
    runs: int
    is_cpu: bool

    def call(self, jaxpr: core.Jaxpr, inputs: Sequence[Any]) -> list[jax.Array]:
        return list(map(self.spread, interpret(jaxpr, inputs, self.apply)))

    def spread(self, value: Any) -> jax.Array:
        if isinstance(value, _Runs):
            return value.array
        return lax.broadcast_in_dim(value, (*jnp.shape(value), self.runs), range(jnp.ndim(value)))

    def apply(self, eqn: Any, inputs: list[Any]) -> Sequence[Any]:
        name, varying = eqn.primitive.name, [x for x in inputs if isinstance(x, _Runs)]
        if not varying:
            return rebind(eqn, inputs)
        if name in operations.CALLS or (name == "deferred" and not eqn.params["batches"]):
            return enter(eqn, inputs, self.apply)
        if branch := branch_for(eqn, self.is_cpu):
            return interpret(branch, inputs[1:], self.apply)
        if loop := Loop.of(eqn, inputs):
            return list(map(_Runs, self.loop(loop)))
        size = self.runs * max((var.aval.size for var in eqn.outvars), default=0)
        for value in varying:
            is_reread = value.array.size < size and len(value.chain) > 1
            is_long = len(value.chain) > _LONGEST_CHAIN and not value.is_choice
            if self.is_cpu and (is_reread or is_long) and _is_number(value.array):
                value.store()
        rule = _Mapping.elementwise if name in operations.ELEMENTWISE else _RULES.get(name)
        results = (rule and rule(self, eqn, *inputs)) or self.by_vmap(eqn, inputs)
        chain = frozenset().union(*(value.chain for value in varying))
        if name in operations.REDUCING:  # Its first reader stores it.
            chain = frozenset(range(_LONGEST_CHAIN + 1))
        elif name not in operations.REARRANGING:
            chain |= {id(eqn)}
        return [_Runs(result, chain, name == "select_n") for result in results]

    def by_vmap(self, eqn: Any, inputs: list[Any]) -> Sequence[jax.Array]:
        axes = [-1 if isinstance(x, _Runs) else None for x in inputs]
        arrays = [x.array if isinstance(x, _Runs) else x for x in inputs]
        return jax.vmap(functools.partial(rebind, eqn), [axes], -1)(arrays)

    def loop(self, loop: Loop) -> list[jax.Array]:
        def within(jaxpr: core.Jaxpr, fixed: list[Any], carry: list[jax.Array]) -> list[jax.Array]:
            # A loop's inputs are in memory already.
            fixed = [_Runs(x.array) if isinstance(x, _Runs) else x for x in fixed]
            return self.call(jaxpr, [*fixed, *map(_Runs, carry)])

        def is_needed(carry: list[jax.Array]) -> jax.Array:
            return within(loop.test, loop.test_inputs, carry)[0]

        improve = functools.partial(within, loop.body, loop.body_inputs)
        first = list(map(self.spread, loop.first))
        if loop.usual == 0:
            return only_if(is_needed(first), improve, first)
        return iterate(improve, is_needed, first, usual=loop.usual)

    def elementwise(self, eqn: Any, *inputs: Any) -> Sequence[jax.Array]:
        shape = (*eqn.outvars[0].aval.shape, self.runs)

        def whole(value: Any) -> jax.Array:
            if not isinstance(value, _Runs):
                value = stored(value) if self.is_cpu and jnp.size(value) > _MOST_TERMS else value
                return lax.broadcast_in_dim(value, shape, range(jnp.ndim(value)))
            axes = (*range(value.array.ndim - 1), len(shape) - 1)
            return lax.broadcast_in_dim(value.array, shape, axes)

        return rebind(eqn, list(map(whole, inputs)))

    def broadcast(self, eqn: Any, x: _Runs) -> list[jax.Array]:
        shape, axes = eqn.params["shape"], eqn.params["broadcast_dimensions"]
        return [lax.broadcast_in_dim(x.array, (*shape, self.runs), (*axes, len(shape)))]

    def reshape(self, eqn: Any, x: _Runs) -> list[jax.Array] | None:
        is_transposed = eqn.primitive.name == "reshape" and eqn.params["dimensions"] is not None
        return None if is_transposed else [x.array.reshape(*eqn.outvars[0].aval.shape, self.runs)]

    def slice(self, eqn: Any, x: _Runs) -> list[jax.Array]:
        start, end, steps = (eqn.params[n] for n in ("start_indices", "limit_indices", "strides"))
        return [lax.slice(x.array, (*start, 0), (*end, self.runs), steps and (*steps, 1))]

    def along_leading_axis(self, eqn: Any, *inputs: Any) -> Sequence[jax.Array]:
        return rebind(eqn, list(map(self.spread, inputs)))

    def reduce(self, eqn: Any, *inputs: Any) -> list[jax.Array] | None:
        kind = eqn.params.get("kind") or eqn.primitive.name.removeprefix("reduce_")
        arrays = list(map(self.spread, inputs))
        if arrays[0].size == 0 or arrays[0].dtype.itemsize == 2 or jnp.iscomplexobj(arrays[0]):
            return None
        for axis in sorted(eqn.params.get("axes", [arrays[0].ndim - 2])):
            arrays = [self.fold(kind, array, axis) for array in arrays]
        return [array.reshape(*eqn.outvars[0].aval.shape, self.runs) for array in arrays]

    def fold(self, kind: str, array: jax.Array, axis: int) -> jax.Array:
        """Reduces an axis to length 1 by combining its slices."""
        (combine, reduce), length = _FOLDS[kind], array.shape[axis]
        if length <= _MOST_TERMS:
            return _combined(combine, array, axis, 1)
        if not self.is_cpu:
            return reduce(array, axis, keepdims=True)
        whole, rest = jnp.split(array, [length - length % VECTOR], axis)
        folded = _combined(combine, stored(_to_one_vector(combine, whole, axis)), axis, 1)
        return combine(folded, _combined(combine, rest, axis, 1)) if rest.size else folded


def _combined(combine: Any, array: jax.Array, axis: int, width: int) -> jax.Array:
    starts = range(0, array.shape[axis], width)
    return functools.reduce(
        combine, (lax.slice_in_dim(array, k, k + width, 1, axis) for k in starts)
    )


def _to_one_vector(combine: Any, array: jax.Array, axis: int) -> jax.Array:
    """Combines slices of whole vectors, so that even a single run is vectorised."""
    length = array.shape[axis]
    width = VECTOR * -(-length // (VECTOR * _MOST_TERMS))
    if width == VECTOR:
        return _combined(combine, array, axis, VECTOR)
    whole, rest = jnp.split(array, [length - length % width], axis)
    folded = _to_one_vector(combine, stored(_combined(combine, whole, axis, width)), axis)
    return combine(folded, _to_one_vector(combine, rest, axis)) if rest.size else folded


def _is_number(array: jax.Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.number)


_RULES: dict[str, Callable[..., Sequence[jax.Array] | None]] = {
    "broadcast_in_dim": _Mapping.broadcast,
    "slice": _Mapping.slice,
    **dict.fromkeys(["reshape", "squeeze"], _Mapping.reshape),
    **dict.fromkeys(["concatenate", "split", "stack", "unstack"], _Mapping.along_leading_axis),
    **dict.fromkeys(["over_point", *(f"reduce_{kind}" for kind in _FOLDS)], _Mapping.reduce),
}
