"""Where the coupled solver may step, and the metric in which it measures a step."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from omdjax.compiler.precision import matmul
from omdjax.solvers.box import Problem, Solution
from omdjax.solvers.families import EUCLIDEAN
from omdjax.solvers.floats import eps, tiny

Map = Callable[[jax.Array], jax.Array]


class Region(Protocol):
    """A domain, cut down to a potential's support. Points are flat vectors, with no batch."""

    @property
    def is_ball(self) -> bool:
        """Whether the one equation is an inequality."""

    def equations(self, x: jax.Array) -> jax.Array: ...

    def starts(self, guess: jax.Array) -> jax.Array:
        """Two points of the domain, of which at least one should lie in the support."""

    def contains(self, x: jax.Array) -> jax.Array:
        """False where a finite potential would mislead."""

    def metric(self, x: jax.Array, hessian: Map) -> jax.Array:
        """A cheap stand-in for the inverse Hessian."""

    def precondition(self, metric: jax.Array, vector: jax.Array) -> jax.Array: ...

    def land(self, x: jax.Array, step: jax.Array, metric: jax.Array) -> jax.Array:
        """The point of the region that is nearest to `x + step`."""

    def is_free(self, x: jax.Array) -> jax.Array:
        """The coordinates that are not on a bound."""

    def pin(self, x: jax.Array) -> jax.Array:
        """The nearer bound of each coordinate."""

    def scale(self, x: jax.Array) -> jax.Array:
        """The size that each coordinate's rounding is relative to."""

    def is_short(self, x: jax.Array, step: jax.Array) -> jax.Array: ...


def least_weight(x: Any) -> float:
    """How near an edge a point may go before autodiff's second derivatives overflow."""
    return tiny(x) ** 0.4


def is_sizeable(x: jax.Array) -> jax.Array:
    """The coordinates that are not lost beside the largest. At the others a cusp may lie."""
    return jnp.abs(x) >= eps(x) * jnp.max(jnp.abs(x))


class Bounded(NamedTuple):
    """A vector domain.

    Attributes:
        maximize: Solves a separable problem on the domain, which projects onto it.
        lower: The domain's bound below, [n], moved just inside the support.
        upper: The same above.
        edge: The support's lower edge, which a step may only approach.
        center: A point that is likely to be in the support.
    """

    equations: Map
    maximize: Callable[[Problem], Solution]
    lower: jax.Array
    upper: jax.Array
    edge: jax.Array
    center: jax.Array
    is_ball: bool

    def _project(
        self, x: jax.Array, target: jax.Array, metric: jax.Array, kept: jax.Array
    ) -> jax.Array:
        lower = jnp.where(jnp.isinf(self.edge), self.lower, self.edge + kept)
        lower = jnp.clip(lower, self.lower, self.upper)
        problem = Problem(EUCLIDEAN, target, x, jnp.zeros_like(x[:1]), metric, lower, self.upper)
        solution = self.maximize(problem)
        return jnp.where(solution.failure == 0, solution.point, jnp.nan)

    def starts(self, guess: jax.Array) -> jax.Array:
        def enter(x: jax.Array) -> jax.Array:
            x = jnp.clip(jnp.where(jnp.isfinite(x), x, self.center), self.lower, self.upper)
            kept = jnp.minimum(x - self.edge, 1 / x.size) * 1e-4
            return self._project(x, x, jnp.where(jnp.isinf(self.edge), 1.0, x - self.edge), kept)

        return jax.vmap(enter)(jnp.stack([guess, self.center]))

    def contains(self, x: jax.Array) -> jax.Array:
        return jnp.array(True)

    def metric(self, x: jax.Array, hessian: Map) -> jax.Array:
        # Products with random vectors estimate the size of each row of the Hessian.
        noise = np.random.default_rng(0).uniform(-0.5, 0.5, (3, x.size)).astype(x.dtype)
        probes = noise + np.copysign(0.75, noise) + jnp.zeros_like(x)[None]
        rows = jnp.mean(jnp.abs(jax.vmap(hessian)(probes)), axis=0)
        usable = jnp.isfinite(rows) & (rows > 0)
        logs, counted = (
            jnp.log(jnp.where(usable, rows, 1.0)),
            is_sizeable(x) | ~jnp.isinf(self.edge),
        )
        typical = jnp.exp(jnp.mean(logs, where=counted))
        floor = jnp.where(jnp.isinf(self.edge), 1e-3 * typical, 0.0)
        return 1 / jnp.where(usable, jnp.maximum(rows, floor), typical)

    def precondition(self, metric: jax.Array, vector: jax.Array) -> jax.Array:
        return metric * vector

    def land(self, x: jax.Array, step: jax.Array, metric: jax.Array) -> jax.Array:
        return self._project(x, x + step, metric, (x - self.edge) / 64)

    def is_free(self, x: jax.Array) -> jax.Array:
        return (self.lower < x) & (x < self.upper)

    def pin(self, x: jax.Array) -> jax.Array:
        return jnp.where(x <= self.lower, self.lower, self.upper)

    def scale(self, x: jax.Array) -> jax.Array:
        return jnp.minimum(jnp.max(jnp.abs(x)), x - self.edge)

    def is_short(self, x: jax.Array, step: jax.Array) -> jax.Array:
        return jnp.all(jnp.abs(step) <= eps(x) ** 0.6 * self.scale(x))


class Cone(NamedTuple):
    """The positive definite matrices of order `n`, with the given trace if there is one."""

    n: int
    trace: jax.Array | None
    is_ball: bool = False

    def _square(self, x: jax.Array) -> jax.Array:
        matrix = x.reshape(self.n, self.n)
        return (matrix + matrix.T) / 2

    def equations(self, x: jax.Array) -> jax.Array:
        return x[:0] if self.trace is None else jnp.trace(self._square(x)) - self.trace

    def starts(self, guess: jax.Array) -> jax.Array:
        identity = jnp.eye(self.n, dtype=guess.dtype).ravel()
        return jnp.stack([self.land(x, 0 * identity, x) for x in (guess, identity)])

    def contains(self, x: jax.Array) -> jax.Array:
        return jnp.isfinite(jnp.linalg.cholesky(self._square(x))).all()

    def metric(self, x: jax.Array, hessian: Map) -> jax.Array:
        return self._square(x)

    def precondition(self, metric: jax.Array, vector: jax.Array) -> jax.Array:
        """The inverse Hessian of the log-determinant barrier."""
        return matmul(metric, matmul(self._square(vector), metric)).ravel()

    def land(self, x: jax.Array, step: jax.Array, metric: jax.Array) -> jax.Array:
        matrix = self._square(x + step)
        return matrix.ravel() * (1.0 if self.trace is None else self.trace / jnp.trace(matrix))

    def is_free(self, x: jax.Array) -> jax.Array:
        return jnp.ones_like(x, bool)

    def pin(self, x: jax.Array) -> jax.Array:
        return x

    def scale(self, x: jax.Array) -> jax.Array:
        return jnp.max(jnp.abs(x)) + jnp.zeros_like(x)

    def is_short(self, x: jax.Array, step: jax.Array) -> jax.Array:
        """Short beside every eigenvalue, as far as the condition number lets one tell."""
        factor = jnp.linalg.cholesky(self._square(x))
        root = solve_triangular(factor, jnp.eye(self.n, dtype=x.dtype), lower=True)
        relative = matmul(root, matmul(self._square(step), root.T))
        rounding = jnp.minimum(4 * eps(x) * jnp.sum(root * root) * jnp.max(x), 0.05)
        return jnp.max(jnp.abs(relative)) <= eps(x) ** 0.6 + rounding
