"""Sets of matrices, each given by a vector domain for the spectrum."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.domains.base import Acts, Domain
from omdjax.domains.fixed_sum import Simplex
from omdjax.domains.layout import Layout
from omdjax.domains.simplices import simplex
from omdjax.domains.vector import l1_ball
from omdjax.inputs import positive, split_identity


class MatrixDomain(Domain):
    spectrum: Domain

    axis = (-2, -1)

    @property
    def of_vectors(self) -> Domain:
        return self.spectrum

    def fit(self, layout: Layout) -> Self:
        spectra = Layout.of((*layout.batch_shape, min(layout.point_shape)), -1)
        return dataclasses.replace(self, spectrum=self.spectrum.fit(spectra))


class Spectrahedron(MatrixDomain):
    spectrum: Simplex

    acts = Acts.EIGENVALUES
    takes_coupled = True

    @property
    def mass(self) -> Any:
        return self.spectrum.total

    def without_offset(self, loss: Any) -> Any:
        is_square = loss.ndim >= 2 and loss.shape[-1] == loss.shape[-2]
        return split_identity(loss)[0] if is_square else loss

    def least(self, loss: jax.Array) -> jax.Array:
        return self.spectrum.least(jnp.linalg.eigvalsh(loss))[..., None]


def spectrahedron(trace: Any = 1.0, cap: Any = np.inf) -> Domain:
    """The Hermitian matrices with the given trace and all eigenvalues in `[0, cap]`.

    A vector regularizer acts on the eigenvalues.

    Args:
        trace: One number, or one for each matrix.
        cap: The greatest eigenvalue. `trace=k, cap=1` gives the hull of rank-k projections.

    Examples:
        >>> import omdjax as omd
        >>> print(omd.euclidean().project([[2.0, 0.0], [0.0, 1.5]], omd.spectrahedron()).round(3))
        [[0.75 0.  ]
         [0.   0.25]]
    """
    if np.ndim(cap) != 0:
        raise ValueError(
            f"cap must be one number for all eigenvalues, not of shape {np.shape(cap)}."
        )
    return Spectrahedron(simplex(positive("trace", trace), cap=cap))


class NuclearBall(MatrixDomain):
    acts = Acts.SINGULAR_VALUES

    def least(self, loss: jax.Array) -> jax.Array:
        return self.spectrum.least(jnp.linalg.svdvals(loss))[..., None]


def nuclear_ball(radius: Any = 1.0) -> Domain:
    """The matrices whose singular values sum to at most `radius`.

    A vector regularizer acts on the singular values.

    Args:
        radius: One number, or one for each matrix.

    Examples:
        >>> import omdjax as omd
        >>> print(omd.euclidean().project([[3.0, 4.0]], omd.nuclear_ball(1.0)).round(3))
        [[0.6 0.8]]
    """
    return NuclearBall(l1_ball(radius))
