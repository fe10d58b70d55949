"""What a method is, and how an option wraps one."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from omdjax.domains import Domain, Solution
from omdjax.geometry.base import Geometry
from omdjax.methods.state import LeafState
from omdjax.records import Record


class Aim(NamedTuple):
    """What a step is to solve for.

    Attributes:
        theta: The dual point, less the state's `offset`. Its answer is the next point.
        rate: The rate with which the gradient went into `theta`.
        state: The state, with the method's own arrays brought up to date.
    """

    theta: jax.Array
    rate: jax.Array
    state: LeafState

    def answer(self, geometry: Geometry) -> Solution:
        rates = self.rate if self.rate.shape[-1] > 1 else None
        return geometry.solve(self.theta, self.state.offset, self.state.point, rates)


class Change(NamedTuple):
    """What has become of a potential since the last step.

    Attributes:
        fresh: The state that would start at the present point, under the present potential.
        is_large: Whether the change is so large that hidden history has lost its meaning.
        rounding: The relative error with which a point is stored.
    """

    fresh: LeafState
    is_large: jax.Array
    rounding: float


class Method(Record):
    """How a step uses its gradient. Subclass it, and pass it to `mirror_descent` as `method=`.

    A subclass lists its settings as annotated fields, which may be traced and differentiated. It
    defines `aim`, and `start` if it remembers anything. It then works with every potential, domain,
    rate and option.
    """

    takes_hint: ClassVar[bool] = False
    takes_plain_steps: ClassVar[bool] = True  # No other term joins the gradient and the divergence.
    ignores_offset: ClassVar[bool] = True  # A constant in the gradient is nothing to a simplex.

    def check(self, regularizer: Any, domain: Domain) -> None:
        """Raises a ValueError if the method does not suit these."""

    def start(self, geometry: Geometry, state: LeafState) -> LeafState:
        """The first state, with this method's own arrays added by `state.replace`."""
        return state

    def aim(self, geometry: Geometry, state: LeafState, grad: jax.Array, rate: jax.Array) -> Aim:
        """The dual point to solve for. `grad` has lost any constant that the domain ignores."""
        raise NotImplementedError(f"{type(self).__name__} must define `aim`.")

    def step(
        self, geometry: Geometry, state: LeafState, grad: jax.Array, rate: jax.Array, hint: Any
    ) -> tuple[LeafState, Solution]:
        """The next state, and the answer whose point is to be played."""
        grad = self.centred(geometry, state, grad, rate)
        return self.solve(geometry, self.aim(geometry, state, grad, rate))

    def centred(
        self, geometry: Geometry, state: LeafState, grad: jax.Array, rate: jax.Array
    ) -> jax.Array:
        return geometry.center(grad, state.dual, rate)

    def solve(self, geometry: Geometry, aim: Aim) -> tuple[LeafState, Solution]:
        found = aim.answer(geometry)
        return aim.state.replace(point=found.point, dual=found.dual, offset=found.offset), found

    def unsolved(self, geometry: Geometry, aim: Aim) -> LeafState | None:
        # The state after `aim`, if that can be had without solving.
        is_free = geometry.only_shifts_dual and aim.rate.shape[-1] == 1
        return aim.state.replace(dual=aim.theta) if is_free else None

    def recentred(self, geometry: Geometry, state: LeafState, found: Solution) -> LeafState:
        # An `unsolved` state, with the offset that a nearby solve has found.
        dual = geometry.shift(state.dual, found.multiplier - found.offset)
        return state.replace(dual=dual, offset=found.offset)

    def last_theta(self, geometry: Geometry, state: LeafState) -> jax.Array:
        # The dual point that the last step solved for, less any optimism.
        return state.dual

    def nudged(self, state: LeafState, change: jax.Array) -> LeafState:
        # The state whose `last_theta` has moved by `change`, after a small edit.
        return state.replace(dual=state.dual + change)

    def restarted(
        self, geometry: Geometry, state: LeafState, fresh: LeafState, edited: jax.Array, theta: Any
    ) -> LeafState:
        # The state after a large edit. A point that was edited throughout starts afresh.
        is_whole = ~geometry.somewhere(~edited)
        dual = jnp.where(
            is_whole, fresh.dual, geometry.shift(fresh.dual, -(state.offset - fresh.offset))
        )
        offset = jnp.where(is_whole, fresh.offset, state.offset)
        return state.replace(dual=jnp.where(edited, dual, state.dual), offset=offset)

    def adapted(self, geometry: Geometry, state: LeafState, change: Change) -> LeafState:
        # The state that has the same point under a changed potential.
        fresh = change.fresh
        dual = geometry.shift(fresh.dual, fresh.offset - state.offset)
        dual = geometry.refreshed(fresh.point, dual, state.dual, state.offset, change.rounding)
        anew = LeafState(dual=fresh.dual, offset=fresh.offset)
        return anew.where(change.is_large, state.replace(dual=dual))

    @property
    def shaped_fields(self) -> tuple[str, ...] | None:
        # The fields of `MirrorState` that it fills with whole points; None if it needs others.
        return None

    @property
    def own_fields(self) -> dict[str, bool]:
        # The arrays that it keeps beyond those fields, and whether each holds whole points.
        return {}

    def map_trees(self, function: Callable[[str, Any], Any]) -> "Method":
        # This method with `function(name, tree)` for each setting that has a value for each leaf.
        return self


def _inner(name: str) -> Any:
    return property(lambda option: getattr(option.inner, name))


class Option(Method):
    """A method that changes a part of another, and leaves the rest to it."""

    inner: Method

    check, start, centred = _inner("check"), _inner("start"), _inner("centred")
    aim, solve, unsolved = _inner("aim"), _inner("solve"), _inner("unsolved")
    recentred, last_theta, nudged = _inner("recentred"), _inner("last_theta"), _inner("nudged")
    restarted, adapted = _inner("restarted"), _inner("adapted")
    shaped_fields, takes_hint = _inner("shaped_fields"), _inner("takes_hint")
    takes_plain_steps = _inner("takes_plain_steps")
    ignores_offset, own_fields = _inner("ignores_offset"), _inner("own_fields")

    def _with_field(self, name: str, is_kept: bool) -> tuple[str, ...] | None:
        inner = self.inner.shaped_fields
        return (*inner, name) if inner is not None and is_kept else inner

    def map_trees(self, function: Callable[[str, Any], Any]) -> Method:
        return dataclasses.replace(self, inner=self.inner.map_trees(function))


class Penalty(Option):
    """An option whose `strength` may differ by leaf and by entry."""

    strength: Any

    name: ClassVar[str]  # of the argument that gives the strength
    takes_plain_steps = False

    def map_trees(self, function: Callable[[str, Any], Any]) -> Method:
        inner, strength = self.inner.map_trees(function), function(self.name, self.strength)
        return dataclasses.replace(self, inner=inner, strength=strength)
