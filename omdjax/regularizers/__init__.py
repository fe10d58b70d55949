"""`Regularizer`, and the built-in potentials."""

from omdjax.regularizers.dilation import dilated
from omdjax.regularizers.matrix import log_det, matrix_tsallis, singular, spectral, von_neumann
from omdjax.regularizers.regularizer import Regularizer
from omdjax.regularizers.vector import (
    euclidean,
    fermi_dirac,
    hypentropy,
    log_barrier,
    lp_barrier,
    negative_entropy,
    p_norm,
    soft_exploration,
    tsallis,
)

__all__ = [
    "Regularizer",
    "dilated",
    "euclidean",
    "fermi_dirac",
    "hypentropy",
    "log_barrier",
    "log_det",
    "lp_barrier",
    "matrix_tsallis",
    "negative_entropy",
    "p_norm",
    "singular",
    "soft_exploration",
    "spectral",
    "tsallis",
    "von_neumann",
]
