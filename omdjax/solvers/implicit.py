"""Derivatives of every order for values that were computed some other way, as by a search."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.spare_rules import with_spare_rule

T = TypeVar("T")


def with_derivative_of(x: jax.Array, value: jax.Array) -> jax.Array:
    """`value`, differentiated as if it were `x`."""
    value = jnp.where(True, value, x)  # Under `vmap`, it must have the axes of its derivative.
    return with_tangent(lambda _, change, __: change, x, lax.stop_gradient(value))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def differentiated_as(formula: Callable[..., T], quick: Callable[..., T], *inputs: Any) -> T:
    """`quick(*inputs)`. A derivative uses `formula` in its place, which has the same value."""
    answer = quick(*lax.stop_gradient(inputs))
    return with_tangent(lambda at, changes, _: jax.jvp(formula, at, changes)[1], inputs, answer)


differentiated_as.defjvp(lambda formula, _, inputs, changes: jax.jvp(formula, inputs, changes))


def implicit_root(
    residual: Callable[[jax.Array], jax.Array], root: jax.Array, invert: Any = None
) -> jax.Array:
    """Gives a known `root` its derivatives in what `residual` closes over.

    `invert(linear, y)` solves the linearised residual for y. By default each entry stands alone.
    """
    invert = invert or _divide_by_slope

    def spare(residual: Any, known: jax.Array) -> jax.Array:
        return with_spare_rule(
            lambda x: lax.custom_root(residual, x, lambda _, x: x, invert), known
        )

    return lax.custom_root(residual, lax.stop_gradient(root), spare, invert)


def _divide_by_slope(linear: Callable[[jax.Array], jax.Array], y: jax.Array) -> jax.Array:
    slope = linear(jnp.ones_like(y))
    return y / jnp.where(slope == 0, 1.0, slope)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def with_tangent(tangent: Callable[..., T], inputs: Any, answer: T) -> T:
    """An `answer` found with gradients stopped, whose own is `tangent(inputs, changes, answer)`."""
    return with_spare_rule(functools.partial(_spare, tangent, inputs), answer, inputs)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _spare(tangent: Callable[..., T], inputs: Any, answer: T) -> T:
    return answer


@with_tangent.defjvp
@_spare.defjvp
def _tangent_rule(tangent: Callable[..., Any], primals: Any, tangents: Any) -> Any:
    answer = with_tangent(tangent, *primals)
    return answer, tangent(primals[0], tangents[0], answer)
