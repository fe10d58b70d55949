"""What a simulation asks of a learner."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from omdjax.environments.base import Environment, Losses, dense
from omdjax.environments.sampling import pick
from omdjax.simulation.faults import NOT_FINITE, OUT_OF_RANGE
from omdjax.solvers.failure import flag

# Data that was normalised in floating point overshoots its bound by this much at most.
ROUNDING = 1e-5


class Learner:
    """A bandit learner, described for one run. `simulate` maps it over the runs.

    Drive one from your own loop with `init`, `act` and `update`, which are pure functions. To
    write one that pulls arms, subclass this and define those three. Define `sees` for other
    feedback, and `cost` and `least_cost` for other actions. To take a delay, define `report` and
    `learn` in the place of `update`.

    Attributes:
        loss_range: The bounds that it assumes on each observed loss.
        differentiable: Whether its actions are smooth in its settings. A random draw is not.

    Examples:
        >>> import jax, omdjax as omd
        >>> learner = omd.bandits.exp3()
        >>> state = learner.init(3)
        >>> arm, state = learner.act(state, jax.random.key(0))
        >>> state = learner.update(state, arm, 1.0)
        >>> bool(learner.probabilities(state)[arm] < 1 / 3)
        True
    """

    loss_range = (-math.inf, math.inf)
    loss_ndim = 1
    differentiable = False
    plays_among_available = False

    @property
    def shift_invariant(self) -> bool:
        """Whether adding one number to all losses leaves the regret as it is."""
        return not (redefines(self, "cost") or redefines(self, "least_cost"))

    @property
    def ignores_offset(self) -> bool:
        # Whether such a number leaves its actions as they are too.
        return False

    def init(self, size: int, dtype: DTypeLike = float) -> Any:
        """The state before the first round, for `size` arms or dimensions."""
        raise NotImplementedError(f"{type(self).__name__} must define `init`.")

    def act(self, state: Any, key: jax.Array) -> tuple[jax.Array, Any]:
        """Draws the round's action. Returns it with the state to pass to `update`."""
        raise NotImplementedError(f"{type(self).__name__} must define `act`.")

    def update(self, state: Any, action: jax.Array, loss: jax.Array) -> Any:
        """The state after `action` has cost `loss`."""
        return self.learn(state, self.report(state, action, loss))

    def report(self, state: Any, action: jax.Array, loss: jax.Array) -> Any:
        """The first half of `update`: what the round tells, given the state that drew `action`."""
        raise NotImplementedError(f"{type(self).__name__} must define `update`.")

    def learn(self, state: Any, report: Any) -> Any:
        """The second half: the state after a report, or after a sum of some that were delayed."""
        raise NotImplementedError(f"{type(self).__name__} must define `learn` beside `report`.")

    def given(self, context: Any) -> "Learner":
        """The learner for a round with this context. By default it is ignored."""
        return self

    def act_among(self, state: Any, key: jax.Array, available: Any) -> tuple[jax.Array, Any]:
        # `act`, if `plays_among_available`.
        raise NotImplementedError

    def report_among(self, state: Any, action: jax.Array, loss: Any, available: Any) -> Any:
        raise NotImplementedError

    def begin(self, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        """The first state against losses of this shape. Raises if it cannot play them."""
        is_real = jnp.issubdtype(dtype, jnp.floating)
        if shape != shape[:1] * self.loss_ndim or not shape or not is_real:
            kind = "vectors" if self.loss_ndim == 1 else "square matrices"
            raise ValueError(
                f"{type(self).__name__} cannot play this environment: it needs losses that are "
                f"real {kind}, and these are {np.dtype(dtype)} with shape {shape}."
            )
        return self.init(shape[0], dtype)

    def check_losses(self, extremes: np.ndarray) -> None:
        """Raises if a stack of losses breaks the learner's assumptions."""
        lower, upper = self.loss_range
        if extremes.min() < lower - ROUNDING or extremes.max() > upper + ROUNDING:
            raise ValueError(
                f"The learner assumes losses in the range [{lower:g}, {upper:g}], but the "
                f"environment's go from {extremes.min():g} to {extremes.max():g}. "
                "Rescale or clip them."
            )

    def feedback(
        self,
        environment: Environment,
        key: jax.Array,
        round: jax.Array,
        memory: Any,
        action: jax.Array,
    ) -> jax.Array:
        """Draws only what the learner gets to see of a round's losses."""
        if redefines(self, "sees") or redefines(self, "cost"):
            return self.sees(environment.losses(key, round, memory), action)
        return environment.pull(key, round, memory, action)

    def fault(self, seen: Any) -> jax.Array:
        # A failure code, unless what it has seen is finite and in its range.
        lower, upper = self.loss_range
        code = jnp.int32(0)
        for part in map(jnp.asarray, jax.tree.leaves(seen)):
            if jnp.issubdtype(part.dtype, jnp.floating):
                outside = (part < lower - ROUNDING) | (part > upper + ROUNDING)
                code = flag(outside.any(), OUT_OF_RANGE, code)
                code = flag(~jnp.isfinite(part).all(), NOT_FINITE, code)
        return code

    def sees(self, losses: Losses, action: jax.Array) -> jax.Array:
        """What `update` receives of the round's losses."""
        return self.cost(losses, action)

    def cost(self, losses: Losses, action: jax.Array) -> jax.Array:
        """What the action loses. It must be linear in the losses; an arm may add a fee."""
        return pick(dense(losses), action)

    def rivals(self, losses: Losses, action: jax.Array) -> jax.Array:
        # What each expert loses, if regret is to experts that are not the losses' own entries.
        raise NotImplementedError

    def least_cost(self, losses: jax.Array) -> jax.Array:
        """What the best fixed action loses."""
        return jnp.min(losses)

    def failure(self, state: Any) -> jax.Array:
        """The worst failure code of the optimizers inside the state, or 0."""
        codes = [
            jnp.max(leaf).astype(jnp.int32)
            for path, leaf in jax.tree.leaves_with_path(state)
            if jax.tree_util.GetAttrKey("failure") in path
        ]
        return jnp.max(jnp.stack([jnp.int32(0), *codes]))


def redefines(learner: Learner, method: str) -> bool:
    """Whether a subclass or the instance has its own version of one of `Learner`'s methods."""
    return getattr(getattr(learner, method), "__func__", None) is not getattr(Learner, method)
