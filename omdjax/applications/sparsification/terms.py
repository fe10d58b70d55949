"""A sum of rank-one matrices, held as one vector for each term."""

import itertools

import numpy as np
import scipy.sparse


class Terms:
    """The matrices `v v^H` for the rows `v` of a dense or sparse matrix of full column rank.

    Attributes:
        vectors: The rows, `[count, rank]`, in double precision.
        whitening: The change of basis, `[rank, rank]`, that makes the terms sum to the identity.
            It is accurate if their sum is well conditioned.
    """

    def __init__(self, vectors: np.ndarray | scipy.sparse.csr_array) -> None:
        self.vectors = vectors
        self.count, self.rank = vectors.shape
        factor = np.linalg.cholesky(self._weighted_sum(np.ones(self.count)), upper=True)
        self.whitening = np.linalg.inv(factor)
        self._groups = _group_by_length(vectors) if scipy.sparse.issparse(vectors) else None

    def decompose(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the eigenvalues and eigenvectors of a weighted sum, relative to the plain sum."""
        # Not SciPy's generalised solver: its threads and NumPy's fight when their calls alternate.
        whitened = self.whitening.conj().T @ self._weighted_sum(weights) @ self.whitening
        spectrum, rotation = np.linalg.eigh(whitened)
        return spectrum, self.whitening @ rotation

    def _weighted_sum(self, weights: np.ndarray) -> np.ndarray:
        """Returns the dense matrix `sum_e weights[e] v_e v_e^H`."""
        used = np.flatnonzero(weights)
        rows = self.vectors[used]
        product = rows.conj().T @ (rows * weights[used, None])
        return product.toarray() if scipy.sparse.issparse(product) else product

    def squared_norms(self, basis: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """Returns `abs(vectors @ basis) ** 2 @ scales.T`, transposed to `[scalings, count]`."""
        if self._groups is None:
            return scales @ (np.abs(self.vectors @ basis) ** 2).T
        # `vectors @ basis` is dense and may not fit in memory; a row needs only a few entries
        # of the Gram matrix.
        norms = np.zeros((len(scales), self.count))
        for norm, scale in zip(norms, scales, strict=True):
            factor = basis * np.sqrt(scale)
            gram = (factor @ factor.T).ravel()
            for rows, columns, values in self._groups:
                norm[rows] = sum(
                    (1 if i == j else 2)
                    * (values[i] * values[j])
                    * gram[columns[i] * self.rank + columns[j]]
                    for i, j in itertools.combinations_with_replacement(range(len(values)), 2)
                )
        return norms


def _group_by_length(
    vectors: scipy.sparse.csr_array,
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Returns, for each row length, the rows and their `[length, rows]` columns and values."""
    lengths = np.diff(vectors.indptr)
    groups = []
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        entries = vectors.indptr[rows] + np.arange(length)[:, None]
        groups.append((rows, vectors.indices[entries], vectors.data[entries]))
    return groups
