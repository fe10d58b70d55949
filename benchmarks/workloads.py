"""Inputs, and training loops over them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.harness import Job, close

STEPS = 24
donating = functools.partial(jax.jit, donate_argnums=0)


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def weights(shape):
    unscaled = np.exp(normal(shape, 1))
    return unscaled / unscaled.sum(-1, keepdims=True)


def symmetric(shape, seed=0):
    matrix = normal(shape, seed)
    return (matrix + matrix.mT) / np.float32(shape[-1] ** 0.5)


def density(shape):
    root = symmetric(shape, 1)
    matrix = root @ root + np.eye(shape[-1], dtype=np.float32)
    return matrix / np.trace(matrix, axis1=-2, axis2=-1)[..., None, None]


def drifting(params, make=normal, count=4):
    """Gradients of noise around a trend, so that weights spread as they do in real use."""

    def gradient(seed):
        return jax.tree.map(lambda x: make(x.shape, seed) + make(x.shape, 2) / 4, params)

    return jax.device_put([gradient(seed) for seed in range(3, 3 + count)])


def optax_step(optimizer):
    def step(carry, grad):
        updates, state = optimizer.update(grad, carry[1], carry[0])
        return optax.apply_updates(carry[0], updates), state

    return step


def training(step, carry, grads, name="", steps=STEPS, compile=donating):
    """One call for each step, always from the same start. The carry begins with the parameters."""
    step = compile(step)

    def run(carry):
        for index in range(steps):
            carry = step(carry, grads[index % len(grads)])
        return carry[0]

    return Job(run, name, steps, lambda: (jax.tree.map(jnp.array, carry),))


def with_optimizer(optimizer, x, grads, *arguments, **options):
    return training(optax_step(optimizer), (x, optimizer.init(x)), grads, *arguments, **options)


def stateless(step, x, grads, *arguments, **options):
    return training(lambda carry, grad: (step(carry[0], grad),), (x,), grads, *arguments, **options)


def same_point(a, b):
    """Two runs must agree beside their largest entry."""
    close(0, 5e-3 * max(float(np.abs(leaf).max()) for leaf in jax.tree.leaves(b)))(a, b)


def sized(name, shape):
    return f"{name}, {' x '.join(f'{n:,}' if n >= 10_000 else str(n) for n in shape)}"
