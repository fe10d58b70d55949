"""The regularizers that the contract suite runs over. Adding a regularizer adds a row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import omdjax as omd
from tests.core import reference

POSITIVE, REAL = (0.0, 1e30), (-1e30, 1e30)
COUPLING = np.eye(5) + 0.3 * np.outer(np.arange(5) - 1.5, np.arange(5) - 1.5)
WEIGHTS = np.array([0.1, 0.5, 1.0, 2.0, 8.0])


class Row(NamedTuple):
    """A regularizer as a function of one hyperparameter, and its gradient derived by hand."""

    name: str
    make: Callable[[Any], omd.Regularizer]
    h: float
    gradient: Callable[[np.ndarray, float], np.ndarray]
    route: int
    support: tuple[float, float] | None = None  # Given if the potential is separable.
    kind: str = "vector"
    is_builtin: bool = True

    @property
    def regularizer(self):
        return self.make(self.h)

    def start(self, seed=0):
        rng = np.random.default_rng(seed)
        weights = rng.dirichlet(np.full(5, 4.0))
        if self.kind == "vector":
            return reference.f32(weights * (1 if self.support else 0.5))
        basis = np.linalg.qr(rng.normal(size=(5, 5)))[0]
        matrix = (basis * weights) @ basis.T
        return reference.f32((matrix + matrix.T)[:, : 3 if self.kind == "singular" else 5] / 2)

    def grads(self, steps, seed=1):
        """Small enough that a step with no domain has a solution."""
        grads = np.random.default_rng(seed).uniform(-0.1, 0.4, (steps, *self.start().shape))
        return reference.f32((grads + grads.mT) / 4 if self.kind == "hermitian" else grads)

    def mirror_map(self, x, h=None):
        def gradient(x):
            return self.gradient(x, self.h if h is None else h)

        lift = {"hermitian": reference.of_eigenvalues, "singular": reference.of_singular_values}
        x = np.asarray(x, float)
        return lift[self.kind](gradient, x) if self.kind in lift else gradient(x)


def _log(x, h):
    return h * (np.log(x) + 1)


def _barrier(x, h):
    return -h / x


def _tsallis(x, q):
    return -q / (1 - q) * x ** (q - 1)


def _logit(x, h):
    return h * np.log(x / (1 - x))


def _asinh(x, beta):
    return np.arcsinh(x / beta)


def _signed(x, p):
    return np.sign(x) * abs(x) ** p


def _user(potential, **options):
    return lambda h: omd.Regularizer(lambda x: potential(x, h), **options)


ROWS = [
    Row("euclidean", lambda h: h * omd.euclidean(), 1.0, lambda x, h: h * x, 1, REAL),
    Row("negative_entropy", lambda h: h * omd.negative_entropy(), 1.0, _log, 1, POSITIVE),
    Row("log_barrier", lambda h: h * omd.log_barrier(), 1.0, _barrier, 1, POSITIVE),
    Row("tsallis", omd.tsallis, 0.5, _tsallis, 1, POSITIVE),
    Row("sparse_tsallis", omd.tsallis, 1.5, _tsallis, 1, POSITIVE),
    Row("fermi_dirac", lambda h: h * omd.fermi_dirac(), 1.0, _logit, 1, (0.0, 1.0)),
    Row("hypentropy", omd.hypentropy, 0.1, _asinh, 1, REAL),
    Row(
        "soft_exploration",
        omd.soft_exploration,
        0.05,
        lambda x, h: np.log(x) + 1 - h / x,
        2,
        POSITIVE,
    ),
    Row(
        "lp_barrier",
        omd.lp_barrier,
        1.5,
        lambda x, p: p * _signed(x, p - 1) / (1 - np.sum(abs(x) ** p)),
        2,
    ),
    Row(
        "p_norm",
        omd.p_norm,
        1.5,
        lambda x, p: _signed(x, p - 1) * np.linalg.norm(x, p) ** (2 - p),
        2,
    ),
    Row("von_neumann", lambda h: h * omd.von_neumann(), 1.0, _log, 1, POSITIVE, "hermitian"),
    Row("log_det", lambda h: h * omd.log_det(), 1.0, _barrier, 1, POSITIVE, "hermitian"),
    Row("matrix_tsallis", omd.matrix_tsallis, 0.3, _tsallis, 1, POSITIVE, "hermitian"),
    Row("singular", lambda h: omd.singular(omd.hypentropy(h)), 0.1, _asinh, 1, REAL, "singular"),
    Row(
        "weighted",
        _user(lambda x, h: -h * jnp.sum(jnp.log(x) / WEIGHTS.astype(x.dtype))),
        1.0,
        lambda x, h: -h / (x * WEIGHTS),
        2,
        POSITIVE,
        is_builtin=False,
    ),
    Row(
        "coupled",
        _user(lambda x, h: h * jax.nn.logsumexp(x) + x @ COUPLING.astype(x.dtype) @ x / 2),
        1.0,
        lambda x, h: h * reference.softmax(x) + COUPLING @ x,
        3,
        is_builtin=False,
    ),
]
