"""`simulate`: its arguments, and the way from them to a result."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from omdjax.compiler.refusal import refusing_derivatives
from omdjax.domains import Domain
from omdjax.environments.base import Environment
from omdjax.environments.convex import Convex
from omdjax.inputs import as_count, is_concrete, known
from omdjax.rounds import MOST_ROUNDS
from omdjax.simulation import recording
from omdjax.simulation.archive import named_arrays
from omdjax.simulation.checkpoints import Checkpoint
from omdjax.simulation.comparators import as_comparator
from omdjax.simulation.convex import convex_match
from omdjax.simulation.delay import as_delay
from omdjax.simulation.full_information import as_learner
from omdjax.simulation.learner import Learner
from omdjax.simulation.match import Match
from omdjax.simulation.result import Result
from omdjax.simulation.series import Series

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
    records: int | str | Sequence[int] | np.ndarray = 100,
    comparator: Any = None,
    delay: ArrayLike = 0,
    resume: Result | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    start: ArrayLike | None = None,
    domain: Domain | None = None,
    track: Any = None,
    devices: Sequence[Any] | None = None,
    progress: bool | None = None,
) -> Result:
    """Plays independent runs of a learner against an environment, and reports their regret.

    `regret_T = sum_t <l_t, x_t> - min_x sum_t <l_t, x>`, where `l_t` is the round's mean loss if
    the environment knows it (pseudo-regret), and otherwise the loss that occurred. For
    `environments.convex`, the loss itself takes the place of `<l_t, x>`.

    It works under `jax.jit` and `jax.vmap`, and under `jax.grad` with full information. The runs
    spread over all devices and hosts. A run's random numbers depend only on `key` and its index.

    Args:
        learner: A bandit, or an optax transformation, which gets the whole loss as its gradient.
        environment: One from `omdjax.environments`.
        rounds: How many rounds to play in this call.
        key: A JAX random key.
        runs: The number of runs. With `resume`, the default is that result's number.
        records: How many evenly spaced records to take, at most one a round; "log" for up to 100
            that are evenly spaced in the logarithm; or the increasing rounds of this call after
            which to take them. The last round is always recorded.
        comparator: What regret is measured against: None for the best fixed point, "dynamic" for
            the best point of each round, a point, or a path with a point for each round. An integer
            stands for an arm or expert.
        delay: Round t's feedback arrives at the end of round `t + delay`. One number, or one for
            each round.
        resume: A result to continue for `rounds` more rounds, with the same learner, environment
            and key; others are refused. The runs end as uninterrupted ones would. Only the new
            records are returned.
        checkpoint: A file that is kept current. After an interruption, the same call goes on from
            it, and ends with the same result.
        start: An optimizer's first point. Ours default to their regularizer's minimiser.
        domain: The fixed points to compare with. Our optimizers default to their own domain. Any
            other transformation needs `start` and `domain`, and is projected onto the domain.
        track: What else to record: a function from one run's learner state to a tree of arrays,
            "played" for the round's action or point, or a tree of those.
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
    last_round = _last_round(environment, rounds, resume)
    stops = recording.record_rounds(rounds, records, runs)
    recording.check_track(track)
    late = as_delay(delay, learner, last_round)
    match = _match(Match(learner, environment, as_comparator(comparator), late, track), last_round)
    series = Series.begun(match, _as_key(key), runs, stops, resume)
    if checkpoint is None:
        result = series.play(devices, progress, None)
    else:
        file = Checkpoint(checkpoint)
        result = series.continued(file).play(devices, progress, file)
    if learner.differentiable or is_concrete(result):
        return result
    return refusing_derivatives(_NOT_DIFFERENTIABLE, result)


def _as_key(key: Any) -> jax.Array:
    if isinstance(key, jax.Array | np.ndarray):
        typed = jax.random.wrap_key_data(jnp.asarray(key)) if key.dtype == np.uint32 else key
        if jnp.issubdtype(typed.dtype, jax.dtypes.prng_key) and typed.shape == ():
            return jnp.asarray(typed)
    raise TypeError(f"`key` must be one random key, such as `jax.random.key(0)`, but is {key!r}.")


def _match(match: Match, last_round: int) -> Match:
    if isinstance(match.environment, Convex):
        match = convex_match(match, match.environment)
    return dataclasses.replace(match, comparator=match.comparator.fitted(match, last_round))


def _last_round(environment: Environment, rounds: int, resume: Result | None) -> int:
    """As far as it is known: a resumed result may be traced."""
    earlier = None if resume is None else known(named_arrays(resume.state).get("round", 0))
    last = rounds + (0 if earlier is None else int(earlier.max()))
    if last > MOST_ROUNDS:
        raise ValueError(f"A run has at most {MOST_ROUNDS} rounds, but `rounds` asks for {last}.")
    if environment.horizon is not None and environment.horizon < last:
        raise ValueError(
            f"The sequence is shorter than `rounds`: it has {environment.horizon} rounds, and the "
            f"simulation would end at round {last}. Play fewer rounds, or pass more data."
        )
    return last
