"""Random loss vectors with known means."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from omdjax.compiler.threefry import draw_uniform
from omdjax.environments.base import Environment, centred_copy
from omdjax.environments.sampling import as_chances, draw_subset, pick
from omdjax.inputs import (
    as_count,
    as_data,
    dual_exponent,
    known,
    require_within,
)
from omdjax.records import pytree


class CoinFlips(Environment):
    """Independent losses of 0 or 1 with the given `means`."""

    def means(self, round: jax.Array, memory: Any) -> jax.Array:
        raise NotImplementedError

    def losses(self, key: jax.Array, round: jax.Array, memory: Any) -> jax.Array:
        means = as_chances(self.means(round, memory))
        return jax.random.bernoulli(key, means).astype(means.dtype)

    def pull(self, key: jax.Array, round: jax.Array, memory: Any, arm: jax.Array) -> jax.Array:
        mean = pick(as_chances(self.means(round, memory)), arm)
        return (draw_uniform(key, mean.dtype) < mean).astype(mean.dtype)


@pytree
class Stationary(Environment):
    """Losses with the same means in every round."""

    mean_losses: jax.Array

    stationary = True

    def means(self, round: jax.Array, memory: Any) -> jax.Array:
        return self.mean_losses


@pytree
class Bernoulli(Stationary, CoinFlips):
    def extremes(self) -> np.ndarray | None:
        means = known(self.mean_losses)
        return None if means is None else np.stack([np.floor(means), np.ceil(means)])


def bernoulli(mean_losses: ArrayLike) -> Environment:
    """Independent losses of 0 or 1: `P(l_i = 1) = mean_losses[i]`.

    Args:
        mean_losses: One mean in [0, 1] for each arm. Lower is better.

    Returns:
        An environment that knows its means, so `simulate` reports pseudo-regret.

    Examples:
        >>> import jax, omdjax as omd
        >>> omd.environments.bernoulli([0.0, 1.0]).losses(jax.random.key(0), 0, None).tolist()
        [0.0, 1.0]
    """
    means = as_data("mean_losses", mean_losses, 1)
    return Bernoulli(require_within("mean_losses", means, 0, 1))


@pytree
class Gaussian(Stationary):
    centers: jax.Array
    std: jax.Array
    lower: float
    upper: float
    centred: jax.Array | None = None

    def without_offset(self) -> Environment:
        if self.centred is None:
            return self
        return Gaussian(self.centred, self.centred, self.std, self.lower, self.upper)

    def losses(self, key: jax.Array, round: jax.Array, memory: Any) -> jax.Array:
        return self._draw(key, self.centers, self.std)

    def pull(self, key: jax.Array, round: jax.Array, memory: Any, arm: jax.Array) -> jax.Array:
        return self._draw(key, pick(self.centers, arm), pick(self.std, arm))

    def _draw(self, key: jax.Array, centers: jax.Array, std: jax.Array) -> jax.Array:
        noise = jax.random.normal(key, centers.shape, centers.dtype)
        return jnp.clip(centers + std * noise, self.lower, self.upper)

    def extremes(self) -> np.ndarray | None:
        centers, std = known(self.centers), known(self.std)
        if centers is None or std is None:
            return None
        reach = np.where(std > 0, np.inf, 0)
        return np.clip([centers - reach, centers + reach], self.lower, self.upper)


def gaussian(
    mean_losses: ArrayLike, std: ArrayLike = 1.0, *, clip: tuple[float, float] | None = None
) -> Environment:
    """Independent normal losses: `l_i = mean_losses[i] + std[i] * z_i`.

    Args:
        mean_losses: One mean for each arm.
        std: The standard deviation: one for all arms, or one each.
        clip: Finite bounds `(lower, upper)` to clip the losses to. Learners that assume bounded
            losses need them. Pseudo-regret then uses the exact means of the clipped losses.

    Returns:
        An environment that knows its means.

    Examples:
        >>> import omdjax as omd
        >>> environment = omd.environments.gaussian([0.0, 0.5], 0.1, clip=(0, 1))
        >>> [round(mean, 3) for mean in environment.means(0, None).tolist()]
        [0.04, 0.5]
    """
    centers, std = as_data("mean_losses", mean_losses, 1), as_data("std", std, 0, 1)
    require_within("std", std, 0)
    if std.shape not in ((), centers.shape):
        raise ValueError(f"`std` has shape {std.shape}, but must have () or {centers.shape}.")
    with jax.ensure_compile_time_eval():
        std = jnp.broadcast_to(std.astype(centers.dtype), centers.shape)
    if clip is None:
        centred = centred_copy("mean_losses", mean_losses)
        return Gaussian(centers, centers, std, -np.inf, np.inf, centred)
    lower, upper = map(float, clip)
    if not -np.inf < lower < upper < np.inf:
        raise ValueError(f"`clip` must be finite bounds (lower, upper) in order, but is {clip}.")
    means = lower + _mean_excess(centers - lower, std) - _mean_excess(centers - upper, std)
    return Gaussian(means, centers, std, lower, upper)


def _mean_excess(center: jax.Array, std: jax.Array) -> jax.Array:
    """E max(center + std * z, 0) for a standard normal z."""
    score = center / jnp.where(std > 0, std, 1)
    noisy = center * norm.cdf(score) + std * norm.pdf(score)
    return jnp.where(std > 0, noisy, jnp.maximum(center, 0))


def _phase_ends() -> np.ndarray:
    ends, length = [0], 1
    while ends[-1] + length <= np.iinfo(np.int32).max:
        ends.append(ends[-1] + length)
        length = -(-8 * length // 5)  # 1.6 times, rounded up, without rounding error
    return np.array(ends[1:], np.int32)


@pytree
class StochasticallyConstrained(CoinFlips):
    gaps: jax.Array

    def means(self, round: jax.Array, memory: Any) -> jax.Array:
        is_high = jnp.count_nonzero(_phase_ends() <= round) % 2 == 1
        return jnp.where(is_high, 1 - (self.gaps.max() - self.gaps), self.gaps)


def stochastically_constrained(arms: int, gap: ArrayLike, *, best_arm: int = 0) -> Environment:
    """An adversary that keeps the gaps between arms fixed and moves all their means.

    The Bernoulli means of (the best arm, the others) alternate between `(0, gap)` and
    `(1 - gap, 1)`. The first phase lasts one round, and each later one 1.6 times the one before,
    rounded up. From Zimmert and Seldin, "Tsallis-INF" (JMLR 2021).

    Args:
        arms: The number of arms.
        gap: How much more each other arm loses than the best, in [0, 1].
        best_arm: The index of the best arm.

    Returns:
        An environment that knows its means.

    Examples:
        >>> import omdjax as omd
        >>> environment = omd.environments.stochastically_constrained(2, 0.25)
        >>> environment.means(0, None).tolist(), environment.means(1, None).tolist()
        ([0.0, 0.25], [0.75, 1.0])
    """
    arms, gap = as_count("arms", arms), as_data("gap", gap, 0)
    gap = require_within("gap", gap, 0, 1)
    require_within("best_arm", as_count("best_arm", best_arm, 0), 0, arms - 1)
    return StochasticallyConstrained(jnp.where(np.arange(arms) == best_arm, 0, gap))


@pytree
class Sparse(Stationary):
    sparsity: int

    def losses(self, key: jax.Array, round: jax.Array, memory: Any) -> jax.Array:
        active = draw_subset(key, as_chances(jnp.abs(self.mean_losses)), self.sparsity)
        return jnp.where(active, jnp.sign(self.mean_losses), 0)

    def extremes(self) -> np.ndarray | None:
        means = known(self.mean_losses)
        if means is None:
            return None
        signs = np.sort(np.sign(means))
        return np.stack([signs, signs[::-1]]) * (np.arange(len(signs)) < self.sparsity)


def sparse(mean_losses: ArrayLike, sparsity: int) -> Environment:
    """Losses of which at most `sparsity` are not zero in any round.

    Arm i loses `sign(mean_losses[i])` with probability `abs(mean_losses[i])`, and otherwise 0.

    Args:
        mean_losses: One mean in [-1, 1] for each arm. A negative one is a sparse reward. Their
            absolute values sum to at most `sparsity`.
        sparsity: The largest number of non-zero losses in a round.

    Returns:
        An environment that knows its means.

    Examples:
        >>> import jax, omdjax as omd
        >>> environment = omd.environments.sparse([-0.5, -0.25, -0.25], sparsity=1)
        >>> float(environment.losses(jax.random.key(0), 0, None).sum())
        -1.0
    """
    means, sparsity = as_data("mean_losses", mean_losses, 1), as_count("sparsity", sparsity)
    means = require_within("mean_losses", means, -1, 1)
    values = known(means)
    if values is not None and np.abs(values).sum() > sparsity * (1 + 1e-6):
        raise ValueError(
            f"`mean_losses` need {np.abs(values).sum():g} non-zero losses a round on average, "
            f"more than sparsity={sparsity}. Raise `sparsity` or shrink the means."
        )
    return Sparse(means, sparsity)


@pytree
class Linear(Stationary):
    spread: jax.Array  # the noise in each coordinate

    def losses(self, key: jax.Array, round: jax.Array, memory: Any) -> jax.Array:
        signs = jax.random.rademacher(key, self.mean_losses.shape, self.mean_losses.dtype)
        return self.mean_losses + self.spread * signs

    def extremes(self) -> np.ndarray | None:
        means, spread = known(self.mean_losses), known(self.spread)
        if means is None or spread is None:
            return None
        outward = np.copysign(spread, means)
        return np.stack([means + outward, means - outward])


def linear(mean_losses: ArrayLike, *, p: float, noise: ArrayLike | None = None) -> Environment:
    """Noisy loss vectors for a learner on the unit l_p ball.

    `l = mean_losses + noise * s / n^(1/q)`, with n independent signs s and `1/p + 1/q = 1`.

    Args:
        mean_losses: The mean loss vector, of q-norm at most 1.
        p: The exponent of the learner's ball, with 1 < p <= 2.
        noise: The q-norm of the noise. By default `1 - norm_q(mean_losses)`, which keeps every
            loss vector in the unit l_q ball.

    Returns:
        An environment that knows its means.

    Examples:
        >>> import jax, omdjax as omd
        >>> environment = omd.environments.linear([0.5, 0.0, 0.0, 0.0], p=2)
        >>> abs(environment.losses(jax.random.key(0), 0, None)[1:]).tolist()
        [0.25, 0.25, 0.25]
    """
    means, q = as_data("mean_losses", mean_losses, 1), dual_exponent(p)
    with jax.ensure_compile_time_eval():
        size = vector_norm(means, q)
        require_within("the q-norm of mean_losses", size, 0, 1 + 1e-6)
        noise = jnp.maximum(1 - size, 0) if noise is None else as_data("noise", noise, 0)
        require_within("noise", noise, 0)
        return Linear(means, noise.astype(means.dtype) / len(means) ** (1 / q))


def vector_norm(vector: jax.Array, exponent: Any) -> jax.Array:
    """The l_p norm, scaled so that a large exponent does not overflow."""
    largest = jnp.maximum(jnp.max(jnp.abs(vector)), jnp.finfo(vector.dtype).tiny)
    return largest * jnp.sum((jnp.abs(vector) / largest) ** exponent) ** (1 / exponent)
