"""Attempt, verify, repair: a straight line in place of the loops that `branching.py` marks.

On an accelerator the host waits for the test of every loop. An attempt makes each loop's usual
number of passes untested, and notes a doubt if the loop would have gone on. One test of all the
doubts then decides whether the original code runs after all.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from omdjax.compiler import operations
from omdjax.compiler.batches import mapped
from omdjax.compiler.branching import Loop, only_if
from omdjax.compiler.jaxprs import enter, interpret, primitives, rebind

_MOST_UNROLLED = 4  # passes
_NEARLY_FREE = (
    operations.ELEMENTWISE
    | operations.REARRANGING
    | operations.REDUCING
    | operations.CALLS
    | operations.CHOICES
)


def _in_context(apply: Callable[..., Sequence[Any]]) -> Callable[..., Sequence[Any]]:
    """An equation remembers the mesh under which it was traced."""

    def wrapper(eqn: core.JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
        with eqn.ctx.manager:
            return apply(eqn, inputs)

    return wrapper


def attempt(
    jaxpr: core.Jaxpr, inputs: Sequence[Any], patience: int = 1
) -> tuple[list[Any], jax.Array | None]:
    """The outputs, and whether they are in doubt; None if they cannot be.

    Args:
        jaxpr: The code.
        inputs: Its inputs.
        patience: How many times their usual number of passes the loops get.
    """
    doubts: list[jax.Array] = []

    @_in_context
    def apply(eqn: core.JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
        if Loop.is_marked(eqn):
            return straighten(Loop(eqn, inputs))
        if eqn.primitive.name == "deferred":
            return join(inputs, **eqn.params)
        if eqn.primitive.name in operations.CALLS:
            return enter(eqn, inputs, apply)
        return rebind(eqn, inputs)

    def join(inputs: list[Any], jaxpr: core.Jaxpr, batches: Any, tactic: Any) -> Sequence[Any]:
        """Inner work adds its doubt to these, and has no test of its own."""
        has_doubt = []

        def each(*inputs: Any) -> list[Any]:
            outputs, doubt = attempt(jaxpr, inputs, tactic.patience)
            has_doubt.append(doubt is not None)
            return [*outputs, jnp.bool(False) if doubt is None else doubt]

        batches = [batch._replace(outputs=(*batch.outputs, 0)) for batch in batches]
        *outputs, doubt = mapped(each, batches)(*inputs)
        doubts.extend([jnp.any(doubt)] if any(has_doubt) else [])
        return outputs

    def straighten(loop: Loop) -> list[Any]:
        def improve(carry: list[Any]) -> list[Any]:
            return interpret(loop.body, [*loop.body_inputs, *carry], apply)

        carry, passes = loop.first, loop.usual * patience
        is_cheap = primitives(loop.body) <= _NEARLY_FREE
        if passes == 0 and is_cheap:  # Doing rare work costs less than asking about it.
            return improve(carry)
        if passes > _MOST_UNROLLED and is_cheap:
            carry = lax.fori_loop(0, passes, lambda _, carry: improve(carry), carry)
        else:
            for _ in range(passes):
                carry = improve(carry)
        doubts.extend(interpret(loop.test, [*loop.test_inputs, *carry], apply))
        return carry

    outputs = interpret(jaxpr, inputs, apply)
    return outputs, jnp.any(jnp.stack(doubts)) if doubts else None


def verified(jaxpr: core.Jaxpr, inputs: Sequence[Any], patience: int = 1) -> list[Any]:
    """The outputs of a jaxpr that ends its inputs with their old values, after one test at most."""
    new, doubt = attempt(jaxpr, inputs, patience)
    if doubt is None:
        return new
    fixed, old = inputs[: -len(new)], inputs[-len(new) :]

    def where_in_doubt(ifs: Sequence[Any], elses: Sequence[Any]) -> list[Any]:
        return [jnp.where(doubt, a, b) for a, b in zip(ifs, elses, strict=True)]

    # The repair starts from what the attempt has kept, so both can write in place.
    return only_if(
        doubt,
        lambda kept: where_in_doubt(interpret(jaxpr, [*fixed, *kept], _as_written), kept),
        where_in_doubt(old, new),
    )


@_in_context
def _as_written(eqn: core.JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
    """Inner work has had its attempt already."""
    name = eqn.primitive.name
    if name in operations.CALLS or (name == "deferred" and not eqn.params["batches"]):
        return enter(eqn, inputs, _as_written)
    return rebind(eqn, inputs)
