"""Online PCA with full information."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from omdjax.bandits.tuning import as_horizon
from omdjax.domains import spectrahedron
from omdjax.environments.sampling import draw_subset
from omdjax.inputs import as_count, as_wide
from omdjax.optimizers import Optimizer, ftrl
from omdjax.regularizers import von_neumann


def online_pca(
    dimension: int, rank: int = 1, learning_rate: Any = None, *, horizon: int | None = None
) -> Optimizer:
    """Matrix multiplicative weights over mixtures of rank-k projections.

    The point P has trace k and eigenvalues in [0, 1]. It is `exp(-eta * sum L)`, scaled and with
    its eigenvalues capped at 1. The loss of a sample x is `L = -x x'`, as in
    `environments.samples`. For `norm(x) <= 1`, regret to the best rank-k projection is at most
    `k ln(d / k) / eta + eta T`. After Warmuth and Kuzmin, "Randomized online PCA algorithms with
    regret bounds that are logarithmic in the dimension" (2008); the bound's constants and the
    default rates are derived here.

    Args:
        dimension: d, the length of the samples.
        rank: k, the number of components, less than d.
        learning_rate: eta, in any form that `ftrl` takes. By default
            `sqrt(k ln(d / k) / (2 t))` in round t, which needs no horizon.
        horizon: Tunes a constant `eta = sqrt(k ln(d / k) / T)`.

    Returns:
        An optimizer for `simulate`, or for your own loop starting at `k / d` times the identity.

    Examples:
        >>> import jax, omdjax as omd
        >>> data = omd.environments.samples([[0.6, 0.8, 0.0]] * 200)
        >>> result = omd.simulate(omd.online_pca(3), data, rounds=200, key=jax.random.key(0))
        >>> learned = result.state.runs.learner.point[0]
        >>> [round(abs(x), 2) for x in omd.principal_components(learned, 1)[0].tolist()]
        [0.6, 0.8, 0.0]
    """
    dimension, rank = as_count("dimension", dimension), as_count("rank", rank)
    if rank >= dimension:
        raise ValueError(f"`rank` must be less than `dimension`, but {rank} >= {dimension}.")
    diameter = rank * math.log(dimension / rank)

    def anytime_rate(count: jax.Array) -> jax.Array:
        return jnp.sqrt(diameter / 2 / (count.astype(float) + 2))

    if learning_rate is None:
        learning_rate = anytime_rate if horizon is None else (diameter / as_horizon(horizon)) ** 0.5
    return ftrl(learning_rate, von_neumann(), spectrahedron(trace=float(rank), cap=1.0))


def principal_components(point: ArrayLike, rank: int, *, key: jax.Array | None = None) -> jax.Array:
    """Turns a point of `online_pca`, or bandit PCA's density, into k orthonormal directions.

    Args:
        point: A symmetric matrix P `[d, d]` with trace k and eigenvalues in [0, 1].
        rank: k.
        key: With a key, each eigenvector is drawn with its eigenvalue as its probability. The
            projection `U' U` then has the mean P, and so P's regret. Without one, the leading
            eigenvectors are taken.

    Returns:
        The directions U as rows `[k, d]`, those of larger eigenvalues first.

    Examples:
        >>> import omdjax as omd
        >>> abs(omd.principal_components([[0.1, 0.0], [0.0, 0.9]], 1)).tolist()
        [[0.0, 1.0]]
    """
    matrix, rank = as_wide(point), as_count("rank", rank)
    if matrix.ndim != 2 or not rank <= matrix.shape[0] == matrix.shape[1]:
        raise ValueError(f"`point` must be square with at least {rank} rows: got {matrix.shape}.")
    values, vectors = jnp.linalg.eigh(matrix)
    values, rows = values[::-1], vectors.T[::-1]
    if key is None:
        return rows[:rank]
    drawn = draw_subset(key, jnp.clip(values, 0, 1), rank)
    return rows[jnp.argsort(~drawn, stable=True)[:rank]]
