"""Equilibria of games in normal and sequence form, by letting learners play each other."""

from omdjax.games.cfr import counterfactual
from omdjax.games.duel import Solution
from omdjax.games.general_sum import SelfPlay, self_play
from omdjax.games.openspiel import OpenSpielGame, from_openspiel
from omdjax.games.poker import kuhn_poker, leduc_poker
from omdjax.games.sequence_form import SequenceForm
from omdjax.games.zero_sum import duality_gap, solve

__all__ = [
    "OpenSpielGame",
    "SelfPlay",
    "SequenceForm",
    "Solution",
    "counterfactual",
    "duality_gap",
    "from_openspiel",
    "kuhn_poker",
    "leduc_poker",
    "self_play",
    "solve",
]
