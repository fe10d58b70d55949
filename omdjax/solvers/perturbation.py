"""Second-order perturbation theory, which differentiates spectral maps at equal eigenvalues.

Autodiff through `eigh` divides by gaps between eigenvalues. Here a decomposition is held fixed,
and the change of the matrix, which is zero but has derivatives, is carried by polynomials.
Eigenvectors rotate only against distant eigenvalues. Close ones stay coupled, and a function of
them is a Taylor series. To first order this is the rule of Daleckii and Krein.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from omdjax.compiler.precision import matmul
from omdjax.compiler.reductions import largest
from omdjax.solvers.floats import eps, lift


def adjoint(matrix: jax.Array) -> jax.Array:
    return jnp.conj(matrix.mT)


def hermitian(matrix: jax.Array) -> jax.Array:
    return matrix / 2 + adjoint(matrix) / 2


def scaled(matrix: jax.Array, factor: jax.Array) -> jax.Array:
    """A real or complex matrix times a real array."""
    return matrix * factor.astype(matrix.dtype)


def on_diagonal(like: jax.Array) -> jax.Array:
    return lift(jnp.eye(like.shape[-2], like.shape[-1]), like) == 1


def diagonal_matrix(values: jax.Array, like: jax.Array) -> jax.Array:
    return jnp.where(on_diagonal(like), values[..., None], 0.0).astype(like.dtype)


def diagonal(matrix: jax.Array) -> jax.Array:
    """Of square matrices. A slice fuses with its neighbours, and `jnp.diagonal` does not."""
    order = matrix.shape[-1]
    return matrix.reshape(*matrix.shape[:-2], order * order)[..., :: order + 1].real


def compose(left: jax.Array, values: jax.Array, right: jax.Array) -> jax.Array:
    """`left @ diag(values) @ adjoint(right)`."""
    return matmul(scaled(left, values[..., None, :]), adjoint(right))


def along(matrix: jax.Array, left: jax.Array, right: jax.Array) -> jax.Array:
    """The diagonal of `adjoint(left) @ matrix @ right`."""
    return jnp.sum(jnp.conj(left) * matmul(matrix, right), axis=-2).real


def pair_mean(values: jax.Array) -> jax.Array:
    return values[..., :, None] / 2 + values[..., None, :] / 2


def gaps(values: jax.Array) -> jax.Array:
    return values[..., None, :] - values[..., :, None]


def are_close(inputs: jax.Array, outputs: jax.Array, slopes: jax.Array) -> jax.Array:
    """The pairs for which the mean slope is as accurate as the difference quotient."""
    tolerance = eps(inputs) ** (1 / 3)
    slope, rise = pair_mean(slopes), gaps(outputs)
    noise = pair_mean(jnp.abs(outputs)) + slope * largest(jnp.abs(inputs))[..., None]
    allowed = tolerance**2 * jnp.abs(rise) + 32 * eps(inputs) * noise
    straight = jnp.abs(rise - slope * gaps(inputs)) <= allowed
    return (straight & (jnp.abs(gaps(slopes)) <= tolerance * slope)) | (gaps(inputs) == 0)


class Untangled(NamedTuple):
    """A perturbed diagonal matrix as `rotation @ (diag(values) + coupling) @ adjoint(rotation)`."""

    rotation: jax.Array
    values: jax.Array
    coupling: jax.Array


def untangle(values: jax.Array, change: jax.Array, close: jax.Array) -> Untangled:
    """Decouples the pairs of `diag(values) + change` that are not `close`, to second order."""
    inverse_gaps = jnp.where(close, 0.0, 1 / jnp.where(close, 1.0, gaps(values)))
    product = matmul(jnp.where(close, change, change / 2), scaled(change, inverse_gaps))
    change = change + product + adjoint(product)
    angles = scaled(change, inverse_gaps)
    rotation = on_diagonal(change).astype(change.dtype) + angles + matmul(angles, angles) / 2
    coupling = jnp.where(close & ~on_diagonal(change), change, 0.0)
    return Untangled(rotation, values + diagonal(change), coupling)


def taylor(
    values: jax.Array, slopes: jax.Array, bends: jax.Array, coupling: jax.Array
) -> jax.Array:
    """A function of `diag + coupling`. The second-order part of the diagonal is in `values`."""
    square = jnp.where(on_diagonal(coupling), 0.0, matmul(coupling, coupling))
    series = scaled(coupling, pair_mean(slopes)) + scaled(square, pair_mean(bends) / 2)
    return diagonal_matrix(values, coupling) + series
