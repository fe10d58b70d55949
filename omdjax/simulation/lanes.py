"""Spreads the runs of a simulation over devices, or over the cores of a CPU."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from omdjax.compiler.lapack import must_run_alone
from omdjax.compiler.meshes import apart_from_mesh
from omdjax.compiler.runs_last import VECTOR
from omdjax.inputs import is_concrete, known
from omdjax.rounds import play_lanes
from omdjax.rounds.loop import Position, StagedGame
from omdjax.simulation.faults import describe, is_mistake
from omdjax.simulation.match import Match, Record, State

# With fewer numbers of state than this, a core spends its time starting kernels.
_WORK_PER_CORE = 2**12


def play_runs(
    match: Match,
    state: State,
    stops: np.ndarray,
    devices: Sequence[Any] | None,
    progress: bool | None,
    keep: Callable[[Callable[[], tuple[State, Record]]], None],
) -> tuple[State, Record]:
    """The last state, and the records as `[runs, records, ...]` with each run's last failure.

    Now and then `keep` gets a function that returns the same for the rounds so far.
    """
    runs = len(state.runs.seed)
    mesh = _mesh(runs, devices)
    lanes = _threads(state) if mesh is None else mesh.size
    game = _stage(match, state, mesh, lanes)
    if lanes > 1 and not _can_spread(game, mesh):
        mesh = _one_device_for_each_host(mesh)
        lanes = 1 if mesh is None else mesh.size
        game = _stage(match, state, mesh, lanes)
    if mesh is not None and is_concrete(state):  # It may be committed to other devices.
        state = jax.device_get(state)
    states = _split(state, mesh=mesh, lanes=lanes)

    def so_far(positions: list[Position]) -> tuple[State, Record]:
        state, records = jax.device_get(_join([at[:2] for at in positions], mesh=mesh, runs=runs))
        taken = int(np.asarray(known(positions[0].taken)).max())
        regret, loss, tracked = jax.tree.map(lambda values: values[:, :taken], records[:3])
        return state, Record(regret, loss, tracked, state.runs.failure)

    def watch(positions: list[Position]) -> None:
        _give_up_on_mistakes([position.state for position in positions])
        keep(functools.partial(so_far, positions))

    outcomes = play_lanes(game, states, stops, mesh=mesh, progress=progress, watch=watch)
    return _join(outcomes, mesh=mesh, runs=runs)


def _mesh(runs: int, devices: Sequence[Any] | None) -> Any:
    """The mesh over which to spread the runs, or None if the default device takes them all."""
    if not (ambient := jax.sharding.get_abstract_mesh()).empty:
        if devices is not None:
            raise ValueError("Under `jax.set_mesh` the runs spread over that mesh. Drop `devices`.")
        return None if ambient.manual_axes else ambient
    chosen = jax.devices() if devices is None else list(devices)
    if not chosen:
        raise ValueError("`devices` is empty. Pass some of `jax.devices()`, or None for all.")
    if jax.process_count() == 1:
        chosen = chosen[:runs]
    return None if devices is None and len(chosen) == 1 else Mesh(np.array(chosen), ("runs",))


def _can_spread(game: StagedGame, mesh: Any) -> bool:
    if must_run_alone(*game.jaxprs):
        return False
    if mesh is None:  # Threads cannot be traced.
        return is_concrete(game)
    # An array that was made under a mesh, and that a function closes over, must stay under it.
    inputs = (var.aval for jaxpr in game.jaxprs for var in jaxpr.invars)
    return isinstance(mesh, Mesh) or all(aval.sharding.mesh.empty for aval in inputs)


def _one_device_for_each_host(mesh: Any) -> Mesh | None:
    if not isinstance(mesh, Mesh):
        return None
    chosen = {device.process_index: device for device in mesh.devices.flat}
    return Mesh(np.array(list(chosen.values())), ("runs",))


def _threads(state: State) -> int:
    """XLA runs a loop of small kernels on one CPU core, so each core gets a loop of its own."""
    if jax.default_backend() != "cpu" or not is_concrete(state):
        return 1
    work = sum(leaf.size for leaf in jax.tree.leaves(state))
    return max(1, min(_usable_cores(), len(state.runs.seed), work // _WORK_PER_CORE))


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _share(runs: int, lanes: int) -> int:
    """The runs in each lane. Many are padded to whole vectors, which run more quickly."""
    share = -(-runs // lanes)
    return share if share < 4 * VECTOR else -(-share // VECTOR) * VECTOR


def _stage(match: Match, state: State, mesh: Any, lanes: int) -> StagedGame:
    """The match, traced for one lane's share of the runs."""
    share = _share(len(state.runs.seed), lanes)
    like = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), state)
    runs = jax.tree.map(lambda leaf: leaf.update(shape=(*leaf.shape[1:], share)), like.runs)
    with contextlib.nullcontext() if mesh is None else apart_from_mesh():
        return StagedGame.of(match, like._replace(runs=runs))


@functools.partial(jax.jit, static_argnames=("mesh", "lanes"))
def _split(state: State, *, mesh: Any, lanes: int) -> list[State]:
    """Splits the runs into equal lanes, on the last axis. The last run fills the gaps."""
    runs = len(state.runs.seed)
    share = _share(runs, lanes)

    def lane(state: State, index: Any) -> State:
        own = jnp.minimum(index * share + jnp.arange(share, dtype=jnp.int32), runs - 1)
        last = jax.tree.map(lambda leaf: jnp.moveaxis(leaf[own], 0, -1), state.runs)
        return state._replace(runs=last)

    if mesh is None:
        return [lane(state, index) for index in range(lanes)]

    def own_lane(state: State) -> State:
        own = lane(state, jax.lax.axis_index(mesh.axis_names))
        return jax.tree.map(lambda leaf: leaf[None], own)

    whole, stacked = PartitionSpec(), PartitionSpec(mesh.axis_names)
    return [_on(mesh, own_lane, whole, stacked)(state)]


@functools.partial(jax.jit, static_argnames=("mesh", "runs"))
def _join(outcomes: list[tuple[State, Record]], *, mesh: Any, runs: int) -> tuple[State, Record]:
    """Joins the lanes without their padding. Each device, and so each host, gets the whole."""

    def merge(stacked: tuple[State, Record]) -> tuple[State, Record]:
        state, records = stacked
        by_run = (
            jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 1), state.runs),
            jax.tree.map(lambda leaf: jnp.swapaxes(leaf, 1, 2), records),
        )
        own, records = jax.tree.map(lambda leaf: jnp.concatenate(leaf)[:runs], by_run)
        shared = jax.tree.map(lambda leaf: leaf[0], state)
        return shared._replace(runs=own), records._replace(failure=records.failure[:, -1])

    if mesh is None:
        return merge(jax.tree.map(lambda *leaves: jnp.stack(leaves), *outcomes))

    def gather(own: tuple[State, Record]) -> tuple[State, Record]:
        return merge(jax.lax.all_gather(own, mesh.axis_names, tiled=True))

    return _on(mesh, gather, PartitionSpec(mesh.axis_names), PartitionSpec())(*outcomes)


def _on(mesh: Any, function: Any, inputs: PartitionSpec, outputs: PartitionSpec) -> Any:
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


def _give_up_on_mistakes(states: list[State]) -> None:
    mildest = max(int(_mildest(state.runs.failure)) for state in states)
    if is_mistake(mildest):
        raise ValueError(f"Every run failed: {describe(mildest)}")


_mildest = jax.jit(jnp.max)
