"""Loops that a step usually leaves at once, or after a few passes.

They stay loops under `vmap`, where JAX would run both sides of a branch. Each is marked, so that
`attempts.py` can do without it.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.extend import core

from omdjax.compiler.reductions import somewhere

T = TypeVar("T")

SELDOM = "omdjax: seldom"
_ONCE = "omdjax: at most once"
_PASSES = "omdjax: usual passes "


@jax.custom_batching.custom_vmap
def anywhere(mask: jax.Array) -> jax.Array:
    """`jnp.any`, which spans the axes of `vmap` too."""
    return somewhere(jnp.ravel(mask))[0] if jnp.size(mask) > 1 else jnp.any(mask)


anywhere.def_vmap(lambda size, is_batched, mask: (anywhere(mask), False))


def iterate(improve: Callable[[T], T], needed: Callable[[T], Any], value: T, *, usual: int) -> T:
    """Improves all points while any has `needed`, so `improve` must do the others no harm."""

    def test(value: T) -> jax.Array:
        return anywhere(checkpoint_name(needed(value), f"{_PASSES}{usual}"))

    return lax.while_loop(test, improve, value)


def only_if(needed: jax.Array, repair: Callable[[T], T], value: T) -> T:
    """`lax.cond` for rare work, on the terms of `iterate`. As a loop it copies nothing."""
    # XLA hoists work out of a loop unless one flag shows that it runs at most once.
    return lax.while_loop(
        lambda carry: checkpoint_name(carry[0], _ONCE),
        lambda carry: (carry[0] & False, carry[1] & False, repair(carry[2])),
        (anywhere(needed), needed, value),
    )[2]


def seldom(mask: jax.Array) -> jax.Array:
    """`mask`. An attempt that has to be verified anyway takes it to be false."""
    return checkpoint_name(mask, SELDOM)


@dataclasses.dataclass(frozen=True)
class Loop:
    """A marked loop, taken apart.

    Attributes:
        usual: How many passes it usually makes.
        test: Tells which points need another, given `test_inputs` and the carry.
        body: Makes one pass, given `body_inputs` and the carry.
        first: The first carry.
    """

    usual: int
    test: core.Jaxpr
    test_inputs: list[Any]
    body: core.Jaxpr
    body_inputs: list[Any]
    first: list[Any]

    @classmethod
    def of(cls, eqn: core.JaxprEqn, inputs: list[Any]) -> "Loop | None":
        if eqn.primitive.name != "while":
            return None
        test, body = (eqn.params[name].jaxpr for name in ("cond_jaxpr", "body_jaxpr"))
        tested, improved = eqn.params["cond_nconsts"], eqn.params["body_nconsts"]
        marks = [(i, e) for i, e in enumerate(test.eqns) if _is_mark(e)]
        if not marks:
            return None
        place, mark = marks[-1]
        if mark.params["name"] == _ONCE:
            usual, mask = 0, test.invars[tested + 1]
        else:
            usual, mask = int(mark.params["name"].removeprefix(_PASSES)), mark.invars[0]
        test = test.replace(eqns=test.eqns[:place], outvars=[mask])
        fixed = tested + improved
        return cls(usual, test, inputs[:tested], body, inputs[tested:fixed], inputs[fixed:])


def _is_mark(eqn: core.JaxprEqn) -> bool:
    return eqn.primitive.name == "name" and eqn.params["name"].startswith((_ONCE, _PASSES))


def iterates(jaxpr: core.Jaxpr) -> bool:
    """Whether it has a marked loop that is usually entered, outside any loop that is not marked."""
    for eqn in jaxpr.eqns:
        loop = Loop.of(eqn, [])
        if loop is None and eqn.primitive.name == "while":
            continue
        if (loop and loop.usual) or any(map(iterates, core.jaxprs_in_params(eqn.params))):
            return True
    return False
