"""A regularizer: a potential, and all that follows from it."""

import copy
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.domains import Acts, Domain, unconstrained
from omdjax.domains.layout import Axis
from omdjax.geometry import maps
from omdjax.geometry.setting import Setting, bind
from omdjax.inputs import (
    as_array,
    as_inexact,
    checked,
    difference,
    is_concrete,
    positive,
    same_shape,
    would_round,
)
from omdjax.potentials.potential import Support


class Regularizer:
    """A strictly convex potential R. Its mirror map, inverse and conjugate are derived from it.

    A point is the last axis of an array, or the last two for matrices; leading axes are
    independent problems. Regularizers add, and scale by positive numbers.

    Args:
        potential: Maps one point to a scalar. It may close over traced values.
        ndim: 1 if a point is a vector, 2 if it is a matrix.
        support: `(lower, upper)`, the interval of each coordinate on which the potential is
            finite and convex. It is found if not given.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> entropy = omd.Regularizer(lambda x: jnp.sum(x * jnp.log(x)))
        >>> print(entropy.inverse_map(jnp.log(jnp.array([1.0, 3.0])), omd.simplex()).round(3))
        [0.25 0.75]
    """

    __array_ufunc__ = None  # So that a NumPy scalar times a regularizer comes to __rmul__.

    def __init__(
        self,
        potential: Callable[[jax.Array], Any],
        *,
        ndim: int = 1,
        support: tuple[Any, Any] | None = None,
    ) -> None:
        if not callable(potential):
            raise TypeError(f"potential must be a function of one point, not {potential!r}.")
        if ndim not in (1, 2):
            raise ValueError(f"ndim must be 1 for vectors or 2 for matrices, not {ndim!r}.")
        self._function = potential
        self._acts = Acts.VECTOR if ndim == 1 else Acts.MATRIX
        self._support = Support() if support is None else _stated(support)
        self._is_constant = False

    @property
    def ndim(self) -> int:
        """The number of axes of one point."""
        return 1 if self._acts is Acts.VECTOR else 2

    def value(self, x: Any, *, axis: Axis = -1) -> jax.Array:
        """`R(x)` for each point, with the limit on the edge of the support.

        Args:
            x: Points.
            axis: The axes that form one point; None for the whole array.
        """
        x = as_inexact(x)
        return maps.value(self.bind(x, unconstrained(axis=axis)), x)

    def mirror_map(self, x: Any, *, axis: Axis = -1) -> jax.Array:
        """The gradient of R at `x`, in at least float32. `axis` is as in `value`."""
        x = as_inexact(x)
        return maps.mirror_map(self.bind(x, unconstrained(axis=axis)), x)

    def divergence(self, x: Any, y: Any, *, axis: Axis = -1) -> jax.Array:
        """The Bregman divergence `R(x) - R(y) - <mirror_map(y), x - y>` for each point.

        It keeps its relative accuracy for close points. `x` and `y` broadcast against each other.
        `axis` is as in `value`.
        """
        given = as_array(x, "x"), as_array(y, "y")
        x, y = same_shape(x=given[0], y=given[1])
        step = None
        if is_concrete(given) and any(map(would_round, given)):  # Subtract before rounding.
            step = as_inexact(difference(*given))
        return maps.divergence(self.bind(x, unconstrained(axis=axis)), x, y, step)

    def inverse_map(self, theta: Any, domain: Domain | None = None, guess: Any = None) -> jax.Array:
        """The point of `domain` that maximises `<theta, x> - R(x)`; NaN if there is none.

        Args:
            theta: Dual points, or scores.
            domain: The domain; None for the potential's whole support.
            guess: Points near the answers, such as those for the last `theta`. They change the
                time that it takes, and the answers only by rounding.
        """
        theta = as_linear_term(theta, as_domain(domain), "theta")
        if guess is not None and (guess := as_inexact(guess, "guess")).shape != theta.shape:
            raise ValueError(
                f"guess has the shape {guess.shape}, but theta has {theta.shape}. They must match."
            )
        if theta.size == 0:
            return jnp.asarray(theta)
        return maps.inverse_map(self.bind(theta, domain), theta, guess)

    def conjugate(self, theta: Any, domain: Domain | None = None) -> jax.Array:
        """The maximum of `<theta, x> - R(x)` over `domain`; NaN if it is not attained."""
        theta = as_inexact(theta)
        return maps.conjugate(self.bind(theta, domain), theta)

    def project(self, y: Any, domain: Domain | None) -> jax.Array:
        """The point of `domain` that minimises `divergence(x, y)`."""
        y = as_inexact(y)
        setting = self.bind(y, domain)
        setting.check_start(y)
        return maps.project(setting, y)

    def route(self, x: Any) -> int:
        """How points like `x` are solved: 1 in closed form, 2 by coordinates, 3 as a whole."""
        like = x if isinstance(x, jax.ShapeDtypeStruct) else as_inexact(x)
        return self.bind(like, None).potential.route

    def bind(self, leaf: Any, domain: Domain | None) -> Setting:
        """Traces the potential for arrays like `leaf`. Optimizers call this; users need not."""
        return bind(self._function, self._acts, self._support, as_domain(domain), leaf)

    def acting_on(self, acts: Acts) -> "Regularizer":
        """The same potential with another argument; see `spectral` and `singular`."""
        other = copy.copy(self)
        other._acts = acts
        return other

    @property
    def is_constant(self) -> bool:
        """Whether the potential is known to stay the same, so that no state need allow for more."""
        return self._is_constant

    def held_constant(self) -> "Regularizer":
        other = copy.copy(self)
        other._is_constant = True
        return other

    def __add__(self, other: "Regularizer") -> "Regularizer":
        if not isinstance(other, Regularizer):
            return NotImplemented
        if self.ndim != other.ndim:
            raise ValueError(
                "A vector regularizer and a matrix regularizer cannot be added. Wrap the vector"
                " one in spectral(...) or singular(...)."
            )
        if self._acts is not other._acts:
            return self._on_entries() + other._on_entries()
        total = copy.copy(self)
        total._function = lambda x: self._function(x) + other._function(x)
        total._support = _overlap(self._support, other._support)
        total._is_constant = self._is_constant and other._is_constant
        return total

    def __radd__(self, other: int) -> "Regularizer":
        return self if other == 0 else NotImplemented  # The built-in sum starts from 0.

    def __mul__(self, factor: Any) -> "Regularizer":
        factor = positive("A regularizer's factor", factor)
        if factor.ndim:
            raise ValueError(
                f"A regularizer's factor must be one number, not of shape {factor.shape}. Put"
                " per-coordinate weights inside the potential."
            )
        multiple = copy.copy(self)
        multiple._function = lambda x: jnp.asarray(factor, x.dtype) * self._function(x)
        multiple._is_constant = False
        return multiple

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> "Regularizer":
        return self * (1 / positive("A regularizer's divisor", divisor))

    def _on_entries(self) -> "Regularizer":
        """A matrix regularizer as a plain function of the matrix."""
        return self if self._acts is Acts.MATRIX else Regularizer(self.value, ndim=2)


def as_domain(domain: Domain | None) -> Domain:
    if domain is not None and not isinstance(domain, Domain):
        raise TypeError(
            f"domain must be None or made by a call such as omdjax.simplex(), not {domain!r}."
        )
    return unconstrained() if domain is None else domain


def as_linear_term(value: Any, domain: Domain, name: str) -> Any:
    """A gradient or a dual point as floats. What `domain` ignores in it costs it no digits."""
    array = as_array(value, name)
    return as_inexact(domain.without_offset(array) if would_round(array) else array)


def as_regularizer(regularizer: Regularizer) -> Regularizer:
    if not isinstance(regularizer, Regularizer):
        raise TypeError(
            f"regularizer must be a Regularizer, not {regularizer!r}. Wrap a potential as"
            " Regularizer(potential), and call a built-in, as in negative_entropy(). Under"
            " optax.inject_hyperparams a bare function is taken for a schedule: wrap it, or name"
            " it in static_args."
        )
    return regularizer


def _stated(support: Any) -> Support:
    if not isinstance(support, tuple | list) or len(support) != 2:
        raise TypeError(f"support must be a pair (lower, upper), not {support!r}.")
    lower, upper = (checked("support", edge, lambda v: v == v, "numbers") for edge in support)
    if is_concrete((lower, upper)) and np.any(lower >= upper):
        raise ValueError(f"support must have lower < upper, but is {support}.")
    return Support(lower, upper, stated=True)


def _overlap(a: Support, b: Support) -> Support:
    xp: Any = np if is_concrete((a, b)) else jnp
    lower, upper = xp.maximum(a.lower, b.lower), xp.minimum(a.upper, b.upper)
    if xp is np and np.any(lower >= upper):
        raise ValueError("The supports of these regularizers do not meet, so their sum has none.")
    return Support(lower, upper, a.stated and b.stated)
