"""What every domain provides."""

import enum
from typing import Any, ClassVar, Self, cast

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.compiler import reductions
from omdjax.domains.layout import Axis, Layout
from omdjax.inputs import as_inexact, holds, split_offset
from omdjax.records import Record
from omdjax.solvers import floats
from omdjax.solvers.box import Problem, Solution
from omdjax.solvers.curves import Bounds
from omdjax.solvers.families import Family


class Acts(enum.Enum):
    """What a potential takes as its argument."""

    VECTOR = enum.auto()
    MATRIX = enum.auto()
    EIGENVALUES = enum.auto()
    SINGULAR_VALUES = enum.auto()


class Domain(Record):
    """A convex set of points. Make one with `simplex`, `box` or their siblings, or subclass this.

    A subclass lists its settings as annotated fields, which may be traced and differentiated. It
    defines `maximize`, and whichever of `least`, `mass`, `bounds` and `dual_norm` it knows. In
    these a point is the last axis, and a result for each point keeps that axis with length 1.
    """

    axis = cast(Axis, -1)  # The axes of a leaf that form one point. Most domains make it a field.
    acts: ClassVar[Acts] = Acts.VECTOR  # What a vector potential is applied to.
    is_whole_space: ClassVar[bool] = False
    is_product: ClassVar[bool] = False  # Each coordinate is constrained on its own.
    is_flat: ClassVar[bool] = False  # It is linear equations within bounds, and has `ignored_part`.
    has_multiplier: ClassVar[bool] = False  # `maximize` takes the dual's offset as a first guess.
    takes_any_offset: ClassVar[bool] = False  # What it ignores in `theta` costs it no digits.
    fails_in_parts: ClassVar[bool] = False  # `maximize` gives a failure code for each entry.
    takes_coupled: ClassVar[bool] = False  # `bounds` and `equations` describe it in full.
    has_inequality: ClassVar[bool] = False  # Its one equation need only be at most zero.

    def maximize(self, problem: Problem) -> Solution:
        """The point of the domain that is best for a separable problem."""
        raise NotImplementedError(f"{type(self).__name__} must define `maximize`.")

    def least(self, loss: jax.Array) -> jax.Array:
        """The least `<loss, x>` over the domain. Regret, gaps and most adaptive rates need it."""
        raise ValueError(
            f"The least of a linear loss over {type(self).__name__.lower()}() is not available."
            " Use a simplex, a box or a ball."
        )

    @property
    def mass(self) -> Any:
        """The sum or trace that all points share, if any. A gradient's constant is then ignored."""
        return None

    def bounds(self) -> Bounds:
        """The lower and upper bounds on each coordinate, which rounding will not cross; or None."""
        return None, None

    def dual_norm(self, grad: jax.Array, is_euclidean: bool) -> jax.Array:
        """The size of a gradient for adaptive rates, under a quadratic potential or another."""
        if self.mass is None:
            return floats.norm(grad)
        if is_euclidean:
            return floats.norm(grad - jnp.mean(grad, -1, keepdims=True))
        return jnp.ptp(grad / 2, axis=-1, keepdims=True)

    def solve(self, problem: Problem) -> Solution:
        """`maximize` for a domain as it was made, so that one domain can build on others."""
        shape, dtype = problem.theta.shape, problem.theta.dtype
        return self.fit(Layout.of(shape, -1)).astype(dtype).maximize(problem)

    def linear_minimum(self, loss: Any) -> jax.Array:
        """The least `<loss, x>` over the domain, for each point of an array as users hold it.

        Raises:
            ValueError: If the domain does not know it, as `affine` and `unconstrained` do not.

        Examples:
            >>> import omdjax as omd
            >>> print(omd.simplex(cap=0.5).linear_minimum([3.0, 1.0, 2.0]))
            1.5
        """
        loss = jnp.asarray(as_inexact(loss, "loss"))
        layout = Layout.of(loss.shape, self.axis, self.ndim == 2)
        fitted = self.fit(layout).astype(loss.dtype)
        return fitted.least(layout.pack(loss)).reshape(layout.batch_shape)

    @property
    def ndim(self) -> int:
        return 1 if self.acts is Acts.VECTOR else 2

    @property
    def has_linear_minimum(self) -> bool:
        return type(self).least is not Domain.least

    @property
    def holds_probabilities(self) -> bool:
        is_sum = self.ndim == 1 and self.mass is not None
        return is_sum and not holds(self.mass, lambda mass: np.any(mass != 1))

    @property
    def takes_l1(self) -> bool:
        """Whether shrinking a dual point before `maximize` gives an l1 penalty exactly."""
        return self.is_product

    @property
    def of_vectors(self) -> "Domain":
        """The domain of what the potential is applied to: a matrix's spectrum, or the point."""
        return self

    def only_shifts_dual(self, family: Family) -> bool:
        """Whether `maximize` changes a dual point by a constant at most."""
        return False

    def ignored_level(self, loss: jax.Array, within: Any = 0.0) -> jax.Array:
        """The constant to drop from `loss`, where there is a `mass`. It may be off by `within`."""
        return reductions.least(loss)

    def ignored_part(self, grad: jax.Array, weights: jax.Array) -> jax.Array:
        """The nearest vector to `grad`, in weighted least squares, that moves no answer."""
        raise NotImplementedError(f"{type(self).__name__} is flat, so it must define this.")

    def start_near(self, x: jax.Array) -> jax.Array | None:
        """Where a learner with no regularizer starts for a wish or zeros; None to project them."""
        return None

    def on_present(self, x: Any, fill: Any) -> Any:
        """`x`, with `fill` at the entries that the domain leaves out."""
        return x

    def without_offset(self, loss: Any) -> Any:
        """A user's `loss` less a constant that the domain ignores, before it is rounded."""
        if self.mass is None:
            return loss
        return split_offset(loss, Layout.of(loss.shape, self.axis).axes)[0]

    def equations(self, x: jax.Array) -> jax.Array:
        """The constraints other than bounds, [..., m], which are zero where they bind."""
        return x[..., :0]

    def fit(self, layout: Layout) -> Self:
        """This domain with its arrays in the solvers' form, for leaves of that layout."""
        return self

    def batch_axes(self) -> Any:
        """For `vmap` over the points of a fitted domain: 0 at its arrays, or None if shared."""
        return jax.tree.map(lambda _: 0, self)

    def astype(self, dtype: Any) -> Self:
        def convert(leaf: Any) -> jax.Array:
            is_exact = jnp.isdtype(jnp.result_type(leaf), ("bool", "integral"))
            return jnp.asarray(leaf, None if is_exact else jnp.finfo(dtype).dtype)

        return jax.tree.map(convert, self)

    def check(self, size: int, lower: float, upper: float) -> None:
        """Raises if the concrete domain has no point of length `size` within these bounds."""


def empty(description: str, lower: float, upper: float) -> ValueError:
    return ValueError(
        f"The domain is empty: {description}, for a potential whose support is"
        f" ({lower:g}, {upper:g}). Loosen its bounds."
    )
