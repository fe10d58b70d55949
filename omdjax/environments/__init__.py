"""Sources of losses for `simulate`."""

from omdjax.environments.arms import (
    bernoulli,
    gaussian,
    linear,
    sparse,
    stochastically_constrained,
)
from omdjax.environments.base import Environment
from omdjax.environments.contextual import contextual
from omdjax.environments.convex import convex
from omdjax.environments.own import adaptive, custom
from omdjax.environments.planted import spiked
from omdjax.environments.recorded import samples, sequence

__all__ = [
    "Environment",
    "adaptive",
    "bernoulli",
    "contextual",
    "convex",
    "custom",
    "gaussian",
    "linear",
    "samples",
    "sequence",
    "sparse",
    "spiked",
    "stochastically_constrained",
]
