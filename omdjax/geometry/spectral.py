"""A vector geometry on the eigenvalues of Hermitian matrices."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.domains import Simplex
from omdjax.geometry.spectrum import OnSpectrum
from omdjax.solvers import floats
from omdjax.solvers.box import Solution
from omdjax.solvers.failure import Failure, flag
from omdjax.solvers.families import Logarithm, Power
from omdjax.solvers.floats import eps, lift, matmul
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
from omdjax.solvers.records import pytree
from omdjax.solvers.roots import only_if

_PRODUCTS_WIN = 8  # From this order on, products are quicker than a decomposition.


@pytree
class Spectral(OnSpectrum):
    def shift(self, dual: jax.Array, amount: jax.Array | float) -> jax.Array:
        return dual + jnp.where(on_diagonal(dual), lift(amount, dual), 0.0).astype(dual.dtype)

    def admit(self, grad: jax.Array) -> jax.Array:
        return hermitian(grad)

    def center(
        self, grad: jax.Array, dual: jax.Array, rate: jax.Array, past: jax.Array | float = 0.0
    ) -> jax.Array:
        if not isinstance(self.vector.domain, Simplex):
            return grad
        return self.shift(grad, -floats.least(diagonal(past + grad))[..., None])

    def inside(self, x: jax.Array) -> jax.Array:
        """Lifts the diagonal beyond its rounding, so that a barrier's point stays definite."""
        edge = self.vector.curve.edges(diagonal(x))[0]
        if edge is None:
            return x
        margin = 2 * eps(x) * x.shape[-1] ** 0.5 * jnp.abs(diagonal(x)) + floats.tiny(x)
        margin = jnp.where(jnp.isinf(self.vector.curve.limit(edge, 1.0)), margin, 0.0)
        return x + diagonal_matrix(lax.stop_gradient(margin), x)

    def _eigh(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Decomposes a point, and moves eigenvalues that rounding put outside the support."""
        finite = self.reduce(jnp.isfinite(x), jnp.all)
        values, vectors = _decompose(hermitian(lax.stop_gradient(jnp.where(finite, x, 0.0))))
        rounding = eps(x) * floats.largest(jnp.abs(values))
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
            seen = values > least * floats.largest(values)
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
        if not self.is_transparent or theta.shape[-1] < _PRODUCTS_WIN:
            return None
        trace = domain.total[..., None] if isinstance(domain, Simplex) else None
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


def _decompose(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    # The adjoint is the same matrix, already in the order that LAPACK reads.
    return jnp.linalg.eigh(adjoint(x), symmetrize_input=False)


def _change(x: jax.Array, vectors: jax.Array) -> jax.Array:
    return _rotate(adjoint(vectors), x - lax.stop_gradient(x))


def _rotate(basis: jax.Array, x: jax.Array) -> jax.Array:
    return hermitian(matmul(basis, matmul(x, adjoint(basis))))
