"""The other regularizers and domains, each against the step derived by hand."""

from functools import partial
from importlib.util import find_spec

import jax
import jax.numpy as jnp
import numpy as np

import omdjax as omd
from benchmarks import textbook
from benchmarks.harness import compare
from benchmarks.workloads import RATE, density, normal, small, step_row, weights

BATCH, MATRICES = (256, 256), (64, 32, 32)
MARGINALS = np.concatenate([np.kron(np.eye(32), np.ones(32)), np.kron(np.ones(32), np.eye(32))])

# The work, its regularizer, domain and start, and the baseline's name and step.
TABLE = [
    ("Euclidean, box", omd.euclidean(), omd.box(-1, 1), partial(small, (1000, 1000)),
     "`clip`", lambda x, grad, rate: jnp.clip(x - rate * grad, -1, 1)),
    ("Euclidean, l1 ball", omd.euclidean(), omd.l1_ball(), partial(small, BATCH),
     "`optax.projections`", textbook.euclidean_l1),
    ("Euclidean, l2 ball", omd.euclidean(), omd.l2_ball(), partial(small, BATCH),
     "`optax.projections`", textbook.euclidean_l2),
    ("Entropy, capped simplex", omd.negative_entropy(), omd.simplex(cap=0.02),
     partial(weights, BATCH), "bisection", partial(textbook.capped_hedge, cap=0.02)),
    ("Entropy, transport polytope", omd.negative_entropy(),
     omd.affine(MARGINALS, np.full(64, 1 / 32), axis=None), lambda: weights((32, 32)) / 32,
     "Sinkhorn", textbook.sinkhorn),
    ("Log barrier, simplex", omd.log_barrier(), omd.simplex(), partial(weights, BATCH),
     "Newton", textbook.log_barrier),
    ("Tsallis 0.3, simplex", omd.tsallis(0.3), omd.simplex(), partial(weights, BATCH),
     "Newton", partial(textbook.tsallis, q=0.3)),
    ("Hypentropy, l1 ball", omd.hypentropy(0.01), omd.l1_ball(), partial(small, BATCH),
     "bisection", partial(textbook.hypentropy_l1, beta=0.01)),
    ("Hypentropy, l2 ball", omd.hypentropy(1.0), omd.l2_ball(), partial(small, (64, 256)),
     "nested bisection", partial(textbook.hypentropy_l2, beta=1.0)),
    ("l_1.5 barrier", omd.lp_barrier(1.5), None, partial(small, BATCH),
     "bisection", partial(textbook.lp_barrier, p=1.5)),
    ("1.5-norm", omd.p_norm(1.5), None, partial(small, BATCH),
     "closed form", partial(textbook.p_norm, p=1.5)),
    ("Matrix Tsallis", omd.matrix_tsallis(0.5), omd.spectrahedron(), partial(density, MATRICES),
     "two `eigh`", textbook.matrix_tsallis),
    ("Spectral hypentropy", omd.singular(omd.hypentropy(0.1)), None, partial(small, (256, 128)),
     "two `svd`", partial(textbook.spectral_hypentropy, beta=0.1)),
]  # fmt: skip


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
    for entry in TABLE:
        yield step_row(*entry, goal=2)
    if find_spec("cvxpy"):
        yield coupled_row()
