"""From a match to its result: beginning or continuing the runs, playing them, and the records."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.compiler.staging import call
from omdjax.inputs import is_concrete
from omdjax.simulation import recording
from omdjax.simulation.checkpoints import Checkpoint, records_in
from omdjax.simulation.faults import NO_BEST_POINT
from omdjax.simulation.lanes import play_runs
from omdjax.simulation.match import Match, Record, State
from omdjax.simulation.result import Result
from omdjax.simulation.resuming import first_learner, resumed, witness_of
from omdjax.solvers.failure import flag


@dataclasses.dataclass(frozen=True)
class Series:
    """The runs of one call.

    Attributes:
        first: The first run's learner before its first round.
        rounds: The number of rounds at each record, those of earlier calls included.
        compared: What the match leaves to take from each record's regret.
        earlier: The records that a checkpoint already holds.
    """

    match: Match
    state: State
    first: Any
    stops: np.ndarray
    rounds: Any
    compared: jax.Array | None
    earlier: Record | None = None

    @classmethod
    def begun(
        cls, match: Match, key: jax.Array, runs: int, stops: np.ndarray, resume: Result | None
    ) -> "Series":
        state, benchmark = call(type(match).begin, match, key, np.arange(runs, dtype=np.uint32))
        if (extremes := match.environment.extremes()) is not None:
            match.learner.check_losses(extremes)
        match, rounds = dataclasses.replace(match, benchmark=benchmark), stops.astype(np.int32)
        if resume is None:
            first = first_learner(state)
        else:
            state, first = resumed(match, state, resume.state)
            rounds = rounds + (np.asarray(state.round) if is_concrete(state.round) else state.round)
        series = cls(match, state, first, stops, rounds, None)
        if match.track is not None:
            sizes = (leaf.size for leaf in jax.tree.leaves(series.tracked_like()))
            recording.check_memory(sum(sizes), len(stops))
        return dataclasses.replace(series, compared=match.comparator_losses(rounds, first))

    def tracked_like(self) -> Any:
        """The shapes of what one record tracks, as `[runs, 1, ...]`."""

        def of_run(run: Any) -> Any:
            values = recording.tracked(self.match.track, run.learner, run.action)
            return jax.tree.map(lambda value: value[None], values)

        return jax.eval_shape(jax.vmap(of_run), self.state.runs)

    def continued(self, checkpoint: Checkpoint) -> "Series":
        """What is left after the rounds that the checkpoint holds."""
        if not is_concrete((self.match, self.state)):
            raise TypeError(
                "`checkpoint` cannot be written under jit, vmap or grad. Call simulate outside"
                " them, with a file for each setting."
            )
        if (saved := checkpoint.load()) is None:
            return self
        try:
            state, first = resumed(self.match, self.state, saved.state)
            earlier = records_in(saved, self.rounds, int(state.round), self.tracked_like())
        except ValueError as error:
            raise checkpoint.refusal(error) from None
        stops = self.rounds[self.rounds > int(state.round)] - int(state.round)
        return dataclasses.replace(self, state=state, first=first, stops=stops, earlier=earlier)

    def play(
        self, devices: Sequence[Any] | None, progress: bool | None, checkpoint: Checkpoint | None
    ) -> Result:
        if not len(self.stops):
            return self._result(self.state, None)

        def keep(so_far: Any) -> None:
            if checkpoint is not None:
                checkpoint.keep_current(lambda: self._result(*so_far()))

        result = self._result(
            *play_runs(self.match, self.state, self.stops, devices, progress, keep)
        )
        if checkpoint is not None:
            result.save(checkpoint.path)
        return result

    def _result(self, last: State, new: Record | None) -> Result:
        parts = [] if self.earlier is None else [self.earlier]
        if new is not None:
            parts.append(self._compared(new, len(self.rounds) - len(self.stops)))
        regret, loss, tracked = parts[0][:3]
        if self.earlier is not None:
            joined = [part[:3] for part in jax.device_get(parts)]
            regret, loss, tracked = jax.tree.map(lambda *all: jnp.concatenate(all, 1), *joined)
        last = last._replace(runs=last.runs._replace(action=None))
        state = last._replace(witness=witness_of(self.match, self.first, last))
        rounds = jnp.asarray(self.rounds[: regret.shape[1]])
        measure = jnp.int32(self.match.comparator.measure or self.match.default_measure)
        return Result(regret, rounds, jnp.asarray(parts[-1].failure), tracked, state, loss, measure)

    def _compared(self, new: Record, done: int) -> Record:
        if self.compared is None:
            return new
        losses: Any = self.compared[done : done + new.regret.shape[1]]
        losses = np.asarray(losses) if is_concrete(losses) else losses
        has_none = (new.failure == 0) & jnp.isnan(losses).any()
        return new._replace(
            regret=new.regret - losses[None], failure=flag(has_none, NO_BEST_POINT, new.failure)
        )
