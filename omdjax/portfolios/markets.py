"""What a strategy earns on a market, and what was best in hindsight."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike

from omdjax.compiler.precision import matmul
from omdjax.compiler.staging import call
from omdjax.domains import simplex
from omdjax.inputs import checked, is_concrete
from omdjax.minimization import minimize
from omdjax.optimizers import Optimizer, check
from omdjax.optimizers.player import Player, can_play
from omdjax.portfolios.relatives import as_relatives
from omdjax.records import pytree
from omdjax.regularizers import euclidean
from omdjax.rounds import Game, play
from omdjax.solvers.floats import divide_or_zero


class Backtest(NamedTuple):
    """The record of a strategy on a market, from a wealth of one.

    Attributes:
        wealth: The final wealth.
        log_wealth: The logarithm of wealth after each day, `[days]`.
        portfolios: The portfolio held on each day, `[days, assets]`.
    """

    wealth: jax.Array
    log_wealth: jax.Array
    portfolios: jax.Array


def backtest(
    optimizer: optax.GradientTransformation, relatives: ArrayLike, *, cost: ArrayLike = 0.0
) -> Backtest:
    """Trades a market with an optimizer, from the uniform portfolio.

    It works under `jit`, `vmap` and `grad`.

    Args:
        optimizer: Any optax transformation that keeps its parameters on the simplex.
        relatives: The non-negative price relatives, `[days, assets]`.
        cost: The part of each amount bought or sold that is paid, as 0.001 for ten basis points.
            Going from the drifted portfolio a to b keeps `1 - cost * sum(abs(b - a))` of the
            wealth. The first portfolio is free, and the optimizer is not told of costs.

    Returns:
        A `Backtest`.

    Examples:
        >>> import omdjax as omd
        >>> optimizer = omd.mirror_descent(0.0, omd.log_barrier(), omd.simplex())
        >>> round(float(omd.portfolios.backtest(optimizer, [[1.0, 2.0], [1.0, 0.5]]).wealth), 3)
        1.125
    """
    if (cost := checked("cost", cost, lambda v: (v >= 0) & (v < 0.5), "in [0, 0.5)")).ndim:
        raise ValueError(f"cost must be one number, but has the shape {cost.shape}.")
    trading = _Trading(
        Player.of(optimizer) if can_play(optimizer) else optimizer, as_relatives(relatives)
    )
    days = np.arange(1, len(trading.relatives) + 1)
    state, portfolios = play(trading, call(_Trading.begin, trading), days)
    result = _earnings(portfolios, trading.relatives, cost)
    if is_concrete(result) and jnp.isnan(result.wealth):
        if isinstance(optimizer, Optimizer):
            check(state.optimizer)
        raise ValueError(
            f"The wealth is undefined from day {jnp.isnan(result.log_wealth).argmax()}: the "
            "portfolio lost everything, or the optimizer failed or left the simplex."
        )
    return result


class _State(NamedTuple):
    day: jax.Array
    held: jax.Array  # the portfolio of the day before
    portfolio: jax.Array
    optimizer: optax.OptState


@pytree
class _Trading(Game):
    optimizer: Any
    relatives: jax.Array

    def begin(self) -> _State:
        uniform = jnp.full_like(self.relatives[0], 1 / self.relatives.shape[1])
        return _State(jnp.int32(0), uniform, uniform, self.optimizer.init(uniform))

    def play_round(self, state: _State) -> _State:
        today, held = self.relatives[state.day], state.portfolio
        gradient = -today / jnp.sum(held * today)
        if isinstance(self.optimizer, Player):
            return _State(state.day + 1, held, *self.optimizer.step(gradient, state.optimizer))
        updates, inner = self.optimizer.update(gradient, state.optimizer, held)
        return _State(state.day + 1, held, optax.apply_updates(held, updates), inner)

    def record(self, state: _State, played: jax.Array) -> jax.Array:
        return state.held


@jax.jit
def _earnings(portfolios: jax.Array, relatives: jax.Array, cost: jax.Array) -> Backtest:
    is_portfolio = (portfolios.min(axis=1) > -1e-3) & (jnp.abs(portfolios.sum(axis=1) - 1) < 1e-3)
    grown = (portfolios * relatives)[:-1]
    drifted = divide_or_zero(grown, grown.sum(axis=1, keepdims=True))
    traded = jnp.pad(jnp.abs(portfolios[1:] - drifted).sum(axis=1), (1, 0))
    returns = _log_returns(portfolios, relatives) + jnp.log1p(-cost.astype(traded.dtype) * traded)
    log_wealth = jnp.cumsum(jnp.where(is_portfolio, returns, jnp.nan))
    return Backtest(jnp.exp(log_wealth[-1]), log_wealth, portfolios)


class Rebalanced(NamedTuple):
    """A portfolio that is restored every day, and what it earns from a wealth of one.

    Attributes:
        wealth: The final wealth.
        log_wealth: The logarithm of wealth after each day, `[days]`.
        portfolio: The portfolio, `[assets]`.
    """

    wealth: jax.Array
    log_wealth: jax.Array
    portfolio: jax.Array


def best_rebalanced(relatives: ArrayLike) -> Rebalanced:
    """Finds the best constant rebalanced portfolio in hindsight, the benchmark for regret.

    It maximises `sum_t log <b, x_t>` over the simplex. It works under `jit`, `vmap` and `grad`.

    Args:
        relatives: The non-negative price relatives, `[days, assets]`.

    Returns:
        A `Rebalanced`.

    Examples:
        >>> import omdjax as omd
        >>> best = omd.portfolios.best_rebalanced([[1.0, 2.0], [1.0, 0.5]])
        >>> round(float(best.portfolio[0]), 3), round(float(best.wealth), 3)
        (0.5, 1.125)

    References:
        Cover, Universal Portfolios, 1991. https://doi.org/10.1111/j.1467-9965.1991.tb00002.x
    """
    best = _best_rebalanced(as_relatives(relatives))
    if is_concrete(best) and jnp.isnan(best.wealth):
        raise ValueError("The search for the best portfolio did not converge. Enable float64.")
    return best


@jax.jit
def _best_rebalanced(relatives: jax.Array) -> Rebalanced:
    # Returns above the day's mean have the same best portfolio, and keep float32's digits.
    excess = relatives / relatives.mean(axis=1, keepdims=True) - 1
    uniform = jnp.full_like(relatives[0], 1 / relatives.shape[1])
    best = minimize(lambda b: -jnp.log1p(matmul(excess, b)).sum(), uniform, euclidean(), simplex())
    portfolio = jnp.where(best.converged, best.point, jnp.nan)
    log_wealth = jnp.cumsum(_log_returns(portfolio[None], relatives))
    return Rebalanced(jnp.exp(log_wealth[-1]), log_wealth, portfolio)


def _log_returns(portfolios: jax.Array, relatives: jax.Array) -> jax.Array:
    growth = jnp.sum(portfolios * relatives, axis=1)
    # Near 1, the rounding of a portfolio's total would compound over the days.
    gain = jnp.sum(portfolios * (relatives - 1), axis=1)
    return jnp.where(growth < 0.5, jnp.log(growth), jnp.log1p(jnp.maximum(gain, -0.75)))
