"""ML-Poly, which mixes an ensemble by default: regret matching with a rate for each member.

A member whose rate is far too high has wild losses. Under Hedge those would set the pace for all.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from omdjax.records import Record, static
from omdjax.solvers.floats import divide_or_zero


class MixerState(NamedTuple):
    point: jax.Array  # the weights
    regrets: jax.Array
    sizes: jax.Array  # the root of each regret's summed squares


class Mixer(Record):
    """Weights are proportional to `max(regrets, 0) / sizes**2`."""

    is_optimistic: bool = static()

    def init(self, weights: jax.Array) -> MixerState:
        return MixerState(weights, jnp.zeros_like(weights), jnp.zeros_like(weights))

    def step(
        self, losses: jax.Array, state: MixerState, hint: jax.Array
    ) -> tuple[jax.Array, MixerState]:
        def regret(losses: jax.Array) -> jax.Array:
            return jnp.sum(state.point * losses) - losses

        regrets, sizes = state.regrets + regret(losses), jnp.hypot(state.sizes, regret(losses))
        expected = regrets + regret(hint) if self.is_optimistic else regrets
        shares = divide_or_zero(divide_or_zero(jnp.maximum(expected, 0.0), sizes), sizes)
        weights = jnp.where(shares.sum() > 0, divide_or_zero(shares, shares.sum()), state.point)
        after = MixerState(weights, regrets, sizes)
        is_sound = jnp.isfinite(weights + sizes).all()
        kept = jax.tree.map(lambda new, old: jnp.where(is_sound, new, old), after, state)
        return jnp.where(is_sound, weights, jnp.nan), kept
