"""A learner against an environment: the state of the runs, one round, and the regret."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from omdjax.environments.base import Environment, Losses, dense
from omdjax.simulation.learner import ROUNDING, Learner
from omdjax.simulation.result import NOT_FINITE, OUT_OF_RANGE
from omdjax.solvers import floats
from omdjax.solvers.compensated import Sum
from omdjax.solvers.records import pytree

_SETUP, _LEARNER, _ENVIRONMENT = range(3)  # a run's streams of random numbers


class Run(NamedTuple):
    """One run. In a `State` each array has a leading axis of runs."""

    seed: jax.Array  # two words
    learner: Any
    memory: Any
    incurred: Sum
    hindsight: Sum | None  # the summed losses, if they differ between runs
    failure: jax.Array


class State(NamedTuple):
    round: jax.Array  # how many have been played
    hindsight: Sum | None  # the summed losses, if they are the same in every run
    runs: Run


class Record(NamedTuple):
    regret: jax.Array
    failure: jax.Array
    tracked: Any


def seed_of(key: jax.Array, run: jax.Array | int) -> jax.Array:
    return jax.random.bits(jax.random.fold_in(key, run), (2,), jnp.uint32)


def _key(seed: jax.Array, stream: int, round: jax.Array) -> jax.Array:
    # Threefry keys need only differ, as those of consecutive seeds do, so this saves a hash.
    words = seed + jnp.stack([jnp.uint32(stream), round.astype(jnp.uint32)])
    return jax.random.wrap_key_data(words, impl="threefry2x32")


@pytree
class Match:
    """Everything that stays the same while the rounds are played.

    Regret is measured on the environment's means where it knows them, and else on its losses.
    """

    learner: Learner
    environment: Environment
    track: Callable[[Any], Any] | None
    # Against a stationary environment, the best action's loss. No losses need summing then.
    benchmark: jax.Array | None = None

    def stationary_benchmark(self) -> jax.Array | None:
        if not self.environment.stationary:
            return None
        return self.learner.least_cost(dense(self._scored_means(jnp.int32(0), None)))

    def begin(self, key: jax.Array, runs: int) -> State:
        def begin_run(index: jax.Array) -> tuple[Run, Sum | None]:
            seed, round = seed_of(key, index), jnp.int32(0)
            memory = self.environment.init(_key(seed, _SETUP, round))
            memory = jax.tree.map(jnp.asarray, memory)
            zeros = jnp.zeros_like(dense(self.environment.losses(key, round, memory)))
            means = self.environment.means(round, memory)
            if means is not None and dense(means).shape != zeros.shape:
                raise ValueError(
                    f"The environment's means have shape {dense(means).shape}, "
                    f"but its losses have {zeros.shape}."
                )
            zero = jnp.real(zeros.sum())
            hindsight = None if self.environment.stationary else Sum(zeros, zeros)
            own, shared = (
                (None, hindsight) if means is not None and memory is None else (hindsight, None)
            )
            learner = self.learner.begin(zeros.shape, zeros.dtype)
            return Run(seed, learner, memory, Sum(zero, zero), own, jnp.int32(0)), shared

        batch, shared = jax.vmap(begin_run, out_axes=(0, None))(jnp.arange(runs, dtype=jnp.uint32))
        # Weak types would change after the first rounds, and cause a second compilation.
        return jax.tree.map(
            lambda leaf: jax.lax.convert_element_type(leaf, leaf.dtype) if leaf.weak_type else leaf,
            State(jnp.int32(0), shared, batch),
        )

    def play_round(self, state: State) -> State:
        if len(state.runs.seed) > 1:
            runs = jax.vmap(self._play_run, (0, None))(state.runs, state.round)
        else:  # Under vmap, a solver's conditionals would run both of their branches.
            run = self._play_run(jax.tree.map(lambda leaf: leaf[0], state.runs), state.round)
            runs = jax.tree.map(lambda leaf: leaf[None], run)
        hindsight = state.hindsight
        if hindsight is not None:
            hindsight = hindsight.add(dense(self._scored_means(state.round, None)))
        return State(state.round + 1, hindsight, runs)

    def _play_run(self, run: Run, round: jax.Array) -> Run:
        learner, environment = self.learner, self.environment
        action, learner_state = learner.act(run.learner, _key(run.seed, _LEARNER, round))
        key = _key(run.seed, _ENVIRONMENT, round)
        if environment.means(round, run.memory) is None:
            losses = environment.losses(key, round, run.memory)
            seen, scored = learner.sees(losses, action), self._centred(losses)
        else:
            seen = learner.feedback(environment, key, round, run.memory, action)
            scored = self._scored_means(round, run.memory)
        cost = learner.cost(scored, action)
        if self.benchmark is not None:
            cost = cost - self.benchmark
        return Run(
            run.seed,
            learner.update(learner_state, action, seen),
            jax.tree.map(_same_dtype, run.memory, environment.remember(run.memory, action)),
            run.incurred.add(cost),
            None if run.hindsight is None else run.hindsight.add(dense(scored)),
            jnp.where(run.failure == 0, self._fault(seen, cost), run.failure),
        )

    def _scored_means(self, round: jax.Array, memory: Any) -> Losses:
        means = self.environment.means(round, memory)
        if means is None:
            raise TypeError("A stationary environment must define `means`.")
        return self._centred(means)

    def _centred(self, losses: Losses) -> Losses:
        # Regret is a small difference of large sums. Dropping the common part keeps them small.
        if not self.learner.shift_invariant:
            return losses
        return dense(losses) - floats.least(dense(losses))

    def _fault(self, seen: jax.Array, cost: jax.Array) -> jax.Array:
        if seen.ndim:  # The optimizer reports a gradient that is not finite.
            return jnp.where(jnp.isfinite(cost), jnp.int32(0), NOT_FINITE)
        lower, upper = self.learner.loss_range
        in_range = (seen >= lower - ROUNDING) & (seen <= upper + ROUNDING)
        fault = jnp.where(in_range, jnp.int32(0), OUT_OF_RANGE)
        return jnp.where(jnp.isfinite(seen) & jnp.isfinite(cost), fault, NOT_FINITE)

    def record(self, state: State) -> Record:
        def record_run(run: Run) -> Record:
            hindsight = state.hindsight if run.hindsight is None else run.hindsight
            regret = self._regret(run.incurred, hindsight)
            own = self.learner.failure(run.learner)
            failure = jnp.where((own == 0) | (run.failure == OUT_OF_RANGE), run.failure, own)
            tracked = None if self.track is None else jnp.asarray(self.track(run.learner))
            return Record(jnp.where(failure == 0, regret, jnp.nan), failure, tracked)

        return jax.vmap(record_run)(state.runs)

    def _regret(self, incurred: Sum, hindsight: Sum | None) -> jax.Array:
        if hindsight is None:
            return incurred.total
        least_cost = self.learner.least_cost
        if not self.learner.shift_invariant:
            return incurred.value - least_cost(hindsight.total) + incurred.error
        # Cancel the leading digits first, so that the compensations are not rounded away.
        mass = least_cost(jnp.ones_like(hindsight.value))
        value, error = (part - own / mass for part, own in zip(hindsight, incurred, strict=True))
        return 0 - least_cost(value + error)


def _same_dtype(old: jax.Array, new: Any) -> jax.Array:
    """Forgives a change of width. A change of kind is left for the loop to refuse."""
    new = jnp.asarray(new)
    return new.astype(old.dtype) if jnp.can_cast(new.dtype, old.dtype, "same_kind") else new
