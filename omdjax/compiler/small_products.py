"""Small matrix products as sums, which can join one kernel and lie across runs."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.jaxprs import enter, interpret, primitives, rebind

_MOST_TERMS = 2048


def with_small_products_as_sums(function: Callable[..., jax.Array], *arguments: Any) -> jax.Array:
    closed = jax.make_jaxpr(function)(*arguments)
    return interpret(closed.jaxpr, [*closed.consts, *jax.tree.leaves(arguments)], _apply)[0]


def _apply(eqn: Any, inputs: list[Any]) -> Sequence[Any]:
    if eqn.primitive.name == "jit" and "dot_general" in primitives(eqn.params["jaxpr"].jaxpr):
        return enter(eqn, inputs, _apply)
    if eqn.primitive.name == "dot_general" and (product := _as_sum(eqn, *inputs)) is not None:
        return [product]
    return rebind(eqn, inputs)


def _as_sum(eqn: Any, left: jax.Array, right: jax.Array) -> jax.Array | None:
    (summed, batch), result = eqn.params["dimension_numbers"], eqn.outvars[0].aval
    is_plain = len(summed[0]) == 1 and not batch[0] and left.dtype == right.dtype == result.dtype
    if not is_plain or result.size * left.shape[summed[0][0]] > _MOST_TERMS:
        return None
    left, right = jnp.moveaxis(left, summed[0][0], -1), jnp.moveaxis(right, summed[1][0], -1)
    rows, columns = range(left.ndim - 1), range(left.ndim - 1, result.ndim)
    return jnp.sum(lax.expand_dims(left, columns) * lax.expand_dims(right, rows), -1, result.dtype)
