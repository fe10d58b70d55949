"""Puts a learner of any kind on a player's domain, and sees that it stays there."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from omdjax.domains import Domain, Treeplex
from omdjax.domains.layout import Layout
from omdjax.optimizers.player import can_play
from omdjax.records import Record
from omdjax.regularizers import euclidean
from omdjax.solvers import floats
from omdjax.solvers.curves import fill, lifted


class _PlainState(NamedTuple):
    point: jax.Array
    inner: optax.OptState


class _Plain(Record):
    """An optax transformation that knows no domain, such as a chain."""

    optimizer: Any
    domain: Domain

    def init(self, point: jax.Array) -> _PlainState:
        return _PlainState(point, self.optimizer.init(point))

    def step(self, grad: jax.Array, state: _PlainState, **extra: Any) -> Any:
        optimizer = optax.with_extra_args_support(self.optimizer)
        updates, inner = optimizer.update(grad, state.inner, state.point, **extra)
        point = optax.apply_updates(state.point, updates)
        return point, _PlainState(point, inner)


def as_learner(optimizer: Any, domain: Domain) -> Any:
    """Something with `init`, `step` and `domain`. It keeps its own domain, unless a tree."""
    if can_play(optimizer):
        is_open = optimizer.domain.is_whole_space or isinstance(optimizer.domain, Treeplex)
        on = getattr(getattr(optimizer, "algorithm", None), "on", None)
        return type(optimizer)(on(domain)) if is_open and on else optimizer
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(
            "`optimizer` must be one of omdjax's, such as `hedge(0.1)`, or an optax transformation,"
            f" but is a {type(optimizer).__name__}."
        )
    return _Plain(optimizer, domain)


def is_sure_to_stay(learner: Any, domain: Domain) -> bool:
    return learner.domain is domain and not isinstance(learner, _Plain)


def lies_outside(domain: Domain, x: jax.Array) -> jax.Array:
    """Whether the vector `x` misses the domain by more than rounding."""
    domain, x = jax.lax.stop_gradient((domain, x))
    if domain.takes_coupled:
        fitted = domain.fit(Layout.of(x.shape, -1)).astype(x.dtype)
        (lower, upper), excess = fill(lifted(fitted.bounds(), x), x), fitted.equations(x)
        misses = [lower - x, x - upper, excess if domain.has_inequality else jnp.abs(excess)]
    else:
        misses = [jnp.abs(euclidean().project(x, domain) - x)]
    size = jnp.maximum(jnp.abs(x).max(), 1.0)
    return ~(jnp.concatenate(misses).max() <= 512 * floats.eps(x) * size)
