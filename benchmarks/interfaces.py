"""One step through each interface, and what derivatives, traced values and hard input cost."""

from functools import partial

import jax
import jax.numpy as jnp

import omdjax as omd
from benchmarks import tuned
from benchmarks.harness import Job, close, compare, finite
from benchmarks.workloads import (
    drifting,
    normal,
    optax_step,
    same_point,
    stateless,
    training,
    weights,
    with_optimizer,
)

RATE, TSALLIS, SIMPLEX = 0.2, omd.tsallis(0.5), omd.simplex()
OPTIMIZER = omd.mirror_descent(RATE, TSALLIS, SIMPLEX)


def trajectory(x, grads, rate, regularizer=TSALLIS):
    optimizer = omd.mirror_descent(rate, regularizer, SIMPLEX)
    step = optax_step(optimizer)
    return jax.lax.scan(lambda c, g: (step(c, g), None), (x, optimizer.init(x)), grads)[0][0]


def tuned_trajectory(step, x, grads, rate):
    return jax.lax.scan(lambda x, grad: (step(x, rate * grad), None), x, grads)[0]


def scanned(function, x, rounds, rate=RATE, name=""):
    """A job that calls `function(x, grads, rate)` once, compiled."""
    grads = normal((rounds, *x.shape), 3) + normal(x.shape, 2)[None] / 4
    return Job(partial(jax.jit(function), *jax.device_put((x, grads, rate))), name, rounds)


def call_rows():
    x = weights((64, 100))
    grads = drifting(x)
    newton = stateless(lambda x, grad: tuned.tsallis(x, RATE * grad), x, grads, "jitted Newton")
    for name, job in {
        "optax": with_optimizer(OPTIMIZER, x, grads),
        "optax under `vmap`": training(
            jax.vmap(optax_step(OPTIMIZER)), (x, jax.vmap(OPTIMIZER.init)(x)), grads
        ),
        "optax without `jit`": with_optimizer(OPTIMIZER, x, grads, compile=lambda same: same),
        "`mirror_step`": stateless(
            lambda x, grad: omd.mirror_step(x, grad, RATE, TSALLIS, SIMPLEX), x, grads
        ),
    }.items():
        yield compare(f"Tsallis 1/2, 64 x 100, {name}", job, newton, agree=same_point)


def scan_rows():
    for name, regularizer, method, step, shape, rounds, rate in [
        ("Hedge, 10", omd.negative_entropy(), "closed form", tuned.hedge, (10,), 20_000, 0.002),
        ("Tsallis 1/2, 64 x 100", TSALLIS, "Newton", tuned.tsallis, (64, 100), 100, RATE),
    ]:
        job = partial(scanned, x=weights(shape), rounds=rounds, rate=rate)
        ours = job(partial(trajectory, regularizer=regularizer))
        theirs = job(partial(tuned_trajectory, step), name=method)
        yield compare(f"{name}, in `scan`", ours, theirs, agree=same_point)


def cost_rows():
    """Each is beside a plainer use of omdjax."""
    job = partial(scanned, x=weights((64, 100)), rounds=100)
    for name, regularizer in (
        ("Tsallis 1/2", TSALLIS),
        ("soft exploration", omd.soft_exploration(0.05)),
    ):
        run = partial(trajectory, regularizer=regularizer)
        slope = jax.grad(lambda *arguments, run=run: jnp.sum(run(*arguments) ** 2), 2)
        forward = job(run, name="the trajectory")
        yield compare(f"`grad` of a trajectory, {name}", job(slope), forward, agree=finite)

    traced = job(lambda x, grads, q: trajectory(x, grads, RATE, omd.tsallis(q)), rate=0.3)
    fixed = job(partial(trajectory, regularizer=omd.tsallis(0.3)), name="a fixed q")
    yield compare("Tsallis with a traced q, in `scan`", traced, fixed, agree=same_point)

    spelled = omd.Regularizer(lambda x: -2 * jnp.sum(jnp.sqrt(x)))
    own, built_in = job(partial(trajectory, regularizer=spelled)), job(trajectory, name="built in")
    yield compare("A user's spelling of Tsallis 1/2", own, built_in, agree=same_point)

    x, grad, soft = weights((256, 64)), normal((256, 64)), omd.soft_exploration(0.05)
    step = jax.jit(lambda x, grad: omd.mirror_step(x, grad, RATE, soft, SIMPLEX))
    hard, easy = (partial(step, *jax.device_put((x, size * grad))) for size in (1e6, 1))
    yield compare(
        "Soft exploration, gradients of 1e6",
        Job(hard),
        Job(easy, "gradients of 1"),
        agree=lambda a, b: close(1e-5)(a.sum(-1), b.sum(-1)),
    )


def rows():
    yield from call_rows()
    yield from scan_rows()
    yield from cost_rows()
