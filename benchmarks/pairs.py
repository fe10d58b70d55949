"""Every regularizer on every domain that suits it, against the step derived by hand."""

from functools import partial
from importlib.util import find_spec

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import sparse

import omdjax as omd
from benchmarks import derivations as derived
from benchmarks import textbook
from benchmarks.derivations import one_sum, separable
from benchmarks.harness import close, compare
from benchmarks.workloads import RATE, density, normal, small, step_row, weights

BATCH, MATRICES, RECTANGLE = (64, 256), (64, 32, 32), (256, 128)
EQUATIONS = np.abs(normal((4, BATCH[1]), 3))
TARGET = EQUATIONS.mean(-1)

REGULARIZERS = {
    "Euclidean": (omd.euclidean(), separable(derived.EUCLIDEAN)),
    "Entropy": (omd.negative_entropy(), separable(derived.ENTROPY)),
    "Log barrier": (omd.log_barrier(), separable(derived.LOG_BARRIER)),
    "Tsallis 0.3": (omd.tsallis(0.3), separable(derived.tsallis(0.3))),
    "Hypentropy": (omd.hypentropy(0.01), separable(derived.hypentropy(0.01))),
    "Soft exploration": (omd.soft_exploration(0.05), separable(derived.soft_exploration(0.05))),
    "l_1.5 barrier": (omd.lp_barrier(1.5), one_sum(1.5, lambda s: 1 / jnp.maximum(1 - s, 0))),
    "1.5-norm": (omd.p_norm(1.5), one_sum(1.5, lambda s: s ** (1 / 3) / 1.5)),
}

# Each is small enough to bind.
DOMAINS = {
    "no domain": (None, derived.no_domain),
    "box": (omd.box(1e-3, 1e-2), partial(derived.box, lower=1e-3, upper=1e-2)),
    "simplex": (omd.simplex(), derived.simplex),
    "capped simplex": (omd.simplex(cap=0.02), partial(derived.simplex, cap=0.02)),
    "l1 ball": (omd.l1_ball(0.5), partial(derived.l1_ball, radius=0.5)),
    "l2 ball": (omd.l2_ball(0.05), partial(derived.l2_ball, radius=0.05)),
    "4 equations": (
        omd.affine(EQUATIONS, TARGET),
        partial(derived.affine, matrix=EQUATIONS, target=TARGET),
    ),
}


def _optax(projection, radius):
    return "`optax.projections`", textbook.euclidean(lambda x: projection(x, radius))


# The pairs that have a quicker baseline than their domain's search.
SHORTCUTS = {
    ("Euclidean", "simplex"): _optax(optax.projections.projection_simplex, 1.0),
    ("Euclidean", "l1 ball"): _optax(optax.projections.projection_l1_ball, 0.5),
    ("Euclidean", "l2 ball"): _optax(optax.projections.projection_l2_ball, 0.05),
    ("Entropy", "simplex"): ("closed form", textbook.hedge),
    ("Entropy", "capped simplex"): ("bisection", partial(textbook.capped_hedge, cap=0.02)),
    ("Entropy", "l1 ball"): ("closed form", partial(textbook.entropy_l1, radius=0.5)),
    ("Log barrier", "simplex"): ("Newton", textbook.log_barrier),
    ("Tsallis 0.3", "simplex"): ("Newton", partial(textbook.tsallis, q=0.3)),
    ("Soft exploration", "no domain"): ("bisection", None),
    ("Soft exploration", "box"): ("bisection", None),
    ("l_1.5 barrier", "no domain"): ("bisection", partial(textbook.lp_barrier, p=1.5)),
    ("l_1.5 barrier", "box"): ("bisection", None),
    ("1.5-norm", "no domain"): ("closed form", partial(textbook.p_norm, p=1.5)),
    ("1.5-norm", "box"): ("bisection", None),
}
METHODS = {"no domain": "closed form", "box": "closed form", "4 equations": "Newton"}


def vector_rows():
    for name, (regularizer, step_on) in REGULARIZERS.items():
        for place, (domain, solve) in DOMAINS.items():
            method, step = SHORTCUTS.get((name, place), (METHODS.get(place, "bisection"), None))
            is_closed = method == "closed form" or (name, place) == ("Euclidean", "l2 ball")
            start, goal = partial(weights, BATCH), None if is_closed else 2
            work = f"{name}, {place}"
            yield step_row(
                work, regularizer, domain, start, method, step or step_on(solve), goal=goal
            )


def matrix_rows():
    cones = {
        "no domain": (None, derived.no_domain),
        "spectrahedron": (omd.spectrahedron(), derived.simplex),
        "capped spectrahedron": (omd.spectrahedron(cap=0.05), partial(derived.simplex, cap=0.05)),
    }
    for name, regularizer, mirror in [
        ("Von Neumann", omd.von_neumann(), derived.ENTROPY),
        ("Log-det", omd.log_det(), derived.LOG_BARRIER),
        ("Matrix Tsallis", omd.matrix_tsallis(0.5), derived.tsallis(0.5)),
    ]:
        for place, (domain, solve) in cones.items():
            step = textbook.spectral(mirror.forward, partial(solve, mirror))
            start = partial(density, MATRICES)
            yield step_row(
                f"{name}, {place}", regularizer, domain, start, "two `eigh`", step, goal=2
            )

    regularizer, mirror = omd.singular(omd.hypentropy(0.1)), derived.hypentropy(0.1)
    for place, domain, solve in [
        ("no domain", None, derived.no_domain),
        ("nuclear ball", omd.nuclear_ball(1.0), partial(derived.l1_ball, radius=1.0)),
    ]:
        step = textbook.spectral(
            mirror.forward, partial(solve, mirror), textbook.on_singular_values
        )
        work, start = f"Spectral hypentropy, {place}", partial(small, RECTANGLE)
        yield step_row(work, regularizer, domain, start, "two `svd`", step, goal=2)


def transport_row(n):
    eye, ones = sparse.eye_array(n), np.ones((1, n))
    marginals = sparse.vstack([sparse.kron(eye, ones), sparse.kron(ones, eye)])
    polytope = omd.affine(marginals, np.full(2 * n, 1 / n), axis=None)
    problem = omd.negative_entropy(), polytope, lambda: weights((n, n)) / n
    return step_row("Entropy, transport polytope", *problem, "Sinkhorn", textbook.sinkhorn, goal=2)


def accbpg_row(n=100):
    import accbpg

    x, grad = weights((n,)), normal((n,), 2)
    step = jax.jit(lambda x, grad: omd.mirror_step(x, grad, RATE, omd.log_barrier(), omd.simplex()))
    ours = partial(step, *jax.device_put((x, grad)))
    theirs = partial(accbpg.BurgEntropySimplex().div_prox_map, x.astype(float), grad, 1 / RATE)
    return compare(f"Log barrier, simplex, {n}", "accbpg", ours, theirs, agree=close(), goal=2)


def coupled_row(n=100):
    """A quadratic on the simplex. Errors are from the exact solution on the answer's face."""
    import cvxpy

    root = normal((n, n))
    matrix, x, grad = (
        root @ root.T / n + np.eye(n, dtype=np.float32),
        weights((n,)),
        normal((n,), 2),
    )
    regularizer = omd.Regularizer(lambda x: x @ matrix @ x / 2)
    step = jax.jit(lambda x, grad: omd.mirror_step(x, grad, RATE, regularizer, omd.simplex()))
    y, theta = cvxpy.Variable(n), cvxpy.Parameter(n)
    objective = cvxpy.Minimize(cvxpy.quad_form(y, cvxpy.psd_wrap(matrix)) / 2 - theta @ y)
    problem = cvxpy.Problem(objective, [y >= 0, cvxpy.sum(y) == 1])

    def theirs():
        theta.value = matrix.astype(float) @ x - RATE * grad
        problem.solve(solver="CLARABEL")
        return y.value

    def agree(*points):
        support = np.flatnonzero(points[0] > 0)
        ones = np.ones((len(support), 1))
        system = np.block([[matrix[np.ix_(support, support)], ones], [ones.T, 0]])
        exact = np.zeros(n)
        exact[support] = np.linalg.solve(system, [*theta.value[support], 1])[:-1]
        slope = matrix @ exact - theta.value
        assert exact.min() >= 0 and slope.min() > slope[support].max() - 1e-9  # It is optimal.
        errors.extend(np.abs(point - exact).max() for point in points)
        assert errors[0] < errors[1] < 1e-3

    errors, arguments = [], jax.device_put((x, grad))
    row = compare("", "", lambda: step(*arguments), theirs, agree=agree, floor=20)
    return row._replace(
        work=f"Coupled quadratic, {n}-simplex, error {errors[0]:.0e}",
        baseline=f"cvxpy, error {errors[1]:.0e}",
    )


def rows():
    yield from vector_rows()
    yield from matrix_rows()
    yield transport_row(32)
    yield transport_row(256)
    if find_spec("accbpg"):
        yield accbpg_row()
    if find_spec("cvxpy"):
        yield coupled_row()
