"""A sampler and an estimator around an optimizer on the simplex."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from omdjax.bandits.estimators import importance_weighted
from omdjax.bandits.tuning import mixed, uniform
from omdjax.environments.sampling import draw_index
from omdjax.inputs import require_within
from omdjax.optimizers import Optimizer
from omdjax.optimizers.player import Player
from omdjax.records import pytree
from omdjax.simulation import Learner
from omdjax.simulation.sleeping import renormalised

Estimator = Callable[[jax.Array, jax.Array, jax.Array, jax.Array], jax.Array]


class ArmBandit(Learner):
    """Draws an arm from its optimizer's point, and steps along an estimate of the losses.

    A subclass defines `optimizer`. The state is that optimizer's state.
    """

    loss_range = (0.0, 1.0)
    plays_among_available = True

    def optimizer(self, arms: int) -> Any:
        raise NotImplementedError

    def init(self, size: int, dtype: DTypeLike = float) -> Any:
        return self.optimizer(size).init(uniform(size, dtype))

    def probabilities(self, state: Any) -> jax.Array:
        """The distribution of the next arm."""
        return state.point

    def act(self, state: Any, key: jax.Array) -> tuple[jax.Array, Any]:
        return draw_index(key, self.probabilities(state)), state

    def estimate(self, state: Any, arm: jax.Array, loss: jax.Array) -> jax.Array:
        """The loss vector that `update` steps along."""
        return self.weighted(state, self.probabilities(state), arm, loss)

    def weighted(self, state: Any, chances: jax.Array, arm: jax.Array, loss: Any) -> jax.Array:
        """The estimate, if the arm was drawn with these chances."""
        return importance_weighted(chances, arm, loss)

    def report(self, state: Any, action: jax.Array, loss: jax.Array) -> jax.Array:
        return self.estimate(state, action, loss)

    def learn(self, state: Any, report: jax.Array) -> Any:
        return self.optimizer(len(report)).step(report, state)[1]

    def act_among(self, state: Any, key: jax.Array, available: Any) -> tuple[jax.Array, Any]:
        return draw_index(key, self._chances_among(state, available)), state

    def report_among(self, state: Any, action: jax.Array, loss: Any, available: Any) -> Any:
        """The loss that occurred is an unbiased estimate of the learner's own."""
        estimate = self.weighted(state, self._chances_among(state, available), action, loss)
        return jnp.where(available, estimate, loss)

    def _chances_among(self, state: Any, available: jax.Array) -> jax.Array:
        return renormalised(
            self.probabilities(state), available, self.optimizer(len(available)), state
        )


@pytree
class FromOptimizer(ArmBandit):
    player: Player
    estimator: Estimator | None
    exploration: ArrayLike | None
    loss_range: tuple[float, float] = (0.0, 1.0)

    def optimizer(self, arms: int) -> Any:
        return self.player

    def init(self, size: int, dtype: DTypeLike = float) -> Any:
        return self.player.init_at_minimum(jnp.zeros(size, dtype))

    def probabilities(self, state: Any) -> jax.Array:
        return state.point if self.exploration is None else mixed(state.point, self.exploration)

    def weighted(self, state: Any, chances: jax.Array, arm: jax.Array, loss: Any) -> jax.Array:
        if self.estimator is None:
            return super().weighted(state, chances, arm, loss)
        return self.estimator(chances, arm, loss, state.count)


def on_probabilities(optimizer: Optimizer) -> Player:
    player = Player.of(optimizer)
    if not (domain := player.domain).holds_probabilities:
        raise ValueError(
            f"A bandit needs probabilities: give the optimizer `simplex()`, not {domain!r}."
        )
    return player


def from_optimizer(
    optimizer: Optimizer,
    *,
    estimator: Estimator | None = None,
    exploration: ArrayLike | None = None,
    loss_range: tuple[float, float] = (0.0, 1.0),
) -> ArmBandit:
    """A bandit from any of our optimizers on the simplex, and so from any regularizer.

    Each round draws an arm from `p = (1 - exploration) * x + exploration / K`, where x is the
    optimizer's point, and steps along an estimate of the loss vector.

    Args:
        optimizer: An optimizer on `simplex()`. It starts at its regularizer's minimiser.
        estimator: `estimator(p, arm, loss, round)` returns the estimate; rounds count from 0.
            By default `importance_weighted`.
        exploration: The probability of a uniform draw.
        loss_range: The losses that `simulate` should accept.

    Returns:
        The learner.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> own = omd.Regularizer(lambda x: -jnp.sum(jnp.sqrt(x)))
        >>> learner = omd.bandits.from_optimizer(omd.ftrl(0.1, own, omd.simplex()))
        >>> state = learner.update(learner.init(2), 0, 1.0)
        >>> int(learner.probabilities(state).argmax())
        1
    """
    player = on_probabilities(optimizer)
    if exploration is not None:
        require_within("exploration", exploration, 0, 1)
    lower, upper = loss_range
    return FromOptimizer(player, estimator, exploration, (float(lower), float(upper)))
