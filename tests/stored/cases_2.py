"""What the files in `version_2` were made with, by release 0.2. `cases_1` has their layout."""

import jax.numpy as jnp
import numpy as np

import omdjax as omd
from omdjax import bandits, environments
from tests.stored.cases_1 import ARMS, DEEP, ENTROPY, MILD, TABLE, WEIGHTS

TREE = omd.treeplex([-1, 0, 0, 1, 1, 1], [0, 2])
STRATEGY = np.float32([1, 0.4, 0.6, 0.1, 0.2, 0.3])
ON_TREE, DILATED = np.hstack([DEEP, MILD]), omd.dilated(ENTROPY, [2.0, 1.0])

OPTIMIZERS = {
    "ensemble": (omd.ensemble(omd.hedge, [0.1, 1.0]), WEIGHTS, MILD),
    "lead": (omd.hypentropy_update(0.5, 0.1, optimistic=True), WEIGHTS, MILD),
    "matching": (omd.regret_matching(plus=False), WEIGHTS, MILD),
    "dilated": (omd.mirror_descent(1.0, DILATED, TREE), STRATEGY, ON_TREE),
    "cfr_plus": (omd.games.counterfactual(omd.regret_matching(), TREE), STRATEGY, ON_TREE),
    "local_hedge": (omd.games.counterfactual(omd.hedge(1.0), TREE), STRATEGY, ON_TREE),
}

SQUARES = environments.convex(lambda x, row: jnp.sum((x - row) ** 2), TABLE, shape=3)
SIMULATIONS = {
    "delay": (bandits.exp3(), ARMS, {"delay": 5}),
    "sleeping": (omd.hedge(0.5), environments.sequence(TABLE, TABLE < 0.8), {}),
    "convex": (omd.hedge(0.5), SQUARES, {"comparator": WEIGHTS}),
    "ucb": (bandits.ucb(), ARMS, {}),
}
