"""The stateless mirror step."""

from typing import Any

import jax
import jax.numpy as jnp

from omdjax.compiler.meshes import sharded_like
from omdjax.compiler.precision import full_precision
from omdjax.domains import Domain
from omdjax.inputs import as_array, as_inexact, naming
from omdjax.methods import Descent
from omdjax.optimizers import leaf
from omdjax.optimizers.arguments import (
    as_gradient,
    as_learning_rate,
    as_parameter,
    is_list_of_numbers,
)
from omdjax.optimizers.rule import Rule
from omdjax.rates import Rate
from omdjax.rates.base import Given
from omdjax.regularizers.regularizer import Regularizer, as_domain, as_regularizer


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
    regularizer, domain = as_regularizer(regularizer), as_domain(domain)
    if callable(learning_rate) or isinstance(learning_rate, Rate):
        raise TypeError(
            "mirror_step has no state, so learning_rate must be a number or an array. Use"
            " mirror_descent for a schedule or an adaptive rate."
        )
    rate = Given(as_learning_rate(as_array(learning_rate)))

    def step(path: Any, x: Any, grad: Any) -> jax.Array:
        with naming("x" + jax.tree_util.keystr(path)), full_precision():
            x = as_parameter(x) if hasattr(x, "dtype") else as_inexact(x)
            grad = as_gradient("The gradient", grad, x, domain)
            if x.size == 0:
                return jnp.asarray(x)
            setting = regularizer.bind(x, domain)
            setting.check_start(x)
            return sharded_like(x, leaf.first_step)(
                Rule(Descent(), rate, setting, x.dtype, True), x, grad
            )

    return jax.tree.map_with_path(step, x, grad, is_leaf=is_list_of_numbers)
