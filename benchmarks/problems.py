"""Convex problems for `minimize`. An objective runs on NumPy or on `jax.numpy`, as `xp` is."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import omdjax as omd


class Problem(NamedTuple):
    kind: str
    size: str
    objective: Callable[..., Any]  # of xp, the point and the data
    data: tuple[np.ndarray, ...]
    start: np.ndarray
    regularizer: omd.Regularizer
    domain: omd.Domain | None = None
    l1: float | None = None
    radius: float | None = None

    def value(self, x):
        """In float64, after `x` has been scaled or clipped into the domain."""
        x = np.asarray(x, self.start.dtype)
        if self.kind == "Tomography":
            values, vectors = np.linalg.eigh(x)
            x = (vectors * values.clip(0) / values.clip(0).sum()) @ vectors.conj().T
        elif self.radius:
            x = x / max(1, np.linalg.norm(x, "nuc") / self.radius)
        elif not self.l1:
            x = x.clip(0) / (x.clip(0).sum() if self.domain else 1)
        with np.errstate(all="ignore"):
            return self.objective(np, x, *self.data) + (self.l1 or 0) * np.abs(x).sum()


def _on_simplex(kind, objective, matrix, regularizer=None):
    count, size = len(matrix), " x ".join(map(str, matrix.shape))
    regularizer = regularizer or omd.negative_entropy()
    start = np.full(count, 1 / count)
    return Problem(kind, size, objective, (matrix,), start, regularizer, omd.simplex())


def _log_loss(xp, x, table):
    return -xp.log(x @ table).mean()


def design(count, dimension):
    def objective(xp, x, rows):
        return -xp.linalg.slogdet((rows.T * x) @ rows)[1]

    rows = np.random.default_rng(0).uniform(-1, 1, (count, dimension)) ** 3
    return _on_simplex("D-optimal design", objective, rows, omd.euclidean())


def mixture(components, samples):
    rng = np.random.default_rng(1)
    draws = rng.choice([-2.0, 0.5, 4.0], samples, p=[0.3, 0.5, 0.2]) + rng.normal(size=samples)
    densities = np.exp(-np.square(draws - np.linspace(-5, 7, components)[:, None]) / 2)
    return _on_simplex("Mixture weights", _log_loss, densities)


def portfolio(assets, days):
    rng = np.random.default_rng(2)
    noise = rng.normal(size=(assets, days)) * rng.uniform(0.01, 0.05, (assets, 1))
    noise -= 0.9 * noise.mean(1, keepdims=True)  # Otherwise one lucky asset takes all.
    relatives = np.exp(noise + 0.01 * rng.normal(size=days))
    return _on_simplex("Portfolio", _log_loss, relatives, omd.euclidean())


def deconvolution(pixels):
    def objective(xp, x, kernel, counts):
        blurred = xp.convolve(x, kernel, "same")
        return xp.sum(blurred - counts * xp.log(blurred))

    rng, kernel = np.random.default_rng(3), np.exp(-np.square(np.arange(-8, 9)) / 8) / 5
    scene = 30 + 20 * np.sin(np.arange(pixels) / 7) + 300 * (rng.uniform(size=pixels) < 0.05)
    counts = rng.poisson(np.convolve(scene, kernel, "same")).astype(float)
    start, data = np.full(pixels, counts.mean()), (kernel, counts)
    return Problem("Poisson deconvolution", str(pixels), objective, data, start, omd.log_barrier())


def tomography(order, outcomes):
    def objective(xp, state, probes, frequencies):
        return -frequencies @ xp.log(xp.sum((probes @ state) * probes.conj(), 1).real)

    parts = np.random.default_rng(4).normal(size=(2, outcomes + 1, order))
    truth, probes = np.split(parts[0] + 1j * parts[1], [1])
    probes = np.linalg.qr(probes)[0]  # so that the outcomes' probabilities sum to 1
    frequencies = np.abs(probes @ truth[0] / np.linalg.norm(truth)) ** 2
    start, size = np.eye(order, dtype=complex) / order, f"{order} x {order}"
    geometry = omd.von_neumann(), omd.spectrahedron()
    return Problem("Tomography", size, objective, (probes, frequencies), start, *geometry)


def lasso(samples, features):
    def objective(xp, x, table, targets):
        return xp.sum(xp.square(table @ x - targets)) / 2

    rng = np.random.default_rng(5)
    table = rng.normal(size=(samples, features)) + 0.5 * rng.normal(size=(samples, 1))
    targets = table[:, : samples // 10] @ rng.normal(size=samples // 10) + rng.normal(size=samples)
    size, data, l1 = f"{samples} x {features}", (table, targets), 0.2 * samples
    return Problem("Lasso", size, objective, data, np.zeros(features), omd.hypentropy(0.1), l1=l1)


def completion(rows, columns):
    def objective(xp, x, is_seen, entries):
        return xp.sum(is_seen * xp.square(x - entries)) / 2

    rng = np.random.default_rng(6)
    entries = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, columns))
    data = 1.0 * (rng.uniform(size=entries.shape) < 0.35), entries
    radius, size = 0.85 * np.linalg.norm(entries, "nuc"), f"{rows} x {columns}"
    geometry = omd.euclidean(), omd.nuclear_ball(radius)
    return Problem("Completion", size, objective, data, 0 * entries, *geometry, radius=radius)


def problems():
    """A small and a large one of each kind."""
    yield from (design(100, 6), design(4000, 40))
    yield from (mixture(30, 300), mixture(300, 10_000))
    yield from (deconvolution(48), deconvolution(1000))
    yield from (tomography(4, 64), tomography(32, 4096))
    yield from (lasso(40, 100), lasso(600, 4000))
    yield from (completion(16, 20), completion(200, 150))
    yield from (portfolio(12, 300), portfolio(300, 5000))
