"""The greedy choice of weights: two matrix Tsallis learners squeeze a spectrum from both ends.

In coordinates where the terms sum to the identity, let A be the weighted sum so far. Matrix
Tsallis FTRL with q = 1/2 plays the trace-one matrices X = (c1 + A)^-2 and Y = (c2 - A)^-2, and

    lower = -c1 - tr sqrt(X) <= smallest eigenvalue of A,
    upper = +c2 + tr sqrt(Y) >= largest eigenvalue of A.

The work is done once `(1 + eps) lower - upper`, which starts at `-2 (2 + eps) sqrt(rank)`, is
positive, and usually long before. The best multiple of a term v v^H raises it by the square of

    score = (sqrt((1 + eps) v^H X v) - sqrt(v^H Y v)) / sqrt(v^H (sqrt(X) + sqrt(Y)) v).

By Minkowski's inequality some term scores `(sqrt(1 + eps) - 1) / sqrt(tr sqrt(X) + tr sqrt(Y))`,
the assured score. The two bounds hold for any c1 and c2, so a round decomposes A once, fixes
them, and adds many terms by rank-one updates. This rule is derived here from the regret bound of
Allen-Zhu, Liao and Orecchia; it is not the paper's own.
"""

import functools
import math
from typing import Any

import jax
import numpy as np
from threadpoolctl import ThreadpoolController

from omdjax.applications.sparsification.terms import Terms
from omdjax.domains import simplex
from omdjax.regularizers import tsallis
from omdjax.rounds.progress import progress_bar

MAX_RANK = 4096
_RANK_FOR_THREADS = 1024

# A term that is already kept costs nothing more, so its score counts this many times.
_REUSE_BONUS = 2.0
# A round ends when its candidates fall below this share of the assured score.
_EXHAUSTED = 0.7
# Part of eps is held back, so that the guarantee survives rounding the weights to float32.
_ROUNDING_ROOM = 1e-5
# A larger eps drops hardly any more terms, and takes each step too close to a pole.
_LARGEST_EPS = 1e3
# A term this small a part of the sum could help only with a weight that overflows.
_NEGLIGIBLE_LEVERAGE = 1e-14
# More steps than this mean that eps is tiny for the input, and only its lightest terms can go.
_STEPS_PER_TERM = 32


_blas = functools.cache(ThreadpoolController)


def blas_threads(rank: int) -> Any:
    """A context for work on matrices of this rank. Small ones lose by threads on a busy machine."""
    return _blas().limit(limits=1 if rank < _RANK_FOR_THREADS else None)


def check_eps(eps: float) -> float:
    """Returns `eps` as a Python float, or raises unless it is positive and finite."""
    if not 0 < float(eps) < math.inf:
        raise ValueError(f"eps must be positive and finite, got {eps}. Try eps=1.0.")
    return float(eps)


def choose_weights(terms: Terms, eps: float, progress: bool) -> np.ndarray:
    """Returns sparse weights whose weighted sum lies between the total and `1 + eps` times it."""
    eps = min(eps, _LARGEST_EPS)
    target = (1 + eps) * (1 - _ROUNDING_ROOM) - 1
    if terms.count == terms.rank or target <= 0:
        return np.ones(terms.count)
    spectrum, basis = np.zeros(terms.rank), terms.whitening
    leverage = terms.squared_norms(basis, np.ones((1, terms.rank)))[0]
    useful = np.flatnonzero(leverage > _NEGLIGIBLE_LEVERAGE)
    trimmed = _drop_lightest(leverage, target)
    weights = np.zeros(terms.count)
    steps = kept = 0
    with progress_bar(None if progress else False, total=100, desc="sparsify", unit="%") as bar:
        while steps < _STEPS_PER_TERM * terms.count and kept < np.count_nonzero(trimmed):
            steps += _add_terms(terms, useful, weights, spectrum, basis, target)
            kept = int(np.count_nonzero(weights))
            spectrum, basis = terms.decompose(weights)
            lowest, highest = spectrum[0], spectrum[-1]
            if highest <= (1 + target) * lowest:
                # Centred, so that the slack protects both sides of the guarantee.
                return weights * math.sqrt((1 + eps) / (lowest * highest))
            # The spread falls about as 1 / rounds, so its inverse measures the work done.
            bar.set_postfix(kept=kept, refresh=False)
            bar.update(max(0, int(100 * target * lowest / (highest - lowest)) - bar.n))
    return trimmed


def check_guarantee(terms: Terms, weights: np.ndarray, eps: float) -> None:
    """Raises unless the weighted sum lies between the total and `1 + eps` times it."""
    if np.all(weights == 1):
        return
    if not np.all(np.isfinite(weights)):
        raise ValueError("The new weights overflow their dtype. Scale the input down.")
    spectrum = terms.decompose(weights)[0]
    if not 1 <= spectrum[0] <= spectrum[-1] <= 1 + eps:
        raise RuntimeError(
            f"After rounding, the result lies between {spectrum[0]:.8g} and {spectrum[-1]:.8g} "
            f"times the input, not between 1 and {1 + eps:.8g}. Pass a float64 NumPy array."
        )


def _drop_lightest(leverage: np.ndarray, eps: float) -> np.ndarray:
    """Returns equal weights, but zero on terms too small to matter even all together."""
    order = np.argsort(leverage)
    dropped = order[np.cumsum(leverage[order]) < 0.9 * eps / (1 + eps)]
    weights = np.full(len(leverage), 1 + eps if dropped.size else 1.0)
    weights[dropped] = 0
    return weights


@jax.jit
def _tsallis_weights(losses: jax.Array) -> jax.Array:
    """Returns `(c + losses) ** -2`, with the c that makes each row sum to one."""
    return tsallis(0.5).inverse_map(-losses, simplex())


def _scores(forms: np.ndarray, eps: float) -> np.ndarray:
    """Returns the scores, given the quadratic forms of X, Y and sqrt(X) + sqrt(Y)."""
    low, high, size = np.sqrt(forms)
    return (math.sqrt(1 + eps) * low - high) / size


def _add_terms(
    terms: Terms,
    useful: np.ndarray,
    weights: np.ndarray,
    spectrum: np.ndarray,
    basis: np.ndarray,
    eps: float,
) -> int:
    """Plays one round on the best-scoring terms. Raises `weights` in place; returns the steps."""
    # Measured from each end of the spectrum, where float32 has its precision.
    losses = np.stack([spectrum - spectrum[0], spectrum[-1] - spectrum])
    squares = np.asarray(_tsallis_weights(losses), np.float64)
    roots = np.sqrt(squares)
    forms = terms.squared_norms(basis, np.vstack([squares, roots.sum(axis=0)]))
    bonus = np.where(weights > 0, _REUSE_BONUS, 1.0)
    priority = bonus[useful] * _scores(forms[:, useful], eps)
    size = min(len(useful), terms.rank)
    chosen = useful[np.argpartition(priority, -size)[-size:]]

    candidates = _Candidates(terms.vectors[chosen] @ basis, roots)
    bonus = bonus[chosen]
    assured = (math.sqrt(1 + eps) - 1) / math.sqrt(roots.sum())
    with _blas().limit(limits=1):  # Each product is small, and would wait for a busy core.
        for step in range(size):
            priority = bonus * _scores(candidates.forms, eps)
            best = int(priority.argmax())
            if step > 0 and priority[best] < _EXHAUSTED * assured:
                return step
            weights[chosen[best]] += candidates.add_best_multiple(best, eps)
            bonus[best] = _REUSE_BONUS
    return size


class _Candidates:
    """The products of some vectors through sqrt(X), sqrt(Y), X and Y, as terms are added to A.

    By Sherman and Morrison's formula, adding a term takes `b k k^H` from the table of products
    through a root, and `b (k r^H + r k^H)` from that through its square. The changes are kept as
    factors, since a step reads only the diagonals and one row. Leading axes of length two are
    for X and Y.

    Attributes:
        forms: The quadratic forms of X, Y and sqrt(X) + sqrt(Y), `[3, candidates]`.
    """

    def __init__(self, vectors: np.ndarray, roots: np.ndarray) -> None:
        factors = vectors * np.stack([np.sqrt(roots), roots])[:, :, None, :]
        self._through_root, self._through_square = factors @ factors.conj().swapaxes(-1, -2)
        self.forms = np.vstack(
            [
                np.einsum("sii->si", self._through_square).real,
                np.einsum("sii->i", self._through_root).real,
            ]
        )
        self._k, self._r = np.empty((2, *self._through_root.shape), vectors.dtype)
        self._b = np.empty((2, 1, len(vectors)))
        self._added = 0

    def add_best_multiple(self, index: int, eps: float) -> float:
        """Adds the multiple of a candidate's term that gains most, and returns that multiple."""
        added = self._added
        past_k, past_r, past_b = self._k[:, :added], self._r[:, :added], self._b[..., :added]
        k_here = past_b * past_k[:, None, :, index].conj()
        r_here = past_b * past_r[:, None, :, index].conj()
        k = self._through_root[:, index] - (k_here @ past_k)[:, 0]
        row = self._through_square[:, index] - (r_here @ past_k + k_here @ past_r)[:, 0]

        (low_root, high_root), (low, high) = k[:, index].real.tolist(), row[:, index].real.tolist()
        ratio = math.sqrt((1 + eps) * low / high)
        multiple = (ratio - 1) / (low_root + ratio * high_root)
        b = np.array([[1 / (low_root + 1 / multiple)], [1 / (high_root - 1 / multiple)]])

        scaled_k = b * k
        r = row - scaled_k * (row[:, index, None].real / 2)
        self.forms[:2] -= 2 * (scaled_k * r.conj()).real
        self.forms[2] -= (scaled_k * k.conj()).real.sum(axis=0)
        self._k[:, added], self._r[:, added], self._b[..., added] = k, r, b
        self._added += 1
        return multiple
