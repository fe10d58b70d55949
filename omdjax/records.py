"""Immutable records that pass through `jit`, `vmap` and `grad`."""

import dataclasses
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")


def static(default: Any = dataclasses.MISSING) -> Any:
    """A field that is part of a pytree's structure, and so of `jit`'s cache key."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree(cls: type[T]) -> type[T]:
    """Makes a frozen dataclass a pytree.

    With `register_dataclass`, two classes that have the same fields have equal structures, and a
    cache could serve one the code compiled for the other. Here the class is in the structure.
    """
    record: Any = dataclasses.dataclass(frozen=True, eq=False)(cls)
    fixed = [field.name for field in dataclasses.fields(record) if field.metadata]
    varying = [field.name for field in dataclasses.fields(record) if not field.metadata]

    def flatten(self: T) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(self, n) for n in varying], (cls, *(getattr(self, n) for n in fixed))

    def unflatten(structure: tuple[Any, ...], children: Any) -> T:
        return record(**dict(zip(fixed + varying, (*structure[1:], *children), strict=True)))

    jax.tree_util.register_pytree_node(record, flatten, unflatten)
    return record


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
class Record:
    """Every subclass is a frozen dataclass and a pytree, with its annotations as its fields."""

    def __init_subclass__(cls) -> None:
        pytree(cls)
