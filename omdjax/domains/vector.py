"""The whole space, boxes and balls."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.compiler import reductions
from omdjax.domains.base import Domain, empty
from omdjax.domains.layout import Axis, Layout, as_axis
from omdjax.inputs import checked, is_concrete, positive
from omdjax.records import static
from omdjax.solvers import floats
from omdjax.solvers.balls import on_l1_ball, on_l2_ball
from omdjax.solvers.box import Problem, Solution, on_box
from omdjax.solvers.curves import Bounds
from omdjax.solvers.families import Family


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
