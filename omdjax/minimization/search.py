"""The steps and the test, as a game for the shared loop."""

import jax
import jax.numpy as jnp

from omdjax.minimization import descent
from omdjax.minimization.problem import Problem
from omdjax.minimization.result import Minimum, Verdict
from omdjax.minimization.rims import rim_gap
from omdjax.minimization.tolerance import anchor, default_tolerances, size_of
from omdjax.records import pytree, static
from omdjax.rounds import MOST_ROUNDS, Game, play
from omdjax.solvers import floats


def search(problem: Problem, tolerance: jax.Array | None, steps: int, accelerated: bool) -> Verdict:
    game, rounds = _Search(problem, tolerance, accelerated), min(steps + 1, MOST_ROUNDS)
    _, verdicts = play(game, descent.first_state(problem), [rounds], progress=None)
    return _last(verdicts)


@jax.jit
def _last(verdicts: Verdict) -> Verdict:
    return jax.tree.map(lambda stack: stack[-1], verdicts)


@pytree
class _Search(Game):
    problem: Problem
    tolerance: jax.Array | None
    accelerated: bool = static()

    rounds_per_test = 8  # A gap may cost a decomposition, and the default tolerance a gradient.

    def play_round(self, state: descent.State) -> descent.State:
        return descent.step(self.problem, state, self.accelerated)

    def record(self, state: descent.State, played: jax.Array) -> Verdict:
        problem, steps = self.problem, played - 1
        point, grads, gaps = [], [], []
        for setting, region, start, place in zip(
            problem.settings, problem.regions, problem.start, state.places, strict=True
        ):
            x, grad = setting.layout.unpack(place.point), setting.layout.unpack(place.grad)
            gap = region.gap(x, grad, size_of(anchor(x, start)))
            point.append(x)
            grads.append(grad)
            gaps.append(jnp.fmin(gap, rim_gap(setting, x, grad)))
        if self.tolerance is None:
            aim, tolerance = default_tolerances(problem, point, grads, state.magnitude, steps)
        else:
            aim = tolerance = jnp.asarray(self.tolerance, problem.dtype)

        has_begun = jnp.isfinite(state.value)
        runs_away = state.value < -(floats.huge(state.value) ** 0.9)
        for x in point:
            runs_away |= jnp.abs(x).max() > floats.huge(x) ** 0.45
        is_lost = ~has_begun | runs_away
        point, value, gap = jax.tree.map(
            lambda part: jnp.where(is_lost, jnp.nan, part),
            (point, state.value, jnp.maximum(problem.total(gaps), 0.0)),
        )
        found = Minimum(point, value, gap, steps, (gap <= tolerance) & jnp.isfinite(tolerance))
        is_final = is_lost | (found.converged & (gap <= aim))
        rounding = problem.eps * state.magnitude
        return Verdict(found, is_final, tolerance, rounding, has_begun, runs_away, state.failure)

    def is_over(self, record: Verdict) -> jax.Array:
        return record.is_final

    def progress_of(self, records: Verdict) -> str:
        return f"gap {records.found.gap[-1]:.1e}, tolerance {records.tolerance[-1]:.1e}"
