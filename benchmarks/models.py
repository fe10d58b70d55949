"""Hypentropy on a model's tree of parameters. Adam is the optimizer that it would replace."""

from functools import partial

import jax
import jax.numpy as jnp
import optax

import omdjax as omd
from benchmarks import tuned
from benchmarks.harness import Job, Rival, Row, close, compare, finite
from benchmarks.workloads import (
    drifting,
    normal,
    optax_step,
    same_point,
    stateless,
    with_optimizer,
)

RATE, BETA = 1e-3, 0.1
OURS, ADAM = omd.hypentropy_update(RATE, BETA), optax.adam(RATE)


def parameters(width, layers):
    shapes = {
        "qkv": (width, 3 * width),
        "out": (width, width),
        "up": (width, 4 * width),
        "down": (4 * width, width),
    }
    matrices = [
        {name: normal(shape, i) / shape[0] ** 0.5 for name, shape in shapes.items()}
        for i in range(layers)
    ]
    return [layer | {f"{n} bias": 0 * m[0] for n, m in layer.items()} for layer in matrices]


def tree_rows(width, layers):
    params = parameters(width, layers)
    grads, work = drifting(params), f"{8 * layers} leaves, width {width}"

    def by_hand(params, grads):
        return jax.tree.map(lambda x, g: tuned.hypentropy(x, RATE * g, BETA), params, grads)

    ours = with_optimizer(OURS, params, grads)
    reference = stateless(by_hand, params, grads, "closed form")
    adam = with_optimizer(ADAM, params, grads, "`optax.adam`")
    same_point(ours.timed()[0], reference.timed()[0])
    yield compare(f"A step, {work}", ours, reference, adam, agree=finite)

    def compiling(optimizer):
        arguments = (params, optimizer.init(params)), grads[0]
        jax.clear_caches()
        return Job(lambda: jax.jit(optax_step(optimizer)).lower(*arguments).compile()).timed()[1]

    ours, adam = compiling(OURS), compiling(ADAM)
    yield Row(f"Compiling it, {work}", ours, ours, package=Rival("`optax.adam`", adam / ours))


def transformer_row(width=128, layers=2, batch=16, length=64):
    """Two optimizers give different steps, so agreement here is on the first loss."""
    params, tokens = parameters(width, layers), jnp.asarray(normal((batch, length, width)))

    def dense(layer, name, h):
        return h @ layer[name] + layer[f"{name} bias"]

    def loss(params):
        h = tokens
        for layer in params:
            heads = dense(layer, "qkv", jax.nn.standardize(h)).reshape(batch, length, 3, 4, -1)
            mixed = jax.nn.dot_product_attention(*jnp.unstack(heads, axis=2), is_causal=True)
            h += dense(layer, "out", mixed.reshape(h.shape))
            h += dense(layer, "down", jax.nn.gelu(dense(layer, "up", jax.nn.standardize(h))))
        return jnp.mean((h[:, :-1] - tokens[:, 1:]) ** 2)

    def trainer(optimizer, name=""):
        @jax.jit
        def step(params, state):
            value, grads = jax.value_and_grad(loss)(params)
            return value, optax_step(optimizer)((params, state), grads)

        return Job(partial(step, jax.device_put(params), optimizer.init(params)), name)

    return compare(
        "Training a small transformer",
        trainer(OURS),
        package=trainer(ADAM, "`optax.adam`"),
        agree=lambda a, b: close()(a[0], b[0]),
    )


def adam_row(width, layers):
    params = parameters(width, layers)
    grads, decay = drifting(params), {"weight_decay": 0.1}
    ours = with_optimizer(omd.mirror_adam(RATE, omd.hypentropy(BETA), **decay), params, grads)
    adamw = with_optimizer(optax.adamw(RATE, **decay), params, grads, "`optax.adamw`")
    work = f"`mirror_adam` with decay, {8 * layers} leaves, width {width}"
    return compare(work, ours, package=adamw, agree=finite)


def rows():
    yield from tree_rows(48, 25)
    yield from tree_rows(384, 3)
    yield adam_row(384, 3)
    yield transformer_row()
