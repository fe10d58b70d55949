"""The values that a user's class reads besides its fields, as a cache key.

`jit` knows a pytree by its class, and would miss a change of a global that one of its methods
reads. Tracing a whole step again would see that too, but takes a hundred times as long as the step.
"""

import functools
import numbers
import sysconfig
import types
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from omdjax.compiler.purity import is_pure_module

_INSTALLED = map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))
_LIBRARIES = (*_INSTALLED, str(Path(__file__).parents[1]))  # Their globals do not change.
_KNOWN_BY_IDENTITY = type | types.ModuleType | types.BuiltinFunctionType | np.ufunc | np.dtype
_DEEPEST = 24


def values_read_by(tree: Any) -> Hashable:
    """Follows the names in the methods of each user's class in `tree`, and in what they call."""
    seen: dict[int, Any] = {}
    return tuple(_snapshot(kind, seen, 0) for kind in _users_classes(jax.tree.structure(tree)))


def _users_classes(structure: Any) -> Iterator[type]:
    if (node := structure.node_data()) and not is_pure_module(node[0].__module__):
        yield node[0]
    for child in structure.children():
        yield from _users_classes(child)


def _snapshot(value: Any, seen: dict[int, Any], depth: int) -> Hashable:
    if isinstance(value, jax.core.Tracer):
        return object()  # Its value is not known, so it equals nothing.
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if hasattr(type(value), "__array__"):
        return np.shape(value), np.asarray(value).tobytes()
    if isinstance(value, numbers.Number | str | bytes):
        return repr(value)
    label: Any = value.__code__ if isinstance(value, types.FunctionType) else type(value)
    label = value if isinstance(value, _KNOWN_BY_IDENTITY) else label
    if id(value) in seen or depth == _DEEPEST:
        return label
    seen[id(value)] = value  # Kept, so that no other object takes its id.
    return label, *(_snapshot(part, seen, depth + 1) for part in _parts(value))


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, tuple | list | set | frozenset):
        return value
    if isinstance(value, types.FunctionType):
        return _read_by_function(value)
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, type):
        return _attributes(value)
    if isinstance(value, _KNOWN_BY_IDENTITY):
        return []
    return type(value), getattr(value, "__wrapped__", None), getattr(value, "__dict__", None)


def _attributes(kind: type) -> Iterator[Any]:
    for base in kind.__mro__:
        if not is_pure_module(base.__module__):
            yield from (
                part for name, part in vars(base).items() if name == "__call__" or name[:2] != "__"
            )


def _read_by_function(function: types.FunctionType) -> list[Any]:
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    held += [function.__defaults__, function.__kwdefaults__]
    if function.__code__.co_filename.startswith(_LIBRARIES):
        return held
    names = sorted(set(_names(function.__code__)))
    held += [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [vars(part) for part in held if isinstance(part, types.ModuleType)]
    return held + [module[name] for module in modules for name in names if name in module]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
