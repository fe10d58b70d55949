"""Driving the compiled loop from the host, so that it shows progress and can be interrupted."""

import functools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from omdjax.compiler.lapack import turn_of
from omdjax.inputs import is_concrete
from omdjax.rounds.loop import (
    Game,
    Position,
    StagedGame,
    first_position,
    play_differentiably,
    play_until,
)
from omdjax.rounds.progress import progress_bar

MOST_ROUNDS = np.iinfo(np.int32).max
_SECONDS_PER_CALL = 0.25
_MOST_GROWTH = 64  # The first rounds may be cheaper than the later ones.


def play(game: Game, state: Any, stops: Any, progress: bool | None = False) -> tuple[Any, Any]:
    """The state after `stops[-1]` rounds, and the records at the increasing rounds `stops`."""
    staged = StagedGame.of(game, state)
    (outcome,) = play_lanes(staged, [state], stops, progress=progress, describe=game.progress_of)
    return outcome


def play_lanes(
    game: StagedGame,
    lanes: list[Any],
    stops: Any,
    *,
    mesh: Mesh | None = None,
    progress: bool | None = False,
    watch: Callable[[list[Position]], None] = lambda positions: None,
    describe: Callable[[Any], str] | None = None,
) -> list[tuple[Any, Any]]:
    """Plays from several states side by side, and returns each one's last state and records.

    Args:
        game: The game.
        lanes: The first states. Each gets a thread; with `mesh`, a stack with one for each device.
        stops: The increasing rounds after which to record.
        mesh: The devices; None for the default one.
        progress: Whether to show a bar; None for where a person would see it.
        watch: Is shown the positions now and then, and may raise.
        describe: Puts the records so far into words, for the bar.
    """
    if stops[-1] > MOST_ROUNDS:
        raise ValueError(f"`rounds` must be at most {MOST_ROUNDS}, but is {stops[-1]}.")
    stops, is_traced = np.asarray(stops, np.int32), not is_concrete((game, lanes))
    if is_traced and game.is_differentiable:
        fixed = tuple(stops.tolist())
        return [play_differentiably(game, lane, stops=fixed, mesh=mesh) for lane in lanes]
    positions = [first_position(game, lane, stops=len(stops), mesh=mesh) for lane in lanes]
    if is_traced:
        positions = [play_until(game, stops, stops[-1], at, mesh=mesh) for at in positions]
    else:
        positions = _play_in_calls(game, stops, positions, mesh, progress, watch, describe)
    return [(position.state, position.records) for position in positions]


def _play_in_calls(
    game: StagedGame,
    stops: np.ndarray,
    positions: list[Position],
    mesh: Mesh | None,
    progress: bool | None,
    watch: Callable[[list[Position]], None],
    describe: Callable[[Any], str] | None,
) -> list[Position]:
    """Returns to Python a few times a second, however long a round takes."""
    # Arrays that are committed to other devices cannot enter a mesh.
    game = jax.device_put(game) if mesh is None else jax.device_get(game)
    options: Any = {"mesh": mesh, "is_alone": True}
    compiled: Any = functools.partial(play_until, **options)
    if len(positions) > 1:  # Other threads do not see this one's JAX settings.
        compiled = play_until.lower(game, stops, stops[-1], positions[0], **options).compile()
    is_x64, turn = jax.config.read("jax_enable_x64"), turn_of(*game.jaxprs)

    def call(limit: np.int32, position: Position) -> Position:
        with jax.enable_x64(is_x64), turn:
            return jax.block_until_ready(compiled(game, stops, limit, position))

    rounds, unit = int(stops[-1]), game.rounds_per_test or 1
    played, stride = 0, unit
    # A game that may end early is often over before a bar could be read.
    delay = 1.0 if game.rounds_per_test else 0.0
    bar = progress_bar(progress, delay, total=rounds, unit="round", unit_scale=True)
    with bar, ThreadPoolExecutor(len(positions)) as pool:
        spread: Any = pool.map if len(positions) > 1 else map
        while played < rounds and not (game.rounds_per_test and positions[0].is_over):
            limit, started = min(played + stride, rounds), time.perf_counter()
            positions = list(spread(functools.partial(call, np.int32(limit)), positions))
            growth = min(_SECONDS_PER_CALL / (time.perf_counter() - started), _MOST_GROWTH)
            if not positions[0].played.is_fully_addressable:  # All hosts must make the same calls.
                growth = float(multihost_utils.broadcast_one_to_all(np.float32(growth)))
            watch(positions)
            if describe and not bar.disable:
                bar.set_postfix_str(describe(jax.device_get(positions[0].records)), refresh=False)
            bar.update(limit - played)
            played, stride = limit, unit * max(1, int(stride * growth / unit))
    return positions
