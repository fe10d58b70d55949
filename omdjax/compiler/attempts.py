"""Attempt, verify, repair: a straight line in place of the loops that `branching.py` marks.

On an accelerator the host waits for the test of every loop. An attempt makes each loop's usual
number of passes untested, and notes a doubt where the loop would have gone on. One test of all the
doubts then decides whether the code runs as it was written after all.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend import core

from omdjax.compiler import operations
from omdjax.compiler.batches import mapped
from omdjax.compiler.branching import SELDOM, Loop, iterate, iterates
from omdjax.compiler.jaxprs import enter, interpret, primitives, rebind
from omdjax.compiler.platforms import branch_for

_MOST_UNROLLED = 2  # passes
_NEARLY_FREE = (
    operations.ELEMENTWISE
    | operations.REARRANGING
    | operations.REDUCING
    | operations.CALLS
    | operations.CHOICES
)


def attempt(
    jaxpr: core.Jaxpr, inputs: Sequence[Any], extra_passes: int = 0
) -> tuple[list[Any], list[jax.Array]]:
    """The outputs, and masks that are all false if those are right. A closed form has no masks.

    Args:
        jaxpr: The code.
        inputs: Its inputs.
        extra_passes: How many passes more than usual an iteration gets.
    """
    line = _Line(extra_passes, iterates(jaxpr))
    return interpret(jaxpr, inputs, line.apply), list(line.doubts.values())


def in_doubt(masks: Sequence[jax.Array]) -> jax.Array:
    return functools.reduce(lax.bitwise_or, map(jnp.any, masks or [jnp.bool(False)]))


def verified(jaxpr: core.Jaxpr, inputs: Sequence[Any], extra_passes: int = 0) -> list[Any]:
    """The outputs of a jaxpr whose last inputs are their old values, after one test at most."""
    new, doubts = attempt(jaxpr, inputs, extra_passes)
    if not doubts:
        return new
    fixed, old = inputs[: -len(new)], inputs[-len(new) :]

    def where(doubt: jax.Array, ifs: Sequence[Any], elses: Sequence[Any]) -> list[Any]:
        return [jnp.where(doubt, a, b) for a, b in zip(ifs, elses, strict=True)]

    def repair(carry: tuple[jax.Array, list[Any]]) -> tuple[jax.Array, list[Any]]:
        doubt, kept = carry  # Under `vmap`, a run that was good keeps its answer.
        return doubt & False, where(doubt, interpret(jaxpr, [*fixed, *kept], _as_written), kept)

    # The repair starts from what the attempt has kept, so that both can write in place.
    doubt = in_doubt(doubts)
    return iterate(repair, lambda carry: carry[0], (doubt, where(doubt, old, new)), usual=0)[1]


@dataclasses.dataclass
class _Line:
    extra_passes: int
    is_verified: bool
    doubts: dict[tuple[int, ...], jax.Array] = dataclasses.field(default_factory=dict)

    def doubt(self, mask: jax.Array) -> None:
        """Masks join where they can, since each needs a kernel to reduce it."""
        for shape in {mask.shape, ()} & self.doubts.keys():
            mask |= self.doubts.pop(shape)
        self.doubts[mask.shape] = mask

    def apply(self, eqn: core.JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
        with eqn.ctx.manager:  # the mesh under which it was traced
            if loop := Loop.of(eqn, inputs):
                return self.straighten(loop)
            if self.is_verified and eqn.params.get("name") == SELDOM:
                self.doubt(inputs[0])
                return [jnp.zeros_like(inputs[0])]
            if eqn.primitive.name == "deferred":
                return self.join(inputs, **eqn.params)
            if branch := branch_for(eqn, is_cpu=False):
                return interpret(branch, inputs[1:], self.apply)
            if eqn.primitive.name in operations.CALLS:
                return enter(eqn, inputs, self.apply)
            return rebind(eqn, inputs)

    def straighten(self, loop: Loop) -> list[Any]:
        def improve(carry: list[Any]) -> list[Any]:
            return interpret(loop.body, [*loop.body_inputs, *carry], self.apply)

        carry, passes = loop.first, loop.usual and loop.usual + self.extra_passes
        is_cheap = primitives(loop.body) <= _NEARLY_FREE
        if passes == 0 and is_cheap:  # Doing rare work costs less than asking about it.
            return improve(carry)
        if passes > _MOST_UNROLLED and is_cheap:
            carry = lax.fori_loop(0, passes, lambda _, carry: improve(carry), carry)
        else:
            for _ in range(passes):
                carry = improve(carry)
        self.doubt(jnp.asarray(*interpret(loop.test, [*loop.test_inputs, *carry], self.apply)))
        return carry

    def join(self, inputs: list[Any], jaxpr: core.Jaxpr, batches: Any, tactic: Any) -> list[Any]:
        """Inner work adds its doubts to these, and has no test of its own."""
        may_doubt: list[bool] = []

        def each(*inputs: Any) -> list[Any]:
            outputs, doubts = attempt(jaxpr, inputs, tactic.extra_passes)
            may_doubt.append(bool(doubts))
            return [*outputs, doubts[0] if len(doubts) == 1 else in_doubt(doubts)]

        batches = [batch._replace(outputs=(*batch.outputs, 0)) for batch in batches]
        *outputs, doubt = mapped(each, batches)(*inputs)
        if any(may_doubt):
            self.doubt(doubt)
        return outputs


def _as_written(eqn: core.JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
    """Inner work has had its attempt already."""
    name = eqn.primitive.name
    with eqn.ctx.manager:
        if name in operations.CALLS or (name == "deferred" and not eqn.params["batches"]):
            return enter(eqn, inputs, _as_written)
        return rebind(eqn, inputs)
