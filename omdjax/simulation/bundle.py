"""Passing learners and environments through `jax.jit` without recompiling."""

import numbers
from typing import Any

import jax
import numpy as np
import optax

from omdjax.solvers.records import pytree, static


class _Static:
    """A hashable leaf: numbers and strings compare by value, anything else by identity."""

    def __init__(self, value: Any):
        self.value = value
        is_plain = isinstance(value, numbers.Number | str)
        self._key = (type(value), value) if is_plain else id(value)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self._key == other._key


@pytree
class Bundle:
    """A pytree whose arrays are traced, and whose other leaves select the compiled code."""

    arrays: list[Any]
    others: tuple[_Static | None, ...] = static()
    structure: Any = static()
    # JAX takes the structures of two dataclasses with the same fields as equal.
    kinds: tuple[type, ...] = static()

    @classmethod
    def of(cls, tree: Any) -> "Bundle":
        leaves, structure = jax.tree.flatten(
            tree, is_leaf=lambda node: isinstance(node, optax.GradientTransformation)
        )
        others = tuple(
            None if isinstance(leaf, jax.Array | np.ndarray) else _Static(leaf) for leaf in leaves
        )
        arrays = [leaf for leaf, other in zip(leaves, others, strict=True) if other is None]
        return cls(arrays, others, structure, _kinds(structure))

    def open(self) -> Any:
        arrays = iter(self.arrays)
        leaves = [next(arrays) if other is None else other.value for other in self.others]
        return jax.tree.unflatten(self.structure, leaves)


def _kinds(structure: Any) -> tuple[type, ...]:
    """The classes of a tree's inner nodes."""
    node = structure.node_data()
    return () if node is None else sum(map(_kinds, structure.children()), (node[0],))
