"""Cache keys that need no tracing, for objects whose code reads nothing but what they hold.

That is so for this library and for optax. A user's code may read anything, and has no such key.
"""

import enum
import types
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np

_PURE_PACKAGES = ("omdjax", "optax")
_DEEPEST, _LARGEST = 16, 2**12


class _ImpureError(Exception):
    pass


def pure_key(value: Any) -> Hashable | None:
    """A key that is equal for objects that behave alike; None if only a trace can tell."""
    try:
        return (_key(value, _DEEPEST),)
    except _ImpureError:
        return None


def is_pure_tree(structure: Any) -> bool:
    node = structure.node_data()
    is_pure = node is None or is_pure_module(node[0].__module__)
    return is_pure and all(map(is_pure_tree, structure.children()))


def _key(value: Any, depth: int) -> Any:
    if value is None or type(value) in (bool, int, float, str) or isinstance(value, enum.Enum):
        return type(value), repr(value)
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        if (
            isinstance(value, jax.core.Tracer)
            or value.size > _LARGEST
            or value.dtype.kind not in "biufc"
        ):
            raise _ImpureError
        return type(value), jax.typeof(value), value.dtype, np.asarray(value).tobytes()
    if depth == 0:
        raise _ImpureError
    label, parts = _parts(value)
    return label, *(_key(part, depth - 1) for part in parts)


def _parts(value: Any) -> tuple[Any, Any]:
    kind = type(value)
    if kind in (tuple, list, dict):
        return kind, value.items() if kind is dict else value
    if kind is types.MethodType:
        return kind, (value.__func__, value.__self__)
    if kind is types.FunctionType and _is_pure(value.__globals__.get("__name__", "")):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__code__, (value.__defaults__, value.__kwdefaults__, *cells)
    if _is_pure(kind.__module__) and hasattr(value, "__dict__"):
        return kind, vars(value).items()
    if _is_pure(kind.__module__) and isinstance(value, tuple):
        return kind, value
    raise _ImpureError


def is_pure_module(module: str) -> bool:
    return module == "builtins" or _is_pure(module)


def _is_pure(module: str) -> bool:
    return module.partition(".")[0] in _PURE_PACKAGES
