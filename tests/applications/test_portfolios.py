"""Portfolios against the papers' formulas in float64 NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize

from omdjax.optimizers import mirror_descent
from omdjax.portfolios import backtest, best_rebalanced, exponentiated_gradient, online_newton_step
from omdjax.regularizers import log_barrier


def market(days, assets, volatility, seed=0):
    rng = np.random.default_rng(seed)
    own = rng.normal(0, volatility, (days, assets)) * rng.uniform(0.3, 2, assets)
    return np.exp(own + rng.normal(0, volatility, (days, 1)))


def project(point, metric):
    """The nearest point of the simplex in a matrix's norm, by non-negative least squares."""
    root = np.linalg.cholesky(metric).T
    corners = root - (root @ point)[:, None]
    system = np.vstack([corners, np.ones(len(point))])
    weights = scipy.optimize.nnls(system, np.eye(len(point) + 1)[-1])[0]
    return weights / weights.sum()


def plain_newton_portfolios(relatives, gain):
    assets = relatives.shape[1]
    held, metric, total = [np.full(assets, 1 / assets)], np.eye(assets), np.zeros(assets)
    for day in relatives[:-1]:
        ascent = day / (held[-1] @ day)
        metric, total = metric + np.outer(ascent, ascent), total + ascent
        held.append(project(gain * np.linalg.solve(metric, total), metric))
    return np.array(held)


def log_wealth(portfolios, relatives):
    return np.cumsum(np.log(np.sum(portfolios * relatives, axis=1)))


def assert_optimal(best, relatives, tolerance):
    """By concavity, no portfolio's log wealth is higher by more than the largest slope."""
    portfolio = np.array(best.portfolio, np.float64)
    assert portfolio.min() >= 0 and portfolio.sum() == pytest.approx(1, abs=1e-5)
    portfolio /= portfolio.sum()
    slopes = np.sum(relatives / (relatives @ portfolio)[:, None] - 1, axis=0)
    assert slopes.max() < tolerance
    np.testing.assert_allclose(best.log_wealth, log_wealth(portfolio, relatives), atol=tolerance)
    assert best.wealth == pytest.approx(np.prod(relatives @ portfolio), rel=tolerance)


def test_exponentiated_gradient():
    relatives = market(3000, 8, 0.03)
    held = [np.full(8, 1 / 8)]
    for day in relatives[:-1]:
        weights = held[-1] * np.exp(0.05 * day / (held[-1] @ day))
        held.append(weights / weights.sum())
    result = backtest(exponentiated_gradient(), relatives)
    np.testing.assert_allclose(result.portfolios, held, atol=1e-5)
    np.testing.assert_allclose(result.log_wealth, log_wealth(held, relatives), atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("beta", "delta", "volatility"), [(1.0, 0.125, 0.02), (0.25, 1.0, 0.2)])
def test_online_newton_step(beta, delta, volatility):
    relatives = market(3000, 12, volatility)
    held = plain_newton_portfolios(relatives, delta * (1 + 1 / beta))
    result = backtest(online_newton_step(beta, delta), relatives)
    assert (held == 0).any()
    np.testing.assert_allclose(result.portfolios, held, atol=1e-4)
    assert result.log_wealth[-1] == pytest.approx(log_wealth(held, relatives)[-1], abs=5e-5)


@pytest.mark.slow
def test_online_newton_step_in_float64(x64):
    relatives = market(100, 5, 0.3)
    result = backtest(online_newton_step(), relatives)
    expected = plain_newton_portfolios(relatives, 0.25)
    np.testing.assert_allclose(result.portfolios, expected, atol=1e-10)


@pytest.mark.slow
def test_online_newton_step_on_a_tree_where_one_portfolio_fails():
    relatives = market(2, 3, 0.3)
    gradient = jnp.asarray(-relatives[0] / relatives[0].mean())
    params = {"one": jnp.full(3, 1 / 3), "batch": jnp.full((2, 3), 1 / 3)}
    grads = {"one": gradient, "batch": jnp.stack([gradient, gradient.at[0].set(jnp.nan)])}
    optimizer = optax.inject_hyperparams(online_newton_step)(beta=1.0, delta=0.125)
    updates, state = jax.jit(optimizer.update)(grads, optimizer.init(params), params)
    params = optax.apply_updates(params, updates)
    expected = plain_newton_portfolios(relatives, 0.25)[1]
    np.testing.assert_allclose([params["one"], params["batch"][0]], [expected] * 2, atol=1e-6)
    assert np.isnan(params["batch"][1]).all()
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state))
    assert state.inner_state.failure["batch"].tolist() == [[0], [1]]


def test_online_newton_step_refuses_bad_input():
    with pytest.raises(ValueError, match="beta"):
        online_newton_step(beta=0)
    optimizer, params = online_newton_step(), jnp.full(2, 0.5)
    with pytest.raises(TypeError, match="floating"):
        optimizer.init(jnp.array([1, 0]))
    with pytest.raises(ValueError, match="params"):
        optimizer.update(params, optimizer.init(params))
    with pytest.raises(ValueError, match="shape"):
        optimizer.update(jnp.ones(3), optimizer.init(params), params)


@pytest.mark.first_is_quick
@pytest.mark.parametrize(
    "relatives",
    [
        market(3000, 12, 0.02),
        market(200, 6, 0.5),
        market(5, 40, 0.1),
        np.tile(market(200, 3, 0.3), 2),
        np.ones((4, 3)),
        market(10, 1, 0.1),
    ],
    ids=["calm", "wild", "few days", "twin assets", "flat", "one asset"],
)
def test_best_rebalanced(relatives):
    assert_optimal(best_rebalanced(relatives), relatives, 2e-4)


@pytest.mark.slow
def test_in_a_horse_race_the_best_portfolio_is_the_frequency_of_wins():
    wins = np.eye(6)[[0] * 196 + [1, 1, 2, 3]]
    best = best_rebalanced(wins)
    np.testing.assert_allclose(best.portfolio, wins.mean(axis=0), atol=1e-6)
    assert best.log_wealth[-1] == pytest.approx(np.log(wins @ wins.mean(axis=0)).sum(), abs=1e-4)


def test_costs_are_paid_on_what_is_traded():
    # Halves drift to 1/3 and 2/3, and a third of the wealth is traded to restore them.
    record = backtest(exponentiated_gradient(0.0), [[1.0, 2.0], [1.0, 0.5]], cost=0.03)
    np.testing.assert_allclose(np.exp(record.log_wealth), [1.5, 1.5 * 0.99 * 0.75], rtol=1e-6)


def test_a_backtest_that_fails_raises():
    with pytest.raises(ValueError, match="no solution"):
        backtest(mirror_descent(10.0, log_barrier()), np.ones((3, 2)))
    with pytest.raises(ValueError, match="day 1"):
        backtest(optax.sgd(10.0), [[2.0, 1.0], [1.0, 1.0], [1.0, 1.0]])


@pytest.mark.slow
def test_best_rebalanced_in_float64(x64):
    relatives = market(200, 5, 0.5)
    assert_optimal(best_rebalanced(relatives), relatives, 1e-9)


@pytest.mark.long
@pytest.mark.slow
def test_derivatives(x64):
    relatives = market(30, 3, 0.3)
    direction = np.random.default_rng(1).normal(size=relatives.shape)

    def regret(relatives):
        online = backtest(online_newton_step(), relatives).log_wealth[-1]
        return best_rebalanced(relatives).log_wealth[-1] - online

    expected = (regret(relatives + 1e-6 * direction) - regret(relatives - 1e-6 * direction)) / 2e-6
    assert np.vdot(jax.grad(regret)(relatives), direction) == pytest.approx(
        float(expected), rel=1e-5
    )


@pytest.mark.parametrize(
    "relatives", [[1.0, 1.1], [[0.01, -0.02]], [[0.0, 0.0]], [[1.0, np.nan]], [[1.0, 1j]]]
)
def test_bad_markets_are_refused(relatives):
    with pytest.raises((ValueError, TypeError), match="relatives"):
        best_rebalanced(relatives)
