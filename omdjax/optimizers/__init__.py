"""Mirror descent and its relatives, as optax transformations."""

from omdjax.optimizers.adam import mirror_adam
from omdjax.optimizers.descent import ftrl, mirror_descent
from omdjax.optimizers.ensemble import ensemble
from omdjax.optimizers.matching import regret_matching
from omdjax.optimizers.named import (
    hedge,
    hypentropy_update,
    matrix_multiplicative_weights,
    multiplicative_weights,
    spectral_hypentropy_update,
)
from omdjax.optimizers.optimizer import Optimizer
from omdjax.optimizers.prox import MirrorProxResult, mirror_prox
from omdjax.optimizers.state import MirrorState, check, version_1_layout
from omdjax.optimizers.step import mirror_step

__all__ = [
    "MirrorProxResult",
    "MirrorState",
    "Optimizer",
    "check",
    "ensemble",
    "ftrl",
    "hedge",
    "hypentropy_update",
    "matrix_multiplicative_weights",
    "mirror_adam",
    "mirror_descent",
    "mirror_prox",
    "mirror_step",
    "multiplicative_weights",
    "regret_matching",
    "spectral_hypentropy_update",
    "version_1_layout",
]
