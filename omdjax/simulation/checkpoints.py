"""A file that holds a simulation's result so far, from which the same call continues."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from omdjax.simulation.archive import named_arrays
from omdjax.simulation.match import Record
from omdjax.simulation.result import Result

_LEAST_PAUSE = 1.0  # seconds between two saves
_PLAY_PER_SAVE = 20  # times as long as saving takes


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path, self._due = Path(path), 0.0
        if not self.path.parent.is_dir():
            raise ValueError(f"`checkpoint` lies in {self.path.parent}, which is not a folder.")

    def load(self) -> Result | None:
        return Result.load(self.path) if self.path.exists() else None

    def keep_current(self, result: Callable[[], Result]) -> None:
        is_due: Any = time.monotonic() >= self._due
        if jax.process_count() > 1:  # A result is gathered by all hosts together.
            is_due = multihost_utils.broadcast_one_to_all(np.int32(is_due))
        if is_due:
            found, started = jax.block_until_ready(result()), time.monotonic()
            found.save(self.path)
            now = time.monotonic()
            self._due = now + max(_LEAST_PAUSE, _PLAY_PER_SAVE * (now - started))

    def refusal(self, reason: Any) -> ValueError:
        return ValueError(
            f"The checkpoint {self.path} comes from another call, and is left as it is. Delete it"
            f" or choose another path. To play on, pass `resume=Result.load(path)`. {reason}"
        )


def records_in(saved: Result, rounds: np.ndarray, played: int, tracked: Any) -> Record:
    """The saved records, if they begin those at `rounds` and track what has the shapes given."""
    if played > rounds[-1] or not np.array_equal(saved.rounds, rounds[rounds <= played]):
        raise ValueError("It has other `rounds` or `records`.")
    wanted, found = named_arrays(tracked), named_arrays(saved.tracked)
    layouts = [
        {name: (a.shape[2:], a.dtype) for name, a in each.items()} for each in (wanted, found)
    ]
    if saved.loss is None or layouts[0] != layouts[1]:
        raise ValueError("It has another `track`.")
    values = jax.tree.unflatten(jax.tree.structure(tracked), [found[name] for name in wanted])
    return Record(saved.regret, saved.loss, values, saved.failure)
