"""Optax transformations as learners that see the whole loss."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import ArrayLike, DTypeLike

from omdjax.domains import Domain
from omdjax.environments.base import Losses, dense
from omdjax.inputs import as_wide, is_concrete
from omdjax.optimizers.player import Player, can_play
from omdjax.records import pytree, static
from omdjax.regularizers import euclidean
from omdjax.simulation.learner import Learner
from omdjax.simulation.sleeping import renormalised


@pytree
class FullInformation(Learner):
    """An optimizer that stays in its domain, with the round's losses as its gradient."""

    optimizer: Any
    start: jax.Array | None
    domain: Domain  # of the fixed points that it is compared with
    has_any_rank: bool = static(default=False)  # Convex losses may take a number, or many points.

    differentiable = True

    @property
    def shift_invariant(self) -> bool:
        masses = [domain.mass for domain in (self.domain, self.home)]
        if any(mass is None for mass in masses):
            return False
        return not is_concrete(masses) or np.array_equal(*masses)

    @property
    def ignores_offset(self) -> bool:
        return self.optimizer.ignores_offset

    @property
    def plays_among_available(self) -> bool:  # type: ignore[override]
        return self.home.holds_probabilities and self.domain.holds_probabilities

    @property
    def home(self) -> Domain:
        """Where the points that it plays lie."""
        return self.optimizer.domain

    def begin(self, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        regularizer = self.optimizer.regularizer
        self._check_shape(shape, dtype, max(regularizer.ndim, self.home.ndim))
        if self.start is None:
            return self.optimizer.init_at_minimum(jnp.zeros(shape, dtype))
        return self.optimizer.init(self.start.astype(dtype))

    def _check_shape(self, shape: tuple[int, ...], dtype: DTypeLike, ndim: int) -> None:
        if len(shape) != ndim and not (self.has_any_rank and (ndim == 1 or len(shape) > 2)):
            raise ValueError(
                f"The learner cannot play this environment: its points are "
                f"{'vectors' if ndim == 1 else 'matrices'}, and the losses have shape {shape}."
            )
        if self.start is not None and self.start.shape != shape:
            raise ValueError(f"`start` has shape {self.start.shape}, the losses have {shape}.")

    def check_losses(self, extremes: np.ndarray) -> None:
        """Any finite losses will do."""

    def fault(self, seen: jax.Array) -> jax.Array:
        return jnp.int32(0)  # The optimizer reports a gradient that it cannot use.

    def act(self, state: Any, key: jax.Array) -> tuple[jax.Array, Any]:
        return state.point, state

    def report(self, state: Any, action: jax.Array, loss: jax.Array) -> jax.Array:
        return loss

    def learn(self, state: Any, report: jax.Array) -> Any:
        return self.optimizer.step(report, state)[1]

    def act_among(self, state: Any, key: jax.Array, available: Any) -> tuple[jax.Array, Any]:
        player = self.optimizer if can_play(self.optimizer) else None
        return jnp.where(available, renormalised(state.point, available, player, state), 0), state

    def report_among(self, state: Any, action: jax.Array, loss: Any, available: Any) -> Any:
        return jnp.where(available, loss, self.cost(loss, action))

    def sees(self, losses: Losses, action: jax.Array) -> jax.Array:
        return dense(losses)

    def cost(self, losses: Losses, action: jax.Array) -> jax.Array:
        return jnp.sum(jnp.real(jnp.conj(dense(losses)) * action))

    def least_cost(self, losses: jax.Array) -> jax.Array:
        return self.domain.linear_minimum(losses)


class ProjectedState(NamedTuple):
    point: jax.Array
    inner: optax.OptState


@pytree
class Projected(FullInformation):
    """Any other transformation, kept inside the domain by Euclidean projection."""

    start: jax.Array

    @property
    def home(self) -> Domain:
        return self.domain

    @property
    def ignores_offset(self) -> bool:
        return False

    def begin(self, shape: tuple[int, ...], dtype: DTypeLike) -> ProjectedState:
        self._check_shape(shape, dtype, self.domain.ndim)
        start = self._inside(self.start.astype(dtype))
        return ProjectedState(start, self.optimizer.init(start))

    def learn(self, state: ProjectedState, report: jax.Array) -> ProjectedState:
        updates, inner = self.optimizer.update(report, state.inner, state.point)
        return ProjectedState(self._inside(optax.apply_updates(state.point, updates)), inner)

    def _inside(self, point: jax.Array) -> jax.Array:
        # A chain that ends in one of our optimizers is inside already, and projecting its rounding
        # error away would erase its small weights.
        projection = euclidean().project(point, self.domain)
        rounding = 8 * jnp.finfo(point.dtype).eps * jnp.max(jnp.abs(projection))
        return jnp.where(jnp.max(jnp.abs(projection - point)) <= rounding, point, projection)


def as_learner(learner: Any, start: ArrayLike | None, domain: Domain | None) -> Learner:
    """The first argument of `simulate` as a `Learner`."""
    if isinstance(learner, Learner):
        if start is not None or domain is not None:
            raise ValueError("`start` and `domain` are for optimizers. A bandit has its own.")
        return learner
    if not (isinstance(learner, optax.GradientTransformation) or can_play(learner)):
        raise TypeError(
            "`learner` must be a bandit, such as `bandits.exp3()`, or an optax transformation, "
            f"but is a {type(learner).__name__}."
        )
    if domain is not None and not isinstance(domain, Domain):
        raise TypeError(f"`domain` must be a domain, such as `simplex()`, but is {domain!r}.")
    point = None if start is None else as_wide(start)
    if can_play(learner):
        return FullInformation(Player.of(learner), point, domain or learner.domain)
    if point is None or domain is None:
        raise ValueError(
            "A plain optax transformation needs `start=`, its first point, and `domain=`, "
            "the set that it plays on."
        )
    return Projected(learner, point, domain)
