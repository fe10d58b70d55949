"""What simulations, bandits and games ask of an optimizer."""

import dataclasses
from typing import Any

import jax

from omdjax.domains import Domain
from omdjax.optimizers.optimizer import Optimizer
from omdjax.records import Record
from omdjax.regularizers import Regularizer, euclidean


class Player(Record):
    """Anything with a `domain`, `init(point)`, and `step(grad, state)` for the point and state.

    The state's `point` is what it plays next. A `regularizer`, if it has one, sets its start.
    """

    optimizer: Any

    @classmethod
    def of(cls, optimizer: Any) -> "Player":
        if not can_play(optimizer):
            raise TypeError(
                "`optimizer` must be one of omdjax's, such as `hedge(0.1)`, or have its `init`,"
                f" `step` and `domain`, but is a {type(optimizer).__name__}."
            )
        if isinstance(optimizer, Optimizer):  # Nothing can change a potential during a run.
            regularizer = optimizer.regularizer.held_constant()
            optimizer = Optimizer(dataclasses.replace(optimizer.algorithm, regularizer=regularizer))
        return cls(optimizer)

    @property
    def domain(self) -> Domain:
        return self.optimizer.domain

    @property
    def regularizer(self) -> Regularizer:
        return getattr(self.optimizer, "regularizer", None) or euclidean()

    @property
    def takes_batches(self) -> bool:
        return isinstance(self.optimizer, Optimizer)

    @property
    def ignores_offset(self) -> bool:
        """Whether a constant in a gradient is known to leave its steps on a simplex as they are."""
        return getattr(self.optimizer, "ignores_offset", False)

    def init(self, point: jax.Array) -> Any:
        return self.optimizer.init(point)

    def init_at_minimum(self, zeros: jax.Array) -> Any:
        if (point := self._usual_start(zeros)) is None:
            point = self.regularizer.inverse_map(zeros, self.domain)
        return self.init(point)

    def init_near(self, wish: jax.Array) -> Any:
        if (point := self._usual_start(wish)) is None:
            point = self.regularizer.project(wish, self.domain)
        return self.init(point)

    def _usual_start(self, wish: jax.Array) -> jax.Array | None:
        has_own = getattr(self.optimizer, "regularizer", None) is not None
        return None if has_own else self.domain.start_near(wish)

    def step(self, grad: jax.Array, state: Any) -> tuple[jax.Array, Any]:
        return self.optimizer.step(grad, state)


def can_play(optimizer: Any) -> bool:
    return all(hasattr(optimizer, name) for name in ("init", "step", "domain"))
