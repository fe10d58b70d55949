"""Times omdjax beside its rivals, after checking that their answers agree."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

LEAST_TURNS, SECONDS = 7, 1.5


class Job(NamedTuple):
    """Something to time.

    Attributes:
        run: Does the work, given what `prepare` returns.
        name: What a rival is called.
        units: The steps or rounds in one call.
        prepare: Makes fresh arguments. It is not timed.
    """

    run: Callable[..., Any]
    name: str = ""
    units: float = 1
    prepare: Callable[[], tuple[Any, ...]] = tuple

    def timed(self) -> tuple[Any, float]:
        """The result of one call, and its seconds."""
        arguments = jax.block_until_ready(self.prepare())
        start = time.perf_counter()
        result = jax.block_until_ready(self.run(*arguments))
        return result, time.perf_counter() - start


class Rival(NamedTuple):
    name: str
    ratio: float  # its time over ours


class Row(NamedTuple):
    """One comparison.

    Attributes:
        work: What was timed.
        seconds: Our time for one unit of work.
        first_call: Our first call, which compiles.
        reference: Code tuned by hand for this job, or another use of omdjax.
        package: The fastest package that does the job.
    """

    work: str
    seconds: float
    first_call: float
    reference: Rival | None = None
    package: Rival | None = None


def close(rtol: float = 1e-3, atol: float = 1e-6) -> Callable[[Any, Any], None]:
    """A check that two trees of arrays are finite and agree."""

    def check(ours: Any, theirs: Any) -> None:
        for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
            np.testing.assert_allclose(a, b, rtol=rtol, atol=atol, equal_nan=False)

    return check


def finite(*results: Any) -> None:
    """The check for two jobs that share no answer."""
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results))


def median_times(jobs: list[Job]) -> np.ndarray:
    """The seconds for one unit of each job. They take turns, so that noise hits all alike."""
    turns, deadline = [], time.perf_counter() + SECONDS
    while len(turns) < LEAST_TURNS or time.perf_counter() < deadline:
        turns.append([job.timed()[1] / job.units for job in jobs])
    return np.median(turns, axis=0)


def compare(
    work: str,
    ours: Job,
    reference: Job | None = None,
    package: Job | None = None,
    *,
    agree: Callable[[Any, Any], None] | None = None,
) -> Row:
    """Checks and times the jobs. `agree`, by default `close()`, raises if two results differ."""
    jax.clear_caches()  # So that no earlier row shortens the first call.
    result, first_call = ours.timed()
    rivals = [job for job in (reference, package) if job is not None]
    for rival in rivals:
        (agree or close())(result, rival.timed()[0])
    seconds, *others = median_times([ours, *rivals])
    ratios = iter(np.divide(others, seconds))
    found = (job and Rival(job.name, next(ratios)) for job in (reference, package))
    return Row(work, seconds, first_call, *found)
