"""Parameters that the bandits share."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from omdjax.inputs import as_count, require_within


def as_horizon(horizon: Any) -> float:
    """The horizon as a float of at least 3, so that its logarithm exceeds 1."""
    return float(max(as_count("horizon", horizon), 3))


def horizon_or_rate(horizon: Any, learning_rate: Any) -> float:
    """Checks that a learner has a rate, or a horizon to tune one to. NaN means no horizon."""
    check_rate(learning_rate)
    if horizon is None and learning_rate is None:
        raise ValueError(
            "This learner's default rate depends on the number of rounds: "
            "pass `horizon=`, or a `learning_rate`."
        )
    return math.nan if horizon is None else as_horizon(horizon)


def check_rate(learning_rate: Any, *, constant: bool = False) -> None:
    """Refuses a negative rate, and a schedule or adaptive rule where a number is needed."""
    if isinstance(learning_rate, int | float) or hasattr(learning_rate, "dtype"):
        require_within("learning_rate", learning_rate, 0)
    elif constant and learning_rate is not None:
        raise TypeError(f"This learner's `learning_rate` must be a number: got {learning_rate!r}.")


def log_size(size: int) -> float:
    """ln K, kept positive so that a single arm still has a valid rate."""
    return math.log(max(size, 2))


def uniform(arms: int, dtype: DTypeLike) -> jax.Array:
    return jnp.full(as_count("arms", arms), 1 / arms, dtype)


def mixed(probabilities: jax.Array, exploration: Any) -> jax.Array:
    """Gives a share of the probability to the uniform distribution."""
    share = jnp.asarray(exploration, probabilities.dtype)
    return (1 - share) * probabilities + share / len(probabilities)
