"""From one arm's loss to an estimate of every arm's."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from omdjax.environments.sampling import pick
from omdjax.inputs import as_inexact


def importance_weighted(
    probabilities: ArrayLike,
    arm: ArrayLike,
    loss: ArrayLike,
    *,
    baseline: ArrayLike = 0.0,
    implicit_exploration: ArrayLike = 0.0,
) -> jax.Array:
    """The importance-weighted estimate of the loss vector, after drawing one arm.

    `estimate_i = b_i + 1{i = arm} * (loss - b_i) / (p_i + gamma)`. With `gamma = 0` it is
    unbiased for any baseline b, and its variance is small where b is close to the losses.

    Args:
        probabilities: The distribution p that the arm was drawn from.
        arm: The index drawn.
        loss: That arm's loss.
        baseline: b, one number or one for each arm.
        implicit_exploration: gamma. Without a baseline it shrinks the mean to
            `l_i * p_i / (p_i + gamma)`.

    Returns:
        One estimate for each arm.

    Examples:
        >>> import omdjax as omd
        >>> omd.bandits.importance_weighted([0.25, 0.75], 0, 0.5).tolist()
        [2.0, 0.0]
    """
    chances, arm = jnp.asarray(as_inexact(probabilities)), jnp.asarray(arm)
    loss, baseline, gamma = (
        jnp.asarray(value, chances.dtype) for value in (loss, baseline, implicit_exploration)
    )
    surprise = loss - (pick(baseline, arm) if baseline.ndim else baseline)
    is_drawn = jnp.arange(len(chances), dtype=arm.dtype) == arm
    return baseline + jnp.where(is_drawn, surprise / (pick(chances, arm) + gamma), 0)
