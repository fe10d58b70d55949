"""One optimizer for each of several rates, mixed by a learner: Ader, and with optimism Sword."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from omdjax.domains import Domain
from omdjax.inputs import as_inexact, nonnegative, widest_real_dtype, working_dtype
from omdjax.optimizers.arguments import as_parameter
from omdjax.optimizers.members import Members, members_of
from omdjax.optimizers.mixer import Mixer
from omdjax.optimizers.optimizer import Optimizer
from omdjax.optimizers.transformation import Stepwise, Transformation
from omdjax.regularizers import Regularizer


class EnsembleState(NamedTuple):
    """Checkpoints hold these fields.

    Attributes:
        point: The mixed point, as the parameters should now hold it.
        members: The optimizers' states, with a first axis of rates.
        meta: The state of the learner that mixes them. Its `point` has their weights.
    """

    point: Any
    members: Any
    meta: Any


class Mixture(Stepwise):
    members: Members
    meta: Any

    @property
    def domain(self) -> Domain:
        return self.members.first.domain

    def init(self, params: Any) -> EnsembleState:
        params = jax.tree.map(lambda x: jnp.array(as_parameter(x)), params)
        count = len(self.members.rates)
        dtype = widest_real_dtype(leaf.dtype for leaf in jax.tree.leaves(params))
        weights = jnp.full(count, 1 / count, dtype)
        return EnsembleState(params, self.members.init(params), self.meta.init(weights))

    def step(self, grads: Any, state: EnsembleState, params: Any = None, **extra: Any) -> Any:
        members, edited = state.members, None
        if params is not None:
            edited = jax.tree.map(self.members.edited, members.point, params, state.point)
        losses = _linear_losses(grads, members.point if params is None else edited, state)
        members, has_failed = self.members.step(grads, members, edited, extra)
        hint = extra.get("hint")
        hint = _linear_losses(grads if hint is None else hint, members.point, state)
        weights, meta = self.meta.step(losses, state.meta, hint=hint)

        def mix(points: jax.Array, weights: jax.Array) -> jax.Array:
            wide = working_dtype(points.dtype)
            shares = weights.reshape(-1, *[1] * (points.ndim - 1)).astype(wide)
            mixed = jnp.sum(shares * points.astype(wide), 0)
            # Rounding must not take the mix beyond its members, and so out of the domain.
            if not jnp.iscomplexobj(points):
                mixed = _between(mixed, points.min(0).astype(wide), points.max(0).astype(wide))
            return mixed.astype(points.dtype)

        point = jax.tree.map(lambda points: mix(points, meta.point), members.point)
        has_failed |= jnp.isnan(weights).any()
        shown = jax.tree.map(lambda x: jnp.where(has_failed, jnp.nan, x), point)
        return shown, EnsembleState(point, members, meta)


def _linear_losses(grads: Any, points: Any, state: EnsembleState) -> jax.Array:
    """Measured from the mixed point, so that what the members share costs no digits."""
    none = jnp.zeros_like(state.meta.point)

    def losses(centre: jax.Array, grad: Any, points: jax.Array) -> jax.Array:
        wide = working_dtype(centre.dtype)
        offsets = points.astype(wide) - centre.astype(wide)[None]
        grad = jnp.asarray(as_inexact(grad), wide)
        products = jnp.conj(jnp.where(jnp.isinf(grad), 0, grad))[None] * offsets
        return products.real.reshape(len(points), -1).sum(1).astype(none.dtype)

    return jax.tree.reduce(jnp.add, jax.tree.map(losses, state.point, grads, points), none)


def _between(x: jax.Array, lower: jax.Array, upper: jax.Array) -> jax.Array:
    return x + jax.lax.stop_gradient(jnp.clip(x, lower, upper) - x)


class Ensemble(Transformation):
    """Like an `Optimizer`, it has `step`, and the `domain` of its members if they have one."""

    @property
    def regularizer(self) -> Regularizer:
        return self.algorithm.members.first.regularizer


def ensemble(
    make_optimizer: Callable[[Any], optax.GradientTransformation],
    rates: Any,
    *,
    meta: Optimizer | None = None,
) -> Ensemble:
    """Runs an optimizer at several rates, and learns which of them to follow.

    All members step along the one gradient, taken at their weighted mean. `meta` learns the weights
    from each member's linear loss, `<grad, its point>`. If the members are optimistic, so is the
    default `meta`. Rates that double from the smallest to the largest that could be right suffice.
    The guarantees are for a bounded domain.

    Args:
        make_optimizer: Maps a rate, which is traced, to an optimizer: one of ours, or any other.
        rates: The members' rates.
        meta: One of our optimizers on `simplex()`. By default ML-Poly, which needs no tuning.

    Returns:
        An optax transformation, which must come last in a chain. In its state, `meta.point` has the
        members' weights, and `members.point` their points.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> optimizer = omd.ensemble(lambda rate: omd.mirror_descent(rate, omd.euclidean()), [1, 3])
        >>> print(optimizer.step(jnp.ones(1), optimizer.init(jnp.zeros(1)))[0])
        [-2.]

    References:
        Zhang, Lu and Zhou, Adaptive online learning in dynamic environments, 2018. Zhao, Zhang,
        Zhang and Zhou, Dynamic regret of convex and smooth functions, 2020. Gaillard, Stoltz and
        van Erven, A second-order bound with excess losses, 2014.
    """
    if (rates := nonnegative("rates", rates)).ndim != 1 or not rates.size:
        raise ValueError(f"rates must be a list of numbers, but has the shape {rates.shape}.")
    members = members_of(make_optimizer, rates)
    if meta is None:
        return Ensemble(Mixture(members, Mixer(members.take_hints)))
    if not (isinstance(meta, Optimizer) and meta.domain.holds_probabilities):
        raise TypeError("meta must be one of omdjax's optimizers on simplex(), such as hedge(0.1).")
    return Ensemble(Mixture(members, meta))
