"""A separable potential as the solvers see it: an increasing map of each coordinate."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler import reductions
from omdjax.compiler.fusion import stored_on_cpu
from omdjax.records import pytree
from omdjax.solvers import floats
from omdjax.solvers.floats import clamp, eps, just_inside, lift
from omdjax.solvers.implicit import with_derivative_of
from omdjax.solvers.roots import Probe, find_root

Bounds = tuple[jax.Array | None, jax.Array | None]

_LONGEST_LOG_STEP = 16.0


class Forecast(NamedTuple):
    """One step of iterative inversion.

    Attributes:
        point: The estimate of the inverse; NaN where the map's slope is of no use.
        sensitivity: The inverse's slope there.
        residual: The map's value at the old estimate, minus the target.
        newton_step: The move that the slope alone asks for.
        is_reached: Whether the model takes the target's value at all.
    """

    point: jax.Array
    sensitivity: jax.Array
    residual: jax.Array
    newton_step: jax.Array
    is_reached: jax.Array


class Law(NamedTuple):
    """The power law that matches a map at a point to second order.

    It is a law of the distance to the nearest edge or, between two edges, of the odds: the ratio of
    the distances to them.

    Attributes:
        edge: That edge, or else 0.
        reach: The signed distance from it.
        depth: The same as a part of the support's width.
        unit: How the point follows the logarithm of the odds.
        value: The map there.
        compliance: How that logarithm follows the map.
        exponent: 0 for a logarithm.
    """

    edge: jax.Array
    reach: jax.Array
    depth: Any
    unit: jax.Array
    value: jax.Array
    compliance: jax.Array
    exponent: jax.Array


class Curve:
    """The gradient of a separable potential, less the constant `bias`.

    A subclass is a pytree that defines `forward` and `edges`; the rest follows from those.
    """

    has_closed_form: ClassVar[bool] = False

    @property
    def bias(self) -> float:
        """Kept apart so that a large constant costs no precision."""
        return 0.0

    @property
    def is_uniform(self) -> bool:
        """Whether every coordinate has the same map."""
        return False

    @property
    def is_smooth(self) -> bool:
        """Whether the map has no kink, so that a short Newton step proves convergence."""
        return True

    @property
    def is_costly(self) -> bool:
        """Whether the map takes longer to compute again than to store."""
        return False

    def forward(self, x: jax.Array) -> jax.Array:
        """The map, strictly inside the support."""
        raise NotImplementedError

    def edges(self, like: jax.Array) -> Bounds:
        """The ends of the support, with the rank of `like`. None means that there is no end."""
        raise NotImplementedError

    def walls(self, like: jax.Array) -> Bounds:
        """The edges that a step may reach, because the map may be finite there."""
        return self.edges(like)

    def limit(self, edge: jax.Array, inwards: jax.Array | float) -> jax.Array:
        """The map at an edge, or its limit from just inside where the formula gives NaN."""
        points = [just_inside(edge, inwards, steps) for steps in (0, 4, 2**10, 2**18)]
        direct, near, middle, far = jax.vmap(self.forward)(jnp.stack(points))
        rise = inwards * (middle - near)
        keeps_pace = (rise > 0.9 * inwards * (far - middle)) & (rise > 1e-5 * jnp.abs(near))
        limit = jnp.where(keeps_pace | ~jnp.isfinite(near), -inwards * jnp.inf, near)
        return jnp.where(jnp.isinf(edge), edge, jnp.where(jnp.isnan(direct), limit, direct))

    def interior(self, like: jax.Array, fraction: float = 0.5) -> jax.Array:
        """A point well inside the support, which rises with `fraction` in (0, 1)."""
        return lax.stop_gradient(point_between(jnp, *fill(self.edges(like), like), fraction))

    def inside(self, x: jax.Array) -> jax.Array:
        """`x`, moved off the edges of the support."""
        lower, upper = self.edges(x)
        return clamp(
            x,
            None if lower is None else just_inside(lower, 1.0),
            None if upper is None else just_inside(upper, -1.0),
        )

    def dual(self, x: jax.Array) -> jax.Array:
        """The map on the closed support, NaN outside it, with no NaN in its derivatives."""
        return _dual(self, x)

    @jax.jit
    def _dual_value(self, x: jax.Array) -> jax.Array:
        value = jnp.where(jnp.isinf(x), x, self.forward(x))
        for edge, inwards in zip(self.edges(x), (1.0, -1.0), strict=True):
            if edge is not None:
                value = jnp.where(x == edge, self.limit(edge, inwards), value)
                value = jnp.where(inwards * x < inwards * edge, jnp.nan, value)
        return value

    def sensitivity(self, x: jax.Array) -> jax.Array:
        """The slope of the inverse at the point `x`."""
        reach = lax.stop_gradient(self._reach(x))
        return floats.divide(reach, jax.jvp(self.forward, (x,), (reach,))[1])

    def _reach(self, x: jax.Array) -> jax.Array:
        """The signed distance from the nearest edge, or else from 0.

        Slopes are taken per unit of this distance, which keeps them from overflowing.
        """
        lower, upper = fill(self.edges(x), x)
        reach = jnp.where(x - lower <= upper - x, x - lower, x - upper)
        reach = jnp.where(jnp.isinf(reach), x, reach)
        return jnp.where(reach == 0, 1.0, reach)

    def law_at(self, x: jax.Array) -> Law:
        reach, (lower, upper) = self._reach(x), self.edges(x)
        depth = 0.0 if lower is None or upper is None else jnp.abs(reach) / (upper - lower)
        unit = reach * (1 - depth)
        (value, slope), (_, bend) = jax.jvp(
            lambda x: jax.jvp(self.forward, (x,), (unit,)), (x,), (unit,)
        )
        compliance = 1 / slope
        return Law(
            x - reach, reach, depth, unit, value, compliance, 1 - 2 * depth + bend * compliance
        )

    @jax.jit
    def forecast(self, theta: jax.Array, x: jax.Array) -> Forecast:
        """Inverts the law at `x`.

        Unlike a Newton step, this is exact for logarithms and powers however far `theta` is.
        """
        edge, reach, depth, unit, value, compliance, exponent = self.law_at(x)
        if self.is_costly:
            value, exponent = stored_on_cpu(value), stored_on_cpu(exponent)
        residual = value - theta
        exponent = jnp.where(jnp.abs(exponent) > 1e-3, exponent, -1e-3)
        newton = -residual * compliance
        base = 1 + exponent * newton
        # Past the model's pole, stride towards it; past its origin, go on as Newton would.
        ratio = jnp.exp(jnp.where(base > 0, jnp.log(base) / exponent, _LONGEST_LOG_STEP))
        crosses = (base <= 0) & (exponent > 0)
        short = jnp.abs(newton) * (1 + jnp.abs(exponent)) < 1e-2
        series = newton * jnp.where(short, 1 + (1 - 2 * depth - exponent) * newton / 2, 1.0)
        crowding: Any = 1.0
        if all(
            end is not None for end in self.edges(x)
        ):  # Past a pole's model lies the other half.
            odds = jnp.where(base > 0, 1 / eps(x), 8.0)
            ratio = jnp.minimum(ratio, jnp.minimum(odds / depth, floats.huge(x)))
            crowding = 1 / (1 - depth + depth * ratio)
        ratio *= crowding
        sensitivity = unit * compliance * jnp.where(base > 0, ratio / base * crowding, 1.0)
        point = jnp.where(short | crosses, x + unit * series, edge + reach * ratio)
        rises = compliance * jnp.sign(reach) > 0
        point = jnp.where(rises, self.inside(point), jnp.nan)
        return Forecast(point, sensitivity, residual, unit * newton, base > 0)

    def is_settled(self, x: jax.Array, forecast: jax.Array) -> jax.Array:
        """Whether the move from `x` is so short that its `forecast` is accurate to rounding."""
        tolerance = eps(x) ** 0.45 if self.is_smooth else 8 * eps(x)
        return jnp.abs(forecast - x) <= tolerance * self.room(x) + eps(x) * jnp.abs(x)

    def room(self, x: jax.Array) -> jax.Array:
        """The distance over which the map may change its form: to an edge, or to 0."""
        return jnp.minimum(abs(self._reach(x)), jnp.abs(x))

    def start(self, guess: jax.Array) -> jax.Array:
        """`guess`, made fit for `forecast`."""
        return self.inside(jnp.where(jnp.isfinite(guess), guess, self.interior(guess)))

    def inverse(self, theta: jax.Array, guess: jax.Array, skip: jax.Array) -> jax.Array:
        """The point that maps to `theta`, infinite if there is none; anything where `skip`."""
        lower, upper = fill(self.edges(theta), theta)
        start = self.start(guess + jnp.zeros_like(theta))
        # Away from an edge, a formula's rounding is relative to the point's size, not an entry's.
        noise = eps(theta) * reductions.largest(jnp.abs(start)) * (lower < 0).astype(theta.dtype)

        def probe(x: jax.Array) -> Probe:
            point, _, residual, step, _ = self.forecast(theta, x)
            exact = jnp.abs(residual) <= 2 * eps(x) * jnp.abs(theta)
            settled = self.is_settled(x, point) | (
                self.is_smooth & (jnp.abs(point - x) + abs(step) < noise)
            )
            return Probe(residual, jnp.where(exact, x, point), settled | exact)

        return find_root(probe, start, lower, upper, skip=skip).value


@jax.custom_jvp
def _dual(curve: Curve, x: jax.Array) -> jax.Array:
    return curve._dual_value(x)


@_dual.defjvp
def _dual_jvp(primals: Any, tangents: Any) -> Any:
    value = _dual(*primals)
    finite = jnp.isfinite(value)

    def smooth(curve: Curve, x: jax.Array) -> jax.Array:
        nudged = with_derivative_of(x, curve.inside(x))
        return jnp.where(finite, curve.forward(jnp.where(finite, nudged, curve.interior(x))), 0.0)

    return value, jax.jvp(smooth, primals, tangents)[1]


def point_between(xp: Any, lower: Any, upper: Any, fraction: float) -> Any:
    """A point well inside an interval that may be unbounded, in NumPy or JAX as `xp` is."""
    above, below = lower + fraction * (1 + abs(lower)), upper - (1 - fraction) * (1 + abs(upper))
    point = xp.where(xp.isinf(lower), xp.where(xp.isinf(upper), fraction, below), above)
    return xp.where(xp.isinf(upper - lower), point, lower + fraction * (upper - lower))


def lifted(bounds: tuple[Any, Any], like: jax.Array) -> Bounds:
    """`bounds` with the dtype and rank of `like`."""
    lower, upper = (None if end is None else lift(end, like) for end in bounds)
    return lower, upper


def fill(bounds: Bounds, like: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`bounds` with infinities in place of None."""
    lower, upper = bounds
    return (
        lift(-jnp.inf, like) if lower is None else lower,
        lift(jnp.inf, like) if upper is None else upper,
    )


@pytree
class Reflected(Curve):
    """`curve` with the coordinates negated where `sign` is -1."""

    curve: Curve
    sign: jax.Array

    @property
    def is_smooth(self) -> bool:
        return self.curve.is_smooth

    def forward(self, x: jax.Array) -> jax.Array:
        return self.sign * self.curve.forward(self.sign * x)

    def edges(self, like: jax.Array) -> Bounds:
        edges = self.curve.edges(like)
        if all(edge is None for edge in edges):
            return edges
        lower, upper = fill(edges, like)
        return jnp.where(self.sign > 0, lower, -upper), jnp.where(self.sign > 0, upper, -lower)


@pytree
class Stiffened(Curve):
    """The map of the potential plus `stiffness * x**2 / 2`."""

    curve: Curve
    stiffness: jax.Array

    @property
    def is_smooth(self) -> bool:
        return self.curve.is_smooth

    def forward(self, x: jax.Array) -> jax.Array:
        return self.curve.forward(x) + self.stiffness * x

    def edges(self, like: jax.Array) -> Bounds:
        return self.curve.edges(like)

    def walls(self, like: jax.Array) -> Bounds:
        return self.curve.walls(like)
