"""Walking and evaluating jaxprs."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core


def is_literal(atom: Any) -> bool:
    return isinstance(atom, core.Literal)


def without_constants(closed: Any) -> core.Jaxpr:
    """A jaxpr that takes its constants as its first inputs, and so keeps no tracer alive."""
    inner = closed.jaxpr
    inputs = [*inner.constvars, *inner.invars]
    info = inner.debug_info.with_unknown_names()
    return core.Jaxpr([], inputs, inner.outvars, inner.eqns, inner.effects, info)


def interpret(
    jaxpr: core.Jaxpr,
    inputs: Sequence[Any],
    apply: Callable[[core.JaxprEqn, list[Any]], Sequence[Any]],
) -> list[Any]:
    """Walks `jaxpr`, with `apply` giving the outputs of each equation."""
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(atom: Any) -> Any:
        return atom.val if is_literal(atom) else values[atom]

    for eqn in jaxpr.eqns:
        values.update(zip(eqn.outvars, apply(eqn, list(map(read, eqn.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def rebind(eqn: core.JaxprEqn, inputs: Sequence[Any]) -> Sequence[Any]:
    """Applies the equation to new inputs."""
    outputs = eqn.primitive.bind(*inputs, **eqn.primitive.get_bind_params(eqn.params))
    return outputs if eqn.primitive.multiple_results else [outputs]


def evaluate(jaxpr: core.Jaxpr, inputs: Sequence[Any]) -> list[jax.Array]:
    return list(map(jnp.asarray, core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, ()))(*inputs)))


def enter(eqn: core.JaxprEqn, inputs: list[Any], apply: Callable[..., Any]) -> list[Any]:
    """Walks the body of a call."""
    body = eqn.params.get("jaxpr") or eqn.params["call_jaxpr"]
    return interpret(getattr(body, "jaxpr", body), [*getattr(body, "consts", ()), *inputs], apply)


_found_primitives: weakref.WeakKeyDictionary[Any, frozenset[str]] = weakref.WeakKeyDictionary()


def primitives(jaxpr: core.Jaxpr) -> frozenset[str]:
    """The names of all operations, at any depth."""
    if jaxpr not in _found_primitives:
        inner = (primitives(body) for body in core.subjaxprs(jaxpr))
        _found_primitives[jaxpr] = frozenset(e.primitive.name for e in jaxpr.eqns).union(*inner)
    return _found_primitives[jaxpr]
