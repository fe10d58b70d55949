"""Keeps batched decompositions from deadlocking on JAX 0.10.

There a batch of decompositions on a CPU waits for XLA's own threads. Two programs that do so at
once can hold all of them, so such programs must take turns.
"""

import contextlib
import threading
from typing import Any

import jax
from jax.extend import core

from omdjax.compiler.jaxprs import primitives

_DECOMPOSITIONS = frozenset(
    ["cholesky", "eig", "eigh", "geqp3", "geqrf", "lu", "qr", "schur", "svd", "triangular_solve"]
)
_TURN = threading.Lock()


def must_run_alone(*jaxprs: core.Jaxpr) -> bool:
    if jax.__version_info__ >= (0, 11) or jax.default_backend() != "cpu":
        return False
    return any(primitives(jaxpr) & _DECOMPOSITIONS for jaxpr in jaxprs)


def turn_of(*jaxprs: core.Jaxpr) -> contextlib.AbstractContextManager[Any]:
    """Hold this while the jaxprs run."""
    return _TURN if must_run_alone(*jaxprs) else contextlib.nullcontext()
