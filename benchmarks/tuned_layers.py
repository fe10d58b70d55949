"""Layers tuned by hand, each for its one job."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.nn import logsumexp

from benchmarks.tuned import row_sum, until


def sparsemax(scores):
    def raise_level(level):
        excess = row_sum(jnp.maximum(scores - level, 0)) - 1
        return level + excess / row_sum(jnp.where(scores > level, 1.0, 0.0)), excess

    return jnp.maximum(scores - until(1e-5, raise_level, scores.max(-1, keepdims=True) - 1), 0)


def entmax(scores, alpha):
    """Newton's method on a norm of the gaps, which is convex and nearly linear in the level."""
    scaled, p = (alpha - 1) * scores, 1 / (alpha - 1)

    def powers(level):
        gaps = jnp.maximum(scaled - level, 0)
        slopes = gaps if isinstance(p, float) and p == 2 else jnp.exp((p - 1) * jnp.log(gaps))
        return slopes * gaps, slopes

    def raise_level(level):
        mass, slope = map(row_sum, powers(level))
        return level + (1 - mass ** (1 - alpha)) * mass / slope, mass - 1

    return powers(until(1e-3, raise_level, scaled.max(-1, keepdims=True) - 1))[0]


def segment_softmax(scores, ids, count):
    weights = jnp.exp(scores - jax.ops.segment_max(scores, ids, count)[ids])
    return weights / jax.ops.segment_sum(weights, ids, count)[ids]


def bisected(weigh, scores, k):
    """`weigh(scores - level)`, whose rows sum to k. It halves until the level is known to 1e-4."""
    low, high = scores.min(-1, keepdims=True) - 15, scores.max(-1, keepdims=True) + 15

    def halve(carry):
        level, step = carry
        level += jnp.where(row_sum(weigh(scores - level)) > k, step, -step)
        return (level, step / 2), step

    return weigh(scores - until(1e-4, halve, ((low + high) / 2, (high - low) / 4))[0])


def scalings(costs, rows, columns, temperature, tolerance):
    """Sinkhorn's iteration as two products with a stored kernel, which may underflow."""
    kernel = jnp.exp((costs.min(1, keepdims=True) - costs) / temperature)

    def balance(v):
        sums = (rows / (kernel @ v)) @ kernel
        return columns / sums, jnp.abs(sums * v - columns).sum()

    plan = kernel * until(tolerance, balance, jnp.ones(len(columns)))[None]
    return plan * (rows[:, None] / row_sum(plan))


def sinkhorn(costs, rows, columns, temperature, tolerance):
    """The same in logarithms, which takes any temperature."""
    scores = -costs / temperature

    def balance(v):
        u = jnp.log(rows) - logsumexp(scores + v[None], 1)
        new = jnp.log(columns) - logsumexp(scores + u[:, None], 0)
        return new, (columns * jnp.abs(lax.expm1(v - new))).sum()

    v = until(tolerance, balance, jnp.zeros(len(columns)))
    return rows[:, None] * jax.nn.softmax(scores + v[None], 1)
