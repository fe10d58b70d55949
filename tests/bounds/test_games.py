"""Convergence bounds in games. Beside each, a wrong update breaks the bound."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from scipy.special import rel_entr, softmax

from omdjax import games
from omdjax.domains import simplex
from omdjax.optimizers import hedge, mirror_descent, mirror_prox
from omdjax.regularizers import negative_entropy

pytestmark = pytest.mark.slow

# Unfair rock, paper, scissors. Learners that do not look ahead spiral away from its equilibrium.
CYCLE = np.array([[0, -1, 0.5], [1, 0, -0.25], [-0.5, 0.25, 0]])
PENNIES = np.array([[1, -1], [-1, 0.5]])


@pytest.mark.parametrize("payoff", [CYCLE, PENNIES])
def test_the_default_gap_falls_as_one_over_the_rounds(payoff):
    def worst_ratio(optimizer):
        solution = games.solve(payoff, optimizer, rounds=20_000)
        bound = np.ptp(payoff) * (np.log(payoff.size) + 2) / np.asarray(solution.rounds)
        return np.max(np.asarray(solution.gaps) / bound)

    assert worst_ratio(None) <= 1
    assert worst_ratio(hedge(1 / np.ptp(payoff))) > 1


@pytest.mark.parametrize("payoff", [CYCLE, PENNIES])
def test_mirror_prox(payoff):
    rounds, matrix = 5000, jnp.asarray(payoff)
    bound = np.log(payoff.size) / rounds
    uniform = jnp.full(len(payoff), 1 / len(payoff))
    result = mirror_prox(
        lambda pair: (-matrix @ pair[1], pair[0] @ matrix),
        (uniform, uniform),
        1.0,
        negative_entropy(),
        simplex(),
        rounds=rounds,
    )
    row, column = np.asarray(result.average, np.float64)
    assert (payoff @ column).max() - (row @ payoff).min() <= bound
    assert games.solve(payoff, hedge(1.0), rounds=rounds).gap > bound


def test_the_magnet_contracts_towards_the_logit_equilibrium(x64):
    strength = rate = 0.25
    rounds = 200

    def responses(pair):
        row, column = pair.reshape(2, 3)
        return np.append(softmax(CYCLE @ column / strength), softmax(-row @ CYCLE / strength))

    uniform = np.full(6, 1 / 3)
    equilibrium = scipy.optimize.fsolve(lambda pair: responses(pair) - pair, uniform, xtol=1e-12)
    bound = rel_entr(equilibrium, uniform).sum() / (1 + strength * rate) ** rounds

    def divergence(magnet):
        optimizer = mirror_descent(rate, negative_entropy(), simplex(), magnet=magnet)
        solution = games.solve(CYCLE, optimizer, rounds=rounds)
        return rel_entr(equilibrium, np.append(solution.last_row, solution.last_column)).sum()

    assert divergence(strength) <= bound
    assert divergence(1.05 * strength) > bound
    assert divergence(None) > bound


def test_optimism_bounds_the_sum_of_regrets_by_a_constant():
    # Jordan's game: one player matches a second, who matches a third, who avoids the first.
    first, second, third = np.meshgrid(*[[1.0, -0.5]] * 3, indexing="ij")
    payoffs = [first * second, second * third, -third * first]
    rate = 1 / (2 * (3 - 1))
    bound = 3 * (np.log(2) / rate + rate)

    def worst_sum(optimizer):
        return games.self_play(payoffs, optimizer, rounds=20_000).regrets.sum(axis=1).max()

    assert worst_sum(hedge(rate, optimistic=True)) <= bound
    assert worst_sum(hedge(rate / 20)) > bound


def test_each_regret_of_default_self_play_grows_as_the_fourth_root():
    # A strategy moves by at most 3 * rate in l1, which bounds each surprise but the first.
    rounds = 10_000
    rate = rounds**-0.25
    bound = np.log(3) / rate + rate / 2 * (1 + rounds * (3 * rate) ** 2)
    payoffs = [CYCLE, np.roll(CYCLE, 1, axis=0)]
    assert games.self_play(payoffs, rounds=rounds).regrets.max() <= bound
    assert games.self_play(payoffs, hedge(0.0), rounds=rounds).regrets.max() > bound
