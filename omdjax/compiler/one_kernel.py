"""Has a CPU run a small computation as one kernel, with its loops and branches.

Starting a kernel takes longer than a small one runs. XLA joins the kernels of a tiny loop by
itself, and does the same for any call that carries its mark. Such a call can use neither libraries
nor other threads, so only plain operations on small arrays get it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend import core

from omdjax.compiler import operations
from omdjax.compiler.reductions import FOR_A_LIBRARY, needs_no_library

_MOST_ENTRIES = 2**16
_FIRST_UNTRIED_JAX = (0, 13)  # The mark is not documented.
# Before that, XLA aborts if it finds a call's input to be constant. Since then it does not, but it
# may decline to join the kernels of a loop.
TAKES_ANY_INPUTS = jax.__version_info__ >= (0, 12, 2)
_PLAIN = (
    operations.ELEMENTWISE
    | operations.REARRANGING
    | operations.REDUCING
    | operations.RANDOM
    | operations.CALLS
    | operations.CHOICES
    | operations.LOOPS
)


def may_be_one_kernel(jaxpr: core.Jaxpr, copies: int) -> bool:
    """A quick first test, of code that is yet to be mapped over a batch of `copies`."""
    # Between devices, the compiler may add communication.
    is_known = jax.__version_info__ < _FIRST_UNTRIED_JAX and jax.device_count("cpu") == 1
    return is_known and _fits(jaxpr, copies, _MOST_ENTRIES)


def as_one_kernel(
    function: Callable[..., Sequence[Any]], inputs: Sequence[Any]
) -> list[Any] | None:
    """`function(*inputs)`, or None if it is not fit for that."""
    closed = jax.make_jaxpr(function)(*inputs)
    if not _fits(closed.jaxpr, 1, FOR_A_LIBRARY - 1) or any(jnp.size(x) == 0 for x in inputs):
        return None

    # The older XLA also aborts on an input that has no use, so an entry of each comes back.
    @jax.jit
    def kernel(inputs: list[Any]) -> list[Any]:
        used = [] if TAKES_ANY_INPUTS else [x[(slice(1),) * x.ndim] for x in inputs]
        # Without a copy, JAX would let an input that is returned bypass the call.
        return [jnp.copy(x) for x in (*core.jaxpr_as_fun(closed)(*inputs), *used)]

    first, *rest = kernel(inputs)
    first = set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false")
    return lax.optimization_barrier([first, *rest])[: len(closed.out_avals)]


def _fits(jaxpr: core.Jaxpr, copies: int, most_reduced: int) -> bool:
    for eqn in jaxpr.eqns:
        name = eqn.primitive.name
        atoms: list[Any] = [*eqn.invars, *eqn.outvars]
        if name not in _PLAIN:
            return False
        if name in operations.REDUCING or name in operations.ELEMENTWISE:
            is_in_line = (
                name == "over_point"
                and copies == 1
                and needs_no_library(atoms[0].aval, eqn.params["kind"])
            )
            most = most_reduced if name in operations.REDUCING and not is_in_line else _MOST_ENTRIES
            if copies * max(atom.aval.size for atom in atoms) > most:
                return False
        inner = copies * math.prod(batch.size for batch in eqn.params.get("batches", ()))
        if not all(_fits(body, inner, most_reduced) for body in core.jaxprs_in_params(eqn.params)):
            return False
    return True
