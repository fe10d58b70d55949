"""The one loop over rounds, which serves simulations, games, backtests, mirror prox and SDPs."""

from omdjax.rounds.driver import MOST_ROUNDS, play, play_lanes
from omdjax.rounds.loop import Game

__all__ = ["MOST_ROUNDS", "Game", "play", "play_lanes"]
