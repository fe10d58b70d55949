"""`minimize` beside the packages, each at its cheapest setting that is accurate enough."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import omdjax as omd
from benchmarks.harness import Job, Rival, Row, median_times
from benchmarks.problems import problems
from benchmarks.solving_baselines import PATIENCE, with_accbpg, with_cvxpy, with_jaxopt

ACCURACY = 1e-5  # the part of the start's excess over the minimum that may remain


def solver(problem):
    def solve(data, tolerance):
        def objective(x):
            return problem.objective(jnp, x, *data)

        geometry = problem.regularizer, problem.domain
        return omd.minimize(objective, problem.start, *geometry, l1=problem.l1, tolerance=tolerance)

    return solve


def cheapest(name, solve, settings, is_accurate, limit):
    """The job and its seconds; None if the solver fails, or takes longer than `limit`."""
    for number, setting in enumerate(settings):
        job = Job(partial(solve, setting), name)
        try:
            with warnings.catch_warnings(action="ignore"):
                answer, seconds = job.timed()
                if is_accurate(answer):
                    return job, seconds if number else job.timed()[1]
        except Exception:  # The packages refuse in many ways.
            return None
        if number and seconds > limit:  # The first call may compile.
            return None
    return None


def row(problem):
    with jax.enable_x64():
        best = problem.value(jax.jit(solver(problem))(problem.data, None).point)
    excess = problem.value(problem.start) - best

    def is_accurate(x):
        return abs(problem.value(x) - best) <= ACCURACY * excess

    jax.clear_caches()
    data, solve = jax.device_put(problem.data), solver(problem)
    point = jax.jit(lambda data, tolerance: solve(data, tolerance).point)
    tolerances = (excess * np.geomspace(1, ACCURACY, 16)).tolist()
    first_call = Job(partial(point, data, tolerances[0])).timed()[1]
    ours, _ = cheapest("", partial(point, data), tolerances, is_accurate, np.inf)
    fastest, limit = None, PATIENCE
    for ways in (with_jaxopt, with_accbpg, with_cvxpy):
        for way in ways(problem):
            if (found := cheapest(*way, is_accurate, limit)) and (not fastest or found[1] < limit):
                fastest, limit = found
    eager = Job(lambda: solve(data, *ours.run.args[1:]).point, "without `jit`")
    eager.timed()
    with warnings.catch_warnings(action="ignore"):
        seconds, slower, *theirs = median_times([ours, eager, *filter(None, [fastest])])
    name, theirs = (fastest.name, theirs[0]) if fastest else (f"none in {PATIENCE:g} s", PATIENCE)
    package = Rival(name, theirs / seconds)
    work = f"{problem.kind}, {problem.size}"
    return Row(work, seconds, first_call, Rival(eager.name, slower / seconds), package)


def rows():
    yield from map(row, problems())
