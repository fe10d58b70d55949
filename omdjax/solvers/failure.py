"""Why a step has no answer."""

import enum

import jax
import jax.numpy as jnp
import numpy as np


class Failure(enum.IntEnum):
    """The code that a state keeps for each point. The numbers are stored in checkpoints."""

    NONE = 0
    BAD_GRADIENT = 1
    OUTSIDE_SUPPORT = 2
    NO_SOLUTION = 3
    NOT_CONVERGED = 4
    NOT_CONVEX = 5
    BAD_SETTING = 6


_EXPLANATIONS = {
    Failure.NONE: "no step has failed",
    Failure.BAD_GRADIENT: (
        "the gradient was NaN, or infinite where no bound stops it; check the loss, or wrap the"
        " optimizer in optax.apply_if_finite"
    ),
    Failure.OUTSIDE_SUPPORT: (
        "the point was NaN or outside the potential's support; start where the potential is finite"
    ),
    Failure.NO_SOLUTION: (
        "the step has no solution, or none that this dtype can hold; lower the learning rate, or"
        " use a bounded domain that meets the potential's support"
    ),
    Failure.NOT_CONVERGED: (
        "the solver did not converge; check that the step has a solution and the potential is"
        " smooth, lower the learning rate, or use float64"
    ),
    Failure.NOT_CONVEX: (
        "the potential is not strictly convex; check its sign and its hyperparameters"
    ),
    Failure.BAD_SETTING: (
        "the learning rate or an option was NaN or out of range; a schedule counts from 0, so write"
        " 1 / sqrt(count + 1); an adaptive rate needs diameter= where the divergence is unbounded"
    ),
}


def explain(code: int) -> str:
    """The cause and the remedy for a failure code."""
    return _EXPLANATIONS[Failure(code)]


def first_failure(codes: np.ndarray) -> tuple[str, int]:
    """Where the first nonzero code is, in words, and that code."""
    failed = np.argwhere(codes)
    index = tuple(int(i) for i, n in zip(failed[0], codes.shape, strict=True) if n > 1)
    return f" at point {index} ({len(failed)} in all)" if index else "", int(
        codes[tuple(failed[0])]
    )


def flag(failed: jax.Array, cause: int, otherwise: jax.Array | int = 0) -> jax.Array:
    """An array of codes: `cause` where `failed`."""
    return jnp.where(failed, jnp.int32(cause), jnp.asarray(otherwise, jnp.int32))


def spoil(values: jax.Array, failure: jax.Array) -> jax.Array:
    """NaN at the points that failed. A product, so that their derivatives are NaN too."""
    return values * jnp.where(failure == 0, 1.0, jnp.nan).astype(values.dtype)
