"""Equilibria of games in normal form, by letting no-regret learners play each other."""

from omdjax.games.general_sum import SelfPlay, self_play
from omdjax.games.zero_sum import Solution, duality_gap, solve

__all__ = ["SelfPlay", "Solution", "duality_gap", "self_play", "solve"]
