"""The curve of a formula, and the search for its support in compiled code."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.potentials.formula import Formula
from omdjax.records import pytree, static
from omdjax.solvers import floats
from omdjax.solvers.curves import Bounds, Curve, fill, lifted
from omdjax.solvers.floats import eps, lift
from omdjax.solvers.roots import Probe, find_root

_SEEDS = (0.5, 1e-3, -0.5, 2.5, -2.5, 1.25, -1.25, 0.1, -1e-3, 7.5, -7.5, 40.0, -40.0, 1e4, -1e4)
_STRIDES = tuple(2 ** (k / 2) for k in range(-4, 20))
_LONG_FORMULA = 16  # steps
_FAR = 1e18  # Squares overflow float32 beyond this, so a support that reaches it is unbounded.


@pytree
class FormulaCurve(Curve):
    """The gradient of a separable potential as autodiff wrote it.

    Attributes:
        coefficients: The formula's arrays, each of length 1 or n.
        lower: The support's lower edge, of length 1 or n; None if there is none.
        upper: The same for the upper edge.
        jump: The gradient's jump at 0; None if the support does not cross it.
    """

    formula: Formula = static()
    coefficients: tuple[jax.Array, ...]
    lower: jax.Array | None = None
    upper: jax.Array | None = None
    jump: jax.Array | None = None

    @property
    def is_uniform(self) -> bool:
        return all(leaf.size == 1 for leaf in jax.tree.leaves(self))

    @property
    def is_smooth(self) -> bool:
        return not self.formula.has_switches

    @property
    def is_costly(self) -> bool:
        return len(self.formula.steps) > _LONG_FORMULA

    def forward(self, x: jax.Array) -> jax.Array:
        if self.jump is None:
            return self.formula(x, self.coefficients)
        # At 0 autodiff gives NaN or one side of a kink. Take the middle of the two sides.
        value = self.formula(x + jnp.where(x == 0, floats.tiny(x), 0.0), self.coefficients)
        return value - jnp.where(x == 0, lift(self.jump, x) / 2, 0.0)

    def across_zero(self, dtype: jnp.dtype) -> "FormulaCurve":
        """This curve, for a support that may contain 0."""
        step = jnp.full(1, jnp.finfo(dtype).tiny, dtype)
        left, right = (self.formula(x, lax.stop_gradient(self.coefficients)) for x in (-step, step))
        jump = jnp.where(jnp.isfinite(right - left), right - left, 0.0)
        lower, upper = fill(self.edges(step), step)
        # NaN at an edge of 0 makes `limit` look from the inside.
        return dataclasses.replace(self, jump=jnp.where((lower < 0) & (upper > 0), jump, jnp.nan))

    def edges(self, like: jax.Array) -> Bounds:
        return lifted((self.lower, self.upper), like)


def fixed_edge(edge: float, dtype: jnp.dtype) -> jax.Array | None:
    return None if math.isinf(edge) else jnp.full(1, edge, dtype)


def search_support(
    curve: FormulaCurve, value: Callable[[jax.Array], jax.Array], near: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The interval around the points `near` on which the potential is finite and convex.

    Both edges are NaN where no such point is found.
    """
    near = jnp.where(jnp.isfinite(near), near, -jnp.inf).reshape(-1, near.shape[-1])
    near = jnp.max(near, axis=0) if not curve.is_uniform else jnp.max(near).reshape(1)
    near = jnp.broadcast_to(near, jax.eval_shape(value, near).shape)

    def gradient(x: jax.Array) -> jax.Array:
        return curve.formula(x, curve.coefficients)

    def is_convex_at(x: jax.Array, towards: jax.Array) -> jax.Array:
        """Finite or overflowing at `x`, and not bending down on the side that faces `towards`."""
        here, height = gradient(x), value(x)
        step = jnp.clip(towards - x, -jnp.abs(x) / 256, jnp.abs(x) / 256)
        noise = 16 * eps(x) * jnp.abs(here)
        bends_down = (gradient(x + step) - here) * jnp.sign(step) < -noise
        defined = jnp.isfinite(height) | ((height > 0) & (jnp.abs(here) > _FAR))
        return defined & ~jnp.isnan(here) & ~bends_down

    def is_seed(x: jax.Array) -> jax.Array:
        return jnp.isfinite(value(x) + gradient(x)) & is_convex_at(x, x / 2) & (x != 0)

    def try_next(carry: Any) -> Any:
        index, seed, found = carry
        seed = jnp.where(found, seed, jnp.asarray(_SEEDS, seed.dtype)[index])
        return index + 1, seed, is_seed(seed)

    _, seed, found = lax.while_loop(
        lambda carry: (carry[0] < len(_SEEDS)) & ~jnp.all(carry[2]),
        try_next,
        (jnp.int32(0), near, is_seed(near)),
    )

    # Both edges at once: in the mirrored coordinate, each lies above the seed.
    side, seed = jnp.array([[-1.0], [1.0]], seed.dtype), seed[None]

    def is_inside(mirrored: jax.Array) -> jax.Array:
        x, at_seed = side * mirrored, gradient(seed)
        rises = side * (gradient(x) - at_seed) >= -16 * eps(x) * jnp.abs(at_seed)
        return rises & is_convex_at(x, seed)

    def probe(mirrored: jax.Array) -> Probe:
        inside = is_inside(mirrored)
        return Probe(jnp.where(inside, -1.0, 1.0), mirrored + jnp.inf, inside & (mirrored == _FAR))

    # Bisection alone could leap a gap into another convex stretch, as those of -log(cos(x)).
    strides = jnp.asarray(_STRIDES if near.size == 1 else _STRIDES[::8], seed.dtype)[:, None, None]
    ladder = (side * seed)[None] + strides * (jnp.abs(seed) + 0.125)[None]
    start = jnp.min(jnp.where(jax.vmap(is_inside)(ladder), _FAR, ladder), axis=0)
    root = find_root(probe, start, side * seed, 2 * _FAR, skip=~found[None])
    inner, outer = side * root.low, side * root.high
    last = gradient(inner)
    saturated = jnp.abs(last - gradient((3 * inner + seed) / 4)) < 64 * eps(last) * jnp.abs(last)
    edge = jnp.where(jnp.isinf(curve.limit(outer, -side)) & jnp.isfinite(last), outer, inner)
    edge = jnp.where(jnp.abs(edge) < 1e-15, 0.0, edge)
    edge = jnp.where(
        root.settled | (saturated & (side * inner > 2 * abs(seed))), side * jnp.inf, edge
    )
    lower, upper = jnp.where(found[None], edge, jnp.nan)
    return lower, upper
