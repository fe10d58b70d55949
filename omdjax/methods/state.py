"""What is remembered about one leaf of the parameters."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp


@jax.tree_util.register_pytree_node_class
class LeafState:
    """Named arrays, to which a method and a rate may each add their own with `replace`.

    Each array has the shape of `point`, or one number for each point on a last axis of length 1.

    Attributes:
        point: The last point.
        dual: The potential's gradient there, less `offset`.
        offset: One number for each point, which keeps `dual` small.
    """

    point: jax.Array
    dual: jax.Array
    offset: jax.Array

    def __init__(self, **arrays: Any) -> None:
        vars(self).update({name: array for name, array in arrays.items() if array is not None})

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> jax.Array: ...

    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def replace(self, **arrays: Any) -> "LeafState":
        """A copy with these arrays changed or added. None removes one."""
        return LeafState(**vars(self) | arrays)

    def where(self, mask: jax.Array, other: "LeafState") -> "LeafState":
        """`other`, with this state's arrays for the points or entries in `mask`."""

        def choose(own: jax.Array, array: jax.Array) -> jax.Array:
            is_wider = jnp.shape(mask)[-1:] > jnp.shape(array)[-1:] == jnp.shape(own)[-1:] == (1,)
            return jnp.where(jnp.any(mask, -1, keepdims=True) if is_wider else mask, own, array)

        chosen = {
            name: choose(vars(self)[name], array)
            for name, array in vars(other).items()
            if name in self
        }
        return other.replace(**chosen)

    def tree_flatten(self) -> tuple[list[Any], tuple[str, ...]]:
        names = tuple(sorted(vars(self)))
        return [vars(self)[name] for name in names], names

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], arrays: Any) -> "LeafState":
        state = cls()
        vars(state).update(zip(names, arrays, strict=True))
        return state
