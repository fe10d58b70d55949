"""The compiled loop over rounds, on one device or a mesh of them."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from omdjax.simulation.bundle import Bundle
from omdjax.simulation.match import Match, Record, State

AXIS = "runs"
_SHARED, _BY_RUN = PartitionSpec(), PartitionSpec(AXIS)
_STATE: Any = State(_SHARED, _SHARED, _BY_RUN)  # type: ignore[arg-type]


@functools.partial(jax.jit, static_argnames=("mesh", "longest", "even"))
def play(
    bundle: Bundle,
    state: State,
    gaps: jax.Array,
    *,
    mesh: Mesh | None,
    longest: int | None = None,
    even: bool = False,
) -> tuple[State, Record]:
    """Plays `gaps[i]` rounds and takes a record, for each i.

    Without `longest`, the largest gap, one compilation serves all gaps, but reverse derivatives
    are not available. `even` says that all gaps are that long.
    """

    def play_shard(bundle: Bundle, state: State, gaps: jax.Array) -> tuple[State, Record]:
        match: Match = bundle.open()

        def stretch(state: State, gap: jax.Array) -> tuple[State, Record]:
            def step(index: jax.Array, state: State) -> State:
                if longest is None or even:
                    return match.play_round(state)
                return jax.lax.cond(index < gap, match.play_round, lambda same: same, state)

            state = jax.lax.fori_loop(0, gap if longest is None else longest, step, state)
            return state, match.record(state)

        # A gradient then stores one state for each record, and the rounds of one stretch.
        body = stretch if longest is None else jax.checkpoint(stretch, prevent_cse=False)
        state, records = jax.lax.scan(body, state, gaps)
        return state, jax.tree.map(lambda leaf: jnp.swapaxes(leaf, 0, 1), records)

    if mesh is None:
        return play_shard(bundle, state, gaps)
    # Each device loops on its own: no solver waits for the runs on another device.
    return jax.shard_map(
        play_shard,
        mesh=mesh,
        in_specs=(_SHARED, _STATE, _SHARED),
        out_specs=(_STATE, _BY_RUN),
        check_vma=False,
    )(bundle, state, gaps)


@functools.partial(jax.jit, static_argnames=("mesh", "parts"))
def scatter(state: State, *, mesh: Mesh | None, parts: int) -> list[State]:
    """Splits the runs into equal parts, each spread over the mesh. The last run fills the gaps."""
    runs = len(state.runs.seed)
    multiple = parts * (1 if mesh is None else mesh.size)
    indices = jnp.minimum(jnp.arange(runs + -runs % multiple), runs - 1).reshape(parts, -1)
    states = [
        state._replace(runs=jax.tree.map(lambda leaf, own=own: leaf[own], state.runs))
        for own in indices
    ]
    return [_constrain(part, mesh, _STATE) for part in states]


@functools.partial(jax.jit, static_argnames=("mesh", "runs", "records"))
def gather(
    states: list[State], taken: list[list[Record]], *, mesh: Mesh | None, runs: int, records: int
) -> tuple[State, Record]:
    """Joins the parts' states, and the records `taken[call][part]`, without their padding."""

    def join_runs(parts: list[Any]) -> Any:
        return jax.tree.map(lambda *leaves: jnp.concatenate(leaves)[:runs], *parts)

    state = states[0]._replace(runs=join_runs([part.runs for part in states]))
    record = jax.tree.map(
        lambda *leaves: jnp.concatenate(leaves, axis=1)[:, :records], *map(join_runs, taken)
    )
    joined = state, record._replace(failure=record.failure[:, -1])
    # With several hosts, each gets the whole result.
    return (
        _constrain(joined, mesh, _SHARED) if mesh is not None and mesh.is_multi_process else joined
    )


def _constrain(tree: Any, mesh: Mesh | None, specs: Any) -> Any:
    if mesh is None:
        return tree
    shardings = jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs)
    return jax.lax.with_sharding_constraint(tree, shardings)
