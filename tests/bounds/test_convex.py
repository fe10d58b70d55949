"""Regret bounds on boxes and with penalties. Beside each, a wrong update breaks the bound."""

import numpy as np
import pytest

from omdjax import rates
from omdjax.domains import box
from omdjax.optimizers import ftrl, mirror_descent
from omdjax.regularizers import euclidean
from tests.bounds.online import play

pytestmark = pytest.mark.slow

ROUNDS = 4000


def test_adagrad_pays_for_each_coordinate_separately():
    # One coordinate is loud and useless; the others are quiet and constant.
    losses = np.full((ROUNDS, 100), 1e-3)
    losses[:, 0] = (-1.0) ** np.arange(ROUNDS)
    bound = np.sum(2 * np.sqrt(2 * np.sum(losses**2, axis=0)))

    def regret(rate):
        points = play(mirror_descent(rate, euclidean(), box(-1.0, 1.0)), np.zeros(100), losses)
        return np.sum(points * losses) + np.abs(losses.sum(axis=0)).sum()

    assert regret(rates.adagrad()) <= bound
    assert min(regret(rate) for rate in (0.03, 0.15, 0.6)) > bound


@pytest.mark.parametrize("method", [mirror_descent, ftrl])
def test_the_l1_penalty_costs_no_regret(method):
    # Only the first coordinate earns more than its penalty, which is far larger than the others'
    # gradients and yet absent from the bound.
    penalty, rate = 1.0, 0.02
    losses = np.tile([-2.0, *[0.1] * 49], (ROUNDS, 1))
    best = np.eye(50)[0]
    bound = 1 / (2 * rate) + rate / 2 * np.sum(losses**2)

    def regret(points):
        return np.sum((points - best) * losses) + penalty * (np.abs(points).sum() - ROUNDS)

    points = play(method(rate, euclidean(), box(-1.0, 1.0), l1=penalty), np.zeros(50), losses)
    assert regret(points) <= bound
    assert not points[:, 1:].any()

    by_subgradient = np.zeros((ROUNDS, 50))
    for t in range(ROUNDS - 1):
        gradient = losses[t] + penalty * np.sign(by_subgradient[t])
        by_subgradient[t + 1] = np.clip(by_subgradient[t] - rate * gradient, -1, 1)
    assert regret(by_subgradient) > bound
