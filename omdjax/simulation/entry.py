"""`simulate`: its arguments, and the way from them to a result."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from omdjax.compiler.refusal import refusing_derivatives
from omdjax.compiler.staging import call
from omdjax.domains import Domain
from omdjax.environments.base import Environment
from omdjax.inputs import as_count, is_concrete, known
from omdjax.rounds import MOST_ROUNDS
from omdjax.simulation.full_information import as_learner
from omdjax.simulation.lanes import play_runs
from omdjax.simulation.learner import Learner
from omdjax.simulation.match import Match
from omdjax.simulation.result import Result
from omdjax.simulation.resuming import first_learner, resumed, witness_of

MOST_RECORDED_VALUES = 2**28
_NOT_DIFFERENTIABLE = (
    "A bandit's regret has no derivative by autodiff, which cannot see how its draws change. Use"
    " differences over many runs. If your own learner draws nothing, set `differentiable = True`."
)


def simulate(
    learner: Learner | optax.GradientTransformation,
    environment: Environment,
    *,
    rounds: int,
    key: jax.Array,
    runs: int = 1,
    records: int | Sequence[int] | np.ndarray = 100,
    resume: Result | None = None,
    start: ArrayLike | None = None,
    domain: Domain | None = None,
    track: Callable[[Any], Any] | None = None,
    devices: Sequence[Any] | None = None,
    progress: bool | None = None,
) -> Result:
    """Plays independent runs of a learner against an environment, and reports their regret.

    `regret_T = sum_t <l_t, x_t> - min_x sum_t <l_t, x>`, where `l_t` is the round's mean loss if
    the environment knows it (pseudo-regret), and otherwise the loss that occurred.

    It works under `jax.jit` and `jax.vmap`, and under `jax.grad` with full information. The runs
    spread over all devices and hosts. A run's random numbers depend only on `key` and its index.

    Args:
        learner: A bandit, or an optax transformation, which gets the whole loss as its gradient.
        environment: One from `omdjax.environments`.
        rounds: How many rounds to play in this call.
        key: A JAX random key.
        runs: The number of runs. With `resume`, the default is that result's number.
        records: How many evenly spaced records to take, at most one a round; or the increasing
            rounds of this call after which to take them. The last round is always recorded.
        resume: A result to continue for `rounds` more rounds, with the same learner, environment
            and key; others are refused. The runs end as uninterrupted ones would. Only the new
            records are returned.
        start: An optimizer's first point. Ours default to their regularizer's minimiser.
        domain: The fixed points to compare with. Our optimizers default to their own domain. Any
            other transformation needs `start` and `domain`, and is projected onto the domain.
        track: A function from one run's learner state to an array, taken at each record.
        devices: The devices to use; by default all.
        progress: Whether to show a progress bar. By default one shows on a terminal or in a
            notebook. None shows under a JAX transformation.

    Returns:
        A `Result`, with `regret[run, record]` after `rounds[record]` rounds. A run that fails is
        NaN there and is listed in `failed`.

    Examples:
        >>> import jax, omdjax as omd
        >>> environment = omd.environments.bernoulli([0.25, 0.75])
        >>> result = omd.simulate(
        ...     omd.bandits.tsallis_inf(), environment, rounds=1000, runs=8, key=jax.random.key(0)
        ... )
        >>> result.regret.shape, bool(result.regret[:, -1].mean() < 50)
        ((8, 100), True)
    """
    learner = as_learner(learner, start, domain)
    if not isinstance(environment, Environment):
        raise TypeError(
            f"`environment` must come from `omdjax.environments`, but is a "
            f"{type(environment).__name__}. Wrap an array in `sequence`, a function in `custom`."
        )
    if resume is not None and not isinstance(resume, Result):
        raise TypeError("`resume` must be a result of `simulate`, or `Result.load(path)`.")
    rounds, runs = as_count("rounds", rounds), as_count("runs", runs)
    if resume is not None and runs == 1:
        runs = len(resume.regret)
    _check_horizon(environment, rounds, resume)
    stops = _record_rounds(rounds, records, runs)

    match = Match(learner, environment, track)
    state, benchmark = call(Match.begin, match, _as_key(key), np.arange(runs, dtype=np.uint32))
    if (extremes := environment.extremes()) is not None:
        learner.check_losses(extremes)
    match = dataclasses.replace(match, benchmark=benchmark)
    if track is not None:
        tracked = jax.eval_shape(jax.vmap(lambda run: jnp.asarray(track(run))), state.runs.learner)
        _check_memory(tracked.size, len(stops))
    if resume is None:
        first = first_learner(state)
    else:
        state, first = resumed(match, state, resume.state)

    last, record = play_runs(match, state, stops, devices, progress)
    witness = witness_of(match, first, last)
    played = last.round - jnp.asarray(rounds - stops, jnp.int32)
    result = Result(
        record.regret, played, record.failure, record.tracked, last._replace(witness=witness)
    )
    if learner.differentiable or is_concrete(result):
        return result
    return refusing_derivatives(_NOT_DIFFERENTIABLE, result)


def _as_key(key: Any) -> jax.Array:
    if isinstance(key, jax.Array | np.ndarray):
        typed = jax.random.wrap_key_data(jnp.asarray(key)) if key.dtype == np.uint32 else key
        if jnp.issubdtype(typed.dtype, jax.dtypes.prng_key) and typed.shape == ():
            return jnp.asarray(typed)
    raise TypeError(f"`key` must be one random key, such as `jax.random.key(0)`, but is {key!r}.")


def _check_horizon(environment: Environment, rounds: int, resume: Result | None) -> None:
    earlier = None if resume is None else known(resume.rounds)
    last = rounds + (0 if earlier is None else int(earlier.max()))
    if last > MOST_ROUNDS:
        raise ValueError(f"A run has at most {MOST_ROUNDS} rounds, but `rounds` asks for {last}.")
    if environment.horizon is not None and environment.horizon < last:
        raise ValueError(
            f"The sequence is shorter than `rounds`: it has {environment.horizon} rounds, and the "
            f"simulation would end at round {last}. Play fewer rounds, or pass more data."
        )


def _record_rounds(rounds: int, records: Any, runs: int) -> np.ndarray:
    """The rounds of this call after which a record is taken."""
    if np.ndim(records) == 0:
        count = min(as_count("records", records), rounds)
        _check_memory(runs, count)
        return np.arange(1, count + 1) * rounds // count
    stops = np.asarray(records)
    is_valid = stops.ndim == 1 and stops.dtype.kind in "iu"
    if not (is_valid and np.all(np.diff(stops.astype(int), prepend=0) > 0) and stops[-1] <= rounds):
        raise ValueError(
            f"`records` must be a count, or increasing whole numbers from 1 to {rounds}."
        )
    _check_memory(runs, len(stops))
    return np.union1d(stops.astype(int), rounds)


def _check_memory(values_per_record: int, records: int) -> None:
    if values_per_record * records > MOST_RECORDED_VALUES:
        raise ValueError(
            f"{records} records of {values_per_record} values each are too large for memory: the "
            f"limit is {MOST_RECORDED_VALUES} values. Lower `records` or `runs`, or continue in "
            "parts with `resume`."
        )
