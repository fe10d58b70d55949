"""A potential and a domain bound to one leaf: the choice of route, and the checks on input."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.compiler.meshes import apart_from_mesh
from omdjax.compiler.reads import values_read_by
from omdjax.domains import Acts, Domain
from omdjax.domains.layout import Layout
from omdjax.geometry.base import Geometry
from omdjax.geometry.coupled import Coupled
from omdjax.geometry.one_sum import OneSum
from omdjax.geometry.separable import Separable
from omdjax.geometry.singular import Singular
from omdjax.geometry.spectral import Spectral
from omdjax.inputs import holds, is_concrete, working_dtype
from omdjax.potentials.kinks import find_kink
from omdjax.potentials.potential import Potential, Support, bind_potential
from omdjax.potentials.probing import Traits, probe
from omdjax.potentials.spectra import of_spectrum, smooth_at_ties
from omdjax.potentials.survey import NOT_CONVEX, REAL_LINE
from omdjax.potentials.tracing import trace
from omdjax.records import pytree, static


@pytree
class Setting:
    """All that defines the steps of one leaf. It passes through `jit` as a pytree.

    Attributes:
        order: The size of the matrices, where a coupled potential lives on the definite ones.
        domain_reads: What a user's domain reads besides its fields, so that `jit` sees a change.
    """

    potential: Potential
    domain: Domain
    layout: Layout = static()
    acts: Acts = static()
    dtype: np.dtype = static()
    traits: Traits = static()
    order: int | None = static()
    domain_reads: Hashable = static()

    def pack(self, array: Any) -> jax.Array:
        """An array of the leaf's shape in the solvers' form and dtype."""
        return self.layout.pack(jnp.asarray(array).astype(self.dtype))

    def pack_point(self, x: Any) -> jax.Array:
        """The same for a point, which is 0 wherever the domain leaves an entry out."""
        return self.domain.on_present(self.pack(x), 0.0)

    def geometry(self, near: jax.Array) -> Geometry:
        """The geometry around the packed points `near`."""
        potential, domain = self.potential, self.domain.astype(self.dtype)
        if potential.is_coupled:
            return Coupled(potential, domain, self.traits, self.order)
        kind = Separable if potential.is_separable else OneSum
        if not self.layout.keeps_matrices:
            return kind(potential, potential.curve(near), domain)
        typical = jnp.mean(jnp.diagonal(near, axis1=-2, axis2=-1).real, -1, keepdims=True)
        vector = kind(potential, potential.curve(typical), domain.of_vectors)
        return (Spectral if self.acts is Acts.EIGENVALUES else Singular)(vector, domain)

    def check_start(self, x: Any) -> None:
        """Raises if the concrete leaf `x` is outside the potential's support."""
        if not is_concrete((x, self.potential)):
            return
        if isinstance(x, jax.Array) and not x.is_fully_addressable:
            return
        points = self.layout.pack(np.asarray(x).astype(self.dtype))
        if not is_concrete(points := self.domain.on_present(points, 0.0)):
            return
        if not np.isfinite(points).all():
            raise ValueError("The point has NaN or infinite entries. Start from finite values.")
        if self.acts is Acts.EIGENVALUES or self.order:
            points = self._eigenvalues(points, x.dtype)
        elif self.acts is Acts.SINGULAR_VALUES:
            if self.potential.route == 1:
                return
            points = np.linalg.svd(points, compute_uv=False)
        if not self.order and np.any(outside := self.potential.outside(points)):
            known = self.potential.support
            raise ValueError(
                "The point lies outside the potential's support"
                + (f" {known}" if known != REAL_LINE else "")
                + f": it has the value {points[np.broadcast_to(outside, points.shape)][0]:g}."
                " Start where the potential is finite, such as at regularizer.inverse_map(0 * x,"
                " domain)."
            )

    def _eigenvalues(self, points: np.ndarray, stored: Any) -> np.ndarray:
        n = self.layout.point_shape[0]
        matrices = points.reshape(-1, n, n).astype(np.result_type(points.dtype, np.float64))
        values = np.linalg.eigvalsh(matrices + matrices.mT.conj()) / 2
        coarse = np.dtype(stored).itemsize < 4
        rounding = float(jnp.finfo(stored).eps) * np.abs(values).max(-1, keepdims=True)
        if self.order or self.potential.support[0] == 0:
            if np.any(values[:, :1] <= (-rounding if coarse else 0)):
                raise ValueError(
                    "The point is not positive definite, as the potential needs: its least"
                    f" eigenvalue is {values.min():g}. Add a multiple of the identity."
                )
            return np.abs(values)
        return values


def bind(
    function: Callable[..., Any], acts: Acts, support: Support, domain: Domain, leaf: Any
) -> Setting:
    """Binds a potential and a domain to the shape and dtype of `leaf`.

    Raises:
        ValueError: If they do not go together, or with the leaf.
    """
    with apart_from_mesh():  # What is learned here is cached, and used under any mesh.
        if acts is not Acts.MATRIX or len(leaf.shape) < 2:
            return _bind(function, acts, support, domain, leaf)
        point = jax.ShapeDtypeStruct(leaf.shape[-2:], jnp.finfo(working_dtype(leaf.dtype)).dtype)
        traced = trace(function, point)
        for decomposition, kind in (("eigh", Acts.EIGENVALUES), ("svd", Acts.SINGULAR_VALUES)):
            if not support.stated and (vector := of_spectrum(*traced, decomposition)):
                with contextlib.suppress(ValueError):  # It may still serve as a coupled one.
                    return _bind(vector, kind, support, domain, leaf)
        return _bind(smooth_at_ties(*traced) or function, acts, support, domain, leaf)


def _bind(
    function: Callable[..., Any], acts: Acts, support: Support, domain: Domain, leaf: Any
) -> Setting:
    shape, dtype = tuple(leaf.shape), working_dtype(leaf.dtype)
    if domain.acts is Acts.EIGENVALUES and acts is not Acts.MATRIX:
        acts = Acts.EIGENVALUES
    elif domain.acts is Acts.SINGULAR_VALUES and acts is Acts.VECTOR:
        acts = Acts.SINGULAR_VALUES
    on_spectrum = acts in (Acts.EIGENVALUES, Acts.SINGULAR_VALUES)
    _check_leaf(shape, dtype, acts, domain)
    layout = Layout.of(shape, domain.axis if acts is Acts.VECTOR else (-2, -1), on_spectrum)
    size = min(layout.point_shape) if on_spectrum else layout.size

    def of_vector(x: jax.Array) -> Any:
        return function(x.reshape(layout.point_shape) if acts is Acts.MATRIX else x)

    point = jax.ShapeDtypeStruct((size,), jnp.finfo(dtype).dtype)
    potential = bind_potential(of_vector, point, support)
    if domain.acts is Acts.EIGENVALUES and acts is Acts.MATRIX:
        potential = dataclasses.replace(potential, is_coupled=True)
    traits, order = _probe(potential, layout, acts, domain)
    _check_pair(potential, acts, domain, order)
    fitted = domain.fit(layout)
    if is_concrete(fitted):
        known = (0.0, math.inf) if traits.is_positive else potential.support
        fitted.of_vectors.check(size, *known)
    return Setting(potential, fitted, layout, acts, dtype, traits, order, values_read_by(domain))


def _probe(
    potential: Potential, layout: Layout, acts: Acts, domain: Domain
) -> tuple[Traits, int | None]:
    if potential.is_separable or (potential.degree and potential.degree > 0):
        return Traits(), None
    traits = probe(potential.trace, potential.captured, None)
    rows, columns = layout.point_shape if acts is Acts.MATRIX else (0, 1)
    order = None
    if (
        rows == columns
        and potential.is_coupled
        and (domain.acts is Acts.EIGENVALUES or domain.is_whole_space)
    ):
        on_cone = probe(potential.trace, potential.captured, rows)
        if on_cone.is_concave or (on_cone.is_barrier and not traits.is_positive) or rows == 1:
            traits, order = on_cone, rows
    if traits.is_concave:
        raise ValueError(NOT_CONVEX)
    if potential.is_coupled and not order and is_concrete(potential.captured):
        _check_smooth(potential, traits, domain)
    return traits, order


def _check_smooth(potential: Potential, traits: Traits, domain: Domain) -> None:
    lower = domain.bounds()[0]
    is_positive = traits.is_positive or (lower is not None and holds(lower, lambda v: v >= 0))
    kink = find_kink(potential.trace, potential.captured, is_positive)
    if kink or (traits.has_tip and not is_positive):
        where = f"from `{kink}`" if kink else "at the origin"
        raise ValueError(
            f"The potential couples its coordinates and has a kink {where}, where its gradient"
            " jumps. Only a separable potential may have one. Smooth it, as logsumexp does a"
            " maximum, or use l1= or a ball."
        )


def _check_leaf(shape: tuple[int, ...], dtype: np.dtype, acts: Acts, domain: Domain) -> None:
    if acts is not Acts.VECTOR and len(shape) < 2:
        raise ValueError(
            f"A matrix regularizer or domain needs a leaf with two axes, not the shape {shape}."
            " Give other leaves their own optimizer with optax.partition."
        )
    if (acts is Acts.EIGENVALUES or domain.acts is Acts.EIGENVALUES) and shape[-1] != shape[-2]:
        raise ValueError(
            f"Eigenvalues need a square matrix, not the shape {shape}. For rectangular matrices"
            " use singular(...) or nuclear_ball(...)."
        )
    if dtype.kind == "c" and acts in (Acts.VECTOR, Acts.MATRIX):
        raise TypeError(
            "Complex parameters need a spectral(...) or singular(...) regularizer. Otherwise"
            " split them into real and imaginary parts."
        )


def _check_pair(potential: Potential, acts: Acts, domain: Domain, order: int | None) -> None:
    name, is_capped = type(domain).__name__, domain.of_vectors.bounds()[1] is not None
    if acts in (Acts.EIGENVALUES, Acts.SINGULAR_VALUES):
        if domain.ndim == 1 and not domain.is_whole_space:
            raise ValueError(
                f"A spectral regularizer needs a matrix domain, not {name}. Use spectrahedron(),"
                " nuclear_ball() or None."
            )
        if potential.is_coupled or not potential.is_symmetric:
            raise ValueError(
                "A potential on a spectrum must be a sum of equal terms, or a function of one such"
                " sum. Write any other as Regularizer(function_of_the_matrix, ndim=2)."
            )
        is_shifted = potential.family is not None and potential.family.bias != 0
        if acts is Acts.SINGULAR_VALUES and (potential.support[0] >= 0 or is_shifted):
            raise ValueError(
                "A potential on singular values must be even, as hypentropy and euclidean are."
                " For positive definite matrices use spectral(...)."
            )
    elif domain.acts is Acts.SINGULAR_VALUES or (potential.is_coupled and not domain.takes_coupled):
        raise ValueError(
            f"A coupled potential is not supported on {name}. Use None, a simplex with no mask or"
            " segments, box, l2_ball or affine; or a separable or spectral potential."
        )
    elif domain.acts is Acts.EIGENVALUES and (not order or is_capped):
        raise ValueError(
            "A coupled matrix potential is supported on the spectrahedron only if that has no cap"
            " and the potential is a barrier, such as -slogdet. Use spectral(...) otherwise."
        )
    family = potential.family
    if family and family.is_odd and family.exponent == 0 and not domain.is_whole_space:
        raise ValueError(
            f"A function of the l1 norm is not strictly convex, so a step on {name} has no"
            " unique answer. Use no domain, or p > 1."
        )
