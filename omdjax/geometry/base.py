"""What the optimizers need from a potential on a domain."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler import reductions
from omdjax.compiler.branching import only_if
from omdjax.domains import Domain
from omdjax.solvers import floats
from omdjax.solvers.box import Solution
from omdjax.solvers.curves import Bounds
from omdjax.solvers.implicit import with_derivative_of


class Geometry:
    """The vector case. Arrays are in the solvers' form; one number per point keeps its axes.

    A dual point is held in two parts. The potential's gradient is `shift(dual, offset)`, where
    `offset` is one number for each point.
    """

    ndim: ClassVar[int] = 1
    domain: Domain

    def value(self, x: jax.Array) -> jax.Array:
        """The potential, with its limit on the edge of the support."""
        raise NotImplementedError

    def dual(self, x: jax.Array) -> jax.Array:
        """The gradient, less `bias`."""
        raise NotImplementedError

    def solve(
        self, theta: jax.Array, offset: jax.Array, guess: jax.Array, rates: jax.Array | None = None
    ) -> Solution:
        """Maximises `<shift(theta, offset), x> - R(x)` over the domain."""
        raise NotImplementedError

    def maximize(self, theta: jax.Array, guess: jax.Array | None = None) -> Solution:
        """`solve` with no state to go by, for a `theta` of any offset."""
        theta = self.centred(-theta)
        zero = jnp.zeros_like(theta[(..., *[slice(1)] * self.ndim)].real)
        return self.solve(-theta, zero, jnp.full_like(theta, jnp.nan) if guess is None else guess)

    def probe(self, like: jax.Array) -> jax.Array:
        """The size of the gradient at a few fixed points, whatever route serves it."""
        raise NotImplementedError

    @property
    def bias(self) -> float:
        return 0.0

    @property
    def only_shifts_dual(self) -> bool:
        """Whether `solve` changes a dual point by a shift at most."""
        return False

    @property
    def is_quadratic(self) -> bool:
        return False

    def reduce(self, values: jax.Array, reduction: Callable[..., jax.Array] = jnp.sum) -> jax.Array:
        return reduction(values, axis=tuple(range(-self.ndim, 0)), keepdims=True)

    def somewhere(self, mask: jax.Array) -> jax.Array:
        """Whether `mask` holds for some entry of each point."""
        batch = jnp.shape(mask)[: -self.ndim]
        found = reductions.somewhere(lax.collapse(mask, len(batch)))
        return found.reshape(*batch, *[1] * self.ndim)

    def inner(self, theta: jax.Array, x: jax.Array) -> jax.Array:
        """`<theta, x>`, in which an infinite entry counts for nothing against a zero."""
        return self.reduce((jnp.conj(jnp.where(x == 0, _finite(theta), theta)) * x).real)

    def shift(self, dual: jax.Array, amount: jax.Array | float) -> jax.Array:
        return dual + amount

    def to_dual(self, x: jax.Array, offset: jax.Array | float) -> jax.Array:
        return self.shift(self.dual(x), self.bias - offset)

    def relevant_part(self, grad: jax.Array) -> jax.Array:
        """The part of a gradient that counts."""
        return self.domain.on_present(grad, 0.0)

    def center(
        self, grad: jax.Array, dual: jax.Array, rate: jax.Array, past: jax.Array | float = 0.0
    ) -> jax.Array:
        """`grad` less a constant that the domain ignores, which makes `past + grad` small."""
        domain = lax.stop_gradient(self.domain)
        if domain.mass is None:
            return grad
        losses, dual, rate = lax.stop_gradient((past + grad, dual, rate))
        within = 4 / reductions.largest(jnp.abs(rate))  # A level this far off costs no accuracy.

        def among_the_living(losses: jax.Array) -> jax.Array:
            """A coordinate that is out for good may set a level far off for all the others."""
            out = dual <= -floats.huge(dual)
            return domain.ignored_level(jnp.where(out, jnp.inf, losses), within)

        def by_one_array(losses: jax.Array) -> jax.Array:
            """A CPU saves a pass over `dual` unless the level is far off."""

            def mend(level: jax.Array) -> jax.Array:
                return jnp.where(is_far, among_the_living(losses), level)

            level = domain.ignored_level(losses, within)
            is_far = jnp.abs(level) > within
            is_far = self.somewhere(is_far) if level.shape[-1] > 1 else is_far  # Levels do not mix.
            return only_if(is_far, mend, level)

        return grad - lax.platform_dependent(losses, cpu=by_one_array, default=among_the_living)

    def centred(self, grad: jax.Array) -> jax.Array:
        """`center` with no state to go by."""
        return self.center(grad, jnp.zeros_like(grad), floats.lift(1.0, grad))

    def along_domain(self, grad: jax.Array, x: jax.Array) -> jax.Array:
        """A centred `grad`, less whatever else the domain ignores at `x`."""
        return grad

    @property
    def takes_entrywise_scales(self) -> bool:
        """Whether a step rests at the same points if each entry of `along_domain` is rescaled."""
        return self.domain.is_whole_space

    def least(self, loss: jax.Array) -> jax.Array:
        """The least `<loss, x>` over the domain."""
        return self.domain.least(loss)

    def dual_norm(self, grad: jax.Array) -> jax.Array:
        """The norm of a centred gradient in which the potential is usually strongly convex."""
        return self.domain.dual_norm(grad, self.is_quadratic)

    @property
    def is_by_coordinate(self) -> bool:
        """Whether the potential is a sum of one term for each entry of a point."""
        return False

    def edited(self, params: jax.Array, point: jax.Array, tolerance: float) -> jax.Array:
        """The entries whose dual is stale, as `params` is not the `point` that was handed out."""
        return self.somewhere(~(jnp.abs(params - point) <= tolerance * jnp.abs(point)))

    def supports_differ(self, x: jax.Array, y: jax.Array) -> jax.Array:
        """Whether `x` leaves an edge that `y` lies on, where the mirror map is infinite."""
        is_stuck = jnp.isinf(self.dual(y)) & (x != y) & ~jnp.isnan(self.value(x))
        return self.somewhere(is_stuck)

    def unflushed(self, params: jax.Array, point: jax.Array) -> jax.Array:
        """`params`, less the zeros that arithmetic on `point` has made of its least floats."""
        return params

    def dual_change(self, x: jax.Array, y: jax.Array, rounding: float) -> jax.Array:
        """How the gradient changes from `x` to a nearby `y`, as far as `rounding` can tell."""
        change = self.dual(y) - self.dual(x)
        return jnp.where(jnp.isfinite(change), change, 0.0)

    def refreshed(
        self, x: jax.Array, fresh: jax.Array, kept: jax.Array, offset: jax.Array, rounding: float
    ) -> jax.Array:
        """The `fresh` dual of `x`, but `kept` where that knows what `rounding` has hidden."""
        return fresh

    def dual_of_answer(self, theta: jax.Array, offset: jax.Array, point: jax.Array) -> jax.Array:
        """The dual of `point`, the answer for `theta`, keeping what underflow hid if possible."""
        return self.to_dual(point, offset)

    def hessian_product(self, x: jax.Array, dual: jax.Array, change: jax.Array) -> jax.Array:
        """How the gradient `dual` at `x` follows a `change` of x; zero where x is too coarse."""
        fixed, x = lax.stop_gradient((self, x))
        return jax.jvp(fixed.dual, (x,), (change,))[1]

    def edges(self, like: jax.Array) -> Bounds:
        """The ends of the support, for each entry of what the potential is applied to."""
        raise NotImplementedError

    def limits(self, dual: jax.Array, like: jax.Array) -> Bounds:
        """What each entry must stay within when it is stored in the dtype of `like`."""
        return self.domain.bounds()

    def inside(self, x: jax.Array) -> jax.Array:
        """`x`, moved by rounding so that it lies in the support as a whole."""
        return x


def _finite(x: jax.Array) -> jax.Array:
    return jnp.where(jnp.isinf(x), 0.0, x)


def limit_value(
    potential: Callable[[jax.Array], jax.Array], x: jax.Array, near: jax.Array, far: jax.Array
) -> jax.Array:
    """The potential at `x`. Where that is NaN, its limit along `far`, `near`, if they differ."""
    direct, further = (lax.stop_gradient(potential(point)) for point in (x, far))
    nudged = potential(with_derivative_of(x, near))
    value = lax.stop_gradient(nudged)
    diverges = value - further > 1e-4 * (1 + jnp.abs(value))
    value = jnp.where(jnp.isnan(direct), jnp.where(diverges, jnp.inf, value), direct)
    return with_derivative_of(nudged, value)
