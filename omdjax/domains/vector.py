"""Simplices, boxes and balls."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.compiler import reductions
from omdjax.domains.base import Domain, empty
from omdjax.domains.layout import Axis, Layout, as_axis
from omdjax.inputs import checked, holds, is_concrete, positive
from omdjax.records import static
from omdjax.solvers import floats
from omdjax.solvers.balls import on_l1_ball, on_l2_ball
from omdjax.solvers.box import Problem, Solution, on_box
from omdjax.solvers.curves import Bounds
from omdjax.solvers.families import EUCLIDEAN, Family
from omdjax.solvers.multiplier import above_floor
from omdjax.solvers.simplex import marginal, on_simplex

_ROUNDING = 1e-6  # Ten caps of 0.1 make a total of 1, in any dtype.


class Unconstrained(Domain):
    axis: Axis = static(default=-1)

    is_whole_space = is_product = takes_coupled = True

    def only_shifts_dual(self, family: Family) -> bool:
        return family.is_barrier or family.support[0] == -np.inf

    def maximize(self, problem: Problem) -> Solution:
        return on_box(problem.within(self.bounds()))


def unconstrained(*, axis: Axis = -1) -> Domain:
    """The potential's whole support. `None` is short for this.

    Args:
        axis: The axes of a leaf that form one point; None for the whole leaf.

    Examples:
        >>> import omdjax as omd
        >>> print(omd.log_barrier().inverse_map([-2.0, -4.0], omd.unconstrained()))
        [0.5  0.25]
    """
    return Unconstrained(as_axis(axis))


class Box(Domain):
    lower: Any
    upper: Any
    axis: Axis = static(default=-1)

    is_product = takes_coupled = True

    def fit(self, layout: Layout) -> Self:
        lower, upper = layout.per_entry("lower", self.lower), layout.per_entry("upper", self.upper)
        return dataclasses.replace(self, lower=lower, upper=upper)

    def check(self, size: int, lower: float, upper: float) -> None:
        if np.any(self.upper < lower) or np.any(self.lower > upper):
            raise empty("the box lies outside the support", lower, upper)

    def bounds(self) -> Bounds:
        return self.lower, self.upper

    def maximize(self, problem: Problem) -> Solution:
        return on_box(problem.within(self.bounds()))

    def least(self, loss: jax.Array) -> jax.Array:
        corner = jnp.where(loss > 0, self.lower, jnp.where(loss < 0, self.upper, 0.0))
        return reductions.total(loss * corner)


def box(lower: Any, upper: Any, *, axis: Axis = -1) -> Domain:
    """The points with `lower <= x <= upper`.

    Args:
        lower: A number or an array that broadcasts to the leaf. It may be `-inf`.
        upper: The same. It may be `inf`.
        axis: The axes of a leaf that form one point; None for the whole leaf.

    Examples:
        >>> import omdjax as omd
        >>> print(omd.euclidean().project([-1.0, 0.5, 3.0], omd.box(0, 1)))
        [0.  0.5 1. ]
    """
    lower = checked("lower", lower, lambda v: v < np.inf, "a number below infinity")
    upper = checked("upper", upper, lambda v: v > -np.inf, "a number above minus infinity")
    if is_concrete((lower, upper)) and np.any(lower > upper):
        raise ValueError(f"The box is empty: lower={lower} exceeds upper={upper}. Swap them.")
    return Box(lower, upper, as_axis(axis))


class Simplex(Domain):
    total: Any
    floor: Any
    cap: Any
    axis: Axis = static(default=-1)
    is_floored: bool = static(default=True)
    is_capped: bool = static(default=True)

    has_multiplier = takes_coupled = True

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
        least, most = np.maximum(self.floor, lower), np.minimum(self.cap, upper)
        least_sum, most_sum = (size * np.mean(end, -1, keepdims=True) for end in (least, most))
        slack = _ROUNDING * self.total
        if np.any((least_sum > self.total + slack) | (most_sum < self.total - slack)):
            raise empty(
                f"{size} weights between their floor and cap sum to between {least_sum.max():g}"
                f" and {most_sum.min():g}, which misses the total {self.total.ravel()[0]:g}",
                lower,
                upper,
            )

    def bounds(self) -> Bounds:
        return self.floor, self.cap if self.is_capped else None

    def maximize(self, problem: Problem) -> Solution:
        floor, cap = self.bounds()
        if not self.is_floored and isinstance(problem.curve, Family) and problem.curve.is_barrier:
            floor = None
        return on_simplex(problem.within((floor, cap)), self.total)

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
            return reductions.least(loss)
        spare = above_floor(self.total, self.floor, loss.shape[-1])
        arguments = jax.lax.stop_gradient((-loss, self.cap - self.floor, spare))
        level = -marginal(*arguments, within)
        return jnp.where(jnp.isinf(level), 0.0, level)

    def least(self, loss: jax.Array) -> jax.Array:
        floor = self.floor + jnp.zeros_like(loss)
        # The level again, differentiated as the loss that it is.
        level = jnp.min(
            jnp.where(loss < self.ignored_level(loss), jnp.inf, loss), axis=-1, keepdims=True
        )
        weights = jnp.where(loss < level, self.cap, floor)
        excess = jnp.where(weights == 0, 0.0, loss - level)
        return reductions.total(excess * weights) + level * self.total


def simplex(total: Any = 1.0, floor: Any = 0.0, cap: Any = np.inf, *, axis: Axis = -1) -> Simplex:
    """The points with `sum(x) == total` and `floor <= x <= cap`.

    Args:
        total: The sum: one number, or one for each point.
        floor: The least weight: a number or an array that broadcasts to the leaf.
        cap: The greatest weight, in the same form.
        axis: The axes of a leaf that form one point; None for the whole leaf.

    Examples:
        >>> import omdjax as omd
        >>> print(omd.negative_entropy().project([6.0, 1.0, 1.0], omd.simplex(cap=0.5)).round(3))
        [0.5  0.25 0.25]
    """
    total = positive("total", total)
    floor = checked("floor", floor, lambda v: abs(v) < np.inf, "finite")
    cap = checked("cap", cap, lambda v: v > -np.inf, "a number")
    if is_concrete((floor, cap)) and np.any(floor > cap):
        raise ValueError(f"The simplex is empty: floor={floor} exceeds cap={cap}. Swap them.")
    is_floored, is_capped = not holds(floor, lambda v: v == 0), not holds(cap, np.isinf)
    return Simplex(total, floor, cap, as_axis(axis), is_floored, is_capped)


class Ball(Domain):
    radius: Any
    axis: Axis = static(default=-1)

    takes_l1 = True

    def fit(self, layout: Layout) -> Self:
        return dataclasses.replace(self, radius=layout.per_point("radius", self.radius))


class L1Ball(Ball):
    def dual_norm(self, grad: jax.Array, is_euclidean: bool) -> jax.Array:
        return floats.norm(grad) if is_euclidean else jnp.max(jnp.abs(grad), -1, keepdims=True)

    def check(self, size: int, lower: float, upper: float) -> None:
        if np.any(size * abs(np.clip(0, lower, upper)) > self.radius):
            raise empty("the ball lies outside the support", lower, upper)

    def maximize(self, problem: Problem) -> Solution:
        return on_l1_ball(problem, self.radius)

    def least(self, loss: jax.Array) -> jax.Array:
        return -self.radius * jnp.max(jnp.abs(loss), axis=-1, keepdims=True)


def l1_ball(radius: Any = 1.0, *, axis: Axis = -1) -> Domain:
    """The points with `sum(abs(x)) <= radius`.

    Args:
        radius: One number, or one for each point.
        axis: The axes of a leaf that form one point; None for the whole leaf.

    Examples:
        >>> import omdjax as omd
        >>> print(omd.euclidean().project([2.0, -1.5, 0.25], omd.l1_ball(1.0)))
        [ 0.75 -0.25  0.  ]
    """
    return L1Ball(positive("radius", radius), as_axis(axis))


class L2Ball(Ball):
    takes_coupled = has_inequality = True

    def check(self, size: int, lower: float, upper: float) -> None:
        if np.any(size**0.5 * abs(np.clip(0, lower, upper)) > self.radius):
            raise empty("the ball lies outside the support", lower, upper)

    def maximize(self, problem: Problem) -> Solution:
        return on_l2_ball(problem, self.radius)

    def equations(self, x: jax.Array) -> jax.Array:
        return (reductions.total(x * x) - self.radius**2) / 2

    def least(self, loss: jax.Array) -> jax.Array:
        return -self.radius * floats.norm(loss)


def l2_ball(radius: Any = 1.0, *, axis: Axis = -1) -> Domain:
    """The points with `sum(x**2) <= radius**2`.

    Args:
        radius: One number, or one for each point.
        axis: The axes of a leaf that form one point; None for the whole leaf.

    Examples:
        >>> import omdjax as omd
        >>> print(omd.euclidean().project([3.0, 4.0], omd.l2_ball(1.0)).round(3))
        [0.6 0.8]
    """
    return L2Ball(positive("radius", radius), as_axis(axis))
