"""Regret matching: Euclidean mirror descent on the orthant, normalised."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.domains import box, simplex
from omdjax.inputs import as_wide, holds, naming
from omdjax.optimizers.arguments import as_gradient
from omdjax.optimizers.descent import check_switches, ftrl, mirror_descent
from omdjax.optimizers.optimizer import Optimizer
from omdjax.optimizers.state import MirrorState, leaf_name
from omdjax.optimizers.transformation import Stepwise, Transformation, as_parameters
from omdjax.records import static
from omdjax.regularizers import euclidean
from omdjax.solvers import floats
from omdjax.solvers.groups import WHOLE, Groups


class MatchingState(NamedTuple):
    """Checkpoints hold these fields.

    Attributes:
        point: The probabilities to play.
        regrets: The state of the optimizer on the orthant, whose `point` they are proportional to.
    """

    point: Any
    regrets: MirrorState


class Matching(Stepwise):
    on_orthant: Optimizer
    is_plus: bool = static()
    trust: Any = 1.0  # the part of the last regrets that optimism expects again
    groups: Groups = WHOLE

    domain = simplex()

    def in_segments(self, groups: Groups) -> "Matching":
        return dataclasses.replace(self, groups=groups)

    def init(self, params: Any) -> MatchingState:
        params = as_parameters(params)
        for path, x in jax.tree.leaves_with_path(params):
            if not x.ndim or holds(x, lambda x: not np.all(x >= 0)):
                raise ValueError(f"{leaf_name(path)} must hold probabilities on its last axis.")
        zeros = jax.tree.map(lambda x: as_wide(jnp.zeros_like(x)), params)
        return MatchingState(self._as_probabilities(params), self.on_orthant.init(zeros))

    def step(self, grads: Any, state: MatchingState, params: Any = None, **extra: Any) -> Any:
        played = state.point if params is None else self._as_probabilities(params)
        excess = jax.tree.map_with_path(self._excess, played, grads)
        hint = extra.get("hint")
        hint = excess if hint is None else jax.tree.map_with_path(self._excess, played, hint)
        hint = jax.tree.map(lambda part: self.trust * part, hint)
        shown, regrets = self.on_orthant.step(excess, state.regrets, hint=hint)
        shown = jax.tree.map(self._normalised, shown, played)  # With no regret yet, it plays on.
        point = jax.tree.map(lambda new, old: jnp.where(jnp.isnan(new), old, new), shown, played)
        return shown, MatchingState(point, regrets)

    def _as_probabilities(self, params: Any) -> Any:
        def scaled(x: jax.Array) -> jax.Array:
            wide = as_wide(x)
            even = 1 / floats.lift(self.groups.size(wide), wide)
            return self._normalised(wide, even).astype(x.dtype)

        return jax.tree.map(scaled, as_parameters(params))

    def _excess(self, path: Any, played: jax.Array, loss: Any) -> jax.Array:
        """Each action's loss over that of the mixture. Equal losses give exact zeros."""
        with naming(leaf_name(path)):
            loss = as_gradient("The gradient", loss, played, self.domain)
        played = as_wide(played)
        loss = jnp.asarray(loss, played.dtype)
        loss -= self.groups.least(loss)
        return loss - self.groups.total(played * loss)

    def _normalised(self, weights: jax.Array, otherwise: jax.Array) -> jax.Array:
        total = self.groups.total(weights)
        shares = floats.divide_or_zero(weights, total).astype(otherwise.dtype)
        return jnp.where(floats.is_zero(total), otherwise, shares)


class RegretMatching(Transformation):
    algorithm: Matching

    ignores_offset, is_smooth = True, False


def regret_matching(plus: bool = True, optimistic: bool = False) -> RegretMatching:
    """Plays each action in proportion to its regret. It has no rate, and ignores the losses' scale.

    The regrets follow Euclidean mirror descent on the orthant, or without `plus` FTRL. Each leaf
    holds probabilities on its last axis.

    Args:
        plus: Whether a regret that falls below zero is reset to zero.
        optimistic: Plays as if the last regrets came again, or those of `hint=`.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> optimizer = omd.regret_matching()
        >>> state = optimizer.init(jnp.full(4, 0.25))
        >>> print(optimizer.step(jnp.array([0.0, 2.0, 5.0, 5.0]), state)[0])
        [0.75 0.25 0.   0.  ]

    References:
        Farina, Kroer and Sandholm, Faster game solving via predictive Blackwell approachability,
        2021.
    """
    check_switches(plus=plus)
    method: Any = mirror_descent if plus else ftrl
    on_orthant = method(1.0, euclidean(), box(0, np.inf), optimistic=optimistic)
    return RegretMatching(Matching(on_orthant, plus))
