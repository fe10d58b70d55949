"""Keeps batched decompositions from deadlocking on JAX 0.10.

There a large batch of decompositions on a CPU waits for XLA's own threads, and two that do so at
once can hold all of them. So a step decomposes a few matrices at a time. Rounds may also hold a
user's decompositions, so those that decompose take turns.
"""

import contextlib
import math
import threading
from collections.abc import Callable
from typing import Any

import jax
from jax.extend import core

from omdjax.compiler.jaxprs import primitives

_DECOMPOSITIONS = frozenset(
    ["cholesky", "eig", "eigh", "geqp3", "geqrf", "lu", "qr", "schur", "svd", "triangular_solve"]
)
_TURN = threading.Lock()
_WORK_FOR_ONE_THREAD = 2**17  # matrices times the cube of their order


def _can_deadlock() -> bool:
    return jax.__version_info__ < (0, 11) and jax.default_backend() == "cpu"


def few_at_a_time(decompose: Callable[[jax.Array], Any]) -> Callable[[jax.Array], Any]:
    """A function of a batch of matrices, which is not differentiated, made safe from deadlock."""

    @jax.custom_batching.custom_vmap
    def in_parts(matrices: jax.Array) -> Any:
        *batch, rows, columns = matrices.shape
        few = max(1, _WORK_FOR_ONE_THREAD // max(rows, columns) ** 3)
        if math.prod(batch) <= few:
            return decompose(matrices)
        flat = matrices.reshape(-1, rows, columns)
        results = jax.lax.map(decompose, flat, batch_size=few if few > 1 else None)
        return jax.tree.map(lambda part: part.reshape(*batch, *part.shape[1:]), results)

    @in_parts.def_vmap
    def _(size: int, is_batched: Any, matrices: jax.Array) -> Any:
        results = in_parts(matrices)
        return results, jax.tree.map(lambda _: True, results)

    return lambda matrices: (in_parts if _can_deadlock() else decompose)(matrices)


def must_run_alone(*jaxprs: core.Jaxpr) -> bool:
    return _can_deadlock() and any(primitives(jaxpr) & _DECOMPOSITIONS for jaxpr in jaxprs)


def turn_of(*jaxprs: core.Jaxpr) -> contextlib.AbstractContextManager[Any]:
    """Hold this while the jaxprs run."""
    return _TURN if must_run_alone(*jaxprs) else contextlib.nullcontext()
