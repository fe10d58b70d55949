"""An algorithm as an optax transformation."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import optax

from omdjax.domains import Domain
from omdjax.optimizers.arguments import as_parameter
from omdjax.records import Record


class Transformation(optax.GradientTransformationExtraArgs):
    """It has the `init`, `update`, `step` and `domain` of its algorithm, and is a pytree of it."""

    algorithm: Any

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node_class(cls)

    def __new__(cls, algorithm: Any) -> Self:
        # Tools such as equinox put markers in the algorithm's place.
        own = tuple.__new__(cls, (getattr(algorithm, name, None) for name in ("init", "update")))
        own.algorithm = algorithm
        return own

    @property
    def domain(self) -> Domain:
        return self.algorithm.domain

    def step(self, grads: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        """Like `update`, but returns the new point."""
        return self.algorithm.step(grads, state, params, **extra)

    def __getnewargs__(self) -> tuple[Any]:
        return (self.algorithm,)

    def tree_flatten(self) -> tuple[tuple[Any], None]:
        return (self.algorithm,), None

    @classmethod
    def tree_unflatten(cls, _: None, children: Any) -> Self:
        return cls(*children)


class Stepwise(Record):
    """An algorithm whose `update` follows from its `step`."""

    def step(self, grads: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        """The new point, which is NaN where the step has failed, and the state."""
        raise NotImplementedError

    def update(self, updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        params = as_parameters(params)
        point, state = self.step(updates, state, params, **extra)
        changes = jax.tree.map(_change, params, point)
        landed = jax.tree.map(
            lambda x, change, last: jnp.where(jnp.isnan(change), last, x + change),
            *(params, changes, state.point),
        )
        return changes, state._replace(point=landed)


def as_parameters(params: Any) -> Any:
    """Those that `update` is given."""
    if params is None:
        raise ValueError("This optimizer needs the parameters: call update(grads, state, params).")
    return jax.tree.map(lambda x: jnp.asarray(as_parameter(x)), params)


def _change(params: jax.Array, point: jax.Array) -> jax.Array:
    """The update to `point`. It stops short of 0 if only rounding would land there."""
    change = point - params
    is_lost = (change == -params) & (point != 0)
    return jnp.where(is_lost, change * (1 - float(jnp.finfo(change.dtype).eps)), change)
