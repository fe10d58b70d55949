"""Keeps custom derivatives through a `scan` on JAX 0.10 and 0.11.

When those linearise a `scan`, they replace each function that has a derivative rule by its body,
which makes second derivatives wrong. So the body holds a spare copy of the rule, inside a
conditional. JAX leaves a conditional whole if its test depends on the carry, and XLA removes it.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

T = TypeVar("T")


def with_spare_rule(identity: Callable[[T], T], answer: T, inputs: Any = None) -> T:
    """`answer`, passed through the `identity` that carries the spare rule where one is needed."""
    if jax.__version_info__ >= (0, 12):
        return answer
    return lax.cond(_true(lax.stop_gradient((answer, inputs))), identity, lambda same: same, answer)


@jax.custom_batching.custom_vmap
def _true(_: Any) -> jax.Array:
    return jnp.array(True)


# A batched test would turn the conditional into a select.
_true.def_vmap(lambda size, is_batched, value: (_true(value), False))
