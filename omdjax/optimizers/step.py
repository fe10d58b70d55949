"""The stateless mirror step, and the checks on what any step is given."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from omdjax.domains import Domain
from omdjax.geometry import maps
from omdjax.optimizers.adaptive import AdaptiveRate
from omdjax.regularizers.regularizer import Regularizer, as_regularizer
from omdjax.solvers.arguments import as_array, as_inexact, is_concrete, nonnegative


def mirror_step(
    x: Any, grad: Any, learning_rate: Any, regularizer: Regularizer, domain: Domain | None = None
) -> Any:
    """One step of mirror descent, with no state.

    `argmin over y in domain of learning_rate * <grad, y> + regularizer.divergence(y, x)`

    A weight that would underflow is returned as the least positive float, and what lay below
    that is forgotten. `mirror_descent` remembers it.

    Args:
        x: The current points: an array, or a tree of arrays.
        grad: The gradients, in the same form. An entry of `inf` means "unavailable".
        learning_rate: A number, or an array that broadcasts to `x` for per-coordinate rates.
        regularizer: The regularizer.
        domain: The domain; None for the potential's whole support.

    Returns:
        The next points, in the dtype of `x`. A point whose step fails is NaN.

    Examples:
        >>> import omdjax as omd
        >>> entropy = omd.negative_entropy()
        >>> print(omd.mirror_step([0.5, 0.5], [1.0, 0.0], 1.0, entropy, omd.simplex()).round(3))
        [0.269 0.731]
    """
    as_regularizer(regularizer)
    if callable(learning_rate) or isinstance(learning_rate, AdaptiveRate):
        raise TypeError(
            "mirror_step has no state, so learning_rate must be a number or an array. Use"
            " mirror_descent for a schedule or an adaptive rate."
        )
    rate = as_rate(as_array(learning_rate))

    def step(path: Any, x: Any, grad: Any) -> jax.Array:
        with naming("x" + jax.tree_util.keystr(path)):
            x = as_parameter(x) if hasattr(x, "dtype") else as_inexact(x)
            grad = as_gradient("The gradient", grad, x)
            if x.size == 0:
                return jnp.asarray(x)
            setting = regularizer.bind(x, domain)
            setting.check_start(x)
            return maps.step(setting, x, grad, rate)

    return jax.tree.map_with_path(step, x, grad, is_leaf=_is_list_of_numbers)


def _is_list_of_numbers(node: Any) -> bool:
    return type(node) in (list, tuple) and all(
        jnp.ndim(part) == 0 for part in jax.tree.leaves(node)
    )


def as_rate(rate: Any) -> Any:
    """A traced rate may be negative, so that derivatives at 0 can be checked by differences."""
    return nonnegative("learning_rate", rate) if is_concrete(rate) else rate


def as_parameter(value: Any) -> Any:
    array = value if isinstance(value, jax.ShapeDtypeStruct) else as_array(value)
    if not jnp.issubdtype(array.dtype, jnp.inexact):
        raise TypeError(
            f"Parameters must be floating point, not {array.dtype}. Convert them with"
            " astype(float), or leave integer leaves out with optax.partition."
        )
    return array if isinstance(array, jax.ShapeDtypeStruct) else as_inexact(array)


def as_gradient(what: str, value: Any, like: Any) -> Any:
    array = as_inexact(value)
    if array.shape != like.shape:
        raise ValueError(
            f"{what} has the shape {array.shape}, but the point has {like.shape}. They must match."
        )
    if array.dtype.kind == "c" and like.dtype.kind != "c":
        raise TypeError(f"{what} is complex, but the point is real. Start from a complex point.")
    return array


@contextlib.contextmanager
def naming(leaf: str) -> Iterator[None]:
    """Adds the leaf's name to the errors that bad input raises."""
    try:
        yield
    except (ValueError, TypeError) as error:
        if type(error) in (ValueError, TypeError) and len(error.args) == 1:
            error.args = (f"For {leaf}: {error}",)
        raise
