"""Cache keys that are equal when two jaxprs compute the same, derivatives included.

JAX keys its caches on the identity of functions. That serves stale code when a value that a
function reads has changed, and compiles again when an equal function is made anew.
"""

import dataclasses
import functools
import types
import weakref
import zlib
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from omdjax.compiler.jaxprs import is_literal, rebind

_RULE_ORDERS = 3  # A rule may call its own function, so its derivatives never end.
_CLOSURE_DEPTH = 8  # A function may refer to itself.
_RULES = {"custom_jvp_call": "jvp_jaxpr_fun", "custom_vjp_call": "bwd"}
# The rules in these folders read nothing but their arguments, so they need no tracing.
_PURE_RULES = (
    str(Path(__file__).parents[1]),
    *(str(Path(jax.__file__).parent / "_src" / name) for name in ("scipy", "numpy", "nn", "lax")),
)
_described_calls: weakref.WeakKeyDictionary[Any, Hashable] = weakref.WeakKeyDictionary()


class Contents(tuple):
    """A nested description, which hashes itself once."""

    @functools.cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash

    @functools.cached_property
    def checksum(self) -> int:
        """Of the operations and numbers alone. Unlike the hash, it is the same in every process."""
        return _checksum(tuple(self))


def contents(jaxpr: core.Jaxpr, constants: Any = ()) -> Contents:
    """The key of a jaxpr, and of the values of those `constants` that belong to it."""
    return Contents((_jaxpr(jaxpr, _RULE_ORDERS), _value(constants, _RULE_ORDERS)))


def operation(eqn: core.JaxprEqn, orders: int = _RULE_ORDERS) -> Hashable:
    """What an equation does, whatever its inputs are."""
    name, params = eqn.primitive.name, eqn.params
    if name == "jit" and orders == _RULE_ORDERS:  # JAX hands back the same body at each call.
        if params["jaxpr"] not in _described_calls:
            _described_calls[params["jaxpr"]] = Contents(_value(params["jaxpr"], orders))
        return name, _described_calls[params["jaxpr"]]
    if name in _RULES:
        rule, _, source = params[_RULES[name]].debug_info.func_src_info.partition(" at ")
        needs_tracing = orders > 0 and not source.startswith(_PURE_RULES)
        rule = _value(_derivative(eqn), orders - 1) if needs_tracing else rule
        return name, _value(params["call_jaxpr"], orders), rule
    if name == "custom_vmap_call":  # Its rule must agree with its body.
        return name, _value(params["call"], orders)
    return name, tuple((key, _value(setting, orders)) for key, setting in params.items())


def _derivative(eqn: core.JaxprEqn) -> Any:
    """The jaxpr of an equation's custom derivative; None if it has none to give."""
    fixed = eqn.params["num_consts"]

    def pull_back(inputs: list[Any]) -> Any:
        def call(*varying: Any) -> list[jax.Array]:
            outputs = rebind(eqn, [*inputs[:fixed], *varying])
            return [output for output in outputs if jnp.issubdtype(output.dtype, jnp.inexact)]

        outputs, backward = jax.vjp(call, *inputs[fixed:])
        return outputs, backward(outputs)

    try:
        return jax.make_jaxpr(pull_back)([var.aval for var in eqn.invars])
    except Exception:  # A rule may refuse. If a derivative is ever taken, it says so then.
        return None


def _jaxpr(jaxpr: core.Jaxpr, orders: int) -> Hashable:
    inputs = [*jaxpr.constvars, *jaxpr.invars]
    names: dict[Any, Any] = {var: index for index, var in enumerate(inputs)}

    def name(atom: Any) -> Hashable:
        return (_value(np.asarray(atom.val), 0), atom.aval) if is_literal(atom) else names[atom]

    steps = []
    for step, eqn in enumerate(jaxpr.eqns):
        steps.append((operation(eqn, orders), tuple(map(name, eqn.invars))))
        names.update({var: (step, index) for index, var in enumerate(eqn.outvars)})
    return tuple(var.aval for var in inputs), tuple(steps), tuple(map(name, jaxpr.outvars))


def _value(value: Any, orders: int, depth: int = _CLOSURE_DEPTH) -> Any:
    if isinstance(value, core.ClosedJaxpr | core.Jaxpr):
        constants = tuple(getattr(value, "consts", ()))
        body: Any = getattr(value, "jaxpr", value)
        return _jaxpr(body, orders), _value(constants, orders)
    if isinstance(value, tuple | list) and depth:
        return tuple(_value(item, orders, depth - 1) for item in value)
    if isinstance(value, jax.core.Tracer):
        return object()  # Its value is not known, so it equals nothing.
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if hasattr(value, "__array__") and not isinstance(value, type):
        return np.shape(value), np.asarray(value).tobytes()
    if callable(value) and depth and (parts := _parts_of_callback(value)):
        return tuple(_part(part, orders, depth - 1) for part in parts)
    return value if isinstance(value, Hashable) else _Identity(value)


def _parts_of_callback(function: Any) -> list[Any]:
    """JAX wraps a callback afresh at each trace, so it is known by its code and what that holds."""
    if isinstance(function, types.FunctionType):
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        return [function.__code__, function.__globals__, *defaults, *cells]
    if isinstance(function, functools.partial):
        return [function.func, *function.args, *function.keywords, *function.keywords.values()]
    if dataclasses.is_dataclass(function) and not isinstance(function, type):
        return [type(function), *(getattr(function, f.name) for f in dataclasses.fields(function))]
    return []


def _part(part: Any, orders: int, depth: int) -> Hashable:
    """A callback runs later and may write to what it holds, so an equal container will not do."""
    return _Identity(part) if isinstance(part, list | np.ndarray) else _value(part, orders, depth)


class _Identity:
    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value


def _checksum(part: Any) -> int:
    if isinstance(part, Contents):
        return part.checksum
    if isinstance(part, tuple):
        return zlib.crc32(np.array([_checksum(item) for item in part], np.uint32).tobytes())
    if isinstance(part, str | int | float):
        part = repr(part).encode()
    return zlib.crc32(part) if isinstance(part, bytes) else 0
