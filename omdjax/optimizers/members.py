"""An optimizer at several rates, as a batch. The state's `point` has a first axis of rates."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from omdjax.optimizers.optimizer import Optimizer
from omdjax.records import Record


class PlainState(NamedTuple):
    point: Any
    inner: optax.OptState


class Members(Record):
    """Any optax transformation."""

    make: Callable[[Any], Any]
    rates: Any

    @property
    def first(self) -> Any:
        return self.make(self.rates[0])

    @property
    def take_hints(self) -> bool:
        return False

    def init(self, params: Any) -> Any:
        return jax.vmap(lambda rate: self._init(self.make(rate), params))(self._rates())

    def step(self, grads: Any, state: Any, points: Any, extra: dict[str, Any]) -> Any:
        """The next state, and whether all have failed. `points` are the edited ones, or None."""

        def step(rate: jax.Array, state: Any, point: Any) -> Any:
            return self._step(self.make(rate), grads, state, point, extra)

        return jax.vmap(step)(self._rates(), state, points), jnp.bool(False)

    def edited(self, points: jax.Array, params: jax.Array, expected: jax.Array) -> jax.Array:
        """The members' points, if the mixed point has become `params`."""
        return points + (params - expected)[None]

    def _rates(self) -> jax.Array:
        return jnp.asarray(self.rates, float)

    def _init(self, optimizer: Any, params: Any) -> Any:
        return PlainState(params, optimizer.init(params))

    def _step(self, optimizer: Any, grads: Any, state: Any, point: Any, extra: Any) -> Any:
        point = state.point if point is None else point
        update = optax.with_extra_args_support(optimizer).update
        updates, inner = update(grads, state.inner, point, **extra)
        return PlainState(optax.apply_updates(point, updates), inner)


class MirrorMembers(Members):
    """Our optimizers, which keep to their domain."""

    @property
    def take_hints(self) -> bool:
        return self.first.algorithm.method.takes_hint

    def init(self, params: Any) -> Any:
        self.first.init(params)  # Only concrete rates leave a bad start to be seen.
        return super().init(params)

    def step(self, grads: Any, state: Any, points: Any, extra: dict[str, Any]) -> Any:
        """A member whose rate is too high for a step stays where it is, and fails nobody."""
        earlier, cleared = state.failure, jax.tree.map(jnp.zeros_like, state.failure)
        state, _ = super().step(grads, state._replace(failure=cleared), points, extra)
        common = jax.tree.map(
            lambda codes: jnp.where((codes != 0).all(0, keepdims=True), codes, 0), state.failure
        )
        has_failed = jax.tree.reduce(lambda found, codes: found | codes.any(), common, False)
        lasting = jax.tree.map(lambda old, new: jnp.where(old == 0, new, old), earlier, common)
        return state._replace(failure=lasting), has_failed

    def edited(self, points: jax.Array, params: jax.Array, expected: jax.Array) -> jax.Array:
        """A shift could leave the domain, so all members start again from an edited leaf."""
        rounding = 4 * float(jnp.finfo(params.dtype).eps) * jnp.abs(expected).max(initial=0)
        return jnp.where((jnp.abs(params - expected) > rounding).any(), params[None], points)

    def _init(self, optimizer: Any, params: Any) -> Any:
        return optimizer.init(params)

    def _step(self, optimizer: Any, grads: Any, state: Any, point: Any, extra: Any) -> Any:
        return optimizer.step(grads, state, point, hint=extra.get("hint"))[1]


def members_of(make: Callable[[Any], Any], rates: Any) -> Members:
    first = make(rates[0]) if callable(make) else None
    if not isinstance(first, optax.GradientTransformation):
        raise TypeError(
            "make_optimizer must be a function from a rate to an optimizer, such as `hedge`, but is"
            f" {make!r}."
        )
    return (MirrorMembers if isinstance(first, Optimizer) else Members)(make, rates)
