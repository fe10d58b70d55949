"""The packages' ways to solve those problems.

Each is a name, a function from a setting to an answer, and its settings from cheap to thorough.
"""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

PATIENCE = 2.0  # seconds for one solve
COUNTS = np.unique(np.geomspace(4, 50_000, 43).astype(int))
ON_SIMPLEX = ("D-optimal design", "Mixture weights", "Portfolio")


def with_jaxopt(problem):
    """Its line searches may collapse in float32, so it gets float64 too."""
    for is_x64 in (False, True):
        with jax.enable_x64(is_x64):
            solve = _jaxopt_solver(problem)

        def in_precision(count, solve=solve, is_x64=is_x64):
            with jax.enable_x64(is_x64):
                return solve(count)

        yield "jaxopt", in_precision, COUNTS


def _jaxopt_solver(problem):
    with warnings.catch_warnings(action="ignore"):
        import jaxopt

    objective, start = partial(problem.objective, jnp), jnp.asarray(problem.start)
    data = jax.device_put(problem.data)
    if problem.l1:
        solver, option = jaxopt.ProximalGradient(objective, jaxopt.prox.prox_lasso), problem.l1
    elif problem.domain is None:
        solver, option = jaxopt.LBFGSB(objective), (0 * start + 1e-9, start + jnp.inf)
    else:
        solver, option = jaxopt.ProjectedGradient(objective, partial(_project, problem)), None

    @jax.jit
    def solve(data, count):
        def update(_, pair):
            return tuple(solver.update(*pair, option, *data))

        first = start, solver.init_state(start, option, *data)
        return jax.lax.fori_loop(0, count, update, first)[0]

    return partial(solve, data)


def _project(problem, x, _):
    from jaxopt.projection import projection_l1_ball, projection_simplex

    if problem.kind in ON_SIMPLEX:
        return projection_simplex(x)
    if problem.radius:
        left, values, right = jnp.linalg.svd(x, full_matrices=False)
        return (left * projection_l1_ball(values, problem.radius)) @ right
    values, vectors = jnp.linalg.eigh(x)
    return (vectors * projection_simplex(values)) @ vectors.conj().T


def with_accbpg(problem):
    import accbpg

    class LogLoss(accbpg.RSmoothFunction):
        def __call__(self, x):
            return self.func_grad(x, 0)

        def func_grad(self, x, flag=2):
            mixed = x @ (table := problem.data[0])
            value = -np.log(mixed).mean()
            return (value, -table @ (1 / mixed) / len(mixed)) if flag else value

    if problem.kind == "D-optimal design":
        columns = problem.data[0].T
        f, h, smoothness = accbpg.DOptimalObj(columns), accbpg.ShannonEntropySimplex(), 10.0
        away = partial(accbpg.D_opt_FW_away, columns, problem.start, 0, verbose=False)
        yield "accbpg", lambda count: away(count)[0], COUNTS
    elif problem.kind in ON_SIMPLEX:
        f, h, smoothness = LogLoss(), accbpg.ShannonEntropySimplex(), 0.01
    elif problem.kind == "Poisson deconvolution":
        f, h = (
            accbpg.PoissonRegression(_blur(problem).toarray(), problem.data[1]),
            accbpg.BurgEntropy(),
        )
        smoothness = problem.data[1].sum()
    else:
        return
    arguments = f, h, smoothness, problem.start
    plain = partial(accbpg.BPG, *arguments, verbose=False)
    fast = partial(accbpg.ABPG_gain, *arguments, 2, restart=True, verbose=False)
    yield "accbpg", lambda count: fast(count)[0], COUNTS
    yield "accbpg", lambda count: plain(count)[0], COUNTS


def _blur(problem):
    kernel, counts = problem.data
    offsets = np.arange(len(kernel)) - len(kernel) // 2
    return scipy.sparse.diags_array(kernel, offsets=offsets, shape=(len(counts),) * 2).tocsr()


def with_cvxpy(problem):
    """The problem is built once, so later calls do not pay for canonical forms."""
    import cvxpy as cp

    first, *rest = problem.data
    x = cp.Variable(problem.start.shape, hermitian=problem.kind == "Tomography")
    bounds = [x >= 0, cp.sum(x) == 1] if problem.kind in ON_SIMPLEX else []
    if problem.kind == "D-optimal design":
        order = first.shape[1]
        outers = (first[:, :, None] * first[:, None]).reshape(len(first), -1)
        loss = -cp.log_det(cp.reshape(x @ outers, (order, order), order="C"))
    elif bounds:
        loss = -cp.sum(cp.log(x @ first)) / first.shape[1]
    elif problem.kind == "Tomography":
        outers = (first[:, :, None] * first[:, None].conj()).reshape(len(first), -1)
        loss = -rest[0] @ cp.log(cp.real(outers @ cp.vec(x, order="C")))
        bounds = [x >> 0, cp.real(cp.trace(x)) == 1]
    elif problem.l1:
        loss = cp.sum_squares(first @ x - rest[0]) / 2 + problem.l1 * cp.norm1(x)
    elif problem.radius:
        loss = cp.sum_squares(cp.multiply(first, x - rest[0])) / 2
        bounds = [cp.normNuc(x) <= problem.radius]
    else:
        blurred = _blur(problem) @ x
        loss, bounds = cp.sum(blurred) - rest[0] @ cp.log(blurred), [x >= 0]
    posed = cp.Problem(cp.Minimize(loss), bounds)

    def solve(solver, **options):
        posed.solve(solver, warm_start=False, **options)
        return x.value

    def scs(accuracy):
        return solve("SCS", eps=accuracy, time_limit_secs=PATIENCE)

    def clarabel(accuracy):
        return solve("CLARABEL", tol_gap_rel=accuracy, tol_gap_abs=accuracy, time_limit=PATIENCE)

    accuracies = 10.0 ** -np.arange(3, 10)
    yield "cvxpy", scs, accuracies
    if x.size <= 2000:  # Beyond that, one of its factorisations outlasts the time limit.
        yield "cvxpy", clarabel, accuracies
