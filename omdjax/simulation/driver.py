"""Driving the compiled loop from the host: devices, cores and the progress bar."""

import functools
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.extend.core import subjaxprs
from jax.sharding import Mesh

from omdjax.simulation.bundle import Bundle
from omdjax.simulation.loop import AXIS, gather, play, scatter
from omdjax.simulation.match import Record, State
from omdjax.simulation.progress import progress_bar
from omdjax.simulation.result import OUT_OF_RANGE, describe
from omdjax.solvers.arguments import is_concrete

# Work is counted in numbers of state that are carried through a round.
_WORK_PER_CALL = 2**26  # enough to hide the cost of a call
_WORK_PER_CORE = 2**12  # in one round: with less, a core spends its time starting kernels
_WORK_TO_START_A_ROUND = 2**9
_MOST_CALLS = 200
_LAPACK = {"cholesky", "eig", "eigh", "geqrf", "lu", "qr", "svd", "triangular_solve"}


def mesh_for(runs: int, devices: Sequence[Any] | None) -> Mesh | None:
    """The mesh over which to spread the runs, or None if the default device takes them all."""
    chosen = jax.devices() if devices is None else list(devices)
    if not chosen:
        raise ValueError("`devices` is empty. Pass some of `jax.devices()`, or None for all.")
    if jax.process_count() == 1:
        chosen = chosen[:runs]
    return None if devices is None and len(chosen) == 1 else Mesh(np.array(chosen), (AXIS,))


def drive(
    bundle: Bundle, state: State, gaps: np.ndarray, mesh: Mesh | None, progress: bool | None
) -> tuple[State, Record]:
    """Plays `gaps[i]` rounds and takes a record, for each i."""
    runs, differentiable = len(state.runs.seed), bundle.open().learner.differentiable
    if not _is_traced(bundle, state):
        states, taken = _play_in_calls(bundle, state, gaps, mesh, progress)
    else:
        lengths = {"longest": int(gaps.max()), "even": bool(gaps.min() == gaps.max())}
        (state,) = scatter(state, mesh=mesh, parts=1)
        state, record = play(bundle, state, gaps, mesh=mesh, **lengths if differentiable else {})
        states, taken = [state], [[record]]
    return gather(states, taken, mesh=mesh, runs=runs, records=len(gaps))


@jax.jit
def _one_round(bundle: Bundle, state: State) -> Record:
    match = bundle.open()
    return match.record(match.play_round(state))


def _is_traced(bundle: Bundle, state: State) -> bool:
    """Whether a JAX transformation is at work, if only on a value that a function closes over."""
    return not is_concrete(jax.make_jaxpr(lambda: _one_round(bundle, state))().consts)


def _play_in_calls(
    bundle: Bundle, state: State, gaps: np.ndarray, mesh: Mesh | None, progress: bool | None
) -> tuple[list[State], list[list[Record]]]:
    """Returns to Python now and then, to move the progress bar and to notice an interrupt."""
    runs, rounds = len(state.runs.seed), int(gaps.sum())
    work = sum(leaf.size for leaf in jax.tree.leaves(state))
    stride = max(_WORK_PER_CALL // (work + _WORK_TO_START_A_ROUND), -(-rounds // _MOST_CALLS))
    group = int(np.clip(stride // gaps.max(), 1, len(gaps)))
    # XLA runs a loop of small kernels on one CPU core, so each core gets a loop of its own.
    cores = _usable_cores() if mesh is None and jax.default_backend() == "cpu" else 1
    parts = max(1, min(cores, runs, work // _WORK_PER_CORE))
    # A batch of decompositions waits for XLA's own threads, so several at once can deadlock.
    if parts > 1 and _decomposes(_one_round.trace(bundle, state).jaxpr.jaxpr):
        parts = 1
    if mesh is not None:  # Arrays that are committed to other devices cannot enter the mesh.
        bundle, state = jax.device_get((bundle, state))
    states = scatter(state, mesh=mesh, parts=parts)
    # Compiled here, because the other threads do not see this one's JAX settings.
    compiled = play.lower(bundle, states[0], gaps[:group], mesh=mesh).compile()
    is_x64 = jax.config.read("jax_enable_x64")

    def call(gaps: np.ndarray, state: State) -> tuple[State, Record]:
        with jax.enable_x64(is_x64):
            return jax.block_until_ready(compiled(bundle, state, gaps))

    taken = []
    bar = progress_bar(progress, total=rounds, unit="round", unit_scale=True)
    with bar, ThreadPoolExecutor(parts) as pool:
        for own_gaps, is_recorded in _calls(gaps, group, stride):
            outputs = list(pool.map(functools.partial(call, own_gaps), states))
            states = [state for state, _ in outputs]
            if all(_all_out_of_range(state) for state in states):
                raise ValueError(f"Every run failed: {describe(OUT_OF_RANGE)}")
            if is_recorded:
                taken.append([record for _, record in outputs])
            bar.update(int(own_gaps.sum()))
    return states, taken


def _decomposes(jaxpr: Any) -> bool:
    is_direct = any(eqn.primitive.name in _LAPACK for eqn in jaxpr.eqns)
    return is_direct or any(map(_decomposes, subjaxprs(jaxpr)))


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _calls(gaps: np.ndarray, group: int, stride: int) -> Iterator[tuple[np.ndarray, bool]]:
    """The gaps of each call, and whether its records count: a long gap is cut into strides."""
    for own_gaps in np.pad(gaps, (0, -len(gaps) % group)).reshape(-1, group):
        while own_gaps[0] > stride:
            yield np.full_like(own_gaps, stride), False
            own_gaps = own_gaps - stride
        yield own_gaps, True


@jax.jit
def _all_out_of_range(state: State) -> jax.Array:
    return (state.runs.failure == OUT_OF_RANGE).all()
