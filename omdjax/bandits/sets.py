"""Semi-bandits: pulling several arms at once, and seeing the loss of each."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from omdjax.compiler.branching import only_if
from omdjax.compiler.reductions import total
from omdjax.domains import Domain
from omdjax.environments.base import Losses, dense
from omdjax.environments.sampling import draw_subset
from omdjax.inputs import holds, known
from omdjax.optimizers import Optimizer
from omdjax.optimizers.player import Player
from omdjax.records import pytree, static
from omdjax.simulation import Learner


@pytree
class Semi(Learner):
    optimizer: Player
    size: int = static()
    loss_range: tuple[float, float] = (0.0, 1.0)

    @property
    def shift_invariant(self) -> bool:
        return True

    def init(self, size: int, dtype: DTypeLike = float) -> Any:
        return self.optimizer.init_at_minimum(jnp.zeros(size, dtype))

    def probabilities(self, state: Any) -> jax.Array:
        """The chance of each arm to be in the next set."""
        return state.point

    def act(self, state: Any, key: jax.Array) -> tuple[jax.Array, Any]:
        chances = state.point
        drawn = draw_subset(key, chances, self.size).astype(chances.dtype)

        def filled(drawn: jax.Array) -> jax.Array:
            """Rounding may lose an arm. The likeliest of the rest takes its place."""
            chosen = jax.lax.top_k(2 * drawn + jax.lax.stop_gradient(chances), self.size)[1]
            return jnp.zeros_like(drawn).at[chosen].set(1)

        return only_if(total(drawn) != self.size, filled, drawn), state

    def sees(self, losses: Losses, action: jax.Array) -> jax.Array:
        unseen = min(max(0.0, self.loss_range[0]), self.loss_range[1])
        return jnp.where(action > 0, dense(losses), unseen)

    def report(self, state: Any, action: jax.Array, loss: jax.Array) -> jax.Array:
        return jnp.where(
            jnp.asarray(action) > 0, jnp.asarray(loss, state.point.dtype) / state.point, 0
        )

    def learn(self, state: Any, report: jax.Array) -> Any:
        return self.optimizer.step(report, state)[1]

    def cost(self, losses: Losses, action: jax.Array) -> jax.Array:
        return total(dense(losses) * action)[0]

    def least_cost(self, losses: jax.Array) -> jax.Array:
        return self.optimizer.domain.linear_minimum(losses)


def semi(optimizer: Optimizer, *, loss_range: tuple[float, float] = (0.0, 1.0)) -> Learner:
    """Plays a set of m arms each round, and sees the loss of each of them.

    Arm i is in the set with the probability `x_i` of the optimizer's point, by systematic sampling,
    and is charged `loss_i / x_i` if it is. For losses in [0, 1], entropy with the rate
    `sqrt(2 m ln(K / m) / (K T))` has regret at most `sqrt(2 m K T ln(K / m))`. From Audibert,
    Bubeck and Lugosi, "Regret in online combinatorial optimization" (2014).

    Args:
        optimizer: An optimizer on `simplex(total=m, cap=1)`.
        loss_range: The losses that `simulate` should accept.

    Returns:
        The learner. Its action is 1 at the arms of the set and 0 elsewhere, and `update` takes a
        loss for each arm, of which it reads those.

    Examples:
        >>> import jax, omdjax as omd
        >>> pairs = omd.mirror_descent(0.1, omd.negative_entropy(), omd.simplex(2, cap=1))
        >>> learner = omd.bandits.semi(pairs)
        >>> print(learner.act(learner.init(5), jax.random.key(0))[0].sum())
        2.0
    """
    player = Player.of(optimizer)
    domain = player.domain
    if not _holds_sets(domain):
        raise ValueError(
            "A semi-bandit needs an optimizer on `simplex(total=m, cap=1)`, for a whole m that is"
            f" not traced, but this one is on {domain!r}."
        )
    lower, upper = loss_range
    return Semi(player, int(domain.mass), (float(lower), float(upper)))


def _holds_sets(domain: Domain) -> bool:
    if not domain.has_multiplier or (size := known(domain.mass)) is None:
        return False
    cap = size if domain.bounds()[1] is None else domain.bounds()[1]
    is_whole = size.ndim == 0 and size == np.round(size)
    return is_whole and holds(cap, lambda cap: np.minimum(cap, size) <= 1)
