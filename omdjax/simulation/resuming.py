"""Continuing from an earlier result, if it comes from the same match."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.compiler.staging import run, stage
from omdjax.inputs import holds, is_concrete
from omdjax.optimizers import version_1_layout
from omdjax.simulation.archive import is_key, named_arrays
from omdjax.simulation.faults import ANOTHER_MATCH
from omdjax.simulation.match import Match, State
from omdjax.simulation.witness import Witness, differ, question
from omdjax.solvers.failure import flag

_ANSWERS = {
    "witness/learner": "learner",
    "witness/environment": "environment",
    "witness/terms": "comparator, delay, context or availability",
}


@jax.jit
def first_learner(state: State) -> Any:
    return jax.tree.map(lambda leaf: leaf[0], state.runs.learner)


def witness_of(match: Match, first: Any, state: State) -> Witness | None:
    """None for a match with side effects, which further questions would disturb."""
    program = stage(question, match, first, state)
    if program.code.jaxpr.effects:
        return None
    arguments = program, first, state
    if is_concrete(arguments):
        return run(*arguments, is_brief=True)
    return run(*jax.lax.stop_gradient(arguments))


def resumed(match: Match, fresh: State, saved: Any) -> tuple[State, Any]:
    """The state to go on from, and the first run's learner as it began.

    Raises:
        ValueError: If it comes from another match. Under a trace, its runs fail instead.
    """
    found = named_arrays(saved)
    own = {name: array for name, array in found.items() if not name.startswith("witness/")}
    has_witness = "witness/learner" in found
    for name, like in named_arrays(fresh).items():
        if name.startswith("runs/spent/"):  # The first release kept no loss.
            own.setdefault(name, jnp.full_like(like, jnp.nan))
        elif name.split("/")[:2] == ["runs", "action"]:
            own[name] = like
    state = _restore(fresh, own if has_witness else _migrated(own, fresh))
    if is_concrete((fresh, state)) and not np.array_equal(fresh.runs.seed, state.runs.seed):
        raise ValueError("`resume` was played with another `key`. Pass the same key as before.")
    first = first_learner(fresh)
    if not has_witness:
        return state, first
    prefix = "witness/first"
    kept = {name: array for name, array in found.items() if name.startswith(prefix)}
    first = _restore({prefix: first}, kept)[prefix]
    if (witness := witness_of(match, first, state)) is None:
        return state, first
    failure = state.runs.failure
    for (name, what), answers in zip(_ANSWERS.items(), witness[1:], strict=True):
        is_other: Any = name in found or answers is not None
        if name in found and answers is not None:
            is_other = differ(_here(found[name]), answers)
        if holds(is_other, np.any):
            raise ValueError(
                f"`resume` comes from another {what}: this one behaves differently. Pass the same"
                " one as before, or start afresh."
            )
        failure = flag(is_other, ANOTHER_MATCH, failure)
    return state._replace(runs=state.runs._replace(failure=failure)), first


def _migrated(found: dict[str, Any], fresh: State) -> dict[str, Any]:
    """Brings the arrays of a file of format version 1 up to date."""
    wanted, old_layout = named_arrays(fresh), named_arrays(version_1_layout(fresh))
    # The optimizers' newer fields are right as they begin.
    arrays = {name: array for name, array in wanted.items() if name not in old_layout} | found
    for name in wanted.keys() & arrays.keys():
        like, array = wanted[name], arrays[name]
        if is_key(like) and array.dtype == np.uint32:
            arrays[name] = jax.random.wrap_key_data(array, impl=jax.random.key_impl(like))
        elif array.dtype == np.dtype(f"V{like.dtype.itemsize}"):  # as NumPy wrote bfloat16
            arrays[name] = array.view(like.dtype)
    return arrays


def _restore(template: Any, found: dict[str, Any]) -> Any:
    """Named arrays in the structure of `template`, which they must fit."""
    wanted = named_arrays(template)
    for name in sorted(wanted.keys() | found.keys()):
        layouts = [
            f"{arrays[name].dtype}{list(arrays[name].shape)}" if name in arrays else "absent"
            for arrays in (wanted, found)
        ]
        if layouts[0] != layouts[1]:
            raise ValueError(
                f"`resume` comes from another learner, environment, option, precision or number of "
                f"runs: its {name} is {layouts[1]}, not {layouts[0]}. Pass the same ones as before."
            )
    return jax.tree.unflatten(jax.tree.structure(template), [_here(found[n]) for n in wanted])


def _here(array: Any) -> jax.Array:
    """By way of the host, because a result may lie on other devices than this call uses."""
    return jnp.asarray(jax.device_get(array)) if is_concrete(array) else array
