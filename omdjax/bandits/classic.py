"""Exp3, Tsallis-INF and the log-barrier bandit."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from omdjax.bandits.armed import ArmBandit
from omdjax.bandits.estimators import importance_weighted
from omdjax.bandits.tuning import as_horizon, check_rate, horizon_or_rate, log_size, mixed
from omdjax.domains import simplex
from omdjax.inputs import proper_fraction, require_within
from omdjax.optimizers import Optimizer, ftrl, mirror_descent
from omdjax.records import pytree
from omdjax.regularizers import Regularizer, negative_entropy, tsallis
from omdjax.regularizers import log_barrier as log_barrier_regularizer


class ScheduledBandit(ArmBandit):
    """FTRL whose point for round t = 1, 2, ... uses the rate `rate(arms, t)`."""

    learning_rate: Any

    def default_rate(self, arms: int, t: jax.Array) -> ArrayLike:
        raise NotImplementedError

    def rate(self, arms: int, t: jax.Array) -> Any:
        if self.learning_rate is None:
            return self.default_rate(arms, t.astype(float))
        return self.learning_rate(t) if callable(self.learning_rate) else self.learning_rate

    def follow(self, regularizer: Regularizer, arms: int, scale: Any = 1) -> Optimizer:
        # The first step has count 0, and makes the point for the second round.
        return ftrl(
            lambda count: scale * self.rate(arms, count + 2), regularizer.held_constant(), simplex()
        )


def _check_schedule(learning_rate: Any) -> None:
    if not callable(learning_rate):
        check_rate(learning_rate, constant=True)


@pytree
class Exp3(ScheduledBandit):
    learning_rate: Any
    horizon: float | None
    exploration: ArrayLike | None
    implicit_exploration: ArrayLike | bool

    def default_rate(self, arms: int, t: jax.Array) -> ArrayLike:
        return jnp.sqrt(log_size(arms) / arms / (t if self.horizon is None else self.horizon / 2))

    def optimizer(self, arms: int) -> Optimizer:
        return self.follow(negative_entropy(), arms)

    def probabilities(self, state: Any) -> jax.Array:
        return state.point if self.exploration is None else mixed(state.point, self.exploration)

    def weighted(self, state: Any, chances: jax.Array, arm: jax.Array, loss: Any) -> jax.Array:
        gamma = self.implicit_exploration
        if gamma is True:
            gamma = self.rate(len(state.point), state.count + 1) / 2
        return importance_weighted(chances, arm, loss, implicit_exploration=gamma)


def exp3(
    learning_rate: Any = None,
    *,
    horizon: int | None = None,
    exploration: ArrayLike | None = None,
    implicit_exploration: ArrayLike | bool = False,
) -> ArmBandit:
    """Exp3: exponential weights on importance-weighted estimates, for losses in [0, 1].

    Round t plays `p_i` proportional to `exp(-eta_t * L_i)`, where L sums the estimates. The
    default `eta_t = sqrt(ln K / (K t))` has regret at most `2 sqrt(K T ln K)`. From Auer,
    Cesa-Bianchi, Freund and Schapire, "The nonstochastic multiarmed bandit problem" (2002), and
    Neu, "Explore no more" (2015).

    Args:
        learning_rate: eta: a number, or a function of the round t = 1, 2, ...
        horizon: Tunes a constant `eta = sqrt(2 ln K / (K T))`, with regret `sqrt(2 K T ln K)`.
        exploration: Forced exploration: the probability of a uniform draw.
        implicit_exploration: Exp3-IX: a gamma to add to the estimate's denominator, or True for
            `eta_t / 2`.

    Returns:
        The learner.

    Examples:
        >>> import omdjax as omd
        >>> learner = omd.bandits.exp3(0.1, implicit_exploration=0.5)
        >>> learner.estimate(learner.init(2), 0, 1.0).tolist()
        [1.0, 0.0]
    """
    _check_schedule(learning_rate)
    if not isinstance(implicit_exploration, bool):
        require_within("implicit_exploration", implicit_exploration, 0)
    if exploration is not None:
        require_within("exploration", exploration, 0, 1)
    tuned_to = None if horizon is None else as_horizon(horizon)
    return Exp3(learning_rate, tuned_to, exploration, implicit_exploration)


@pytree
class TsallisInf(ScheduledBandit):
    q: Any
    learning_rate: Any
    reduced_variance: bool

    def default_rate(self, arms: int, t: jax.Array) -> ArrayLike:
        q, arms = jnp.asarray(self.q, t.dtype), max(arms, 2)
        general = (arms ** (1 - 2 * q) - arms**-q) * (1 - t**-q) / ((1 - q) * q)
        return (2 if self.reduced_variance else 1) * jnp.sqrt(jnp.where(q == 0.5, 4, general) / t)

    def optimizer(self, arms: int) -> Optimizer:
        # The paper's regularizer is ours divided by q.
        return self.follow(tsallis(self.q), arms, scale=self.q)

    def weighted(self, state: Any, chances: jax.Array, arm: jax.Array, loss: Any) -> jax.Array:
        if not self.reduced_variance:
            return super().weighted(state, chances, arm, loss)
        threshold = self.rate(len(state.point), state.count + 1) ** 2
        baseline = jnp.where(chances >= jnp.asarray(threshold, chances.dtype), 0.5, 0.0)
        return importance_weighted(chances, arm, loss, baseline=baseline)


def tsallis_inf(
    q: ArrayLike = 0.5, *, reduced_variance: bool = False, learning_rate: Any = None
) -> ArmBandit:
    """Tsallis-INF: optimal for both stochastic and adversarial losses in [0, 1], with no tuning.

    FTRL with the regularizer `-sum(w^q) / (q (1 - q))`. At q = 1/2 it plays
    `w_i = 4 / (eta_t (L_i - x))^2`, with `eta_t = 2 / sqrt(t)` and regret at most
    `4 sqrt(K T) + 1`. Any other q uses
    `eta_t^2 = (K^(1-2q) - K^-q) (1 - t^-q) / ((1 - q) q t)`. From Zimmert and Seldin,
    "Tsallis-INF: an optimal algorithm for stochastic and adversarial bandits" (JMLR 2021).

    Args:
        q: The exponent, with 0 < q < 1.
        reduced_variance: Gives the estimate the baseline 1/2 wherever `w_i >= eta_t^2`, and
            doubles the default rate. The paper analyses this for q = 1/2 only.
        learning_rate: The paper's eta: a number, or a function of the round t = 1, 2, ...

    Returns:
        The learner.

    Examples:
        >>> import omdjax as omd
        >>> learner = omd.bandits.tsallis_inf()
        >>> state = learner.update(learner.init(2), 0, 1.0)
        >>> [round(p, 3) for p in learner.probabilities(state).tolist()]
        [0.159, 0.841]
    """
    proper_fraction("q", q)
    _check_schedule(learning_rate)
    return TsallisInf(q, learning_rate, bool(reduced_variance))


@pytree
class LogBarrierBandit(ArmBandit):
    learning_rate: Any
    horizon: float

    def optimizer(self, arms: int) -> Optimizer:
        rate = self.learning_rate
        if rate is None:
            rate = min(0.5, math.sqrt(arms * math.log(self.horizon) / self.horizon))
        return mirror_descent(rate, log_barrier_regularizer(), simplex())


def log_barrier(learning_rate: Any = None, *, horizon: int | None = None) -> ArmBandit:
    """Mirror descent with the log barrier, whose regret shrinks with the best arm's loss.

    `1 / w_next = 1 / w + eta * estimate + c`. For losses in [0, 1],
    `(1 - eta) * Loss <= BestLoss + K ln(T) / eta + 1`. From Foster, Li, Lykouris, Sridharan and
    Tardos, "Learning in games: robustness of fast convergence" (2016); this bound's constants and
    the default rate are derived here.

    Args:
        learning_rate: eta, in any form that `mirror_descent` takes.
        horizon: Tunes `eta = min(1/2, sqrt(K ln(T) / T))`, if no rate is given.

    Returns:
        The learner.

    Examples:
        >>> import omdjax as omd
        >>> learner = omd.bandits.log_barrier(0.5)
        >>> state = learner.update(learner.init(2), 0, 1.0)
        >>> [round(p, 3) for p in learner.probabilities(state).tolist()]
        [0.382, 0.618]
    """
    return LogBarrierBandit(learning_rate, horizon_or_rate(horizon, learning_rate))
