"""From a learner's actions to its regret."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from omdjax.compiler import reductions
from omdjax.environments.base import Losses, dense
from omdjax.environments.sampling import pick
from omdjax.records import pytree
from omdjax.simulation.faults import NO_SUCH_ARM, NOT_FINITE, NOT_LINEAR
from omdjax.simulation.learner import Learner, redefines
from omdjax.solvers.compensated import Sum
from omdjax.solvers.failure import flag
from omdjax.solvers.perturbation import diagonal


class Charge(NamedTuple):
    """For one action in one round."""

    cost: jax.Array  # on the same footing as the terms
    terms: Losses
    loss: jax.Array  # with all that the terms leave out


@pytree
class Scoring:
    """Charges each action the learner's `cost`, and compares the sum with its `least_cost`."""

    learner: Learner

    @property
    def ignores_offset(self) -> bool:
        """Whether a constant in a round's losses leaves the regret as it is."""
        return self.learner.shift_invariant

    def terms(self, losses: Losses) -> Losses:
        """What a round adds to the sum that the best fixed action is chosen for."""
        return _centred(dense(losses)) if self.ignores_offset else losses

    def cost(self, terms: Losses, action: jax.Array) -> jax.Array:
        return self.learner.cost(terms, action)

    def charge(self, losses: Losses, action: jax.Array) -> tuple[jax.Array, Losses]:
        """The action's cost, and the round's terms."""
        terms = self.terms(losses)
        return self.cost(terms, action), terms

    def least_loss(self, losses: Losses) -> jax.Array:
        return self.learner.least_cost(dense(losses))

    def point_like(self, zeros: jax.Array, action: jax.Array) -> jax.Array:
        """An array in the shape of a point to compare with."""
        return action

    def cost_of_point(self, charge: Charge, point: jax.Array, action: jax.Array) -> jax.Array:
        point = point.astype(action.dtype)
        cost = self.learner.cost(charge.terms, point)
        if not self.ignores_offset:
            return cost
        unit = _unit(dense(charge.terms))
        mass = self.learner.cost(unit, point) / self.learner.cost(unit, action)
        return cost + _surplus(mass, charge)

    def fault(self, terms: Losses, action: jax.Array, cost: jax.Array) -> jax.Array:
        return flag(~jnp.isfinite(cost), NOT_FINITE)

    def suitability(self, zeros: jax.Array, action: Any, is_stationary: bool) -> jax.Array:
        """A failure code, unless this can score such an action on losses like `zeros`."""
        if not (redefines(self.learner, "cost") and redefines(self.learner, "least_cost")):
            _require_arm(self.learner, action)
        is_linear = _is_affine(self.learner, zeros, action)
        if not is_stationary:  # A fixed charge would count once in hindsight, not in each round.
            is_linear &= self.learner.cost(zeros, action) == 0
        return flag(~is_linear, NOT_LINEAR)

    def regret(self, incurred: Sum, hindsight: Sum) -> jax.Array:
        least_cost = self.learner.least_cost
        if not self.ignores_offset:
            return incurred.value - least_cost(hindsight.total) + incurred.error
        # Cancel the leading digits first, so that the compensations are not rounded away.
        unit = _unit(hindsight.value)
        shares = ((part / least_cost(unit)).astype(unit.dtype) for part in incurred)
        value, error = (part - share * unit for part, share in zip(hindsight, shares, strict=True))
        return 0 - least_cost(value + error)


@pytree
class ArmScoring(Scoring):
    """Compares with the best arm. A learner's own `cost` is worked out for every arm."""

    @property
    def ignores_offset(self) -> bool:
        return True

    def terms(self, losses: Losses) -> jax.Array:
        return _centred(self._costs(losses))

    def least_loss(self, losses: Losses) -> jax.Array:
        return jnp.min(self._costs(losses))

    def _costs(self, losses: Losses) -> jax.Array:
        if not redefines(self.learner, "cost"):
            return dense(losses)
        return jax.vmap(lambda arm: self.learner.cost(losses, arm))(jnp.arange(len(dense(losses))))

    def point_like(self, zeros: jax.Array, action: jax.Array) -> jax.Array:
        return zeros

    def cost_of_point(self, charge: Charge, point: jax.Array, action: jax.Array) -> jax.Array:
        return _cost_of_weights(charge, point)

    def cost(self, terms: Losses, action: jax.Array) -> jax.Array:
        return pick(dense(terms), action)

    def fault(self, terms: Losses, action: jax.Array, cost: jax.Array) -> jax.Array:
        exists = (action >= 0) & (jnp.int32(action) < len(terms))
        return flag(~exists, NO_SUCH_ARM, super().fault(terms, action, cost))

    def suitability(self, zeros: jax.Array, action: Any, is_stationary: bool) -> jax.Array:
        _require_arm(self.learner, action)
        arms = jnp.arange(len(zeros))
        is_affine = jax.vmap(lambda arm: _is_affine(self.learner, zeros, arm))(arms).all()
        return flag(~is_affine, NOT_LINEAR)


@pytree
class RivalScoring(Scoring):
    """Compares with the learner's `rivals`. The terms are what each loses beyond its own loss."""

    @property
    def ignores_offset(self) -> bool:
        return False

    def charge(self, losses: Losses, action: jax.Array) -> tuple[jax.Array, Losses]:
        own = self.learner.cost(losses, action)
        return 0 * own, self.learner.rivals(losses, action) - own

    def suitability(self, zeros: jax.Array, action: Any, is_stationary: bool) -> jax.Array:
        return jnp.int32(0)

    def point_like(self, zeros: jax.Array, action: jax.Array) -> jax.Array:
        return self.learner.rivals(zeros, action)

    def cost_of_point(self, charge: Charge, point: jax.Array, action: jax.Array) -> jax.Array:
        return _cost_of_weights(charge, point)


def _cost_of_weights(charge: Charge, weights: jax.Array) -> jax.Array:
    weights = weights.astype(charge.cost.dtype)
    return jnp.sum(dense(charge.terms) * weights) + _surplus(weights.sum(), charge)


def _surplus(mass: jax.Array, charge: Charge) -> jax.Array:
    """What the terms leave out costs a point more if it has more `mass` than the learner's."""
    return jnp.where(jnp.abs(mass - 1) < 1e-5, 0.0, (mass - 1) * (charge.loss - charge.cost))


def scoring_of(learner: Learner) -> Scoring:
    if redefines(learner, "rivals"):
        return RivalScoring(learner)
    return Scoring(learner) if redefines(learner, "least_cost") else ArmScoring(learner)


def _unit(like: jax.Array) -> jax.Array:
    """The losses that cost every action the same."""
    return jnp.ones_like(like) if like.ndim == 1 else jnp.eye(len(like), dtype=like.dtype)


def _centred(losses: jax.Array) -> jax.Array:
    """Regret is a small difference of large sums. Dropping the common part keeps them small."""
    if losses.ndim == 1:
        return losses - reductions.least(losses)
    return losses - reductions.least(diagonal(losses)).astype(losses.dtype)[0] * _unit(losses)


def _require_arm(learner: Learner, action: Any) -> None:
    action = jnp.asarray(action)
    if action.shape or not jnp.issubdtype(action.dtype, jnp.integer):
        raise TypeError(
            f"{type(learner).__name__} plays {action.dtype}{list(action.shape)}, which is not the"
            " index of an arm. To score other actions, define both `cost` and `least_cost`."
        )


def _is_affine(learner: Learner, zeros: jax.Array, action: Any) -> jax.Array:
    """Whether the cost lies on one line for some multiples of a loss, small and large."""
    if not redefines(learner, "cost"):
        return jnp.bool(True)
    direction = jnp.cos(jnp.arange(zeros.size, dtype=float)).reshape(zeros.shape)
    multiples = jnp.array([0.0, 1.0, 0.3, -0.7, 30.0, -1000.0])
    costs = jax.lax.map(
        lambda multiple: learner.cost((multiple * direction).astype(zeros.dtype), action), multiples
    ).astype(float)
    line = costs[0] + multiples * (costs[-1] - costs[0]) / multiples[-1]
    size = jnp.abs(costs[0]) + jnp.abs(line) + jnp.abs(multiples) * jnp.abs(action).sum(dtype=float)
    return ~jnp.any(jnp.abs(costs - line) > 1e-4 * size)
