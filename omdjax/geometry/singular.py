"""A vector geometry on the singular values of rectangular matrices.

Derivatives go through `S = sqrt(adjoint(X) @ X)`, in which a map is `X @ inv(S) @ f(S)`. That
keeps the work to the smaller side of the matrix.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler import reductions
from omdjax.compiler.lapack import few_at_a_time
from omdjax.compiler.precision import matmul
from omdjax.geometry.spectrum import OnSpectrum
from omdjax.records import pytree
from omdjax.solvers import floats
from omdjax.solvers.box import Solution
from omdjax.solvers.floats import eps
from omdjax.solvers.implicit import with_derivative_of
from omdjax.solvers.perturbation import (
    adjoint,
    along,
    compose,
    diagonal,
    diagonal_matrix,
    gaps,
    on_diagonal,
    pair_mean,
    scaled,
    untangle,
)


class _Polar(NamedTuple):
    """A perturbed matrix as `left @ (diag(values) + coupling) @ adjoint(right) + rest`.

    `rest` is the part on zero singular values, where every odd map is linear.
    """

    left: jax.Array
    values: jax.Array
    coupling: jax.Array
    right: jax.Array
    rest: jax.Array
    is_null: jax.Array
    is_wide: bool

    def apply(self, mapped: jax.Array, slopes: jax.Array) -> jax.Array:
        """The matrix with `mapped` in the middle, and with `slopes` acting on `rest`."""
        columns = matmul(self.left, mapped)
        columns += scaled(self.rest, jnp.where(self.is_null, slopes, 0.0)[..., None, :])
        result = matmul(columns, adjoint(self.right))
        return adjoint(result) if self.is_wide else result


def _polar(x: jax.Array, closeness: Callable[[jax.Array], jax.Array]) -> _Polar:
    is_wide = x.shape[-2] < x.shape[-1]
    x = adjoint(x) if is_wide else x
    left, values, right = _svd(lax.stop_gradient(x))
    unit = reductions.largest(values)
    is_zero = unit < floats.tiny(unit) / eps(x) ** 2  # Rescaling such a matrix would underflow.
    is_null = is_zero | (values <= 4 * eps(x) * unit)
    unit = jnp.where(is_zero, 1.0, unit)
    values = jnp.where(is_null, 0.0, values)
    sizes = values / unit
    close = closeness(values) & (is_null[..., None] == is_null[..., None, :]) | (
        gaps(sizes**2) == 0
    )

    columns = scaled(left, sizes[..., None, :])
    change = scaled(matmul(x - lax.stop_gradient(x), right), 1 / unit[..., None])
    cross = matmul(adjoint(columns + change / 2), change)
    rotation, squares, coupling = untangle(sizes**2, cross + adjoint(cross), close)
    columns = matmul(columns + change, rotation)

    # The square root of the Gram matrix and its inverse, each to second order.
    safe = jnp.where(is_null, 1.0, sizes)
    gram = diagonal_matrix(squares - sizes**2, coupling) + coupling
    gram = jnp.where(is_null[..., None] | is_null[..., None, :], 0.0, gram)
    first = scaled(gram, 0.5 / pair_mean(safe))
    root = scaled(gram - matmul(first, first), 0.5 / pair_mean(safe))
    relative = scaled(root, 1 / safe[..., None, :])
    series = on_diagonal(root).astype(root.dtype) - relative + matmul(relative, relative)
    left = matmul(scaled(columns, jnp.where(is_null, 0.0, 1 / safe)[..., None, :]), series)
    root = scaled(root, unit[..., None])
    return _Polar(
        left,
        values + diagonal(root),
        jnp.where(on_diagonal(root), 0.0, root),
        matmul(right, rotation),
        scaled(columns, unit[..., None]),
        is_null,
        is_wide,
    )


@few_at_a_time
def _svd(x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    finite = jnp.all(jnp.isfinite(x), axis=(-2, -1), keepdims=True)
    left, values, right = jnp.linalg.svd(jnp.where(finite, x, 0.0), full_matrices=False)
    return left, jnp.where(finite[..., 0], values, jnp.nan), adjoint(right)


@pytree
class Singular(OnSpectrum):
    def shift(self, dual: jax.Array, amount: jax.Array | float) -> jax.Array:
        return dual  # An even potential has no bias, and its domains no shift.

    def spectrum(self, x: jax.Array) -> jax.Array:
        left, values, right = _svd(lax.stop_gradient(x))
        return with_derivative_of(along(x, left, right), values)

    def decomposed_dual(self, x: jax.Array) -> jax.Array:
        left, values, right = _svd(x)
        return compose(left, self.vector.dual(values), right)

    def expanded_dual(self, x: jax.Array, least: float = 0.0) -> jax.Array:
        polar = _polar(x, self.dual_closeness)
        mapped = self.dual_series(lax.stop_gradient(polar.values), polar.values, polar.coupling)
        own, common = self.vector.compliance(polar.values, ~polar.is_null)
        return polar.apply(mapped, floats.divide_or_zero(jnp.ones_like(own), own * common))

    def decomposed_solve(self, theta: jax.Array, offset: jax.Array, guess: jax.Array) -> Solution:
        left, values, right = _svd(theta)
        found = self.solve_spectrum(values, offset, along(guess, left, right))
        unmoved = jnp.all(found.dual == values, axis=-1)[..., None, None]
        return self.assemble(
            theta,
            found,
            compose(left, found.point, right),
            lambda: jnp.where(unmoved, theta, compose(left, found.dual, right)),
        )

    def expanded_solve(self, theta: jax.Array, offset: jax.Array, guess: jax.Array) -> Solution:
        bases = []

        def closeness(values: jax.Array) -> jax.Array:
            base, close = self.closeness(values, offset, jnp.zeros_like(values))
            bases.append(base)
            return close

        polar = _polar(theta, closeness)
        found, point, dual = self.series(bases[0], polar.values, polar.coupling, offset)
        slopes = jnp.multiply(*self.vector.compliance(found.point, found.held))
        follows = jnp.where(found.held, 0.0, jnp.ones_like(slopes))
        return self.assemble(
            theta, found, polar.apply(point, slopes), lambda: polar.apply(dual, follows)
        )
