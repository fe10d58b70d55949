"""Inputs, and loops that take one step for each call."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax

import omdjax as omd
from benchmarks.harness import close, compare, peak_memory

RATE = 0.1


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def weights(shape):
    unscaled = np.exp(normal(shape, 1))
    return unscaled / unscaled.sum(-1, keepdims=True)


def small(shape):
    """Signed, with an l1 norm near 0.8."""
    return normal(shape, 1) / shape[-1]


def symmetric(shape, seed=0):
    matrix = normal(shape, seed)
    return (matrix + matrix.mT) / np.float32(2 * shape[-1]) ** 0.5


def density(shape):
    root = symmetric(shape, 1)
    matrix = root @ root + np.eye(shape[-1], dtype=np.float32)
    return matrix / np.trace(matrix, axis1=-2, axis2=-1)[..., None, None]


class Loop:
    """A training loop. Each call steps along the next gradient, and returns the parameters.

    The gradients come in opposite pairs, so the point keeps moving but does not wander off.
    """

    def __init__(self, step, carry, grads):
        self.step = step
        self.carry = jax.tree.map(jnp.array, carry)
        negated = [jax.tree.map(np.negative, grad) for grad in grads]
        self.grads = itertools.cycle(jax.device_put([*grads, *negated]))

    def __call__(self):
        self.carry = self.step(self.carry, next(self.grads))
        return self.carry[0]


donating = functools.partial(jax.jit, donate_argnums=0)


def optax_step(optimizer):
    def step(carry, grad):
        updates, state = optimizer.update(grad, carry[1], carry[0])
        return optax.apply_updates(carry[0], updates), state

    return step


def optax_loop(optimizer, x, grads, compile=donating):
    return Loop(compile(optax_step(optimizer)), (x, optimizer.init(x)), grads)


def stateless_loop(step, x, grads, compile=donating, rate=RATE):
    return Loop(compile(lambda carry, grad: (step(carry[0], grad, rate),)), (x,), grads)


def gradients(x, make=normal):
    return [make(x.shape, 2)]


def same_step(a, b):
    """Two steps must agree beside their largest entry."""
    close(2e-3, 2e-4 * max(float(jnp.abs(leaf).max()) for leaf in jax.tree.leaves(b)))(a, b)


def race(work, baseline, ours, theirs, agree=same_step, **columns):
    """Compares two loops."""
    row = compare(work, baseline, ours, theirs, agree=agree, **columns)
    if not hasattr(ours.step, "lower"):
        return row
    return row._replace(memory=peak_memory(ours.step, ours.carry, next(ours.grads)))


def step_row(name, regularizer, domain, start, baseline, step, floor=None, goal=None, seconds=1.0):
    """One `update` and `apply_updates` against one textbook `step`, from `start()`."""
    x = start()
    is_hermitian = regularizer.ndim == 2 and x.shape[-1] == x.shape[-2]
    grads = gradients(x, symmetric if is_hermitian else normal)
    ours = optax_loop(omd.mirror_descent(RATE, regularizer, domain), x, grads)
    work = f"{name}, {' x '.join(f'{n:,}' if n > 10_000 else str(n) for n in x.shape)}"
    theirs = stateless_loop(step, x, grads)
    return race(work, baseline, ours, theirs, floor=floor, goal=goal, seconds=seconds)
