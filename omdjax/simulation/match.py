"""A learner against an environment: the state of the runs, one round, and a record."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from omdjax.compiler.deferred import defer
from omdjax.environments.base import Environment, Losses, dense
from omdjax.records import pytree
from omdjax.rounds import Game
from omdjax.simulation.faults import is_mistake
from omdjax.simulation.learner import Learner, redefines
from omdjax.simulation.scoring import Scoring, scoring_of
from omdjax.solvers.compensated import Sum

_SETUP, _LEARNER, _ENVIRONMENT = range(3)  # a run's streams of random numbers


class Run(NamedTuple):
    """One run. In a `State` each array has an axis of runs: the first, or the last during play."""

    seed: jax.Array  # two words
    learner: Any
    memory: Any
    incurred: Sum
    hindsight: Sum | None  # the summed losses, if they differ between runs
    failure: jax.Array


class State(NamedTuple):
    """The names of these fields, and of all within them, are the keys of saved files."""

    round: jax.Array  # how many have been played
    hindsight: Sum | None  # the summed losses, if they are the same in every run
    runs: Run
    witness: Any = None  # what `resume` knows this match by; None while it is played


class Record(NamedTuple):
    regret: jax.Array
    tracked: Any
    failure: jax.Array


def seed_of(key: jax.Array, run: jax.Array | int) -> jax.Array:
    return jax.random.bits(jax.random.fold_in(key, run), (2,), jnp.uint32)


def _key(seed: jax.Array, stream: int, round: jax.Array) -> jax.Array:
    # Threefry keys need only differ, as those of consecutive seeds do, so this saves a hash.
    words = seed + jnp.stack([jnp.uint32(stream), round.astype(jnp.uint32)])
    return jax.random.wrap_key_data(words, impl="threefry2x32")


@pytree
class Match(Game):
    """Everything that stays the same while the rounds are played.

    Regret is measured on the environment's means where it knows them, and else on its losses.
    """

    learner: Learner
    environment: Environment
    track: Callable[[Any], Any] | None
    # Against a stationary environment, the best action's loss. No losses need summing then.
    benchmark: jax.Array | None = None

    @property
    def is_differentiable(self) -> bool:
        return self.learner.differentiable

    @property
    def scoring(self) -> Scoring:
        return scoring_of(self.learner)

    @property
    def scored(self) -> Environment:
        """The environment in the form that keeps most digits of the regret."""
        is_free = self.learner.shift_invariant
        return self.environment.without_offset() if is_free else self.environment

    @property
    def observed(self) -> Environment:
        return self.scored if self.learner.ignores_offset else self.environment

    def begin(self, key: jax.Array, indices: jax.Array) -> tuple[State, jax.Array | None]:
        """The first state of the runs with these indices, and the value for `benchmark`."""
        batch, shared = jax.vmap(self._begin_run, (None, 0), (0, None))(key, indices)
        # Weak types would change after the first rounds, and cause a second compilation.
        state = jax.tree.map(
            lambda leaf: jax.lax.convert_element_type(leaf, leaf.dtype) if leaf.weak_type else leaf,
            State(jnp.int32(0), shared, batch),
        )
        if not self.environment.stationary:
            return state, None
        return state, self.learner.least_cost(dense(self._mean_terms(jnp.int32(0), None)))

    def _begin_run(self, key: jax.Array, index: jax.Array) -> tuple[Run, Sum | None]:
        environment, seed, round = self.environment, seed_of(key, index), jnp.int32(0)
        memory = jax.tree.map(jnp.asarray, environment.init(_key(seed, _SETUP, round)))
        zeros = jnp.zeros_like(dense(environment.losses(key, round, memory)))
        means = environment.means(round, memory)
        if means is not None and dense(means).shape != zeros.shape:
            raise ValueError(
                f"The environment's means have shape {dense(means).shape}, "
                f"but its losses have {zeros.shape}."
            )
        zero = jnp.real(zeros.sum())
        hindsight = None if environment.stationary else Sum(zeros, zeros)
        is_shared = means is not None and memory is None
        own, shared = (None, hindsight) if is_shared else (hindsight, None)
        learner = self.learner.begin(zeros.shape, zeros.dtype)
        action, _ = self.learner.act(learner, key)
        failure = self.scoring.suitability(zeros, action, environment.stationary)
        return Run(seed, learner, memory, Sum(zero, zero), own, failure), shared

    def play_round(self, state: State) -> State:
        play_run = functools.partial(defer, self._play_run)
        runs = jax.vmap(play_run, (None, -1), -1)(state.round, state.runs)
        hindsight = state.hindsight
        if hindsight is not None:
            hindsight = hindsight.add(dense(self._mean_terms(state.round, None)))
        return State(state.round + 1, hindsight, runs)

    def _play_run(self, round: jax.Array, run: Run) -> Run:
        learner, scoring, memory = self.learner, self.scoring, run.memory
        action, learner_state = learner.act(run.learner, _key(run.seed, _LEARNER, round))
        key = _key(run.seed, _ENVIRONMENT, round)
        if self.environment.means(round, memory) is not None:
            seen = learner.feedback(self.observed, key, round, memory, action)
            terms = self._mean_terms(round, memory)
        else:  # The learner must see the very draw that it is scored on.
            losses = self.environment.losses(key, round, memory)
            seen, terms = learner.sees(losses, action), scoring.terms(losses)
            if redefines(learner, "feedback"):
                seen = learner.feedback(self.environment, key, round, memory, action)
        cost = scoring.cost(terms, action)
        fault = jnp.minimum(learner.fault(seen), scoring.fault(terms, action, cost))
        return Run(
            run.seed,
            learner.update(learner_state, action, seen),
            jax.tree.map(_same_dtype, memory, self.environment.remember(memory, action)),
            run.incurred.add(cost if self.benchmark is None else cost - self.benchmark),
            None if run.hindsight is None else run.hindsight.add(dense(terms)),
            jnp.where(run.failure == 0, fault, run.failure),
        )

    def _mean_terms(self, round: jax.Array, memory: Any) -> Losses:
        means = self.scored.means(round, memory)
        if means is None:
            raise TypeError("A stationary environment must define `means`.")
        return self.scoring.terms(means)

    def record(self, state: State, played: jax.Array) -> Record:
        def record_run(run: Run) -> Record:
            hindsight = state.hindsight if run.hindsight is None else run.hindsight
            regret = run.incurred.total
            if hindsight is not None:
                regret = self.scoring.regret(run.incurred, hindsight)
            own = self.learner.failure(run.learner)
            failure = jnp.where((own == 0) | is_mistake(run.failure), run.failure, own)
            tracked = None if self.track is None else jnp.asarray(self.track(run.learner))
            return Record(jnp.where(failure == 0, regret, jnp.nan), tracked, failure)

        return jax.vmap(record_run, -1)(state.runs)


def _same_dtype(old: jax.Array, new: Any) -> jax.Array:
    """Forgives a change of width. A change of kind is left for the loop to refuse."""
    new = jnp.asarray(new)
    if new.dtype == old.dtype or not jnp.can_cast(new.dtype, old.dtype, "same_kind"):
        return new
    return new.astype(old.dtype)
