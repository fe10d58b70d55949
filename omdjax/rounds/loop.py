"""What is played, and the two compiled forms of the loop."""

import functools
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, PartitionSpec

from omdjax.compiler.staging import Program, stage
from omdjax.records import pytree, static
from omdjax.rounds.stretches import repeat


class Game:
    """Anything that is played in rounds. A subclass is a pytree of all that stays the same.

    Attributes:
        rounds_per_test: How often `is_over` is asked; None if all rounds are always played.
    """

    rounds_per_test: ClassVar[int | None] = None

    @property
    def is_differentiable(self) -> bool:
        return self.rounds_per_test is None

    def play_round(self, state: Any) -> Any:
        """The state after one more round."""
        raise NotImplementedError

    def record(self, state: Any, played: jax.Array) -> Any:
        """What to keep of the state after `played` rounds."""
        return None

    def is_over(self, record: Any) -> Any:
        """Whether to stop at this record."""
        raise NotImplementedError

    def progress_of(self, records: Any) -> str:
        """What a progress bar says of the records so far, which are on the host."""
        return ""


@pytree
class StagedGame:
    """A game's methods as programs, so that compiled loops are cached by what they compute."""

    play_round: Program
    record: Program
    is_over: Program | None
    rounds_per_test: int | None = static()
    is_differentiable: bool = static()

    @classmethod
    def of(cls, game: Game, state: Any) -> "StagedGame":
        kind = type(game)
        record = stage(kind.record, game, state, jax.ShapeDtypeStruct((), jnp.int32))
        is_over = stage(kind.is_over, game, record.results) if game.rounds_per_test else None
        play_round = stage(kind.play_round, game, state)
        return cls(play_round, record, is_over, game.rounds_per_test, game.is_differentiable)

    @property
    def jaxprs(self) -> list[Any]:
        return [self.play_round.code.jaxpr, self.record.code.jaxpr]


class Position(NamedTuple):
    """How far a game has come."""

    state: Any
    records: Any  # each with a leading axis of stops
    played: jax.Array
    taken: jax.Array  # how many records are final
    is_over: jax.Array


def _on_each_device(function: Any, mesh: Mesh | None, *shared: Any) -> Any:
    """`function(*shared, lane)` for lanes that are stacked, one on each device of `mesh`."""
    if mesh is None:
        return functools.partial(function, *shared)

    def on_device(shared: Any, stacked: Any) -> Any:
        result = function(*shared, jax.tree.map(lambda leaf: leaf[0], stacked))
        return jax.tree.map(lambda leaf: leaf[None], result)

    # Each device loops on its own: no solver waits for the runs on another device.
    own = PartitionSpec(mesh.axis_names)
    mapped = jax.shard_map(
        on_device, mesh=mesh, in_specs=(PartitionSpec(), own), out_specs=own, check_vma=False
    )
    return functools.partial(mapped, shared)


@functools.partial(jax.jit, static_argnames=("mesh", "stops"))
def first_position(game: StagedGame, state: Any, *, stops: int, mesh: Mesh | None) -> Position:
    def begin(state: Any) -> Position:
        records = jax.tree.map(
            lambda like: jnp.zeros((stops, *like.shape), like.dtype), game.record.results
        )
        return Position(state, records, jnp.int32(0), jnp.int32(0), jnp.bool(False))

    return _on_each_device(begin, mesh)(state)


@functools.partial(jax.jit, static_argnames=("mesh", "is_alone"))
def play_until(
    game: StagedGame,
    stops: jax.Array,
    limit: jax.Array,
    position: Position,
    *,
    mesh: Mesh | None,
    is_alone: bool = False,
) -> Position:
    """Plays on to round `limit`, with a record at each of `stops` on the way.

    It `is_alone` if it is compiled by itself, not as a part of a caller's program.
    """

    def until(game: StagedGame, stops: jax.Array, limit: jax.Array, position: Position) -> Position:
        def stretch(position: Position) -> Position:
            state, records, played, taken, _ = position
            length = jnp.minimum(stops[taken], limit) - played
            if game.rounds_per_test is not None:
                length = jnp.minimum(length, game.rounds_per_test - played % game.rounds_per_test)
            state = repeat(game.play_round, state, length, is_alone=is_alone)
            played += length
            record = game.record(state, played)
            records = jax.tree.map(lambda kept, new: kept.at[taken].set(new), records, record)
            taken += jnp.int32(played == stops[taken])
            is_over = jnp.bool(False) if game.is_over is None else game.is_over(record)
            return Position(state, records, played, taken, is_over)

        return lax.while_loop(lambda at: (at.played < limit) & ~at.is_over, stretch, position)

    return _on_each_device(until, mesh, game, stops, limit)(position)


@functools.partial(jax.jit, static_argnames=("stops", "mesh"))
def play_differentiably(
    game: StagedGame, state: Any, *, stops: tuple[int, ...], mesh: Mesh | None
) -> tuple[Any, Any]:
    """The last state and the records, by loops of fixed length, as reverse derivatives need."""
    gaps = [after - before for before, after in zip((0, *stops), stops, strict=False)]
    longest = max(gaps[1:] or gaps)
    head = max(gaps[0] - longest, 0)
    gaps[0] -= head

    def whole(game: StagedGame, state: Any) -> tuple[Any, Any]:
        # A gradient then stores one state for each record, and the rounds of one stretch.
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def stretch(state: Any, span: tuple[jax.Array, jax.Array]) -> tuple[Any, Any]:
            gap, played = span
            state = repeat(
                game.play_round, state, longest if min(gaps) == longest else gap, longest
            )
            return state, game.record(state, played)

        state = repeat(game.play_round, state, head)
        return lax.scan(stretch, state, (jnp.int32(gaps), jnp.int32(stops)))

    return _on_each_device(whole, mesh, game)(state)
