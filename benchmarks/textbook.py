"""The stateless steps that a careful JAX user derives by hand. Each maps (x, grad, rate) to x."""

import jax
import jax.numpy as jnp
import optax
from jax import lax


def total(x):
    return jnp.sum(x, axis=-1, keepdims=True)


def bisect(is_too_high, low, high, steps=30):
    def halve(_, bracket):
        low, high = bracket
        middle = (low + high) / 2
        above = is_too_high(middle)
        return jnp.where(above, low, middle), jnp.where(above, middle, high)

    low, high = lax.fori_loop(0, steps, halve, (low, high))
    return (low + high) / 2


def hedge(x, grad, rate):
    return jax.nn.softmax(jnp.log(x) - rate * grad)


def hypentropy(x, grad, rate, beta):
    return beta * jnp.sinh(jnp.arcsinh(x / beta) - rate * grad)


def power_weights(cost, p, steps=20):
    """The weights `(cost + c)**-p` that sum to 1, by Newton from where the largest is 1."""
    cost = cost - jnp.min(cost, axis=-1, keepdims=True)

    def newton(_, c):
        weights = (cost + c) ** -p
        return c + (total(weights) - 1) / (p * total(weights / (cost + c)))

    return (cost + lax.fori_loop(0, steps, newton, jnp.ones_like(cost[..., :1]))) ** -p


def tsallis(x, grad, rate, q):
    return power_weights(x ** (q - 1) + rate * grad * (1 - q) / q, 1 / (1 - q))


def log_barrier(x, grad, rate):
    return power_weights(1 / x + rate * grad, 1)


def euclidean(projection):
    def step(x, grad, rate):
        return jnp.vectorize(projection, signature="(n)->(n)")(x - rate * grad)

    return step


euclidean_simplex = euclidean(optax.projections.projection_simplex)


def soft_exploration(x, grad, rate, gamma):
    """Nested bisection: on the multiplier, and within that on each log weight."""

    def mirror(log_x):
        return log_x - gamma * jnp.exp(-log_x)

    def weights(theta):
        low = jnp.full_like(theta, -40.0)
        return jnp.exp(bisect(lambda log_x: mirror(log_x) > theta, low, low + 41))

    theta = mirror(jnp.log(x)) - rate * grad
    theta -= jnp.max(theta, axis=-1, keepdims=True)
    zero = jnp.zeros_like(theta[..., :1])
    low, high = mirror(zero - jnp.log(x.shape[-1])), mirror(zero)
    return weights(theta + bisect(lambda c: total(weights(theta + c)) > 1, low, high))


def capped_hedge(x, grad, rate, cap):
    weights = hedge(x, grad, rate)
    one = jnp.ones_like(weights[..., :1])
    log_gain = bisect(
        lambda c: total(jnp.minimum(weights * jnp.exp(c), cap)) > 1, 0 * one, 20 * one
    )
    return jnp.minimum(weights * jnp.exp(log_gain), cap)


def entropy_l1(x, grad, rate, radius):
    weights = x * jnp.exp(-rate * grad)
    return weights * jnp.minimum(radius / total(weights), 1)


def p_norm(x, grad, rate, p):
    def link(x, p):
        return jnp.sign(x) * jnp.abs(x) ** (p - 1) * total(jnp.abs(x) ** p) ** (2 / p - 1)

    return link(link(x, p) - rate * grad, p / (p - 1))


def lp_barrier(x, grad, rate, p):
    q = p / (p - 1)
    theta = p * jnp.sign(x) * jnp.abs(x) ** (p - 1) / (1 - total(jnp.abs(x) ** p)) - rate * grad
    size = total(jnp.abs(theta) ** q) ** (1 / q)
    z = bisect(lambda z: z + (z * size / p) ** q > 1, 0 * size, 1 + 0 * size)
    return jnp.sign(theta) * (z * jnp.abs(theta) / p) ** (q - 1)


def sinkhorn(x, grad, rate, steps=50):
    """A square plan with uniform marginals."""
    n = x.shape[-1]

    def rescale(_, plan):
        plan = plan / (n * total(plan))
        return plan / (n * jnp.sum(plan, axis=-2, keepdims=True))

    return lax.fori_loop(0, steps, rescale, x * jnp.exp(-rate * grad))


def on_eigenvalues(function, matrix):
    values, vectors = jnp.linalg.eigh(matrix)
    return jnp.matmul(vectors * function(values)[..., None, :], vectors.mT, precision="highest")


def on_singular_values(function, matrix):
    left, values, right = jnp.linalg.svd(matrix, full_matrices=False)
    return jnp.matmul(left * function(values)[..., None, :], right, precision="highest")


def spectral(forward, backward, apply=on_eigenvalues):
    """Two decompositions: one for the mirror map, and one for its inverse."""
    return lambda x, grad, rate: apply(backward, apply(forward, x) - rate * grad)


von_neumann = spectral(jnp.log, jax.nn.softmax)
log_det = spectral(lambda x: -1 / x, lambda theta: power_weights(-theta, 1))
