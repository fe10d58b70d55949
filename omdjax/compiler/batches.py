"""The `vmap`s around deferred work, which are applied only once its form is chosen."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax

from omdjax.compiler.jaxprs import without_constants
from omdjax.compiler.runs_last import across_runs

Flat = Callable[..., Sequence[Any]]


class Batch(NamedTuple):
    inputs: tuple[int | None, ...]  # the axis of each
    outputs: tuple[int, ...]
    size: int
    is_last: bool  # in every array that has it


def with_vmap(function: Flat, batches: Sequence[Batch]) -> Flat:
    """`function` under the batches, from the innermost on."""
    for batch in batches:
        function = jax.vmap(function, batch.inputs, list(batch.outputs))
    return function


def mapped(function: Flat, batches: Sequence[Batch], is_cpu: bool = False) -> Flat:
    """The same, where nothing will be differentiated."""
    if not (batches and batches[0].is_last):
        return with_vmap(function, batches)
    return with_vmap(functools.partial(_over_last_axis, function, batches[0], is_cpu), batches[1:])


def _over_last_axis(function: Flat, batch: Batch, is_cpu: bool, *inputs: Any) -> list[Any]:
    varies = [axis is not None for axis in batch.inputs]
    types = [
        jax.ShapeDtypeStruct(x.shape[:-1], x.dtype) if own else x
        for x, own in zip(inputs, varies, strict=True)
    ]
    closed = jax.make_jaxpr(function)(*types)
    varies = [False] * len(closed.consts) + varies
    return across_runs(without_constants(closed), [*closed.consts, *inputs], varies, is_cpu)
