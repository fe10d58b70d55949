"""Loops that a step usually leaves at once, or after a few passes.

They stay loops under `vmap`, where JAX would run both sides of a branch. Each is marked, so that
`attempts.py` can do without it.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.extend import core

T = TypeVar("T")

_MARK = "omdjax: usual passes "


@jax.custom_batching.custom_vmap
def anywhere(mask: jax.Array) -> jax.Array:
    """`jnp.any`, which spans the axes of `vmap` too."""
    return jnp.any(mask)


anywhere.def_vmap(lambda size, is_batched, mask: (anywhere(mask), False))


def iterate(improve: Callable[[T], T], needed: Callable[[T], Any], value: T, *, usual: int) -> T:
    """Improves all points while any has `needed`, so `improve` must do the others no harm."""

    def test(value: T) -> jax.Array:
        return anywhere(checkpoint_name(jnp.any(needed(value)), f"{_MARK}{usual}"))

    return lax.while_loop(test, improve, value)


def only_if(needed: jax.Array, repair: Callable[[T], T], value: T) -> T:
    """`lax.cond` for rare work, on the terms of `iterate`. As a loop it copies nothing."""

    def once(carry: tuple[jax.Array, T]) -> tuple[jax.Array, T]:
        return carry[0] & False, repair(carry[1])

    return iterate(once, lambda carry: carry[0], (jnp.any(needed), value), usual=0)[1]


class Loop:
    """An equation that `iterate` made, with the values of its inputs."""

    def __init__(self, eqn: core.JaxprEqn, inputs: list[Any]) -> None:
        tested, improved = eqn.params["cond_nconsts"], eqn.params["body_nconsts"]
        test = eqn.params["cond_jaxpr"]
        mark = test.jaxpr.eqns[-2]
        self.usual = int(mark.params["name"].removeprefix(_MARK))
        self.test = test.jaxpr.replace(
            eqns=test.jaxpr.eqns[:-2], outvars=mark.invars
        )  # Without `anywhere`, so that each run answers for itself.
        self.body = eqn.params["body_jaxpr"].jaxpr
        self.test_inputs, self.body_inputs = inputs[:tested], inputs[tested : tested + improved]
        self.first = inputs[tested + improved :]

    @staticmethod
    def is_marked(eqn: core.JaxprEqn) -> bool:
        steps = eqn.params["cond_jaxpr"].jaxpr.eqns if eqn.primitive.name == "while" else []
        return len(steps) > 1 and str(steps[-2].params.get("name")).startswith(_MARK)
