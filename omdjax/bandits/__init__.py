"""Learners that see only the loss of their own action."""

from omdjax.bandits.armed import from_optimizer
from omdjax.bandits.classic import exp3, log_barrier, tsallis_inf
from omdjax.bandits.estimators import importance_weighted
from omdjax.bandits.hybrid import small_variation, soft_exploration
from omdjax.bandits.linear import lp_ball
from omdjax.bandits.principal import pca
from omdjax.bandits.rising import broad_omd, corral
from omdjax.simulation import Learner

__all__ = [
    "Learner",
    "broad_omd",
    "corral",
    "exp3",
    "from_optimizer",
    "importance_weighted",
    "log_barrier",
    "lp_ball",
    "pca",
    "small_variation",
    "soft_exploration",
    "tsallis_inf",
]
