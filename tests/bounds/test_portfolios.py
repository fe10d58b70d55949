"""Regret bounds in log wealth. Beside each, a wrong update breaks the bound."""

import numpy as np
import pytest

from omdjax.portfolios import backtest, exponentiated_gradient, online_newton_step

pytestmark = pytest.mark.slow

DAYS = 10_000
RATIO = 0.5  # the least ratio of two relatives on one day


def markets():
    """Cash and a stock that gains or loses, in turn or at random, or only loses."""
    draws = np.random.default_rng(0).random(DAYS)
    rises = [np.arange(DAYS) % 2 == 0, draws < 0.6, draws < 0]
    return [np.column_stack([np.ones(DAYS), np.where(up, 1 / RATIO, RATIO)]) for up in rises]


def worst_regret(optimizer):
    shares = np.linspace(0, 1, 201)
    return max(
        np.log(relatives @ [shares, 1 - shares]).sum(axis=0).max()
        - float(backtest(optimizer, relatives).log_wealth[-1])
        for relatives in markets()
    )


def test_exponentiated_gradient():
    rate = 2 * RATIO * np.sqrt(2 * np.log(2) / DAYS)
    bound = np.sqrt(2 * DAYS * np.log(2)) / (2 * RATIO)
    assert worst_regret(exponentiated_gradient(rate)) <= bound
    assert worst_regret(exponentiated_gradient(rate / 3)) > bound


def test_online_newton_step():
    bound = 2 * np.log1p(DAYS / RATIO**2) / RATIO + RATIO / 2
    assert worst_regret(online_newton_step(beta=RATIO, delta=1.0)) <= bound
    # Without the linear term that makes it follow the leader, it steps the wrong way.
    assert worst_regret(online_newton_step(beta=RATIO, delta=0.125)) > bound
