"""A vector geometry on the spectrum of a matrix, with derivatives that are right at ties."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler import reductions
from omdjax.domains import Domain
from omdjax.geometry.base import Geometry
from omdjax.geometry.separable import Coordinatewise
from omdjax.records import pytree
from omdjax.solvers import floats
from omdjax.solvers.box import Solution
from omdjax.solvers.curves import Bounds
from omdjax.solvers.failure import Failure, flag
from omdjax.solvers.floats import eps
from omdjax.solvers.implicit import differentiated_as
from omdjax.solvers.perturbation import are_close, taylor


@pytree
class OnSpectrum(Geometry):
    """What eigenvalues and singular values have in common."""

    vector: Coordinatewise
    domain: Domain

    ndim: ClassVar[int] = 2

    def spectrum(self, x: jax.Array) -> jax.Array:
        """The spectrum of a point, with its first derivative."""
        raise NotImplementedError

    def decomposed_solve(self, theta: jax.Array, offset: jax.Array, guess: jax.Array) -> Solution:
        raise NotImplementedError

    def expanded_solve(self, theta: jax.Array, offset: jax.Array, guess: jax.Array) -> Solution:
        """The same values, by a formula whose first two derivatives are right."""
        raise NotImplementedError

    def decomposed_dual(self, x: jax.Array) -> jax.Array:
        raise NotImplementedError

    def expanded_dual(self, x: jax.Array, least: float = 0.0) -> jax.Array:
        """The same, blind to changes of eigenvalues below `least` times the largest."""
        raise NotImplementedError

    @property
    def bias(self) -> float:
        return self.vector.bias

    @property
    def only_shifts_dual(self) -> bool:
        return self.vector.only_shifts_dual

    def value(self, x: jax.Array) -> jax.Array:
        return _value(self, x)

    def dual(self, x: jax.Array) -> jax.Array:
        return differentiated_as(type(self).expanded_dual, type(self).decomposed_dual, self, x)

    def solve(
        self, theta: jax.Array, offset: jax.Array, guess: jax.Array, rates: jax.Array | None = None
    ) -> Solution:
        # LAPACK must not see NaN or infinity: it may never return.
        finite = floats.all_finite(theta.reshape(*theta.shape[:-2], -1))[..., None]
        point, dual, offset, multiplier, failure = differentiated_as(
            lambda geometry, *rest: geometry.expanded_solve(*rest)[:5],
            lambda geometry, *rest: geometry.decomposed_solve(*rest)[:5],
            *(self, jnp.where(finite, theta, 0.0), offset, lax.stop_gradient(guess)),
        )
        failure = flag(~finite, Failure.NO_SOLUTION, failure)
        return Solution(point, dual, offset, multiplier, failure, failure < 0)

    def probe(self, like: jax.Array) -> jax.Array:
        return self.vector.probe(like.real[..., 0, : min(like.shape[-2:])])

    def dual_norm(self, grad: jax.Array) -> jax.Array:
        """The Frobenius norm, which bounds the spectral norm and needs no decomposition."""
        return floats.norm(grad.reshape(*grad.shape[:-2], -1))[..., None]

    def edited(self, params: jax.Array, point: jax.Array, tolerance: float) -> jax.Array:
        tolerance += 4 * eps(point) * min(point.shape[-2:]) ** 0.5
        return ~(self.dual_norm(params - point) <= tolerance * self.dual_norm(point))

    def hessian_product(self, x: jax.Array, dual: jax.Array, change: jax.Array) -> jax.Array:
        fixed, x = lax.stop_gradient((self, x))
        return jax.jvp(lambda x: fixed.expanded_dual(x, eps(x) ** 0.5), (x,), (change,))[1]

    def edges(self, like: jax.Array) -> Bounds:
        return self.vector.edges(like.real[..., 0])

    def limits(self, dual: jax.Array, like: jax.Array) -> Bounds:
        return None, None

    def solve_spectrum(self, values: jax.Array, offset: jax.Array, guess: jax.Array) -> Solution:
        return self.vector.solve(values, offset[..., 0], guess)

    def closeness(self, values: jax.Array, offset: jax.Array, guess: jax.Array) -> Any:
        """The answer for a fixed spectrum, and which pairs of it count as close."""
        fixed, values, offset = lax.stop_gradient((self, values, offset))
        found = fixed.solve_spectrum(values, offset, guess)
        own, common = fixed.vector.compliance(found.point, found.held)
        return found, are_close(values, found.point, own * common)

    def series(
        self, base: Solution, values: jax.Array, coupling: jax.Array, offset: jax.Array
    ) -> Any:
        """The answer for `diag(values) + coupling`, its point and its dual, as matrices."""
        fixed = lax.stop_gradient(self.vector)
        (own, common), pull_back = jax.vjp(lambda x: fixed.compliance(x, base.held), base.point)
        weights = reductions.total((coupling * jnp.conj(coupling)).real)[..., 0]
        # The square of the coupling acts on the diagonal like this change of the spectrum.
        (nudge,) = pull_back((weights * common / 2, reductions.total(weights * own) / 2))
        (own_slope,) = pull_back((jnp.ones_like(own), jnp.zeros_like(common)))
        found = self.solve_spectrum(values + nudge, offset, base.point)
        slopes = jnp.multiply(*self.vector.compliance(found.point, base.held))
        point = taylor(found.point, slopes, own_slope * own * common**2, coupling)
        follows = jnp.where(base.held, 0.0, jnp.ones_like(own))
        return found, point, taylor(found.dual - follows * nudge, follows, 0 * own, coupling)

    def dual_series(self, base: jax.Array, values: jax.Array, coupling: jax.Array) -> jax.Array:
        """The mirror map of `diag(values) + coupling`, where `values` equals the fixed `base`."""

        def stiffness(vector: Coordinatewise, x: jax.Array) -> Any:
            parts = vector.compliance(x, jnp.zeros_like(x, bool))
            return tuple(floats.divide_or_zero(jnp.ones_like(part), part) for part in parts)

        fixed = lax.stop_gradient(self.vector)
        (own, common), pull_back = jax.vjp(lambda x: stiffness(fixed, x), base)
        weights = reductions.total((coupling * jnp.conj(coupling)).real)[..., 0]
        (second,) = pull_back((weights * common / 2, reductions.total(weights * own) / 2))
        (own_slope,) = pull_back((jnp.ones_like(own), jnp.zeros_like(common)))
        slopes = jnp.multiply(*stiffness(self.vector, values))
        return taylor(self.vector.dual(values) + second, slopes, own_slope * common, coupling)

    def dual_closeness(self, values: jax.Array) -> jax.Array:
        fixed = lax.stop_gradient(self.vector)
        own, common = fixed.compliance(values, jnp.zeros_like(values, bool))
        return are_close(
            values, fixed.dual(values), floats.divide_or_zero(1 / common + 0 * own, own)
        )

    def assemble(self, theta: jax.Array, found: Solution, point: jax.Array, dual: Any) -> Solution:
        """The matrix answer. Where the dual is only shifted, `theta` gives it with no rounding."""
        offset, multiplier, failure = (part[..., None] for part in found[2:5])
        shifted = self.shift(theta, multiplier - offset)
        if not (self.vector.domain.has_multiplier or self.domain.is_whole_space):
            dual = dual()
        elif self.only_shifts_dual:
            dual = shifted
        else:
            dual = jnp.where(jnp.any(found.held, -1)[..., None, None], dual(), shifted)
        return Solution(point, dual, offset, multiplier, failure, found.held)


@jax.custom_jvp
def _value(geometry: OnSpectrum, x: jax.Array) -> jax.Array:
    return geometry.vector.value(geometry.spectrum(x))[..., None]


@_value.defjvp
def _value_jvp(primals: Any, tangents: Any) -> Any:
    (geometry, x), (change, direction) = primals, tangents
    # Through the mirror map, so that second derivatives in x are right at ties too.
    along_x = geometry.reduce((jnp.conj(geometry.to_dual(x, 0.0)) * direction).real)
    spectrum = geometry.spectrum(x)
    _, along_potential = jax.jvp(lambda g: g.vector.value(spectrum), (geometry,), (change,))
    return _value(geometry, x), along_x + along_potential[..., None]
