"""Learners that see only the loss of their own action."""

from omdjax.bandits.advised import exp4
from omdjax.bandits.armed import from_optimizer
from omdjax.bandits.baselines import thompson, ucb
from omdjax.bandits.classic import exp3, log_barrier, tsallis_inf
from omdjax.bandits.estimators import importance_weighted
from omdjax.bandits.hybrid import small_variation, soft_exploration
from omdjax.bandits.linear import lp_ball
from omdjax.bandits.principal import pca
from omdjax.bandits.rising import broad_omd, corral
from omdjax.bandits.sets import semi
from omdjax.simulation import Learner

__all__ = [
    "Learner",
    "broad_omd",
    "corral",
    "exp3",
    "exp4",
    "from_optimizer",
    "importance_weighted",
    "log_barrier",
    "lp_ball",
    "pca",
    "semi",
    "small_variation",
    "soft_exploration",
    "thompson",
    "tsallis_inf",
    "ucb",
]
