"""Sleeping experts: a learner in a round where only some of them are available."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

from omdjax.compiler.branching import only_if
from omdjax.compiler.reductions import total
from omdjax.environments.base import Losses, dense
from omdjax.records import pytree
from omdjax.simulation.learner import Learner, redefines
from omdjax.solvers import floats


@pytree
class Among(Learner):
    """An expert that sleeps is charged the learner's own loss, and so adds no regret."""

    inner: Learner
    available: jax.Array

    def begin(self, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        if redefines(self.inner, "update") or not self.inner.plays_among_available:
            raise ValueError(
                f"{type(self.inner).__name__} cannot play sleeping experts. They need an optimizer"
                " on `simplex()`, or a bandit such as `exp3`, `tsallis_inf`, `from_optimizer` or"
                " `ucb`, whose weights can be shared out among those available."
            )
        return self.inner.begin(shape, dtype)

    def act(self, state: Any, key: jax.Array) -> tuple[jax.Array, Any]:
        return self.inner.act_among(state, key, self.available)

    def sees(self, losses: Losses, action: jax.Array) -> jax.Array:
        return self.inner.sees(losses, action)

    def fault(self, seen: Any) -> jax.Array:
        return self.inner.fault(seen)

    def report(self, state: Any, action: jax.Array, loss: jax.Array) -> Any:
        return self.inner.report_among(state, action, loss, self.available)

    def learn(self, state: Any, report: Any) -> Any:
        return self.inner.learn(state, report)

    def cost(self, losses: Losses, action: jax.Array) -> jax.Array:
        return self.inner.cost(losses, action)

    def rivals(self, losses: Losses, action: jax.Array) -> jax.Array:
        return jnp.where(self.available, dense(losses), self.cost(losses, action))

    def least_cost(self, losses: jax.Array) -> jax.Array:
        return self.inner.least_cost(losses)


def renormalised(weights: jax.Array, available: jax.Array, optimizer: Any, state: Any) -> jax.Array:
    """The available weights, scaled to a sum of 1; if none is available, all of them.

    If they are all 0 or have underflowed, the optimizer tells how it would share them out.
    """
    available |= ~available.any()
    kept = jnp.where(available, weights, 0.0)
    is_lost = lax.stop_gradient(total(kept)) < floats.tiny(kept) ** 0.8

    def without_the_others(even: jax.Array) -> jax.Array:
        banned = jnp.where(available, 0 * even, jnp.inf)
        point = optimizer.step(banned, lax.stop_gradient(state))[0]
        return jnp.where(jnp.isfinite(total(point)), point, even)

    shares = available.astype(weights.dtype)
    if optimizer is not None:
        shares = lax.stop_gradient(only_if(is_lost, without_the_others, shares))
    kept = jnp.where(is_lost, jnp.where(available, shares, 0.0), kept)
    return kept / total(kept)
