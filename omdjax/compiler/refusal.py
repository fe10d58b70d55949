"""Refuses a derivative that autodiff would get wrong."""

import functools
from typing import Any, TypeVar

import jax

T = TypeVar("T")


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def refusing_derivatives(reason: str, value: T) -> T:
    """`value`. Differentiating it raises a TypeError."""
    return value


@refusing_derivatives.defjvp
def _refuse(reason: str, primals: Any, tangents: Any) -> Any:
    raise TypeError(reason)
