"""The checks on what a step is given."""

from typing import Any

import jax
import jax.numpy as jnp

from omdjax.domains import Domain
from omdjax.inputs import as_array, as_inexact, is_concrete, nonnegative
from omdjax.rates import Rate
from omdjax.regularizers.regularizer import as_linear_term


def as_learning_rate(rate: Any) -> Any:
    """An adaptive rate, a schedule, or a tree of checked arrays."""
    if callable(rate) or isinstance(rate, Rate):
        return rate
    # A traced rate may be negative, so that derivatives at 0 can be checked by differences.
    return jax.tree.map(
        lambda part: nonnegative("learning_rate", part) if is_concrete(part) else part,
        rate,
        is_leaf=lambda part: part is None,
    )


def as_parameter(value: Any) -> Any:
    array = value if isinstance(value, jax.ShapeDtypeStruct) else as_array(value)
    if not jnp.issubdtype(array.dtype, jnp.inexact):
        raise TypeError(
            f"Parameters must be floating point, not {array.dtype}. Convert them with"
            " astype(float), or leave integer leaves out with optax.partition."
        )
    return array if isinstance(array, jax.ShapeDtypeStruct) else as_inexact(array)


def as_gradient(what: str, value: Any, like: Any, domain: Domain | None) -> Any:
    """With `domain`, what that ignores costs the gradient no digits."""
    array = as_array(value, what)
    if array.shape != like.shape:
        raise ValueError(
            f"{what} has the shape {array.shape}, but the point has {like.shape}. They must match."
        )
    if array.dtype.kind == "c" and like.dtype.kind != "c":
        raise TypeError(f"{what} is complex, but the point is real. Start from a complex point.")
    return as_inexact(array) if domain is None else as_linear_term(array, domain, what)


def is_list_of_numbers(node: Any) -> bool:
    """Whether a node of a tree stands for one array."""
    return type(node) in (list, tuple) and all(
        jnp.ndim(part) == 0 for part in jax.tree.leaves(node)
    )
