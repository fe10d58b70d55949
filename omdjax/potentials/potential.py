"""A potential bound to the shape of a point, with all that can be learned while tracing."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from omdjax.compiler.meshes import eagerly
from omdjax.inputs import is_concrete
from omdjax.potentials.curve import FormulaCurve, fixed_edge, search_support
from omdjax.potentials.formula import translate
from omdjax.potentials.structure import Structure, Term, structure
from omdjax.potentials.survey import REAL_LINE, Interval, Survey, power_law, survey
from omdjax.potentials.tracing import Trace, trace
from omdjax.records import pytree, static
from omdjax.solvers.curves import Curve
from omdjax.solvers.families import Family, SignedPower


class Support(NamedTuple):
    """Bounds on each coordinate. They are the support if `stated`, and else contain it."""

    lower: Any = -np.inf
    upper: Any = np.inf
    stated: bool = False


@pytree
class Potential:
    """A function of one vector. As a pytree it passes through `jit`, which then caches rightly.

    Attributes:
        captured: The arrays and tracers that the function closes over.
        bounds: The given bounds on the support, if they are not two known numbers.
        support: The support, or an interval around it, as far as it is known.
        is_support_known: Whether `support` and `bounds` give the support with no search.
        family: The closed form of the separable part's gradient, if it has one.
        is_coupled: Whether only the general solver applies.
        degree: The k with `gradient(t * x) == t**k * gradient(x)`, for a function of one sum.
    """

    captured: tuple[Any, ...]
    bounds: tuple[Any, Any] | None
    trace: Trace = static()
    support: Interval = static()
    is_support_known: bool = static()
    family: Family | None = static()
    is_coupled: bool = static()
    degree: float | None = static(default=None)

    @property
    def structure(self) -> Structure:
        found = structure(self.trace)
        assert found is not None
        return found

    @property
    def is_separable(self) -> bool:
        return not self.is_coupled and self.structure.outer is None

    @property
    def is_symmetric(self) -> bool:
        """Whether the separable part treats all coordinates alike."""
        coefficients = jax.eval_shape(self.structure.gradient.coefficients, self.captured)
        return all(array.size == 1 for array in coefficients)

    @property
    def route(self) -> int:
        return 3 if self.is_coupled else 1 if self.is_separable and self.family else 2

    def __call__(self, x: jax.Array) -> jax.Array:
        """The potential of one point."""
        return self.trace(self.captured, x)

    def edges(self) -> tuple[jax.Array | None, jax.Array | None]:
        """The bounds on the support that are known without a search."""
        dtype = self.trace.point.dtype
        if self.bounds is None:
            return fixed_edge(self.support[0], dtype), fixed_edge(self.support[1], dtype)
        lower, upper = (jnp.asarray(edge, dtype).reshape(-1) for edge in self.bounds)
        return lower, upper

    def curve(self, near: jax.Array) -> Curve:
        """The gradient of the separable part, on the support around the points `near`."""
        if self.family is not None:
            return self.family
        gradient, value = self.structure.gradient, self.structure.value
        curve = FormulaCurve(gradient.formula, gradient.coefficients(self.captured))
        lower, upper = self.edges()
        if not self.is_support_known:
            height = value or gradient
            coefficients = lax.stop_gradient(height.coefficients(self.captured))
            fixed, near = lax.stop_gradient((curve, near))
            left, right = search_support(fixed, lambda x: height.formula(x, coefficients), near)
            lower = left if lower is None else jnp.maximum(left, lower)
            upper = right if upper is None else jnp.minimum(right, upper)
        curve = dataclasses.replace(curve, lower=lower, upper=upper)
        crosses_zero = self.support[0] < 0 < self.support[1]
        return curve.across_zero(self.trace.point.dtype) if crosses_zero else curve

    def outside(self, x: np.ndarray) -> np.ndarray:
        """Which entries of the concrete points `x` are known to lie outside the support."""
        lower, upper = self.support if self.bounds is None else map(np.ravel, self.bounds)
        outside = ~np.isfinite(x) | (x < lower) | (x > upper)
        if self.route == 1 or (self.is_separable and self.is_support_known):
            return outside
        # On an edge the formula may give NaN where it has a limit, so look a little way in.
        nudged = np.where(x == 0, 1e-20, x * (1 - 1e-6)).astype(self.trace.point.dtype)
        with eagerly():
            undefined = [
                np.isnan(_values(self, point)) for point in (x.astype(nudged.dtype), nudged)
            ]
        return outside | (undefined[0] & undefined[1])[..., None]


def each_point(function: Callable[[jax.Array], Any], x: jax.Array, ndim: int = 1) -> Any:
    """Maps a function of one point over the leading axes of `x`."""
    for _ in range(x.ndim - ndim):
        function = jax.vmap(function)
    return function(x)


@jax.jit
def _values(potential: Potential, x: jax.Array) -> jax.Array:
    return each_point(potential, x)


def bind_potential(
    function: Callable[..., Any], point: jax.ShapeDtypeStruct, support: Support
) -> Potential:
    """Traces `function` at `point` and chooses its route.

    Raises:
        ValueError: If the potential is seen not to be strictly convex.
    """
    traced, captured = trace(function, point)
    bounds = support[:2]
    is_plain = is_concrete(bounds) and np.ndim(bounds[0]) == np.ndim(bounds[1]) == 0
    interval = (float(bounds[0]), float(bounds[1])) if is_plain else REAL_LINE
    make = functools.partial(Potential, captured, None if is_plain else bounds, traced)
    parts = structure(traced)
    if parts is None:
        return make(interval, support.stated, None, True)
    surveys = _surveys(parts, captured, interval, support.stated and is_plain, point.dtype)
    fault = next((found.fault for found in surveys if found.fault), None)
    family = surveys[0].family if parts.gradient.is_constant and is_plain and surveys else None
    if fault and parts.outer is None and is_plain:
        raise ValueError(fault)
    if fault and parts.outer is not None:
        if family is None or family.scale < 0:
            return make(interval, support.stated, None, True)
        return make(interval, True, family, False)  # A function of the l1 norm.
    supports = {found.support for found in surveys}
    if is_plain and len(supports) == 1 and (surveyed := supports.pop()):
        return make(surveyed, True, family, False, _degree(traced, family))
    return make(interval, support.stated, None, False)


@functools.lru_cache(maxsize=1024)
def _degree(traced: Trace, family: Family | None) -> float | None:
    """Homogeneity lets a step rescale its point, where a sum of high powers would underflow."""
    parts = structure(traced)
    if parts is None or parts.outer is None or traced.captured:
        return None
    if not isinstance(family, SignedPower) or family.bias or family.support != REAL_LINE:
        return None
    scalar = jax.ShapeDtypeStruct((), traced.point.dtype)
    slope = translate(jax.grad(functools.partial(parts.outer, ())), scalar)
    with eagerly():
        at_origin = jax.jit(parts.inner)((), np.zeros(traced.point.shape, scalar.dtype))
    exponent = None if slope is None or slope[1] or at_origin else power_law(slope[0])
    return None if exponent is None else exponent * (family.exponent + 1) + family.exponent


def _surveys(
    parts: Structure, captured: Sequence[Any], bounds: Interval, stated: bool, dtype: Any
) -> list[Survey]:
    """Surveys the coordinates whose coefficients are extreme; none if those are traced."""
    terms = [term for term in (parts.gradient, parts.value) if term is not None]
    if not is_concrete(captured):
        terms = [term for term in terms if term.is_constant] if terms[0].is_constant else []
        if len(terms) < 2 and not (terms and stated):
            return []
    tables = [_coefficient_table(term, captured) for term in terms]
    columns = {0} | {int(pick(row)) for t in tables for row in t for pick in (np.argmin, np.argmax)}
    results = []
    for column in sorted(columns):
        gradient, *value = (
            (term.formula, tuple(float(row[column % len(row)]) for row in table))
            for term, table in zip(terms, tables, strict=True)
        )
        tolerance = 4 * max(float(jnp.finfo(dtype).eps), 1e-13)
        results.append(survey(gradient, value[0] if value else None, bounds, stated, tolerance))
    return results


def _coefficient_table(term: Term, captured: Sequence[Any]) -> list[np.ndarray]:
    with eagerly():
        return [np.asarray(row) for row in term.coefficients(captured)]
