"""When records are taken, and what else they hold."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.inputs import as_count
from omdjax.optimizers.arguments import is_list_of_numbers

MOST_RECORDED_VALUES = 2**28
PLAYED = "played"
_LOG_RECORDS = 100


def record_rounds(rounds: int, records: Any, runs: int) -> np.ndarray:
    """The rounds of this call after which a record is taken."""
    if isinstance(records, str) and records == "log":
        records = np.geomspace(1, rounds, _LOG_RECORDS).round()
    if np.ndim(records) == 0 and not isinstance(records, str):
        count = min(as_count("records", records), rounds)
        check_memory(runs, count)
        return np.arange(1, count + 1) * rounds // count
    stops = np.asarray(records)
    is_whole = stops.ndim == 1 and stops.dtype.kind in "iuf" and np.all(stops == stops.round())
    if not (is_whole and np.all(np.diff(stops.astype(float), prepend=1, append=rounds) >= 0)):
        raise ValueError(
            f'`records` must be a count, "log", or increasing whole numbers from 1 to {rounds}.'
        )
    stops = np.union1d(stops.astype(int), rounds)
    check_memory(runs, len(stops))
    return stops


def check_memory(values_per_record: int, records: int) -> None:
    if values_per_record * records > MOST_RECORDED_VALUES:
        raise ValueError(
            f"{records} records of {values_per_record} values each are too large for memory: the "
            f"limit is {MOST_RECORDED_VALUES} values. Lower `records` or `runs`, or continue in "
            "parts with `resume`."
        )


def check_track(track: Any) -> None:
    for part in jax.tree.leaves(track):
        if not (callable(part) or (isinstance(part, str) and part == PLAYED)):
            raise TypeError(
                f'`track` must be a function of the learner\'s state, "{PLAYED}", or a tree of'
                f" those, but holds {part!r}."
            )


def wants_action(track: Any) -> bool:
    return any(isinstance(part, str) for part in jax.tree.leaves(track))


def tracked(track: Any, state: Any, action: Any) -> Any:
    """The values for one run. A list of numbers is one array."""

    def value(part: Any) -> Any:
        found = part(state) if callable(part) else action
        return jax.tree.map(jnp.asarray, found, is_leaf=is_list_of_numbers)

    return jax.tree.map(value, track)
