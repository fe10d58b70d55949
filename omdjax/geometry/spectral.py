"""A vector geometry on the eigenvalues of Hermitian matrices."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler import reductions
from omdjax.compiler.branching import only_if
from omdjax.compiler.lapack import few_at_a_time
from omdjax.compiler.precision import matmul
from omdjax.geometry.spectrum import OnSpectrum
from omdjax.records import pytree
from omdjax.solvers import floats
from omdjax.solvers.box import Solution
from omdjax.solvers.failure import Failure, flag
from omdjax.solvers.families import Logarithm, Power
from omdjax.solvers.floats import eps, lift
from omdjax.solvers.implicit import with_derivative_of
from omdjax.solvers.perturbation import (
    adjoint,
    along,
    compose,
    diagonal,
    diagonal_matrix,
    hermitian,
    on_diagonal,
    scaled,
    untangle,
)
from omdjax.solvers.products import normalized_exponential, shifted_inverse

_PRODUCTS_WIN = 8  # From this order on, products are quicker than a decomposition.


@pytree
class Spectral(OnSpectrum):
    def shift(self, dual: jax.Array, amount: jax.Array | float) -> jax.Array:
        return dual + jnp.where(on_diagonal(dual), lift(amount, dual), 0.0).astype(dual.dtype)

    def relevant_part(self, grad: jax.Array) -> jax.Array:
        return hermitian(grad)

    def center(
        self, grad: jax.Array, dual: jax.Array, rate: jax.Array, past: jax.Array | float = 0.0
    ) -> jax.Array:
        if self.domain.mass is None:
            return grad
        return self.shift(grad, -reductions.least(diagonal(past + grad))[..., None])

    def inside(self, x: jax.Array) -> jax.Array:
        """Lifts the diagonal beyond its rounding, so that a barrier's point stays definite."""
        edge = self.vector.curve.edges(diagonal(x))[0]
        if edge is None:
            return x
        margin = 2 * eps(x) * x.shape[-1] ** 0.5 * jnp.abs(diagonal(x)) + floats.tiny(x)
        margin = jnp.where(jnp.isinf(self.vector.curve.limit(edge, 1.0)), margin, 0.0)
        return x + diagonal_matrix(lax.stop_gradient(margin), x)

    def supports_differ(self, x: jax.Array, y: jax.Array) -> jax.Array:
        values = diagonal(x)
        if (edge := self.vector.curve.edges(values)[0]) is None:
            return self.somewhere(jnp.zeros_like(x, bool))
        x, y = (self.shift(hermitian(point), -edge[..., None]) for point in (x, y))
        is_steep = jnp.isinf(self.vector.curve.limit(edge, 1.0))[..., None]
        is_barrier = jnp.isinf(self.vector.value(edge + jnp.zeros_like(values)))[..., None]
        return (is_steep & _reaches_beyond(x, y)) | (is_barrier & _reaches_beyond(y, x))

    def dual_change(self, x: jax.Array, y: jax.Array, rounding: float) -> jax.Array:
        return self._resolved_part(super().dual_change(x, y, rounding), *self._eigh(y), rounding)

    def refreshed(
        self, x: jax.Array, fresh: jax.Array, kept: jax.Array, offset: jax.Array, rounding: float
    ) -> jax.Array:
        # Without the lift that `inside` gave the point, which would add up over the steps.
        fixed, x, offset = lax.stop_gradient((self, x, offset))
        values, vectors = fixed._eigh(2 * x - fixed.inside(x))
        unlifted = compose(vectors, fixed.vector.to_dual(values, offset[..., 0]), vectors)
        change = with_derivative_of(fresh, unlifted) - kept
        return kept + self._resolved_part(change, values, vectors, rounding)

    def _resolved_part(
        self, change: jax.Array, values: jax.Array, vectors: jax.Array, rounding: float
    ) -> jax.Array:
        """A change of the dual, less its part on the eigenvalues that rounding has lost."""
        if self.vector.curve.edges(values)[0] is None:
            return change
        is_resolved = values > max(eps(values) ** 0.5, rounding) * reductions.largest(values)
        return _rotate(compose(vectors, is_resolved.astype(values.dtype), vectors), change)

    def _eigh(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Decomposes a point, and moves eigenvalues that rounding put outside the support."""
        finite = ~self.somewhere(~jnp.isfinite(x))
        values, vectors = _decompose(hermitian(lax.stop_gradient(jnp.where(finite, x, 0.0))))
        rounding = eps(x) * reductions.largest(jnp.abs(values))
        edges = lax.stop_gradient(self.vector.curve.edges(values))
        for edge, inwards in zip(edges, (1.0, -1.0), strict=True):
            if edge is not None:
                depth = inwards * (values - edge)
                rounded = (depth <= 0) & (depth >= -4 * x.shape[-1] * rounding)
                values = jnp.where(rounded, edge + inwards * rounding, values)
        return jnp.where(finite[..., 0], values, jnp.nan), vectors

    def spectrum(self, x: jax.Array) -> jax.Array:
        values, vectors = self._eigh(x)
        return with_derivative_of(along(x, vectors, vectors), values)

    def decomposed_dual(self, x: jax.Array) -> jax.Array:
        values, vectors = self._eigh(x)
        return hermitian(compose(vectors, self.vector.dual(values), vectors))

    def expanded_dual(self, x: jax.Array, least: float = 0.0) -> jax.Array:
        values, vectors = self._eigh(x)
        change = _change(x, vectors)
        if self.vector.curve.edges(values)[0] is not None:
            seen = values > least * reductions.largest(values)
            change = jnp.where(seen[..., None] | seen[..., None, :], change, 0.0)
        rotation, moved, coupling = untangle(values, change, self.dual_closeness(values))
        return _rotate(matmul(vectors, rotation), self.dual_series(values, moved, coupling))

    def decomposed_solve(self, theta: jax.Array, offset: jax.Array, guess: jax.Array) -> Solution:
        if (by_products := self._solve_by_products(theta, offset, guess)) is None:
            return self._solve_by_eigh(theta, offset, guess)
        point, shift, accurate = by_products
        dual, bias = self.shift(theta, shift), jnp.full_like(shift, self.bias)
        failure = flag(~jnp.isfinite(shift), Failure.NO_SOLUTION)

        def decompose(quick: Any) -> Any:
            exact = self._solve_by_eigh(theta, offset, guess)[:5]
            return jax.tree.map(lambda a, b: jnp.where(accurate, a, b), quick, exact)

        found = only_if(~accurate, decompose, (point, dual, bias, bias + shift, failure))
        return Solution(*found, failure < 0)

    def _solve_by_products(self, theta: jax.Array, offset: jax.Array, guess: jax.Array) -> Any:
        """The point, the dual's shift, and where both are accurate. None for most potentials."""
        curve, domain = self.vector.curve, self.vector.domain
        if not self.only_shifts_dual or theta.shape[-1] < _PRODUCTS_WIN:
            return None
        trace = None if domain.mass is None else domain.mass[..., None]
        if isinstance(curve, Logarithm) and trace is not None:
            unit = scaled(theta, 1 / lift(curve.scale, theta))
            density, log_trace, accurate = normalized_exponential(unit)
            return scaled(density, trace), curve.forward(trace) - curve.scale * log_trace, accurate
        if isinstance(curve, Power) and curve.exponent == -1:
            unit, shift = scaled(theta, 1 / lift(curve.scale, theta)), offset - self.bias
            point, shift, accurate = shifted_inverse(unit, guess, shift / curve.scale, trace)
            return point, curve.scale * shift, accurate
        return None

    def _solve_by_eigh(self, theta: jax.Array, offset: jax.Array, guess: jax.Array) -> Solution:
        values, vectors = _decompose(theta)
        found = self.solve_spectrum(values, offset, along(guess, vectors, vectors))
        point = compose(vectors, found.point, vectors)
        return self.assemble(
            theta, found, point, lambda: hermitian(compose(vectors, found.dual, vectors))
        )

    def expanded_solve(self, theta: jax.Array, offset: jax.Array, guess: jax.Array) -> Solution:
        values, vectors = _decompose(lax.stop_gradient(theta))
        base, close = self.closeness(values, offset, along(guess, vectors, vectors))
        rotation, moved, coupling = untangle(values, _change(theta, vectors), close)
        found, point, dual = self.series(base, moved, coupling, offset)
        basis = matmul(vectors, rotation)
        return self.assemble(theta, found, _rotate(basis, point), lambda: _rotate(basis, dual))


@few_at_a_time
def _decompose(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    # The adjoint is the same matrix, already in the order that LAPACK reads.
    return jnp.linalg.eigh(adjoint(x), symmetrize_input=False)


def _reaches_beyond(x: jax.Array, y: jax.Array) -> jax.Array:
    """Whether `x` has weight where the eigenvalues of `y` cannot be told from zero."""
    _, vectors = _decompose(jnp.where(jnp.isfinite(y), y, 0.0))
    values, sizes = along(y, vectors, vectors), jnp.abs(vectors)
    # A residual bounds an eigenvalue's error, and is 0 for the tiny ones of a diagonal matrix.
    residual = matmul(y, vectors) - scaled(vectors, values[..., None, :])
    error = jnp.linalg.norm(residual, axis=-2) + eps(y) * along(jnp.abs(y), sizes, sizes)
    weight = reductions.total(jnp.where(jnp.abs(values) <= error, along(x, vectors, vectors), 0.0))
    return (weight > 16 * eps(x) * reductions.total(diagonal(x)))[..., None]


def _change(x: jax.Array, vectors: jax.Array) -> jax.Array:
    return _rotate(adjoint(vectors), x - lax.stop_gradient(x))


def _rotate(basis: jax.Array, x: jax.Array) -> jax.Array:
    return hermitian(matmul(basis, matmul(x, adjoint(basis))))
