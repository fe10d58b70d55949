"""Steps tuned by hand for one job each. They take the point, and the gradient times the rate.

None calls `pow`, and each search stops as soon as it is within 1e-3 or 1e-4.
"""

import jax
import jax.numpy as jnp
from jax import lax


def row_sum(x):
    return jnp.sum(x, axis=-1, keepdims=True)


def until(tolerance, advance, state):
    """Repeats `advance`, which also returns how far off the state that it was given was."""

    def once(carry):
        state, error = advance(carry[0])
        return state, jnp.max(jnp.abs(error))

    return lax.while_loop(lambda carry: carry[1] > tolerance, once, (state, jnp.float32(1)))[0]


def hedge(x, push):
    return jax.nn.softmax(jnp.log(x) - push)


def hypentropy(x, push, beta):
    return beta * jnp.sinh(jnp.arcsinh(x / beta) - push)


def reciprocal_powers(poles, degree):
    """The weights `(poles + c)**-degree` that sum to 1, for a degree of 1 or 2.

    Newton's method runs on the sum to the power `-1 / degree`, which is nearly linear.
    """

    def newton(c):
        inverse = 1 / (poles + c)
        weights = inverse**degree
        mass = row_sum(weights)
        root = jnp.sqrt(mass) if degree == 2 else mass
        return c + mass * (root - 1) / row_sum(weights * inverse), mass - 1

    first = jnp.maximum(1 - jnp.min(poles, axis=-1, keepdims=True), 0)
    return (poles + until(1e-3, newton, first)) ** -degree


def tsallis(x, push):
    return reciprocal_powers(push + lax.rsqrt(x), 2)


def log_barrier(x, push):
    return reciprocal_powers(push + 1 / x, 1)


def threshold(y, mass):
    """The level above which `y` has this mass, by Michelot's method."""

    def tighten(level):
        over = row_sum(jnp.maximum(y - level, 0)) - mass
        return level + over / row_sum(jnp.where(y > level, 1.0, 0.0)), over

    return until(1e-4, tighten, jnp.mean(y, axis=-1, keepdims=True) - mass / y.shape[-1])


def euclidean(x, push):
    return jnp.maximum(x - push - threshold(x - push, 1), 0)


def l1_ball(x, push):
    size = jnp.abs(x - push)
    return jnp.sign(x - push) * jnp.maximum(size - jnp.maximum(threshold(size, 1), 0), 0)


def capped_hedge(x, push, cap):
    weights = hedge(x, push)

    def rescale(gain):
        free = row_sum(jnp.where(gain * weights < cap, weights, 0))
        lack = 1 - row_sum(jnp.minimum(gain * weights, cap))
        return gain + lack / free, lack

    return jnp.minimum(weights * until(1e-4, rescale, jnp.ones_like(x[..., :1])), cap)


def soft_exploration(x, push, gamma):
    """Newton's method on all the log weights and the multiplier at once."""
    target = jnp.log(x) - gamma / x - push

    def newton(state):
        logs, x, c = state
        stiffness = 1 + gamma / x
        own = (target + c - logs + gamma / x) / stiffness
        change = (1 - row_sum(x * (1 + own))) / row_sum(x / stiffness)
        move = jnp.clip(own + change / stiffness, -1, 1)
        return (logs + move, jnp.exp(logs + move), c + change), move

    return until(1e-3, newton, (jnp.log(x), x, jnp.zeros_like(x[..., :1])))[1]


def sinkhorn(x, push):
    """A square plan with uniform marginals."""
    n, kernel = len(x), x * jnp.exp(-push)

    def balance(columns):
        new = 1 / (n * (1 / (n * (kernel @ columns))) @ kernel)
        return new, new / columns - 1

    plan = kernel * until(1e-4, balance, jnp.ones(n))[None]
    return plan / (n * row_sum(plan))


def on_eigenvalues(function, matrix):
    values, vectors = jnp.linalg.eigh(matrix)
    return jnp.matmul(vectors * function(values)[..., None, :], vectors.mT, precision="highest")


def spectral(backward):
    """The step of a point and its dual matrix. Keeping that saves one of two decompositions."""

    def step(carry, push):
        dual = carry[1] - push
        return on_eigenvalues(backward, dual), dual

    return step
