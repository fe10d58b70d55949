"""The linear bandit on the l_p ball."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from omdjax.bandits.tuning import check_rate, horizon_or_rate
from omdjax.compiler.threefry import draw_uniform
from omdjax.environments.arms import vector_norm
from omdjax.environments.base import Losses, dense
from omdjax.inputs import dual_exponent, known, require_within
from omdjax.optimizers import Optimizer, ftrl
from omdjax.records import pytree
from omdjax.regularizers import lp_barrier
from omdjax.simulation.learner import ROUNDING, Learner


class BallState(NamedTuple):
    leader: Any  # the optimizer's state
    explores: jax.Array  # whether this round's action is a signed basis vector


@pytree
class LpBall(Learner):
    p: Any
    learning_rate: Any
    horizon: float
    exploration: Any

    loss_range = (-1.0, 1.0)

    def rate(self, size: int) -> Any:
        if self.learning_rate is None:
            return math.sqrt(math.log(self.horizon) / (size * self.horizon)) / 2
        return self.learning_rate

    def optimizer(self, size: int) -> Optimizer:
        return ftrl(self.rate(size), lp_barrier(self.p).held_constant())

    def init(self, size: int, dtype: DTypeLike = float) -> BallState:
        return BallState(self.optimizer(size).init(jnp.zeros(size, dtype)), jnp.bool(False))

    def exploration_probability(self, state: BallState) -> jax.Array:
        point = state.leader.point
        least = (
            2 * len(point) * self.rate(len(point)) if self.exploration is None else self.exploration
        )
        return jnp.minimum(jnp.maximum(1 - vector_norm(point, self.p), least), 1)

    def act(self, state: BallState, key: jax.Array) -> tuple[jax.Array, BallState]:
        point = state.leader.point
        coin_key, axis_key = jax.random.split(key)
        explores = draw_uniform(coin_key, point.dtype) < self.exploration_probability(state)
        axis, side = divmod(jax.random.randint(axis_key, (), 0, 2 * len(point)), 2)
        probe = jnp.where(jnp.arange(len(point)) == axis, 1 - 2 * side, 0).astype(point.dtype)
        direction = point / jnp.where(explores, 1, vector_norm(point, self.p))
        return jnp.where(explores, probe, direction), state._replace(explores=explores)

    def estimate(self, state: BallState, action: jax.Array, loss: jax.Array) -> jax.Array:
        """The loss vector that `update` steps along."""
        scale = len(action) * jnp.asarray(loss, action.dtype) / self.exploration_probability(state)
        return jnp.where(state.explores, scale, 0) * action

    def report(self, state: BallState, action: jax.Array, loss: jax.Array) -> jax.Array:
        return self.estimate(state, action, loss)

    def learn(self, state: BallState, report: jax.Array) -> BallState:
        return state._replace(leader=self.optimizer(len(report)).step(report, state.leader)[1])

    def cost(self, losses: Losses, action: jax.Array) -> jax.Array:
        return jnp.sum(dense(losses) * action)

    def least_cost(self, losses: jax.Array) -> jax.Array:
        return -vector_norm(losses, dual_exponent(self.p))

    def check_losses(self, extremes: np.ndarray) -> None:
        super().check_losses(extremes)
        if (p := known(self.p)) is not None:
            q = dual_exponent(float(p))
            if (largest := np.linalg.norm(extremes, q, axis=1).max()) > 1 + ROUNDING:
                raise ValueError(
                    f"The learner assumes losses in the range of the unit l_{q:g} ball, but the "
                    f"environment's reach a norm of {largest:g}. Divide them by that."
                )


def lp_ball(
    p: ArrayLike,
    learning_rate: ArrayLike | None = None,
    *,
    horizon: int | None = None,
    exploration: ArrayLike | None = None,
) -> LpBall:
    """The linear bandit on the unit l_p ball in n dimensions, for losses with `norm_q(l) <= 1`.

    FTRL with `lp_barrier(p)` keeps a point x. With probability `rho = max(1 - norm_p(x), gamma)`
    it plays a signed basis vector a, and estimates `n <l, a> a / rho`. Otherwise it plays
    `x / norm_p(x)` and estimates 0. From Bubeck, Cohen and Li, "Sparsity, variance and curvature
    in multi-armed bandits" (2018), whose bound is `2^(6/(p-1)) sqrt(n T ln T)`. The default
    parameters are derived here, and are not the paper's.

    Args:
        p: The ball's exponent, with 1 < p <= 2; `1/p + 1/q = 1`.
        learning_rate: eta.
        horizon: Tunes `eta = sqrt(ln(T) / (n T)) / 2`, if no rate is given.
        exploration: gamma; by default `2 n eta`.

    Returns:
        The learner. Its actions are vectors.

    Examples:
        >>> import jax, omdjax as omd
        >>> learner = omd.bandits.lp_ball(1.5, horizon=1000)
        >>> action, state = learner.act(learner.init(3), jax.random.key(0))
        >>> sorted(abs(action).tolist())
        [0.0, 0.0, 1.0]
    """
    dual_exponent(p)  # checks p
    check_rate(learning_rate, constant=True)
    if exploration is not None:
        require_within("exploration", exploration, 0, 1)
    return LpBall(p, learning_rate, horizon_or_rate(horizon, learning_rate), exploration)
