"""Vector regularizers applied to the spectrum of a matrix."""

from typing import Any

from omdjax.domains import Acts
from omdjax.inputs import proper_fraction
from omdjax.regularizers.regularizer import Regularizer, as_regularizer
from omdjax.regularizers.vector import log_barrier, negative_entropy, tsallis


def _on_spectrum(regularizer: Regularizer, acts: Acts) -> Regularizer:
    if as_regularizer(regularizer).ndim != 1:
        raise ValueError("This regularizer already acts on matrices. Pass a vector regularizer.")
    return regularizer.acting_on(acts)


def spectral(regularizer: Regularizer) -> Regularizer:
    """A vector regularizer on the eigenvalues of a real symmetric or complex Hermitian matrix.

    `R(X) = regularizer(eigvalsh(X))`

    Args:
        regularizer: A sum of equal terms, or a function of one such sum.

    Examples:
        >>> import omdjax as omd
        >>> round(float(omd.spectral(omd.euclidean()).value([[1.0, 2.0], [2.0, 1.0]])), 3)
        5.0
    """
    return _on_spectrum(regularizer, Acts.EIGENVALUES)


def singular(regularizer: Regularizer) -> Regularizer:
    """A vector regularizer on the singular values of a real or complex matrix.

    `R(X) = regularizer(svdvals(X))`

    Args:
        regularizer: An even one: a sum of equal terms, or a function of one such sum.

    Examples:
        >>> import omdjax as omd
        >>> round(float(omd.singular(omd.euclidean()).value([[3.0, 0.0, 4.0]])), 3)
        12.5
    """
    return _on_spectrum(regularizer, Acts.SINGULAR_VALUES)


def von_neumann() -> Regularizer:
    """The negative von Neumann entropy, which gives matrix multiplicative weights.

    `R(X) = trace(X @ logm(X))`

    Examples:
        >>> import omdjax as omd
        >>> theta = [[0.0, 1.0], [1.0, 0.0]]
        >>> print(omd.von_neumann().inverse_map(theta, omd.spectrahedron()).round(3))
        [[0.5   0.381]
         [0.381 0.5  ]]

    References:
        Arora, Hazan and Kale, The multiplicative weights update method, 2012.
    """
    return spectral(negative_entropy())


def log_det() -> Regularizer:
    """The barrier of the positive definite cone.

    `R(X) = -log(det(X))`

    Examples:
        >>> import omdjax as omd
        >>> round(float(omd.log_det().value([[0.5, 0.0], [0.0, 0.5]])), 3)
        1.386

    References:
        Kotlowski and Neu, Bandit principal component analysis, 2019.
    """
    return spectral(log_barrier())


def matrix_tsallis(q: Any = 0.5) -> Regularizer:
    """The negative Tsallis entropy of the eigenvalues.

    `R(X) = (1 - trace(X**q)) / (1 - q)`

    Args:
        q: The exponent, in (0, 1).

    Examples:
        >>> import omdjax as omd
        >>> round(float(omd.matrix_tsallis(0.5).value([[0.25, 0.0], [0.0, 1.0]])), 3)
        -1.0

    References:
        Allen-Zhu, Liao and Orecchia, Spectral sparsification and regret minimization beyond matrix
        multiplicative updates, 2015.
    """
    return spectral(tsallis(proper_fraction("q", q)))
