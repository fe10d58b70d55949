"""How a zero-sum game is played if the user names no learner. Nothing here needs tuning."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax import rates
from omdjax.domains import Domain, Treeplex
from omdjax.games.cfr import counterfactual
from omdjax.games.payoffs import Payoff
from omdjax.inputs import holds, is_concrete
from omdjax.optimizers import mirror_descent, regret_matching
from omdjax.regularizers import euclidean, negative_entropy
from omdjax.solvers import floats

_TRUST = 0.2  # This much optimism has most of its gain. All of it would slow poker down.
_POWER_STEPS = 24


def sum_to_one(domains: Sequence[Domain]) -> bool:
    return all(domain.holds_probabilities and is_concrete(domain.mass) for domain in domains)


def _may_be_negative(domain: Domain) -> bool:
    floor = domain.bounds()[0]
    return floor is None or holds(floor, lambda floor: (floor < 0).any())


def default_play(payoff: Payoff, domains: Sequence[Domain]) -> tuple[Payoff, list[Any]]:
    """The payoffs as the learners are to see them, and the learners."""
    if any(isinstance(domain, Treeplex) for domain in domains):
        return _within_one(payoff), [_against_anyone(domain) for domain in domains]
    # At a coupling of 1, optimism is stable at the rate 1/2.
    regularizer, seen = (
        (negative_entropy(), _unit_coupling(payoff))
        if sum_to_one(domains) and not any(map(_may_be_negative, domains))
        else (euclidean(), _unit_norm(payoff))
    )
    made = {domain: mirror_descent(0.5, regularizer, domain, optimistic=True) for domain in domains}
    return seen, [made[domain] for domain in domains]


def _against_anyone(domain: Domain) -> Any:
    if not isinstance(domain, Treeplex):
        return mirror_descent(rates.adagrad(), euclidean(), domain, optimistic=True)
    return counterfactual(_cautious_matching(), domain)


@functools.cache
def _cautious_matching() -> Any:
    predictive = regret_matching(optimistic=True)
    return type(predictive)(dataclasses.replace(predictive.algorithm, trust=_TRUST))


@jax.jit
def _within_one(payoff: Payoff) -> Payoff:
    return payoff.normalized(may_shift=False)[0]


@jax.jit
def _unit_coupling(payoff: Payoff) -> Payoff:
    payoff, _ = payoff.normalized(may_shift=True)
    return payoff.map(lambda entries: entries / jnp.maximum(payoff.coupling(), 1 / 64))


@jax.jit
def _unit_norm(payoff: Payoff) -> Payoff:
    """The power method falls short of the spectral norm, which is at least the largest entry."""
    payoff = _within_one(payoff)

    def improve(_: Any, y: jax.Array) -> jax.Array:
        return payoff.column_losses(payoff.row_losses(floats.divide_or_zero(y, floats.norm(y))))

    first = jax.random.normal(jax.random.key(0), payoff.shape[1:], payoff.entries.dtype)
    square = floats.norm(lax.fori_loop(0, _POWER_STEPS, improve, first))[0]
    return payoff.map(lambda entries: entries / (1.1 * jnp.sqrt(jnp.maximum(square, 1.0))))
