"""One step through each interface, against the same use of textbook JAX."""

from functools import partial

import jax
import jax.numpy as jnp
import optax

import omdjax as omd
from benchmarks import textbook
from benchmarks.harness import close, compare, finite, timed
from benchmarks.workloads import (
    RATE,
    Loop,
    donating,
    gradients,
    normal,
    optax_loop,
    optax_step,
    race,
    stateless_loop,
    weights,
)

TSALLIS, SIMPLEX = omd.tsallis(0.5), omd.simplex()
OPTIMIZER = omd.mirror_descent(RATE, TSALLIS, SIMPLEX)
by_hand = partial(textbook.tsallis, q=0.5)


def ours(x, grad, rate):
    return omd.mirror_step(x, grad, rate, TSALLIS, SIMPLEX)


def trajectory(x, grads, rate, regularizer=TSALLIS):
    optimizer = omd.mirror_descent(rate, regularizer, SIMPLEX)
    step = optax_step(optimizer)
    return jax.lax.scan(lambda c, g: (step(c, g), None), (x, optimizer.init(x)), grads)[0][0]


def textbook_trajectory(x, grads, rate):
    return jax.lax.scan(lambda x, grad: (by_hand(x, grad, rate), None), x, grads)[0]


def interface_rows():
    x = weights((64, 100))
    grads, identity = gradients(x), lambda function: function
    loops = {
        "`mirror_step`": stateless_loop(ours, x, grads),
        "`mirror_step` under `vmap`": stateless_loop(jax.vmap(ours, (0, 0, None)), x, grads),
        "`mirror_step`, no `jit`": stateless_loop(ours, x, grads, identity),
        "optax": optax_loop(OPTIMIZER, x, grads),
        "optax under `vmap`": Loop(
            donating(jax.vmap(optax_step(OPTIMIZER))), (x, jax.vmap(OPTIMIZER.init)(x)), grads
        ),
        "optax, no `jit`": optax_loop(OPTIMIZER, x, grads, identity),
        "`ftrl`": optax_loop(omd.ftrl(RATE, TSALLIS, SIMPLEX), x, grads),
    }
    for name, loop in loops.items():
        yield race(
            f"Tsallis 1/2, 64 x 100, {name}",
            "jitted Newton",
            loop,
            stateless_loop(by_hand, x, grads),
        )

    def slope(run):
        return jax.grad(lambda x, grads, rate: jnp.sum(run(x, grads, rate) ** 2), 2)

    arguments = jax.device_put((x, normal((100, *x.shape)), RATE))
    plain, theirs, backward, their_backward = (
        partial(jax.jit(function), *arguments)
        for function in (
            trajectory,
            textbook_trajectory,
            slope(trajectory),
            slope(textbook_trajectory),
        )
    )
    yield compare("The same in `scan`", "Newton", plain, theirs, units=(100, 100), goal=2)
    yield compare(
        "Its `grad`", "unrolled Newton", backward, their_backward, units=(100, 100), goal=2
    )
    yield compare(
        "Its `grad`",
        "our forward pass",
        backward,
        plain,
        agree=finite,
        units=(100, 100),
        goal=1 / 4,
    )

    # Long steps take more solver iterations, which must not add to the memory.
    soft = partial(trajectory, regularizer=omd.soft_exploration(0.05))
    for name, rate in (("short", 0.01), ("long", 100.0)):
        backward, plain = (partial(jax.jit(f), *arguments[:2], rate) for f in (slope(soft), soft))
        work = f"`grad` of soft exploration, {name} steps"
        yield compare(
            work, "our forward pass", backward, plain, agree=finite, units=(100, 100), goal=1 / 4
        )

    for name, make, h in (("q", omd.tsallis, 0.3), ("gamma", omd.soft_exploration, 0.05)):
        traced = partial(jax.jit(lambda h, *a, make=make: trajectory(*a, make(h))), h, *arguments)
        fixed = partial(jax.jit(partial(trajectory, regularizer=make(h))), *arguments)
        yield compare(
            f"A traced {name}, in `scan`",
            f"a fixed {name}",
            traced,
            fixed,
            units=(100, 100),
            goal=1 / 3,
        )


def option_rows():
    """Each option takes its own steps, so they are timed beside plain ones."""
    x = weights((256, 256))
    plain = optax_loop(omd.hedge(RATE), x, gradients(x))
    for name, optimizer in {
        "`optimistic`": omd.hedge(RATE, optimistic=True),
        "`magnet`": omd.hedge(RATE, magnet=0.1),
        "`share`": omd.hedge(RATE, share=0.01),
        "`rates.adahedge()`": omd.hedge(omd.rates.adahedge()),
        "`rates.scale_free()`": omd.hedge(omd.rates.scale_free()),
    }.items():
        loop = optax_loop(optimizer, x, gradients(x))
        yield race(f"Hedge, 256 x 256, {name}", "plain Hedge", loop, plain, agree=finite)


def hard_input_rows():
    """Each input has its own answer, so agreement here is that both are distributions."""
    x, grad = weights((256, 64)), normal((256, 64))
    faint = x * 10.0 ** (-30 * (grad > 0)).astype(x.dtype)
    inputs = {
        "gradients of 1e6": (x, 1e6 * grad),
        "spikes of 1e6": (x, 1e6 * (grad > 2).astype(x.dtype)),
        "weights of 1e-30": (faint / faint.sum(-1, keepdims=True), grad),
    }
    for name, regularizer in (
        ("Tsallis 1/2", TSALLIS),
        ("Soft exploration", omd.soft_exploration(0.05)),
    ):
        step = jax.jit(lambda x, grad, r=regularizer: omd.mirror_step(x, grad, RATE, r, SIMPLEX))
        easy = partial(step, *jax.device_put((x, grad)))
        for kind, arguments in inputs.items():
            hard = partial(step, *jax.device_put(arguments))
            yield compare(
                f"{name}, {kind}",
                "easy input",
                hard,
                easy,
                agree=lambda a, b: close(1e-5)(a.sum(-1), b.sum(-1)),
                goal=1 / 3,
            )


def tree_rows():
    shapes = [(32, 32), (32,), (32, 64), (64,)] * 50
    params = [normal(shape, seed) for seed, shape in enumerate(shapes)]
    optimizer = omd.hypentropy_update(RATE, 0.1)

    def each_leaf(params, grads, rate):
        return jax.tree.map(lambda x, g: textbook.hypentropy(x, g, rate, 0.1), params, grads)

    loops = optax_loop(optimizer, params, [params]), stateless_loop(each_leaf, params, [params])
    row = race("Hypentropy, 200 small leaves", "`sinh(asinh(.))`", *loops)
    yield row
    adam = optax_loop(optax.adam(RATE), params, [params])
    adam_compiles = timed(adam)[1]
    yield race("The same", "`optax.adam`", loops[0], adam, agree=finite)
    yield row._replace(
        work="Compiling that",
        baseline="`optax.adam`",
        ours=row.first_call,
        theirs=adam_compiles,
        memory=None,
        goal=1 / 3,
    )


def transformer_row(width=128, layers=2, batch=16, length=64):
    """Two optimizers give different steps, so agreement here is on the first loss."""
    shapes = {
        "qkv": (width, 3 * width),
        "out": (width, width),
        "up": (width, 4 * width),
        "down": (4 * width, width),
    }
    params = [
        {name: normal(shape, i) / shape[0] ** 0.5 for name, shape in shapes.items()}
        for i in range(layers)
    ]
    tokens = jnp.asarray(normal((batch, length, width)))

    def loss(params):
        h = tokens
        for layer in params:
            heads = (jax.nn.standardize(h) @ layer["qkv"]).reshape(batch, length, 3, 4, -1)
            mixed = jax.nn.dot_product_attention(*jnp.unstack(heads, axis=2), is_causal=True)
            h += mixed.reshape(h.shape) @ layer["out"]
            h += jax.nn.gelu(jax.nn.standardize(h) @ layer["up"]) @ layer["down"]
        return jnp.mean((h[:, :-1] - tokens[:, 1:]) ** 2)

    def trainer(optimizer):
        @jax.jit
        def step(params, state):
            value, grads = jax.value_and_grad(loss)(params)
            return value, optax_step(optimizer)((params, state), grads)

        return partial(step, jax.device_put(params), optimizer.init(params))

    steps = trainer(omd.hypentropy_update(1e-2, 0.1)), trainer(optax.adam(1e-3))
    return compare(
        "Training a small transformer, hypentropy",
        "`optax.adam`",
        *steps,
        agree=lambda a, b: close()(a[0], b[0]),
        goal=1 / 1.1,
    )


def rows():
    yield from interface_rows()
    yield from option_rows()
    yield from hard_input_rows()
    yield from tree_rows()
    yield transformer_row()
