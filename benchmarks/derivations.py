"""Any regularizer on any domain, by hand: a mirror map, its inverse, and a search for each domain.

These serve the pairs for which `textbook.py` knows nothing quicker.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.textbook import bisect, total


class Map(NamedTuple):
    """The mirror map of one coordinate, and its inverse."""

    forward: Callable
    backward: Callable
    is_positive: bool = True


def signed_power(p, scale=1.0):
    return Map(
        lambda x: scale * jnp.sign(x) * jnp.abs(x) ** p,
        lambda theta: jnp.sign(theta) * jnp.abs(theta / scale) ** (1 / p),
        is_positive=False,
    )


def tsallis(q):
    return Map(
        lambda x: q / (q - 1) * x ** (q - 1),
        lambda theta: jnp.maximum(theta * (q - 1) / q, 0) ** (1 / (q - 1)),
    )


def hypentropy(beta):
    return Map(lambda x: jnp.arcsinh(x / beta), lambda t: beta * jnp.sinh(t), is_positive=False)


def soft_exploration(gamma):
    def forward(x):
        return jnp.log(x) - gamma / x

    return Map(forward, lambda theta: _invert(forward, theta, is_positive=True))


EUCLIDEAN = Map(lambda x: x, lambda theta: theta, is_positive=False)
ENTROPY = Map(jnp.log, jnp.exp)
LOG_BARRIER = Map(lambda x: -1 / x, lambda theta: 1 / jnp.maximum(-theta, 0))


def _invert(function, theta, is_positive):
    """Bisection, for an answer below 2 in size."""
    one = jnp.ones_like(theta)
    if is_positive:
        return jnp.exp(bisect(lambda t: function(jnp.exp(t)) > theta, -40 * one, one))
    return bisect(lambda x: function(x) > theta, -2 * one, 2 * one)


def _largest(x):
    return jnp.max(x, axis=-1, keepdims=True)


def no_domain(mirror, theta):
    return mirror.backward(theta)


def box(mirror, theta, lower, upper):
    return jnp.clip(mirror.backward(theta), lower, upper)


def simplex(mirror, theta, cap=1.0):
    def point(shift):
        return jnp.clip(mirror.backward(theta + shift), 0, cap)

    even = mirror.forward(jnp.float32(1 / theta.shape[-1]))
    low, high = even - _largest(theta), even + _largest(-theta)
    return point(bisect(lambda shift: total(point(shift)) > 1, low, high))


def l1_ball(mirror, theta, radius):
    def point(s):
        shrunk = jnp.sign(theta) * jnp.maximum(jnp.abs(theta) - s, 0)
        return mirror.backward(theta - s if mirror.is_positive else shrunk)

    high = _largest(theta if mirror.is_positive else jnp.abs(theta))
    high = jnp.maximum(high - mirror.forward(jnp.float32(radius / theta.shape[-1])), 0)
    return point(bisect(lambda s: total(jnp.abs(point(s))) <= radius, 0 * high, high))


def l2_ball(mirror, theta, radius):
    def point(log_s):
        stiffness = jnp.exp(log_s)
        return _invert(lambda x: mirror.forward(x) + stiffness * x, theta, mirror.is_positive)

    high = jnp.full_like(theta[..., :1], 20)
    return point(bisect(lambda log_s: total(point(log_s) ** 2) <= radius**2, -high, high))


def affine(mirror, theta, matrix, target):
    """Newton's method on the multipliers, with half steps while the equations are far from met."""

    def excess(x):
        return jnp.matmul(x, matrix.T, precision="highest") - target

    def newton(carry):
        count, theta, x = carry
        slope = jnp.nan_to_num(1 / jax.jvp(mirror.forward, (x,), (jnp.ones_like(x),))[1])
        gram = jnp.matmul(matrix * slope[..., None, :], matrix.T, precision="highest")
        step = jnp.linalg.solve(gram, excess(x)[..., None])[..., 0]
        step *= jnp.where(_largest(jnp.abs(excess(x))) > 0.1, 0.5, 1)
        theta -= jnp.matmul(step, matrix, precision="highest")
        return count + 1, theta, mirror.backward(theta)

    def unfinished(carry):
        return (carry[0] < 50) & (jnp.abs(excess(carry[2])).max() > 1e-5)

    return lax.while_loop(unfinished, newton, (0, theta, mirror.backward(theta)))[2]


def separable(mirror):
    """The step for a sum of terms, given the search for a domain."""
    return lambda solve: lambda x, grad, rate: solve(mirror, mirror.forward(x) - rate * grad)


def one_sum(p, outer_slope):
    """The same for a function of `sum(abs(x)**p)`. One more bisection finds its slope."""
    mirror = signed_power(p - 1, scale=p)

    def slope_at(x):
        return outer_slope(total(jnp.abs(x) ** p))

    def step(solve, x, grad, rate):
        theta = slope_at(x) * mirror.forward(x) - rate * grad

        def point(log_slope):
            return solve(mirror, theta * jnp.exp(-log_slope))

        high = jnp.full_like(theta[..., :1], 6)
        return point(bisect(lambda t: jnp.exp(t) > slope_at(point(t)), -high, high, steps=20))

    return lambda solve: lambda *arguments: step(solve, *arguments)
