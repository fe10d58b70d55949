"""Online portfolio selection.

On each day the price relatives x, closing over previous closing prices, multiply the wealth of a
portfolio b by `<b, x>`. The loss is `-log <b, x>`, and the optimizers take its gradient.
"""

from omdjax.portfolios.markets import Backtest, Rebalanced, backtest, best_rebalanced
from omdjax.portfolios.strategies import NewtonState, exponentiated_gradient, online_newton_step

__all__ = [
    "Backtest",
    "NewtonState",
    "Rebalanced",
    "backtest",
    "best_rebalanced",
    "exponentiated_gradient",
    "online_newton_step",
]
