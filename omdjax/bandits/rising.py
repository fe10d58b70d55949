"""Log-barrier learners with a rate for each arm that may rise: BROAD-OMD and CORRAL."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from omdjax.bandits.armed import ArmBandit
from omdjax.bandits.estimators import importance_weighted
from omdjax.bandits.tuning import as_horizon, check_rate, mixed, uniform
from omdjax.domains import simplex
from omdjax.environments.sampling import draw_index
from omdjax.optimizers import Optimizer, mirror_descent
from omdjax.records import pytree
from omdjax.regularizers import log_barrier
from omdjax.simulation.learner import Learner, redefines


class RisingRates(NamedTuple):
    """An arm's rate grows by `exp(1 / ln T)` whenever its probability has halved again."""

    rates: jax.Array
    thresholds: jax.Array  # on the inverse probabilities

    @classmethod
    def first(cls, rate: ArrayLike, size: int, dtype: DTypeLike) -> "RisingRates":
        return cls(jnp.full(size, rate, dtype), jnp.full(size, 2 * size, dtype))

    def after(self, probabilities: jax.Array, horizon: float) -> "RisingRates":
        crossed = 1 / probabilities > self.thresholds
        return RisingRates(
            jnp.where(crossed, self.rates * math.exp(1 / math.log(horizon)), self.rates),
            jnp.where(crossed, 2 / probabilities, self.thresholds),
        )

    def optimizer(self) -> Optimizer:
        return mirror_descent(self.rates, log_barrier(), simplex())


class BroadState(NamedTuple):
    point: jax.Array  # the step from the anchor along the prediction
    anchor: Any  # the optimizer's state
    prediction: jax.Array  # each arm's last loss
    schedule: RisingRates


@pytree
class Broad(ArmBandit):
    learning_rate: ArrayLike | None
    horizon: float
    correction: bool
    increasing: bool

    loss_range = (-1.0, 1.0)

    def init(self, size: int, dtype: DTypeLike = float) -> BroadState:
        rate = self.learning_rate
        if rate is None:
            largest = 1 / 810 if self.increasing else 1 / 162
            rate = min(largest, math.sqrt(size * math.log(self.horizon) / (3 * self.horizon)))
        start, schedule = uniform(size, dtype), RisingRates.first(rate, size, dtype)
        return BroadState(start, schedule.optimizer().init(start), jnp.zeros_like(start), schedule)

    def probabilities(self, state: BroadState) -> jax.Array:
        return mixed(state.point, 1 / self.horizon) if self.increasing else state.point

    def estimate(self, state: BroadState, arm: jax.Array, loss: jax.Array) -> jax.Array:
        return importance_weighted(self.probabilities(state), arm, loss, baseline=state.prediction)

    def update(self, state: BroadState, action: jax.Array, loss: jax.Array) -> BroadState:
        schedule, estimate = state.schedule, self.estimate(state, action, loss)
        if self.correction:
            estimate += 6 * schedule.rates * state.point * (estimate - state.prediction) ** 2
        _, anchor = schedule.optimizer().step(estimate, state.anchor)
        if self.increasing:
            schedule = schedule.after(self.probabilities(state), self.horizon)
        prediction = state.prediction.at[action].set(jnp.asarray(loss, estimate.dtype))
        point, _ = schedule.optimizer().step(prediction, anchor)
        return BroadState(point, anchor, prediction, schedule)


def broad_omd(
    learning_rate: ArrayLike | None = None,
    *,
    horizon: int,
    correction: bool = True,
    increasing: bool = False,
) -> ArmBandit:
    """BROAD-OMD: an optimistic log-barrier bandit for losses in [-1, 1] that change slowly.

    It plays w, the step from an anchor along a prediction m: each arm's last observed loss. The
    estimate is `m_i + 1{i = I} (l_i - m_i) / w_i`, and the anchor steps along the estimate plus
    `a_i = 6 eta_i w_i (estimate_i - m_i)^2`. With a = 0, regret is at most
    `K ln(T) / eta + 3 eta sum (l_I - m_I)^2 + O(1)`. From Wei and Luo, "More adaptive algorithms
    for adversarial bandits" (2018).

    Args:
        learning_rate: eta. The default is the largest that the paper allows, 1/162, unless
            `sqrt(K ln(T) / (3 T))` is smaller; that tuning is derived from the bound.
        horizon: The number of rounds T that it is tuned to.
        correction: Whether to add the term a.
        increasing: Whether the rates rise as in `corral`, with 1/T of the draws uniform. The
            default rate then starts at 1/810, because it can grow fivefold.

    Returns:
        The learner.

    Examples:
        >>> import omdjax as omd
        >>> learner = omd.bandits.broad_omd(horizon=1000)
        >>> learner.update(learner.init(2), 1, 0.5).prediction.tolist()
        [0.0, 0.5]
    """
    check_rate(learning_rate, constant=True)
    return Broad(learning_rate, as_horizon(horizon), bool(correction), bool(increasing))


class CorralState(NamedTuple):
    master: Any  # the optimizer's state
    schedule: RisingRates
    bases: tuple[Any, ...]
    proposals: jax.Array  # each base's arm in this round
    chosen: jax.Array  # the base that was followed


@pytree
class Corral(Learner):
    bases: tuple[Learner, ...]
    learning_rate: ArrayLike | None
    horizon: float

    @property
    def loss_range(self) -> tuple[float, float]:  # type: ignore[override]
        lowers, uppers = zip((-1.0, 1.0), *(base.loss_range for base in self.bases), strict=True)
        return max(lowers), min(uppers)

    def check_losses(self, extremes: np.ndarray) -> None:
        for base in self.bases:
            base.check_losses(extremes)
        super().check_losses(extremes)

    def init(self, size: int, dtype: DTypeLike = float) -> CorralState:
        count, rate = len(self.bases), self.learning_rate
        rate = math.sqrt(count / self.horizon) if rate is None else rate
        schedule = RisingRates.first(rate, count, dtype)
        master = schedule.optimizer().init(uniform(count, dtype))
        bases = tuple(base.init(size, dtype) for base in self.bases)
        return CorralState(master, schedule, bases, jnp.zeros(count, jnp.int32), jnp.int32(0))

    def base_probabilities(self, state: CorralState) -> jax.Array:
        """The distribution of the base to follow next."""
        return mixed(state.master.point, 1 / self.horizon)

    def act(self, state: CorralState, key: jax.Array) -> tuple[jax.Array, CorralState]:
        own_key, *keys = jax.random.split(key, len(self.bases) + 1)
        moves = [base.act(*own) for base, *own in zip(self.bases, state.bases, keys, strict=True)]
        proposals = jnp.stack([jnp.asarray(arm, jnp.int32) for arm, _ in moves])
        chosen = draw_index(own_key, self.base_probabilities(state))
        bases = tuple(base_state for _, base_state in moves)
        return proposals[chosen], state._replace(bases=bases, proposals=proposals, chosen=chosen)

    def estimate(self, state: CorralState, loss: jax.Array) -> jax.Array:
        """The loss of each base's proposal: zero for those that were not followed."""
        return importance_weighted(self.base_probabilities(state), state.chosen, loss)

    def update(self, state: CorralState, action: jax.Array, loss: jax.Array) -> CorralState:
        estimate = self.estimate(state, loss)
        rounds = zip(self.bases, state.bases, state.proposals, estimate, strict=True)
        state = state._replace(
            master=state.schedule.optimizer().step(estimate, state.master)[1],
            bases=tuple(base.update(*own) for base, *own in rounds),
        )
        return state._replace(
            schedule=state.schedule.after(self.base_probabilities(state), self.horizon)
        )


def _sees_its_arm_alone(base: Any) -> bool:
    hooks = "sees", "feedback", "cost"
    return isinstance(base, Learner) and not any(redefines(base, hook) for hook in hooks)


def corral(
    bases: Sequence[Learner], learning_rate: ArrayLike | None = None, *, horizon: int
) -> Corral:
    """CORRAL: runs several bandits together, and does nearly as well as the best of them.

    It follows base i with probability `pbar_i = (1 - 1/T) p_i + 1 / (T M)`, and passes each base
    the importance-weighted loss of its proposal. Then
    `1 / p_next_i = 1 / p_i + eta_i (estimate_i - c)`. Whenever `1 / pbar_i` passes its threshold,
    the threshold becomes `2 / pbar_i` and eta_i grows by `exp(1 / ln T)`. From Agarwal, Luo,
    Neyshabur and Schapire, "Corralling a band of bandit algorithms" (2017).

    Args:
        bases: The M learners, each of which pulls arms. The guarantee needs them to be stable:
            fed losses that are weighted by up to rho, a base's regret may grow only as `rho^a`
            with a <= 1. The paper restarts a base with a retuned rate when its threshold rises.
            That is left to the base, so give it a rate that suits such losses.
        learning_rate: The first eta; by default `sqrt(M / T)`.
        horizon: The number of rounds T that it is tuned to.

    Returns:
        The learner.

    Examples:
        >>> import omdjax as omd
        >>> bases = [omd.bandits.exp3(), omd.bandits.tsallis_inf()]
        >>> learner = omd.bandits.corral(bases, horizon=1000)
        >>> [round(p, 3) for p in learner.base_probabilities(learner.init(5)).tolist()]
        [0.5, 0.5]
    """
    bases = tuple(bases)
    if not bases or not all(map(_sees_its_arm_alone, bases)):
        raise ValueError(
            "`bases` must be one or more bandits that pull arms and see only that arm's loss, such"
            " as `exp3()`."
        )
    check_rate(learning_rate, constant=True)
    return Corral(bases, learning_rate, as_horizon(horizon))
