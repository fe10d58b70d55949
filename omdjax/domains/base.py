"""What every domain provides."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from omdjax.domains.layout import Axis, Layout
from omdjax.solvers.box import Problem, Solution
from omdjax.solvers.curves import Bounds


class Domain:
    """A convex set of points. Make one with `simplex`, `box` or their siblings.

    A domain is a pytree of its bounds, so these may be traced and differentiated.

    Attributes:
        ndim: 1 for a set of vectors, 2 for a set of matrices.
        axis: The axes of a leaf that form one point.
    """

    ndim: ClassVar[int] = 1
    axis: Axis

    def linear_minimum(self, loss: Any) -> jax.Array:
        """The least `<loss, x>` over the domain, for each point.

        Raises:
            ValueError: If the domain is not a simplex, a box, a ball or a spectrahedron.

        Examples:
            >>> import omdjax as omd
            >>> print(omd.simplex(cap=0.5).linear_minimum([3.0, 1.0, 2.0]))
            1.5
        """
        loss = jnp.asarray(loss)
        loss = loss if jnp.issubdtype(loss.dtype, jnp.inexact) else loss.astype(float)
        layout = Layout.of(loss.shape, self.axis, self.ndim == 2)
        fitted = self.fit(layout).astype(loss.dtype)
        return fitted.least(layout.pack(loss)).reshape(layout.batch_shape)

    def fit(self, layout: Layout) -> Self:
        """This domain with its bounds in the solvers' form, which the methods below expect."""
        raise NotImplementedError

    def astype(self, dtype: Any) -> Self:
        def convert(leaf: Any) -> jax.Array:
            is_index = jnp.issubdtype(jnp.result_type(leaf), jnp.integer)
            return jnp.asarray(leaf, None if is_index else jnp.finfo(dtype).dtype)

        return jax.tree.map(convert, self)

    def check(self, size: int, lower: float, upper: float) -> None:
        """Raises if the concrete domain has no point of length `size` within these bounds."""

    def bounds(self) -> Bounds:
        """The bounds on each coordinate."""
        return None, None

    def maximize(self, problem: Problem) -> Solution:
        """Solves a separable problem on the domain."""
        raise NotImplementedError

    def equations(self, x: jax.Array) -> jax.Array:
        """The constraints other than bounds, [..., m], which are zero where they bind."""
        return x[..., :0]

    def least(self, loss: jax.Array) -> jax.Array:
        """`linear_minimum` in the solvers' form."""
        raise ValueError(
            f"The least of a linear loss over {type(self).__name__.lower()}() is not available."
            " Use a simplex, a box or a ball."
        )


def empty(description: str, lower: float, upper: float) -> ValueError:
    return ValueError(
        f"The domain is empty: {description}, for a potential whose support is"
        f" ({lower:g}, {upper:g}). Loosen its bounds."
    )
