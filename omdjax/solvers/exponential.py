"""The matrix exponential by scaling and squaring, which needs only products."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.solvers.floats import largest, matmul
from omdjax.solvers.perturbation import diagonal, hermitian, on_diagonal, scaled

_MOST_SQUARINGS = 9  # Each one doubles the rounding error.


def normalized_exponential(matrix: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`expm(matrix)` over its trace, the log of that trace, and whether both are accurate.

    The matrix is Hermitian. They are not accurate if its eigenvalues lie hundreds apart.
    """
    identity = on_diagonal(matrix).astype(matrix.dtype)
    level = largest(diagonal(matrix))[..., None]
    matrix = matrix - scaled(identity, level)
    radius = largest(jnp.sum(jnp.abs(matrix), axis=-1))[..., None]
    squarings = jnp.ceil(jnp.log2(jnp.maximum(2 * radius, 1.0)))
    accurate = squarings <= _MOST_SQUARINGS
    squarings = jnp.where(accurate, squarings, 0.0)
    small = scaled(matrix, jnp.where(accurate, jnp.exp2(-squarings), 0.0))

    # Taylor's series as a polynomial in the cube, which takes the fewest products.
    square = matmul(small, small)
    cube = matmul(square, small)
    blocks = [
        sum(power / math.factorial(k + j) for j, power in enumerate((identity, small, square)))
        for k in range(0, 9 if level.dtype == jnp.float32 else 15, 3)
    ]
    series: Any = blocks.pop()
    for block in reversed(blocks):
        series = block + matmul(cube, series)

    def trace(power: jax.Array) -> jax.Array:
        return jnp.sum(diagonal(power), axis=-1)[..., None, None]

    def double(carry: Any) -> Any:
        left, power, log_factor = carry
        size = trace(power)
        squared = scaled(matmul(power, power), 1 / (size * size))
        doubled = jnp.where(left > 0, 2 * (log_factor + jnp.log(size)), log_factor)
        return left - 1, jnp.where(left > 0, squared, power), doubled

    first = squarings, series, jnp.zeros_like(level)
    _, power, log_factor = lax.while_loop(lambda carry: jnp.any(carry[0] > 0), double, first)
    size = trace(power)
    return hermitian(scaled(power, 1 / size)), level + log_factor + jnp.log(size), accurate
