"""Bandits with the soft-exploration regularizer: sparse losses and small variation."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from omdjax.bandits.armed import ArmBandit
from omdjax.bandits.estimators import importance_weighted
from omdjax.bandits.tuning import as_horizon, check_rate, log_size
from omdjax.domains import simplex
from omdjax.environments.sampling import draw_index
from omdjax.inputs import require_within
from omdjax.optimizers import Optimizer, ftrl
from omdjax.records import pytree
from omdjax.regularizers import soft_exploration as soft_exploration_regularizer


@pytree
class SoftExploration(ArmBandit):
    learning_rate: Any
    budget: Any  # bounds the sum of the squared losses, or of their squared deviations

    loss_range = (-1.0, 1.0)

    def optimizer(self, arms: int) -> Optimizer:
        rate = self.learning_rate
        if rate is None:
            tuned = jnp.sqrt(log_size(arms) / jnp.asarray(self.budget, float)) / 5
            rate = jnp.minimum(tuned, 1 / (15 * arms))
        return ftrl(rate, soft_exploration_regularizer(2 * rate).held_constant(), simplex())


def soft_exploration(
    learning_rate: ArrayLike | None = None,
    *,
    horizon: int | None = None,
    sparsity: ArrayLike | None = None,
    squared_norms: ArrayLike | None = None,
) -> ArmBandit:
    """A bandit for sparse losses in [-1, 1], whose regret hardly grows with the number of arms.

    FTRL with `sum x ln x - 2 eta sum ln x` and importance-weighted estimates. Given
    `S >= sum_t norm_2(l_t)^2`, the rate `eta = min(sqrt(ln(K) / S) / 5, 1 / (15 K))` has regret at
    most `10 sqrt(S ln K) + 20 K ln T`. From Bubeck, Cohen and Li, "Sparsity, variance and
    curvature in multi-armed bandits" (2018).

    Args:
        learning_rate: eta, in place of the tuned one.
        horizon: The number of rounds T that it is tuned to.
        sparsity: The most non-zero losses in a round, so that `S = sparsity * T`. By default 1.
        squared_norms: S itself, in place of `horizon` and `sparsity`.

    Returns:
        The learner.

    Examples:
        >>> import omdjax as omd
        >>> learner = omd.bandits.soft_exploration(horizon=1000, sparsity=2)
        >>> int(learner.probabilities(learner.update(learner.init(4), 3, -1.0)).argmax())
        3
    """
    check_rate(learning_rate, constant=True)
    if squared_norms is None and horizon is not None:
        squared_norms = (1 if sparsity is None else sparsity) * as_horizon(horizon)
    if squared_norms is not None:
        require_within("squared_norms or sparsity", squared_norms, 0)
    elif learning_rate is None:
        raise ValueError("Pass `horizon=` and `sparsity=`, `squared_norms=`, or a `learning_rate`.")
    return SoftExploration(learning_rate, squared_norms)


class VariationState(NamedTuple):
    leader: Any  # the optimizer's state
    reservoir: jax.Array  # [samples, arms]: a uniform sample of each arm's past losses
    slot: jax.Array  # where in the reservoir this round's loss goes; past its end for nowhere


@pytree
class SmallVariation(SoftExploration):
    samples: int

    def init(self, size: int, dtype: DTypeLike = float) -> VariationState:
        reservoir = jnp.zeros((self.samples, size), dtype)
        return VariationState(super().init(size, dtype), reservoir, jnp.int32(0))

    def probabilities(self, state: VariationState) -> jax.Array:
        """The distribution of the next arm, unless the round is spent on the reservoir."""
        return state.leader.point

    def act(self, state: VariationState, key: jax.Array) -> tuple[jax.Array, VariationState]:
        slot_key, arm_key = jax.random.split(key)
        played, slots = state.leader.count, state.reservoir.size
        drawn = jax.random.randint(slot_key, (), 0, played + 1, jnp.int32)
        slot = jnp.where(played < slots, played, drawn)
        own_arm = draw_index(arm_key, self.probabilities(state))
        arm = jnp.where(slot < slots, slot % state.reservoir.shape[1], own_arm)
        return arm, state._replace(slot=slot)

    def estimate(self, state: VariationState, arm: jax.Array, loss: jax.Array) -> jax.Array:
        means = state.reservoir.mean(axis=0)
        estimate = importance_weighted(self.probabilities(state), arm, loss, baseline=means)
        return jnp.where(state.slot < state.reservoir.size, 0, estimate)

    def update(self, state: VariationState, action: jax.Array, loss: jax.Array) -> VariationState:
        estimate = self.estimate(state, action, loss)
        _, leader = self.optimizer(len(estimate)).step(estimate, state.leader)
        place = state.reservoir.at[state.slot // len(estimate), action]
        reservoir = place.set(jnp.asarray(loss, estimate.dtype), mode="drop")
        return VariationState(leader, reservoir, state.slot)


def small_variation(
    learning_rate: ArrayLike | None = None, *, horizon: int, variation: ArrayLike | None = None
) -> ArmBandit:
    """The soft-exploration bandit for losses in [-1, 1] that stay near their mean.

    With probability `min(1, K ceil(ln T) / t)` round t pulls a uniform arm, to keep a reservoir
    sample with mean m. Otherwise it is `soft_exploration` with the estimate
    `m_i + 1{i = I} (l_i - m_i) / x_i`. Regret is `O(sqrt(Q ln K) + K ln(T)^2)`. From Bubeck, Cohen
    and Li, "Sparsity, variance and curvature in multi-armed bandits" (2018).

    Args:
        learning_rate: eta, in place of `min(sqrt(ln(K) / Q) / 5, 1 / (15 K))`.
        horizon: The number of rounds T that it is tuned to.
        variation: Q, a bound on `sum_t norm_2(l_t - mean)^2`. By default T.

    Returns:
        The learner.

    Examples:
        >>> import jax, omdjax as omd
        >>> learner = omd.bandits.small_variation(horizon=7, variation=1.0)
        >>> arm, state = learner.act(learner.init(2), jax.random.key(0))
        >>> learner.update(state, arm, 0.5).reservoir.tolist()
        [[0.5, 0.0], [0.0, 0.0]]
    """
    check_rate(learning_rate, constant=True)
    rounds = as_horizon(horizon)
    variation = rounds if variation is None else variation
    require_within("variation", variation, 0)
    return SmallVariation(learning_rate, variation, math.ceil(math.log(rounds)))
