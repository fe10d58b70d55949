"""One optax step, `update` and `apply_updates`, beside a tuned step and a package."""

import functools
import warnings
from importlib.util import find_spec

import jax
import jax.numpy as jnp
import numpy as np
import optax

import omdjax as omd
from benchmarks import tuned
from benchmarks.harness import Job, compare
from benchmarks.workloads import (
    STEPS,
    density,
    drifting,
    normal,
    same_point,
    sized,
    stateless,
    symmetric,
    training,
    weights,
    with_optimizer,
)

LARGE, SMALL, SIMPLEX = (1000, 1000), (64, 256), omd.simplex()


def each_row(function):
    return jnp.vectorize(function, signature="(n)->(n)")


def projected(projection):
    return "optax", lambda x, push: each_row(projection)(x - push)


def jaxopt_hedge(x, push):
    with warnings.catch_warnings(action="ignore"):
        import jaxopt

    step = jaxopt.MirrorDescent.make_projection_grad(lambda y, _: jax.nn.softmax(y), jnp.log)
    return step(x, push, 1.0, None)


def qjax_tsallis(x, push):
    import qjax

    return qjax.tsallis_entmax(-2 * (jax.lax.rsqrt(x) + push), q=0.5)


def vector_row(name, regularizer, domain, x, rate, reference, package=None, steps=STEPS):
    """The reference and the package are each a name and a step."""
    grads = drifting(x)

    def rival(name, step):
        return stateless(lambda x, grad: step(x, rate * grad), x, grads, name, steps)

    ours = with_optimizer(omd.mirror_descent(rate, regularizer, domain), x, grads, steps=steps)
    package = rival(*package) if package and find_spec(package[0]) else None
    return compare(sized(name, x.shape), ours, rival(*reference), package, agree=same_point)


def large_rows(shape=LARGE):
    x, hypentropy = weights(shape), ("closed form", functools.partial(tuned.hypentropy, beta=0.05))
    yield vector_row("Hypentropy", omd.hypentropy(0.05), None, normal(shape) / 8, 0.02, hypentropy)
    rivals = ("closed form", tuned.hedge), ("jaxopt", jaxopt_hedge)
    yield vector_row("Hedge", omd.negative_entropy(), SIMPLEX, x, 0.1, *rivals)
    rivals = ("Newton", tuned.tsallis), ("qjax", qjax_tsallis)
    yield vector_row("Tsallis 1/2", omd.tsallis(0.5), SIMPLEX, x, 0.3, *rivals, steps=12)
    rivals = ("Michelot", tuned.euclidean), projected(optax.projections.projection_simplex)
    yield vector_row("Euclidean, simplex", omd.euclidean(), SIMPLEX, x, 2e-3, *rivals, steps=12)


def other_vector_rows():
    soft = "Newton", functools.partial(tuned.soft_exploration, gamma=0.05)
    x = weights((1024, 64))
    yield vector_row("Soft exploration", omd.soft_exploration(0.05), SIMPLEX, x, 0.2, soft)
    x, newton = weights((10**7,)), ("Newton", tuned.tsallis)
    yield vector_row("Tsallis 1/2", omd.tsallis(0.5), SIMPLEX, x, 0.3, newton, steps=4)
    x, capped = weights(SMALL), ("Newton", functools.partial(tuned.capped_hedge, cap=0.02))
    entropy, euclidean = omd.negative_entropy(), omd.euclidean()
    yield vector_row("Hedge, capped", entropy, omd.simplex(cap=0.02), x, 0.1, capped)
    rivals = ("Michelot", tuned.l1_ball), projected(optax.projections.projection_l1_ball)
    yield vector_row("Euclidean, l1 ball", euclidean, omd.l1_ball(1.0), x, 0.01, *rivals)
    clipped = "closed form", lambda x, push: jnp.clip(x - push, 0, 1)
    box = projected(lambda y: optax.projections.projection_box(y, 0, 1))
    yield vector_row("Euclidean, box", euclidean, omd.box(0, 1), x, 0.01, clipped, box)

    n = 256
    polytope = omd.transport(np.full(n, 1 / n), np.full(n, 1 / n))
    x, sinkhorn = weights((n, n)) / n, ("Sinkhorn", tuned.sinkhorn)
    yield vector_row("Entropy, transport", entropy, polytope, x, 0.1, sinkhorn, steps=8)


def log_barrier_row(n=100, rate=2.0):
    x, package = weights((n,)), None
    grads = drifting(x)
    if find_spec("accbpg"):
        from accbpg import BurgEntropySimplex

        def step(x, grad):
            return BurgEntropySimplex().div_prox_map(np.float64(x), grad, 1 / rate)

        on_host = jax.device_get(grads)
        package = stateless(step, x, on_host, "accbpg", compile=lambda same: same)
    return compare(
        sized("Log barrier", x.shape),
        with_optimizer(omd.mirror_descent(rate, omd.log_barrier(), SIMPLEX), x, grads),
        stateless(lambda x, grad: tuned.log_barrier(x, rate * grad), x, grads, "Newton"),
        package,
        agree=same_point,
    )


def matrix_row(name, regularizer, forward, backward, shape, rate):
    x, step = density(shape), tuned.spectral(backward)
    grads, carry = drifting(x, symmetric), (x, tuned.on_eigenvalues(forward, x))
    optimizer = omd.mirror_descent(rate, regularizer, omd.spectrahedron())
    return compare(
        sized(name, shape),
        with_optimizer(optimizer, x, grads, steps=12),
        training(lambda carry, grad: step(carry, rate * grad), carry, grads, "one `eigh`", 12),
        agree=same_point,
    )


def matrix_rows(batch=(1024, 16, 16), single=(256, 256)):
    yield matrix_row("Von Neumann", omd.von_neumann(), jnp.log, jax.nn.softmax, batch, 0.4)
    maps = (lambda x: -1 / x), (lambda theta: tuned.reciprocal_powers(-theta, 1))
    yield matrix_row("Log-det", omd.log_det(), *maps, single, 8.0)
    maps = (lambda x: -jax.lax.rsqrt(x)), (lambda theta: tuned.reciprocal_powers(-theta, 2))
    yield matrix_row("Matrix Tsallis 1/2", omd.matrix_tsallis(0.5), *maps, (4, 64, 64), 0.4)


def coupled_row(n=100, rate=0.1):
    import cvxpy

    root, x, grad = normal((n, n)), weights((n,)), normal((n,), 2)
    matrix = root @ root.T / n + np.eye(n, dtype=np.float32)
    regularizer = omd.Regularizer(lambda x: x @ matrix @ x / 2)
    step = jax.jit(lambda x, grad: omd.mirror_step(x, grad, rate, regularizer, SIMPLEX))
    y, theta = cvxpy.Variable(n), cvxpy.Parameter(n)
    objective = cvxpy.Minimize(cvxpy.quad_form(y, cvxpy.psd_wrap(matrix)) / 2 - theta @ y)
    problem = cvxpy.Problem(objective, [y >= 0, cvxpy.sum(y) == 1])

    def theirs():
        theta.value = matrix.astype(float) @ x - rate * grad
        problem.solve(solver="CLARABEL")
        return y.value

    ours = Job(functools.partial(step, *jax.device_put((x, grad))))
    work = f"Coupled quadratic, simplex, {n}"
    return compare(work, ours, package=Job(theirs, "cvxpy"), agree=same_point)


def rows():
    yield from large_rows()
    yield from other_vector_rows()
    yield log_barrier_row()
    yield from matrix_rows()
    if find_spec("cvxpy"):
        yield coupled_row()
