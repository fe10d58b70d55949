"""Problems with answers from SciPy, from plain NumPy, or by construction."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

import omdjax as omd

ENTROPY, EUCLIDEAN, SIMPLEX = omd.negative_entropy(), omd.euclidean(), omd.simplex()


class Case(NamedTuple):
    objective: Callable[..., Any]  # of numpy or jax.numpy, and the point
    answer: np.ndarray
    start: np.ndarray
    geometry: tuple[Any, ...]
    l1: float | None = None


def even(count):
    return np.full(count, 1 / count)


def slsqp(objective, start, bounds=None, **constraint):
    method = {"method": "SLSQP", "jac": "3-point", "options": {"ftol": 1e-15, "maxiter": 2000}}
    with np.errstate(all="ignore"):
        return minimize(objective, start, bounds=bounds, constraints=constraint or (), **method).x


def best_weights(objective, count, total=1, cap=1):
    bounds, start = [(0, cap)] * count, total * even(count)
    return slsqp(objective, start, bounds, type="eq", fun=lambda x: x.sum() - total)


def on_simplex(objective, count):
    answer = best_weights(lambda x: objective(np, x), count)
    return Case(objective, answer, even(count), (ENTROPY, SIMPLEX))


def design():
    rows = np.random.default_rng(0).normal(size=(20, 3))
    return on_simplex(lambda xp, x: -xp.linalg.slogdet(rows.T @ (x[:, None] * rows))[1], 20)


def mixture():
    draws = np.random.default_rng(1).normal(np.repeat([-2, 1.5], 40))
    densities = np.exp(-np.square(draws - np.linspace(-4, 4, 9)[:, None]) / 2)
    return on_simplex(lambda xp, x: -xp.log(x @ densities).mean(), 9)


def portfolio():
    relatives = np.exp(np.random.default_rng(2).normal(0, 0.3, (200, 8)))
    return on_simplex(lambda xp, x: -xp.log(relatives @ x).sum(), 8)


def deconvolution():
    blur = np.exp(-np.square(np.arange(12)[:, None] - np.arange(12)) / 2) / 2.5
    counts = 1.0 * np.random.default_rng(3).poisson(blur @ np.tile([40, 0, 0, 5], 3) + 1)

    def objective(xp, x):
        return xp.sum(blur @ x - counts * xp.log(blur @ x))

    answer = np.ones(12)
    for _ in range(20_000):  # Richardson and Lucy's iteration
        answer *= (counts / (blur @ answer)) @ blur / blur.sum(0)
    return Case(objective, answer, np.ones(12), (omd.log_barrier(),))


def tomography():
    parts = np.random.default_rng(4).normal(size=(2, 31, 3))
    (truth,), probes = np.split(parts[0] + 1j * parts[1], [1])
    truth, probes = truth / np.linalg.norm(truth), np.linalg.qr(probes)[0]

    def objective(xp, state):
        return -(abs(probes @ truth) ** 2) @ xp.log(xp.sum(probes @ state * probes.conj(), 1).real)

    geometry = omd.von_neumann(), omd.spectrahedron()
    return Case(objective, np.outer(truth, truth.conj()), np.eye(3, dtype=complex) / 3, geometry)


def lasso():
    rng = np.random.default_rng(5)
    table = rng.normal(size=(15, 30))
    targets, answer = table[:, :3] @ [3, -2, 1] + 0.1 * rng.normal(size=15), np.zeros(30)
    for index in np.tile(np.arange(30), 300):  # coordinate descent
        column, answer[index] = table[:, index], 0
        pull = column @ (targets - table @ answer)
        answer[index] = (pull - np.clip(pull, -2, 2)) / (column @ column)

    def objective(xp, x):
        return xp.sum((table @ x - targets) ** 2) / 2

    return Case(objective, answer, np.zeros(30), (omd.hypentropy(0.1),), l1=2.0)


def completion():
    rng = np.random.default_rng(6)
    entries = rng.normal(size=(6, 2)) @ rng.normal(size=(2, 8))
    is_seen, answer = 1.0 * (rng.uniform(size=(6, 8)) < 0.7), np.zeros((6, 8))
    for _ in range(2000):  # Soft imputation finds the answer for the radius that it ends with.
        left, values, right = np.linalg.svd(answer + is_seen * (entries - answer), False)
        answer = (left * (values - 0.5).clip(0)) @ right

    def objective(xp, x):
        return xp.sum(is_seen * (x - entries) ** 2) / 2

    ball = omd.nuclear_ball(np.linalg.norm(answer, "nuc"))
    return Case(objective, answer, 0 * answer, (EUCLIDEAN, ball))


CASES = [design, mixture, portfolio, deconvolution, tomography, lasso, completion]
