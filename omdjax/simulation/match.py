"""A learner against an environment: the state of the runs, one round, and a record."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from omdjax.compiler.deferred import defer
from omdjax.environments.base import Environment, Losses, dense
from omdjax.records import pytree
from omdjax.rounds import Game
from omdjax.simulation import recording
from omdjax.simulation.comparators import Comparator
from omdjax.simulation.delay import Delay, Mail
from omdjax.simulation.faults import is_mistake
from omdjax.simulation.learner import Learner, redefines
from omdjax.simulation.result import Measure
from omdjax.simulation.scoring import Charge, scoring_of
from omdjax.simulation.sleeping import Among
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
    spent: Sum | None = None  # the learner's loss, unless the regret gives it
    pending: Any = None  # under a delay, the `Mail` that is on its way
    action: Any = None  # the last, while it is tracked


class State(NamedTuple):
    """The names of these fields, and of all within them, are the keys of saved files."""

    round: jax.Array  # how many have been played
    hindsight: Sum | None  # the summed losses, if they are the same in every run
    runs: Run
    witness: Any = None  # what `resume` knows this match by; None while it is played


class Record(NamedTuple):
    regret: jax.Array
    loss: jax.Array
    tracked: Any
    failure: jax.Array


class Outcome(NamedTuple):
    """Of one action."""

    seen: Any
    excess: jax.Array  # what it adds to the regret at once
    terms: Any  # what it adds to the sum for the best fixed point
    loss: jax.Array
    fault: jax.Array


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
    comparator: Comparator
    delay: Delay | None
    track: Any
    # Against a stationary environment, the best action's loss. No losses need summing then.
    benchmark: Any = None

    @property
    def is_differentiable(self) -> bool:
        return self.learner.differentiable

    @property
    def default_measure(self) -> Measure:
        environment, key = self.environment, jax.random.key(0)
        if environment.stationary or environment.is_recorded:
            return Measure.PSEUDO if environment.stationary else Measure.STATIC
        means = jax.eval_shape(lambda: environment.means(jnp.int32(0), environment.init(key)))
        return Measure.STATIC if means is None else Measure.PSEUDO

    @property
    def scored(self) -> Environment:
        """The environment in the form that keeps most digits of the regret."""
        is_free = self.learner.shift_invariant
        return self.environment.without_offset() if is_free else self.environment

    @property
    def observed(self) -> Environment:
        return self.scored if self.learner.ignores_offset else self.environment

    def learner_in(self, round: jax.Array) -> Learner:
        """The learner, told what it may know before it acts."""
        context, available = self.environment.context(round), self.environment.available(round)
        learner = self.learner if context is None else self.learner.given(context)
        return learner if available is None else Among(learner, available)

    def comparator_losses(self, rounds: Any, first: Any) -> jax.Array | None:
        """What is yet to be taken from the regret that is recorded at these rounds."""
        return None

    def best_of(self, learner: Learner, losses: Losses) -> jax.Array:
        needs_best = self.comparator.point_in(jnp.int32(0)) is None
        return learner.least_cost(dense(losses)) if needs_best else jnp.float32(0)

    def point_like(self) -> jax.Array:
        """Zeros in the shape of a point to compare with."""
        key = jax.random.key(0)
        learner, zeros, state = self._first(
            key, jax.tree.map(jnp.asarray, self.environment.init(key))
        )
        return scoring_of(learner).point_like(zeros, learner.act(state, key)[0])

    def begin(self, key: jax.Array, indices: jax.Array) -> tuple[State, Any]:
        """The first state of the runs with these indices, and the value for `benchmark`."""
        batch, shared = jax.vmap(self._begin_run, (None, 0), (0, None))(key, indices)
        if self.delay is not None:
            self.delay.check_size(batch.pending)
        # Weak types would change after the first rounds, and cause a second compilation.
        state = jax.tree.map(
            lambda leaf: jax.lax.convert_element_type(leaf, leaf.dtype) if leaf.weak_type else leaf,
            State(jnp.int32(0), shared, batch),
        )
        if batch.spent is not None:
            return state, None
        scoring, round = scoring_of(self.learner), jnp.int32(0)
        terms = scoring.terms(self._means(self.scored, round, None))
        least = scoring.least_loss(self._means(self.environment, round, None))
        return state, (self.learner.least_cost(dense(terms)), least)

    def _first(self, key: jax.Array, memory: Any) -> tuple[Learner, jax.Array, Any]:
        """The learner in the first round, zeros like the losses, and its first state."""
        learner = self.learner_in(round := jnp.int32(0))
        zeros = jnp.zeros_like(dense(self.environment.losses(key, round, memory)))
        return learner, zeros, learner.begin(zeros.shape, zeros.dtype)

    def _begin_run(self, key: jax.Array, index: jax.Array) -> tuple[Run, Sum | None]:
        environment, seed, round = self.environment, seed_of(key, index), jnp.int32(0)
        memory = jax.tree.map(jnp.asarray, environment.init(_key(seed, _SETUP, round)))
        learner, zeros, state = self._first(key, memory)
        means = environment.means(round, memory)
        if means is not None and dense(means).shape != zeros.shape:
            raise ValueError(
                f"The environment's means have shape {dense(means).shape}, "
                f"but its losses have {zeros.shape}."
            )
        action, ready = learner.act(state, key)
        terms, failure = self.opening(learner, zeros, action)
        is_alike = means is not None and memory is None and not redefines(learner, "rivals")
        is_steady = environment.stationary and self.comparator.is_in_hindsight
        is_steady &= not redefines(learner, "rivals")
        hindsight = None if is_steady or terms is None else Sum.zeros_like(terms)
        own, shared = (None, hindsight) if is_alike else (hindsight, None)
        nothing = Sum.zeros_like(jnp.real(zeros.sum()))
        run = Run(seed, state, memory, nothing, own, failure, None if is_steady else nothing)
        if self.delay is not None:
            report = learner.report(ready, action, learner.sees(zeros, action))
            run = run._replace(pending=self.delay.no_mail(report))
        return run._replace(action=action if recording.wants_action(self.track) else None), shared

    def opening(self, learner: Learner, zeros: jax.Array, action: Any) -> tuple[Any, jax.Array]:
        """Terms like those that hindsight needs, if any; and a code if they cannot be scored."""
        scoring = scoring_of(learner)
        failure = scoring.suitability(zeros, action, self.environment.stationary)
        terms = dense(scoring.charge(zeros, action)[1])
        self.comparator.check(scoring, terms)
        return terms if self.comparator.is_in_hindsight else None, failure

    def play_round(self, state: State) -> State:
        round, pending, hindsight = state.round, state.runs.pending, state.hindsight
        runs = state.runs
        if self.delay is not None:  # A round gets one slot, so that the others are never copied.
            runs = runs._replace(pending=self.delay.due(pending, round))
        runs = jax.vmap(functools.partial(defer, self._play_run), (None, -1), -1)(round, runs)
        if self.delay is not None:
            runs = runs._replace(pending=self.delay.posted(pending, round, runs.pending))
        if hindsight is not None:
            terms = scoring_of(self.learner).terms(self._means(self.scored, round, None))
            hindsight = hindsight.add(dense(terms))
        return State(round + 1, hindsight, runs)

    def _play_run(self, round: jax.Array, run: Run) -> Run:
        learner = self.learner_in(round)
        action, state = learner.act(run.learner, _key(run.seed, _LEARNER, round))
        seen, excess, terms, loss, fault = self.outcome(round, run, learner, action)
        if self.delay is None:
            state, sent = learner.update(state, action, seen), None
        else:
            sent = Mail(learner.report(state, action, seen), jnp.int32(1))
            state = self.delay.delivered(learner, state, round, run.pending, sent)
        return Run(
            run.seed,
            state,
            jax.tree.map(_same_dtype, run.memory, self.environment.remember(run.memory, action)),
            run.incurred.add(excess),
            None if run.hindsight is None else run.hindsight.add(dense(terms)),
            jnp.where(run.failure == 0, fault, run.failure),
            None if run.spent is None else run.spent.add(loss),
            sent,
            None if run.action is None else action,
        )

    def outcome(self, round: jax.Array, run: Run, learner: Learner, action: Any) -> Outcome:
        scoring, memory, key = scoring_of(learner), run.memory, _key(run.seed, _ENVIRONMENT, round)
        if (losses := self.environment.means(round, memory)) is not None:
            seen = learner.feedback(self.observed, key, round, memory, action)
            scored = self._means(self.scored, round, memory)
        else:  # The learner must see the very draw that it is scored on.
            scored = losses = self.environment.losses(key, round, memory)
            seen = learner.sees(losses, action)
            if redefines(learner, "feedback"):
                seen = learner.feedback(self.environment, key, round, memory, action)
        charge = Charge(*scoring.charge(scored, action), learner.cost(losses, action))
        excess = self.comparator.excess(scoring, round, charge, action)
        if self.benchmark is not None:
            excess -= self.benchmark[0]
        fault = jnp.minimum(learner.fault(seen), scoring.fault(charge.terms, action, excess))
        return Outcome(seen, excess, charge.terms, charge.loss, fault)

    def _means(self, environment: Environment, round: jax.Array, memory: Any) -> Losses:
        if (means := environment.means(round, memory)) is None:
            raise TypeError("A stationary environment must define `means`.")
        return means

    def record(self, state: State, played: jax.Array) -> Record:
        scoring = scoring_of(self.learner_in(jnp.int32(0)))

        def record_run(run: Run) -> Record:
            hindsight = state.hindsight if run.hindsight is None else run.hindsight
            regret = run.incurred.total
            if hindsight is not None:
                regret = scoring.regret(run.incurred, hindsight)
            if run.spent is None:
                loss = regret + state.round.astype(regret.dtype) * self.benchmark[1]
            else:
                loss = run.spent.total
            own = self.learner.failure(run.learner)
            failure = jnp.where((own == 0) | is_mistake(run.failure), run.failure, own)
            regret, loss = (jnp.where(failure == 0, value, jnp.nan) for value in (regret, loss))
            tracked = recording.tracked(self.track, run.learner, run.action)
            return Record(regret, loss, tracked, failure)

        return jax.vmap(record_run, -1)(state.runs._replace(pending=None))


def _same_dtype(old: jax.Array, new: Any) -> jax.Array:
    """Forgives a change of width. A change of kind is left for the loop to refuse."""
    new = jnp.asarray(new)
    if new.dtype == old.dtype or not jnp.can_cast(new.dtype, old.dtype, "same_kind"):
        return new
    return new.astype(old.dtype)
