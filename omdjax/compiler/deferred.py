"""Work whose form is chosen when it is compiled, once the platform and all batches are known.

A CPU gets small work as one kernel, and an accelerator gets an attempt. A derivative takes the work
as it was written, so those forms need no rules of their own. A form that is not used is not traced.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from omdjax.compiler.attempts import verified
from omdjax.compiler.batches import Batch, Flat, mapped, with_vmap
from omdjax.compiler.fusion import stored
from omdjax.compiler.jaxprs import enter, evaluate, interpret, primitives, rebind, without_constants
from omdjax.compiler.one_kernel import TAKES_ANY_INPUTS, as_one_kernel, may_be_one_kernel
from omdjax.compiler.operations import CALLS
from omdjax.compiler.reductions import FOR_A_LIBRARY

T = TypeVar("T")
Run = Callable[[core.Jaxpr, Sequence[Any]], list[Any]]


@dataclasses.dataclass(frozen=True)
class Tactic:
    """How each platform runs a jaxpr whose last inputs are the old values of its outputs.

    Attributes:
        extra_passes: How many passes more than usual an iteration gets in an attempt.
        is_one_kernel: Whether a CPU may run all of it as one kernel.
        is_whole_step: False if it only holds other deferred work.
    """

    extra_passes: int = 0
    is_one_kernel: bool = TAKES_ANY_INPUTS
    is_whole_step: bool = True

    def on_cpu(self, run: Run, jaxpr: core.Jaxpr, *inputs: Any) -> list[Any]:
        return run(jaxpr, inputs)

    def on_accelerator(self, jaxpr: core.Jaxpr, *inputs: Any) -> list[Any]:
        return verified(jaxpr, inputs, self.extra_passes)


WARM = Tactic()
COLD = Tactic(extra_passes=5)  # for a solve with no first guess
OF_PARTS = Tactic(is_one_kernel=False, is_whole_step=False)


def defer(advance: Callable[..., T], *arguments: Any, tactic: Tactic = WARM) -> T:
    """`advance(*arguments)`, whose result replaces its last argument, the state."""
    closed, shapes = jax.make_jaxpr(advance, return_shape=True)(*arguments)
    jaxpr, inputs = without_constants(closed), [*closed.consts, *jax.tree.leaves(arguments)]
    old = [_strong(jax.typeof(leaf)) for leaf in jax.tree.leaves(arguments[-1])]
    # Side effects must not be repeated.
    if old and old == list(map(_strong, closed.out_avals)) and not jaxpr.effects:
        outputs = _deferred.bind(*inputs, jaxpr=jaxpr, batches=(), tactic=tactic)
    else:
        outputs = evaluate(jaxpr, inputs)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _strong(aval: Any) -> Any:
    return aval.update(weak_type=False)


def _types(*avals: Any, jaxpr: core.Jaxpr, **_: Any) -> list[Any]:
    return list(map(_strong, avals[-len(jaxpr.outvars) :]))


def _as_written(*inputs: Any, jaxpr: core.Jaxpr, batches: Any, tactic: Tactic) -> Sequence[Any]:
    return with_vmap(lambda *inputs: evaluate(jaxpr, inputs), batches)(*inputs)


def _on_cpu(*inputs: Any, jaxpr: core.Jaxpr, batches: Any, tactic: Tactic) -> Sequence[Any]:
    copies = math.prod(batch.size for batch in batches)
    is_small = tactic.is_one_kernel and may_be_one_kernel(jaxpr, copies)
    if is_small and (whole := as_one_kernel(_cpu_form(_inlined, jaxpr, batches, tactic), inputs)):
        return whole
    outputs = _cpu_form(evaluate, jaxpr, batches, tactic)(*inputs)
    # Later code then reads the new state, and the old one can be overwritten.
    is_large = max(output.size for output in outputs) >= FOR_A_LIBRARY
    is_stored = is_large and tactic.is_whole_step and jax.device_count("cpu") == 1
    return list(map(stored, outputs)) if is_stored else outputs


def _cpu_form(run: Run, jaxpr: core.Jaxpr, batches: Any, tactic: Tactic) -> Flat:
    return mapped(functools.partial(tactic.on_cpu, run, jaxpr), batches, is_cpu=True)


def _inlined(jaxpr: core.Jaxpr, inputs: Sequence[Any]) -> list[Any]:
    """Evaluates it with its inner work in line. A kernel within a kernel would copy its results."""

    def apply(eqn: core.JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
        if eqn.primitive is _deferred:
            return _cpu_form(_inlined, **eqn.params)(*inputs)
        bodies = core.jaxprs_in_params(eqn.params) if eqn.primitive.name in CALLS else ()
        if any(_deferred.name in primitives(body) for body in bodies):
            return enter(eqn, inputs, apply)
        return rebind(eqn, inputs)

    return list(map(jnp.asarray, interpret(jaxpr, inputs, apply)))


def _on_accelerator(*inputs: Any, jaxpr: core.Jaxpr, batches: Any, tactic: Tactic) -> Sequence[Any]:
    return mapped(functools.partial(tactic.on_accelerator, jaxpr), batches)(*inputs)


def _batched(axis: Any, inputs: Any, axes: Any, *, batches: Any, **params: Any) -> Any:
    count = len(params["jaxpr"].outvars)
    if all(own is None for own in axes):
        return _deferred.bind(*inputs, batches=batches, **params), [None] * count
    is_last = all(own in (None, jnp.ndim(x) - 1) for x, own in zip(inputs, axes, strict=True))
    inputs, axes = list(inputs), list(axes)
    for index in range(-count, 0):  # The new state is batched, so the old one must be.
        if axes[index] is None:
            axes[index] = jnp.ndim(inputs[index]) if is_last else 0
            spread = jax.vmap(lambda same: same, None, axes[index], axis_size=axis.size)
            inputs[index] = spread(inputs[index])
    batch = Batch(tuple(axes), tuple(axes[-count:]), axis.size, is_last)
    return _deferred.bind(*inputs, batches=(*batches, batch), **params), batch.outputs


def _differentiated(primals: Any, tangents: Any, **params: Any) -> Any:
    moving = {i: tangent for i, tangent in enumerate(tangents) if type(tangent) is not ad.Zero}

    def function(moved: dict[int, Any]) -> Sequence[Any]:
        return _as_written(*(moved.get(i, x) for i, x in enumerate(primals)), **params)

    outputs, changes = jax.jvp(function, ({i: primals[i] for i in moving},), (moving,))
    return outputs, [
        ad.Zero(jax.typeof(x).to_tangent_aval()) if change.dtype == jax.dtypes.float0 else change
        for x, change in zip(outputs, changes, strict=True)
    ]


_deferred = core.Primitive("deferred")
_deferred.multiple_results = True
_deferred.def_impl(_as_written)
_deferred.def_abstract_eval(_types)
ad.primitive_jvps[_deferred] = _differentiated
batching.fancy_primitive_batchers[_deferred] = _batched
mlir.register_lowering(_deferred, mlir.lower_fun(_on_accelerator))
mlir.register_lowering(_deferred, mlir.lower_fun(_on_cpu), platform="cpu")
