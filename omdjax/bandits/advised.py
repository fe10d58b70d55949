"""Exp4: a bandit that follows experts, who see a context."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from omdjax.bandits.armed import on_probabilities
from omdjax.bandits.tuning import log_size
from omdjax.domains import simplex
from omdjax.environments.base import Losses, dense
from omdjax.environments.sampling import draw_index, pick
from omdjax.inputs import as_wide
from omdjax.optimizers import Optimizer, ftrl
from omdjax.optimizers.player import Player
from omdjax.records import pytree
from omdjax.regularizers import negative_entropy
from omdjax.simulation import Learner
from omdjax.simulation.faults import BAD_ADVICE
from omdjax.solvers.failure import flag


@pytree
class Exp4(Learner):
    advise: Callable[[Any], Any]
    given_optimizer: Player | None
    context: Any = None

    loss_range = (0.0, 1.0)

    def given(self, context: Any) -> "Exp4":
        return dataclasses.replace(self, context=context)

    def advice(self, dtype: DTypeLike) -> jax.Array:
        if self.context is None:
            raise ValueError(
                "Exp4 needs a context for its advice. Play it against `environments.contextual`,"
                " or in your own loop use `learner.given(context)`."
            )
        return as_wide(self.advise(self.context)).astype(dtype)

    def optimizer(self, dtype: DTypeLike) -> Player:
        experts, arms = self.advice(dtype).shape

        def rate(count: jax.Array) -> jax.Array:  # The first step is for the second round.
            return jnp.sqrt(log_size(experts) / arms / (count.astype(float) + 2))

        return self.given_optimizer or Player.of(ftrl(rate, negative_entropy(), simplex()))

    def init(self, size: int, dtype: DTypeLike = float) -> Any:
        if len(shape := self.advice(dtype).shape) != 2 or shape[1] != size:
            raise ValueError(
                f"`advice` must return probabilities of shape (experts, {size}), not {shape}."
            )
        return self.optimizer(dtype).init_at_minimum(jnp.zeros(shape[0], dtype))

    def probabilities(self, state: Any) -> jax.Array:
        """The distribution of the next arm."""
        return jnp.sum(state.point[:, None] * self.advice(state.point.dtype), axis=0)

    def act(self, state: Any, key: jax.Array) -> tuple[jax.Array, Any]:
        return draw_index(key, self.probabilities(state)), state

    def fault(self, seen: Any) -> jax.Array:
        advice = self.advice(seen.dtype)
        are_chances = (advice >= 0).all() & (jnp.abs(advice.sum(1) - 1) < 1e-2).all()
        return flag(~are_chances, BAD_ADVICE, super().fault(seen))

    def report(self, state: Any, action: jax.Array, loss: jax.Array) -> jax.Array:
        chances = pick(self.advice(dtype := state.point.dtype).T, action)
        return chances * (jnp.asarray(loss, dtype) / pick(self.probabilities(state), action))

    def learn(self, state: Any, report: jax.Array) -> Any:
        return self.optimizer(report.dtype).step(report, state)[1]

    def rivals(self, losses: Losses, action: jax.Array) -> jax.Array:
        return jnp.sum(self.advice((arms := dense(losses)).dtype) * arms[None], axis=1)


def exp4(advice: Callable[[Any], Any], *, optimizer: Optimizer | None = None) -> Learner:
    """Exp4: draws an arm from a mix of the experts' advice, for losses in [0, 1].

    An expert is charged `advice[expert, arm] * loss / p[arm]`. By default the mix is exponential
    weights with `eta_t = sqrt(ln N / (K t))` for N experts and K arms, whose regret to the best
    expert is at most `2 sqrt(K T ln N)`. From Auer, Cesa-Bianchi, Freund and Schapire, "The
    nonstochastic multiarmed bandit problem" (2002); the rate is the usual one for Exp3.

    Args:
        advice: Maps a round's context to each expert's probabilities, `[experts, arms]`.
        optimizer: Another learner of the mix: any of our optimizers on `simplex()`.

    Returns:
        The learner, for `environments.contextual`. In your own loop, `learner.given(context)` has
        `init`, `act` and `update`.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> learner = omd.bandits.exp4(lambda hint: jnp.array([[hint, 1 - hint], [0.5, 0.5]]))
        >>> today = learner.given(1.0)
        >>> print(today.probabilities(today.init(2)))
        [0.75 0.25]
    """
    if not callable(advice):
        raise TypeError(f"`advice` must be a function of the context, not {advice!r}.")
    return Exp4(advice, None if optimizer is None else on_probabilities(optimizer))
