"""The strength of a penalty, as users give it: a number, a tree or a schedule, and a mask."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.inputs import as_array, as_mask, holds, nonnegative
from omdjax.optimizers import trees

_OFF = np.zeros((), np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class Strength:
    name: str
    value: Any
    mask: Any

    @classmethod
    def of(cls, name: str, value: Any, mask: Any) -> "Strength":
        return cls(name, value if _is_function(value) else _checked(name, value), mask)

    def spread(self, count: jax.Array, params: Any) -> list[Any]:
        """One array for each leaf, at this step."""
        value = _checked(self.name, self.value(count)) if _is_function(self.value) else self.value
        strengths = trees.spread(self.name, value, params)
        if self.mask is None:
            return strengths
        mask = self.mask(params) if _is_function(self.mask) else self.mask
        masks = trees.spread("mask", mask, params, lambda part: as_mask("mask", part))
        return list(map(_masked, strengths, masks))


def check_mask(mask: Any, **strengths: Any) -> None:
    if mask is not None and all(strength is None for strength in strengths.values()):
        raise ValueError(
            f"mask tells where {' or '.join(strengths)} applies, so give a strength too. To leave"
            " entries out of a simplex, use simplex(where=...)."
        )


def _is_function(value: Any) -> bool:
    """A tree of numbers can be callable too, as an equinox module is."""
    return callable(value) and all(map(callable, jax.tree.leaves(value)))


def _checked(name: str, tree: Any) -> Any:
    def check(part: Any) -> Any:
        if as_array(part, name).dtype == bool:
            raise TypeError(f"{name} must hold numbers. Give one, and the booleans as mask=.")
        return nonnegative(name, part)

    return jax.tree.map(check, tree)


def _masked(strength: Any, mask: Any) -> Any:
    """Leaves that get the same object step together."""
    if holds(mask, np.all):
        return strength
    if holds(mask, np.logical_not):
        return _OFF
    mask, strength = jnp.broadcast_arrays(mask, strength)
    return jnp.where(mask, strength, 0.0)
