"""Newton's equations under linear constraints, solved from Hessian-vector products."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.precision import matmul
from omdjax.solvers.equations import Dense, gram_solver
from omdjax.solvers.regions import Map


def dot(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.sum(a * b)


class Tangents(NamedTuple):
    """The directions `d` with `normals @ d == 0`, under a preconditioner that is 0 on bounds."""

    normals: jax.Array
    precondition: Map
    solve_gram: Map

    @classmethod
    def of(cls, normals: jax.Array, precondition: Map, diagonal: jax.Array | None) -> "Tangents":
        """`diagonal` is the preconditioner's; without it there is at most one normal."""
        if diagonal is not None:
            return cls(normals, precondition, gram_solver(Dense(normals), diagonal))
        square = jnp.sum(normals * jax.vmap(precondition)(normals), axis=-1)
        return cls(normals, precondition, lambda right: right / square)

    def multipliers(self, gradient: jax.Array) -> jax.Array:
        """The combination of normals that is nearest to `gradient`."""
        vector = self.precondition(gradient)
        if len(self.normals) <= 1:  # As a sum it fuses with its neighbours.
            return self.solve_gram(jnp.sum(self.normals * vector[None], axis=-1))
        return self.solve_gram(matmul(self.normals, vector))

    def reduce(self, gradient: jax.Array) -> jax.Array:
        multipliers = self.multipliers(gradient)
        if len(self.normals) <= 1:
            return gradient - jnp.sum(multipliers[:, None] * self.normals, axis=0)
        return gradient - matmul(multipliers, self.normals)


def conjugate_gradients(
    hessian: Map, tangents: Tangents, right: jax.Array, tolerance: float, most_steps: Any
) -> tuple[jax.Array, jax.Array]:
    """The tangent `d` with `hessian(d) == right` up to normals, and the relative miss."""
    residual = tangents.reduce(tangents.reduce(right))
    search = tangents.precondition(residual)
    first = dot(residual, search)

    def unfinished(carry: Any) -> jax.Array:
        count, _, _, _, size = carry
        return (count < most_steps) & (size > tolerance**2 * first)

    def extend(carry: Any) -> Any:
        count, answer, residual, search, size = carry
        product = hessian(search)
        curvature = dot(search, product)
        # With no curvature to go by, the first direction is still downhill.
        length = jnp.where(curvature > 0, size / curvature, jnp.where(count == 0, 1.0, 0.0))
        answer += length * search
        residual = tangents.reduce(residual - length * product)
        preconditioned = tangents.precondition(residual)
        new_size = jnp.where(curvature > 0, dot(residual, preconditioned), jnp.nan)
        return count + 1, answer, residual, preconditioned + new_size / size * search, new_size

    start = jnp.int32(0), jnp.zeros_like(right), residual, search, first
    _, answer, _, _, size = lax.while_loop(unfinished, extend, start)
    return answer, jnp.sqrt(jnp.abs(size) / jnp.where(first == 0, 1.0, first))
