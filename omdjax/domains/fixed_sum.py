"""Points with a fixed sum."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.compiler import reductions
from omdjax.domains.base import Domain, empty
from omdjax.domains.layout import Axis, Layout
from omdjax.inputs import holds
from omdjax.records import static
from omdjax.solvers.box import Problem, Solution
from omdjax.solvers.curves import Bounds
from omdjax.solvers.families import EUCLIDEAN, Family
from omdjax.solvers.floats import divide_or_zero
from omdjax.solvers.groups import WHOLE, Groups
from omdjax.solvers.simplex import marginal, on_simplex

_ROUNDING = 1e-6  # Ten caps of 0.1 make a total of 1, in any dtype.


class Simplex(Domain):
    total: Any
    floor: Any
    cap: Any
    axis: Axis = static(default=-1)
    is_floored: bool = static(default=True)
    is_capped: bool = static(default=True)

    is_flat = has_multiplier = takes_coupled = takes_any_offset = True

    @property
    def groups(self) -> Groups:
        return WHOLE

    @property
    def mass(self) -> Any:
        return self.total

    @property
    def takes_l1(self) -> bool:
        return not holds(self.floor, lambda floor: np.any(floor < 0))

    def only_shifts_dual(self, family: Family) -> bool:
        return family.is_barrier and not (self.is_floored or self.is_capped)

    def fit(self, layout: Layout) -> Self:
        return dataclasses.replace(
            self,
            total=layout.per_point("total", self.total),
            floor=layout.per_entry("floor", self.floor),
            cap=layout.per_entry("cap", self.cap),
        )

    def check(self, size: int, lower: float, upper: float) -> None:
        ends = np.ones(1), np.maximum(self.floor, lower), np.minimum(self.cap, upper)
        sums = (self.known_sums(end, size) for end in ends)
        count, least, most, total = np.broadcast_arrays(*sums, self.total)
        slack = _ROUNDING * total
        for first in np.argwhere((count > 0) & ((least > total + slack) | (most < total - slack))):
            at = tuple(first)
            raise empty(
                f"{count[at]:.0f} weights between their floor and cap sum to between {least[at]:g}"
                f" and {most[at]:g}, which misses the total {total[at]:g}",
                lower,
                upper,
            )

    def known_sums(self, values: np.ndarray, size: int) -> np.ndarray:
        """The sum over each group, on the host."""
        return size * np.mean(values, -1, keepdims=True)

    def bounds(self) -> Bounds:
        return self.floor, self.cap if self.is_capped else None

    def maximize(self, problem: Problem) -> Solution:
        return on_simplex(self.bounded(problem), self.total)

    def bounded(self, problem: Problem) -> Problem:
        floor, cap = self.bounds()
        problem = problem.within((floor, cap)) if self.is_floored else problem.nonnegative(cap)
        return problem._replace(groups=self.groups)

    def equations(self, x: jax.Array) -> jax.Array:
        return reductions.total(x) - self.total

    def most_even_point(self, like: jax.Array) -> jax.Array:
        even = self.total / like.shape[-1] + jnp.zeros_like(like)
        if self.floor.shape[-1] == self.cap.shape[-1] == 1:
            return even
        return self.maximize(Problem(EUCLIDEAN, even, even, jnp.zeros_like(even[..., :1]))).point

    def ignored_level(self, loss: jax.Array, within: Any = 0.0) -> jax.Array:
        """The loss of the last coordinate to get weight when the cheapest are filled first."""
        if not self.is_capped:
            return self.groups.least(loss)
        spare = self.total - self.groups.total_of_bound(self.floor, loss)
        arguments = jax.lax.stop_gradient((-loss, self.cap - self.floor, spare))
        level = -marginal(self.groups, *arguments, within)
        return jnp.where(jnp.isinf(level), 0.0, level)

    def ignored_part(self, grad: jax.Array, weights: jax.Array) -> jax.Array:
        return divide_or_zero(*self.groups.totals(weights * grad, weights))

    def least(self, loss: jax.Array) -> jax.Array:
        floor = self.floor + jnp.zeros_like(loss)
        # The level again, differentiated as the loss that it is.
        level = jnp.min(
            jnp.where(loss < self.ignored_level(loss), jnp.inf, loss), axis=-1, keepdims=True
        )
        weights = jnp.where(loss < level, self.cap, floor)
        excess = jnp.where(weights == 0, 0.0, loss - level)
        return reductions.total(excess * weights) + level * self.total
