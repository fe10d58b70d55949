"""Two functions of a Hermitian matrix that products alone can compute, with no decomposition."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.branching import anywhere
from omdjax.compiler.precision import matmul
from omdjax.compiler.reductions import largest, total
from omdjax.solvers.floats import eps
from omdjax.solvers.perturbation import diagonal, hermitian, on_diagonal, scaled

_SERIES_RADIUS = 0.5
_MOST_SQUARINGS = 9  # Each one doubles the rounding error.


def _trace(matrix: jax.Array) -> jax.Array:
    return total(diagonal(matrix))[..., None]


def _inner(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.sum((jnp.conj(a) * b).real, axis=(-2, -1), keepdims=True)


def normalized_exponential(matrix: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`expm(matrix)` over its trace, the log of that trace, and whether both are accurate.

    This is scaling and squaring. It is not accurate if the eigenvalues lie hundreds apart.
    """
    identity = on_diagonal(matrix).astype(matrix.dtype)
    level = largest(diagonal(matrix))[..., None]
    matrix = matrix - scaled(identity, level)
    # The fourth root of the sum of the eigenvalues' fourth powers is a close bound on them.
    square = matmul(matrix, matrix)
    radius = _inner(square, square) ** 0.25
    squarings = jnp.ceil(jnp.log2(jnp.maximum(radius / _SERIES_RADIUS, 1.0)))
    accurate = squarings <= _MOST_SQUARINGS
    squarings = jnp.where(accurate, squarings, 0.0)
    shrink = jnp.exp2(-squarings)
    small, square = (
        jnp.where(accurate, scaled(power, shrink**k), 0.0)
        for k, power in ((1, matrix), (2, square))
    )

    # Taylor's series as a polynomial in the cube, which takes the fewest products.
    cube = matmul(square, small)
    blocks = [
        sum(power / math.factorial(k + j) for j, power in enumerate((identity, small, square)))
        for k in range(0, 9 if level.dtype == jnp.float32 else 15, 3)
    ]
    series: Any = blocks.pop()
    for block in reversed(blocks):
        series = block + matmul(cube, series)

    def double(carry: Any) -> Any:
        left, power, log_factor = carry
        size = _trace(power)
        squared = scaled(matmul(power, power), 1 / (size * size))
        doubled = jnp.where(left > 0, 2 * (log_factor + jnp.log(size)), log_factor)
        return left - 1, jnp.where(left > 0, squared, power), doubled

    first = squarings, series, jnp.zeros_like(level)
    _, power, log_factor = lax.while_loop(lambda carry: jnp.any(carry[0] > 0), double, first)
    size = _trace(power)
    return hermitian(scaled(power, 1 / size)), level + log_factor + jnp.log(size), accurate


def shifted_inverse(
    matrix: jax.Array, guess: jax.Array, shift: jax.Array, trace: jax.Array | None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`inv(matrix + shift * I)`, the shift, and whether both are accurate.

    With `trace`, the shift moves until the inverse has that trace. This is Newton's method, as in
    Schulz's iteration. It needs a near, definite `guess`, and the answer is then definite too.
    """
    identity = on_diagonal(matrix).astype(matrix.dtype)
    tolerance = eps(shift)  # On the squared residual, which is the error after one more step.

    def measure(inverse: jax.Array, shift: jax.Array, before: jax.Array) -> Any:
        residual = identity - matmul(matrix + scaled(identity, shift), inverse)
        if trace is not None:
            unit = scaled(inverse, 1 / trace)
            move = (_trace(unit) + _inner(unit, residual) - 1) / _inner(unit, unit)
            residual, shift = residual - scaled(unit, move), shift + move / trace
        size = _inner(residual, residual)
        return inverse, residual, shift, size, (tolerance < size) & (size < before / 4)

    def refine(carry: Any) -> Any:
        inverse, residual, shift, size, is_active = carry
        new = measure(inverse + matmul(inverse, residual), shift, size)
        return jax.tree.map(lambda a, b: jnp.where(is_active, a, b), new, carry)

    first = measure(guess, shift, jnp.ones_like(shift))
    inverse, residual, shift, size, _ = lax.while_loop(lambda c: jnp.any(c[-1]), refine, first)
    accurate = size <= tolerance
    inverse = lax.cond(
        anywhere(accurate), lambda: hermitian(inverse + matmul(inverse, residual)), lambda: inverse
    )
    return inverse, shift, accurate
