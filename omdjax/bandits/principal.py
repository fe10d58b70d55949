"""Bandit PCA: mirror descent with the log-determinant, kept as an eigendecomposition.

On eigenvalues the log-determinant is the log barrier, so the trace is restored by the log
barrier's step on the simplex.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from omdjax.bandits.tuning import check_rate, horizon_or_rate, mixed, uniform
from omdjax.compiler.precision import matmul
from omdjax.domains import simplex
from omdjax.environments.base import Losses, LowRank
from omdjax.environments.sampling import draw_index, pick
from omdjax.inputs import positive
from omdjax.optimizers import mirror_descent
from omdjax.records import pytree
from omdjax.regularizers import log_barrier
from omdjax.simulation.learner import ROUNDING, Learner


@pytree
class BanditPca(Learner):
    """Plays a unit vector w, and sees only `w' L w`."""

    learning_rate: Any
    horizon: float

    loss_range = (-1.0, 1.0)
    loss_ndim = 2

    def tuned_rate(self, size: int, scale: Any) -> Any:
        if self.learning_rate is not None:
            return self.learning_rate
        tuned = (math.log(self.horizon) / (scale * self.horizon)) ** 0.5
        return jnp.minimum(tuned, 1 / (2 * size))

    def density(self, state: Any) -> jax.Array:
        """The matrix W. Its leading eigenvector is the estimate of the principal component."""
        return matmul(state.basis.T, state.weights[:, None] * state.basis)

    def cost(self, losses: Losses, action: jax.Array) -> jax.Array:
        if isinstance(losses, LowRank):
            return -(jnp.sum(matmul(losses.factor, action) ** 2) + losses.shift)
        return jnp.sum(action * matmul(losses, action))

    def least_cost(self, losses: jax.Array) -> jax.Array:
        return jnp.linalg.eigvalsh(losses)[0]

    def check_losses(self, extremes: np.ndarray) -> None:
        super().check_losses(extremes)
        # The Frobenius norm bounds the spectral one, and is much cheaper.
        suspects = extremes[np.linalg.norm(extremes, axis=(1, 2)) > 1 + ROUNDING]
        largest = np.abs(np.linalg.eigvalsh((suspects + suspects.mT) / 2)).max(initial=0)
        if largest > 1 + ROUNDING:
            raise ValueError(
                "The learner assumes loss matrices with eigenvalues in the range [-1, 1], but the "
                f"environment's reach a spectral norm of {largest:g}. Divide them by that."
            )


class DenseState(NamedTuple):
    basis: jax.Array  # W's eigenvectors, as rows
    weights: jax.Array  # W's eigenvalues
    signs: jax.Array  # this round's draw: a sign for each eigenvector, or a single 1 among zeros
    single: jax.Array  # which of the two it is


@pytree
class DensePca(BanditPca):
    def init(self, size: int, dtype: DTypeLike = float) -> DenseState:
        weights = uniform(size, dtype)
        return DenseState(jnp.eye(size, dtype=dtype), weights, jnp.sign(weights), jnp.bool(False))

    def act(self, state: DenseState, key: jax.Array) -> tuple[jax.Array, DenseState]:
        sign_key, index_key = jax.random.split(key)
        size, dtype = len(state.weights), state.weights.dtype
        coins = jax.random.rademacher(sign_key, (size + 1,), dtype)
        one = jax.nn.one_hot(draw_index(index_key, state.weights), size, dtype=dtype)
        single = coins[size] > 0
        state = state._replace(signs=jnp.where(single, one, coins[:size]), single=single)
        return self.action(state), state

    def action(self, state: DenseState) -> jax.Array:
        lengths = jnp.where(state.single, 1, jnp.sqrt(state.weights))
        return matmul(state.signs * lengths, state.basis)

    def estimate(self, state: DenseState, loss: jax.Array) -> jax.Array:
        """The estimate of the loss matrix, in the basis of W's eigenvectors."""
        scaled = state.signs / jnp.sqrt(state.weights)
        on_diagonal = jnp.eye(len(scaled), dtype=bool)
        factor = jnp.where(on_diagonal, jnp.where(state.single, 2, 0), 1).astype(scaled.dtype)
        return jnp.asarray(loss, scaled.dtype) * factor * jnp.outer(scaled, scaled)

    def update(self, state: DenseState, action: jax.Array, loss: jax.Array) -> DenseState:
        size, basis = len(state.weights), state.basis
        rate = jnp.asarray(self.tuned_rate(size, size), basis.dtype)
        inverse = jnp.diag(1 / state.weights) + rate * self.estimate(state, loss)
        # Decomposing in the original basis gives fresh eigenvectors, so no error builds up.
        values, vectors = jnp.linalg.eigh(matmul(basis.T, matmul(inverse, basis)))
        return state._replace(
            basis=vectors.T, weights=log_barrier().inverse_map(-values, simplex())
        )


class SparseState(NamedTuple):
    basis: jax.Array  # W's eigenvectors, as rows
    spectrum: Any  # the state of the optimizer whose point is W's eigenvalues
    pair: jax.Array  # this round's draw: two eigenvectors, perhaps the same
    sign: jax.Array  # and the sign between them

    @property
    def weights(self) -> jax.Array:
        return self.spectrum.point


# The gradient that it receives is the change of the inverse eigenvalues itself.
def _spectrum_optimizer() -> Any:
    return mirror_descent(1.0, log_barrier(), simplex())


@pytree
class SparsePca(BanditPca):
    squared_norm: Any

    def init(self, size: int, dtype: DTypeLike = float) -> SparseState:
        spectrum = _spectrum_optimizer().init(uniform(size, dtype))
        pair, sign = jnp.zeros(2, jnp.int32), jnp.ones((), dtype)
        return SparseState(jnp.eye(size, dtype=dtype), spectrum, pair, sign)

    def rate(self, state: SparseState) -> jax.Array:
        rate = self.tuned_rate(len(state.weights), self.squared_norm)
        return jnp.asarray(rate, state.weights.dtype)

    def probabilities(self, state: SparseState) -> jax.Array:
        """The distribution of each of the two eigenvectors."""
        return mixed(state.weights, jnp.minimum(self.rate(state) * len(state.weights), 1))

    def act(self, state: SparseState, key: jax.Array) -> tuple[jax.Array, SparseState]:
        keys = jax.random.split(key, 3)
        pair = jax.vmap(draw_index, (0, None))(keys[:2], self.probabilities(state))
        state = state._replace(pair=pair, sign=jax.random.rademacher(keys[2], (), state.sign.dtype))
        return self.action(state), state

    def action(self, state: SparseState) -> jax.Array:
        first, second = pick(state.basis, state.pair)
        same = state.pair[0] == state.pair[1]
        return jnp.where(same, first, (first + state.sign * second) / math.sqrt(2))

    def estimate(self, state: SparseState, loss: jax.Array) -> jax.Array:
        """The estimate's entries (i, j) and (j, i) in the eigenbasis. All others are zero."""
        chance = jnp.prod(pick(self.probabilities(state), state.pair))
        factor = jnp.where(state.pair[0] == state.pair[1], 1, state.sign / 2)
        return factor * jnp.asarray(loss, chance.dtype) / chance

    def update(self, state: SparseState, action: jax.Array, loss: jax.Array) -> SparseState:
        entry = self.rate(state) * self.estimate(state, loss)
        same = state.pair[0] == state.pair[1]
        inverses = 1 / pick(state.weights, state.pair)
        tangent = _jacobi_tangent(inverses[1] - inverses[0], entry)
        rows = pick(state.basis, state.pair)
        rows = jnp.where(same, rows, _rotated(rows, tangent))
        index = jnp.arange(len(state.weights), dtype=jnp.int32)
        change = jnp.where(index == state.pair[1], tangent * entry, 0)
        change = jnp.where(index == state.pair[0], jnp.where(same, 1, -tangent) * entry, change)
        return state._replace(
            basis=state.basis.at[state.pair].set(rows, mode="promise_in_bounds"),
            spectrum=_spectrum_optimizer().step(change, state.spectrum)[1],
        )


def _jacobi_tangent(gap: jax.Array, entry: jax.Array) -> jax.Array:
    """The tangent of the least rotation that diagonalises `[[0, entry], [entry, gap]]`."""
    denominator = gap + jnp.copysign(jnp.hypot(gap, 2 * entry), gap)
    return 2 * entry / jnp.where(denominator == 0, 1, denominator)


def _rotated(rows: jax.Array, tangent: jax.Array) -> jax.Array:
    """Two rows rotated in their plane, and made orthonormal again so that rounding fades."""
    first, second = rows[0] - tangent * rows[1], rows[1] + tangent * rows[0]
    first = first / jnp.linalg.norm(first)
    second = second - jnp.sum(first * second) * first
    return jnp.stack([first, second / jnp.linalg.norm(second)])


def pca(
    learning_rate: ArrayLike | None = None,
    *,
    horizon: int | None = None,
    sampling: str = "sparse",
    squared_norm: ArrayLike = 1.0,
) -> BanditPca:
    """Bandit PCA: play a unit vector w, see only `w' L w`, and find the best direction.

    It keeps a density matrix W, and sets `W_next = inverse(inverse(W) + eta * estimate + c I)`.
    The symmetric loss matrices have spectral norm at most 1. From Kotlowski and Neu, "Bandit
    principal component analysis" (2019). For `eta <= 1 / (2 d)`, regret is at most:

    - dense: `d ln(T) / eta + eta (d^2 + 1) sum E l^2 + 2`.
    - sparse: `d ln(T) / eta + 2 eta d T + 2 + 8 eta d sum norm_F(L)^2`. The second term, and the
      O(d) form of the round, are derived here.

    Args:
        learning_rate: eta.
        horizon: If no rate is given, tunes `eta = sqrt(ln(T) / (r T))`, at most `1 / (2 d)`. Here
            r is d for dense sampling, and `squared_norm` for sparse.
        sampling: "sparse" plays two of W's eigenvectors, at O(d) a round. "dense" plays one or
            all of them, at one decomposition a round, and suits losses of high rank.
        squared_norm: A bound on the mean of `norm_F(L)^2`: at most the rank of the losses.

    Returns:
        The learner. Its actions are unit vectors, and `density(state)` is W.

    Examples:
        >>> import jax, omdjax as omd
        >>> learner = omd.bandits.pca(horizon=1000)
        >>> action, state = learner.act(learner.init(4), jax.random.key(0))
        >>> state = learner.update(state, action, -0.5)
        >>> round(float(learner.density(state).trace()), 4)
        1.0
    """
    check_rate(learning_rate, constant=True)
    tuned_to = horizon_or_rate(horizon, learning_rate)
    if sampling == "dense":
        return DensePca(learning_rate, tuned_to)
    if sampling != "sparse":
        raise ValueError(f'`sampling` must be "dense" or "sparse", but is {sampling!r}.')
    positive("squared_norm", squared_norm)
    return SparsePca(learning_rate, tuned_to, squared_norm)
