"""Chooses the moves towards a transport plan.

Scores that are far apart make a problem hard, so it is approached through softer ones: the scores
times a `hardness` that rises to 1. Each plan of a batch goes its own way.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.branching import only_if
from omdjax.compiler.reductions import total
from omdjax.solvers.margins import spread
from omdjax.solvers.plans import Plans, Trial

_HARDENING = 4.0  # A power of 2 rounds no score.
_NEAR = 0.05  # the error at which a softer problem counts as solved
_WARM_TRIALS = 12  # After these, a first guess that is still far off is given up.
_MOST_TRIALS = 400  # at one hardness, and one more for each line
_MOST_SLACK = 32.0  # roundings, which are allowed once further trials have not helped
_NOTHING, _COLUMNS, _NEWTON = range(3)  # what a trial does before it solves the rows


class _Search(NamedTuple):
    best: Trial
    hardness: jax.Array
    trials: jax.Array  # at this hardness
    move: jax.Array  # the next
    damping: jax.Array
    slack: jax.Array  # the miss that is allowed
    is_warm: jax.Array


def search(plans: Plans) -> tuple[jax.Array, ...]:
    """The plan, its dual, the multipliers' sum, and the miss in units of what is allowed."""
    problem, most_trials = plans.problem, _MOST_TRIALS + sum(plans.problem.theta.shape[-2:])
    (cold, softest), rounding = plans.cold_start(), plans.rounding()
    cold = jax.tree.map(lambda part: softest * part, cold)

    def is_active(search: _Search) -> jax.Array:
        miss = search.best.miss
        is_open = (miss > search.slack) | ((search.hardness < 1) & ~jnp.isnan(miss))
        return is_open & (search.trials < most_trials)

    def advance(old: _Search) -> _Search:
        new = _after_trial(plans, rounding, old, is_active(old))
        hardness, is_near = new.hardness, new.best.error <= _NEAR
        gives_up = new.is_warm & (new.trials == _WARM_TRIALS) & ~is_near & (softest < 1)
        restarts = (((hardness < 1) & is_near) | gives_up) & ~jnp.isnan(new.best.miss)

        def restart(new: _Search) -> _Search:
            harder = jnp.minimum(_HARDENING * hardness, 1.0)
            scaled = tuple(harder / hardness * part for part in (new.best.u, new.best.v))
            harder, start = _where(gives_up, (softest, cold), (harder, scaled))
            fresh = _begun(plans.begun(harder, start, new.best.x), harder, new.is_warm & False)
            return _where(restarts, fresh._replace(damping=new.damping), new)

        return only_if(restarts, restart, new)

    shift = (jnp.nan if problem.shift is None else problem.shift) + jnp.zeros_like(problem.theta)
    warm = shift[..., :, 0] - shift[..., :1, 0], shift[..., 0, :]
    is_warm = jnp.isfinite(total(warm[0]) + total(warm[1]))
    hardness, start = _where(is_warm, (jnp.ones_like(softest), warm), (softest, cold))
    first = _begun(plans.begun(hardness, start, problem.guess), hardness, is_warm)
    last = lax.while_loop(lambda search: jnp.any(is_active(search)), advance, first)
    best = last.best
    miss = best.miss / last.slack + jnp.where(last.hardness < 1, jnp.inf, 0.0)
    return best.x, best.dual, spread(best.u, best.v), miss


def _begun(start: Trial, hardness: jax.Array, is_warm: jax.Array) -> _Search:
    zero, one = jnp.zeros_like(hardness, jnp.int32), jnp.ones_like(hardness)
    return _Search(start, hardness, zero, zero + _NOTHING, one / 100, one, is_warm)


def _after_trial(plans: Plans, rounding: jax.Array, old: _Search, is_active: jax.Array) -> _Search:
    best, step = old.best, jnp.zeros_like(old.best.v)
    is_newton, by_columns = (is_active & (old.move == move) for move in (_NEWTON, _COLUMNS))
    step = only_if(
        is_newton,
        lambda step: jnp.where(is_newton, plans.newton_step(best, old.damping), step),
        step,
    )
    step = only_if(
        by_columns, lambda step: jnp.where(by_columns, plans.column_step(best), step), step
    )
    trial = plans.tried(best, step, rounding)
    # The dual objective is convex along the step: do not overshoot its minimum.
    descends = total(step * trial.excess) <= 0.5 * jnp.abs(total(step * best.excess))
    is_kept = ~is_newton | (descends & ~jnp.isnan(trial.miss)) | (trial.miss < best.miss / 2)
    best = _where(is_kept, trial, best)
    stalls = (best.miss <= _MOST_SLACK) & (best.miss > old.best.miss / 2)
    is_next_newton = is_kept & (old.move != _NOTHING)
    new = old._replace(
        best=best,
        trials=old.trials + 1,
        move=jnp.where(is_next_newton, jnp.int32(_NEWTON), jnp.int32(_COLUMNS)),
        damping=old.damping * jnp.where(is_newton, jnp.where(is_kept, 0.7, 4.0), 1.0),
        slack=jnp.where(stalls, jnp.minimum(1.25 * old.slack, _MOST_SLACK), old.slack),
    )
    return _where(is_active, new, old)


def _where(mask: jax.Array, chosen: Any, other: Any) -> Any:
    """Chooses for each plan, in trees whose arrays may have more axes than `mask`."""

    def choose(a: jax.Array, b: jax.Array) -> jax.Array:
        return jnp.where(mask.reshape(mask.shape + (1,) * (a.ndim - mask.ndim)), a, b)

    return jax.tree.map(choose, chosen, other)
