"""Times omdjax beside a baseline, after checking that their answers agree."""

import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np


class Row(NamedTuple):
    """One comparison.

    Attributes:
        work: What was timed.
        baseline: What it was timed against.
        ours: Seconds for one unit of work.
        theirs: The same for the baseline.
        first_call: Seconds for our first call, which compiles.
        memory: Bytes that our compiled step holds at its peak, if known.
        floor: The least acceptable `theirs / ours`.
        goal: The aim for that ratio.
    """

    work: str
    baseline: str
    ours: float
    theirs: float
    first_call: float | None = None
    memory: int | None = None
    floor: float | None = None
    goal: float | None = None


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    """The result of one call, and its duration."""
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return result, time.perf_counter() - start


def best_times(*functions: Callable[[], Any], seconds: float = 1.0) -> list[float]:
    """The least duration of each warmed-up function. They take turns, so noise hits all alike."""
    best = [np.inf] * len(functions)
    deadline = time.perf_counter() + seconds
    while True:
        for index, function in enumerate(functions):
            turn = time.perf_counter() + seconds / (5 * len(functions))
            best[index] = min(best[index], timed(function)[1])
            while time.perf_counter() < turn:
                best[index] = min(best[index], timed(function)[1])
        if time.perf_counter() > deadline:
            return best


def close(rtol: float = 1e-3, atol: float = 1e-6) -> Callable[[Any, Any], None]:
    """A check that two trees of arrays are finite and agree."""

    def check(ours: Any, theirs: Any) -> None:
        for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
            np.testing.assert_allclose(a, b, rtol=rtol, atol=atol, equal_nan=False)

    return check


def peak_memory(function: Any, *arguments: Any) -> int:
    """The bytes of arguments, results and temporaries of a jitted function."""
    stats = function.lower(*arguments).compile().memory_analysis()
    held = stats.argument_size_in_bytes + stats.output_size_in_bytes
    return held + stats.temp_size_in_bytes - stats.alias_size_in_bytes


def finite(*results: Any) -> None:
    """The check for two jobs that share no answer."""
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results))


def compare(
    work: str,
    baseline: str,
    ours: Callable[[], Any],
    theirs: Callable[[], Any],
    *,
    agree: Callable[[Any, Any], None] | None = None,
    units: tuple[float, float] = (1, 1),
    seconds: float = 1.0,
    **columns: Any,
) -> Row:
    """Checks and times two functions.

    Args:
        work: The row's name.
        baseline: The baseline's name.
        ours: Runs omdjax. If it is a partial of a jitted function, its memory is recorded.
        theirs: Runs the baseline.
        agree: Raises if the two results differ; `close()` by default.
        units: The units of work, such as rounds, in one call of each.
        seconds: How long to time them.
        **columns: `floor`, `goal` or `memory`.
    """
    result, first_call = timed(ours)
    (agree or close())(result, timed(theirs)[0])
    times = np.divide(best_times(ours, theirs, seconds=seconds), units)
    if isinstance(ours, functools.partial) and hasattr(ours.func, "lower"):
        columns["memory"] = peak_memory(ours.func, *ours.args)
    return Row(work, baseline, *times, first_call, **columns)
