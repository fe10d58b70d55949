"""Matrix potentials that a user has written with `eigvalsh` or `svdvals`.

Autodiff through a decomposition divides by the gaps in the spectrum, so its second derivatives are
NaN at the identity, where most runs start.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from omdjax.compiler import reductions
from omdjax.compiler.contents import operation
from omdjax.compiler.jaxprs import enter, interpret, primitives
from omdjax.compiler.precision import matmul
from omdjax.inputs import is_concrete
from omdjax.potentials.tracing import Trace, bind
from omdjax.solvers.floats import eps
from omdjax.solvers.perturbation import diagonal, gaps, hermitian, on_diagonal, pair_mean

Function = Callable[[jax.Array], jax.Array]


class _Point(NamedTuple):
    """`plain * X + transposed * X.T`, for the potential's argument X."""

    plain: float
    transposed: float


class _Unknown:
    """A value that depends on more than the spectrum."""


def of_spectrum(trace: Trace, captured: Sequence[Any], decomposition: str) -> Function | None:
    """The potential as a function of the values of "eigh" or "svd", if it needs nothing else."""
    if decomposition not in primitives(trace.jaxpr):
        return None

    def potential(spectrum: jax.Array) -> Any:
        def apply(eqn: Any, inputs: list[Any]) -> Sequence[Any]:
            if eqn.primitive.name == "jit":
                return enter(eqn, inputs, apply)
            if not any(isinstance(value, _Point | _Unknown) for value in inputs):
                return bind(eqn, inputs)
            if eqn.primitive.name != decomposition or not _has_same_spectrum(eqn, inputs[0]):
                return [_linear(eqn, inputs)] * len(eqn.outvars)
            values = spectrum if decomposition == "eigh" else jnp.abs(spectrum)
            return [values if var.aval.shape == values.shape else _Unknown() for var in eqn.outvars]

        (value,) = interpret(trace.jaxpr, [*trace.constants(captured), _Point(1, 0)], apply)
        return None if isinstance(value, _Point | _Unknown) else value

    spectrum = jax.ShapeDtypeStruct((min(trace.point.shape),), trace.point.dtype)
    return None if jax.eval_shape(potential, spectrum) is None else potential


def _has_same_spectrum(eqn: Any, matrix: Any) -> bool:
    if eqn.primitive.name == "svd":
        return matrix in ((1, 0), (0, 1))
    return isinstance(matrix, _Point) and sum(matrix) == 1


def _linear(eqn: Any, inputs: list[Any]) -> _Point | _Unknown:
    """Follows the few operations by which a matrix is made symmetric."""
    name, points = eqn.primitive.name, [value for value in inputs if isinstance(value, _Point)]
    numbers = [v for v in inputs if hasattr(v, "__float__") and is_concrete(v) and np.ndim(v) == 0]
    if len(points) + len(numbers) < len(inputs):
        return _Unknown()
    if name == "transpose":
        return _Point(*points[0][:: -1 if eqn.params["permutation"] == (1, 0) else 1])
    if name == "add" and not numbers:
        return _Point(*map(sum, zip(*points, strict=True)))
    if numbers and (name == "mul" or (name == "div" and inputs[0] is points[0])):
        factor = float(numbers[0]) ** (1 if name == "mul" else -1)
        return _Point(*(factor * part for part in points[0]))
    return _Unknown()


def smooth_at_ties(trace: Trace, captured: Sequence[Any]) -> Function | None:
    """The potential with a right Hessian at equal eigenvalues, unless it uses eigenvectors.

    With F a symmetric function of the eigenvalues, an entry that couples two equal ones acts with
    the curvature `F_ii - F_ij`, which is the limit of autodiff's `(F_i - F_j) / gap`.
    """
    if "eigh" not in primitives(trace.jaxpr):
        return None

    def potential(x: jax.Array) -> Any:
        matrices: list[jax.Array] = []
        spectra: list[tuple[jax.Array, jax.Array]] = []

        def decompose(_: int, matrix: jax.Array) -> jax.Array:
            matrices.append(hermitian(matrix))
            spectra.append(_eigh(matrices[-1]))
            return spectra[-1][0]

        if (value := _evaluate(trace, captured, x, decompose)) is None:
            return None
        fixed, point, constants = lax.stop_gradient((spectra, x, captured))
        for own, (matrix, (values, vectors)) in enumerate(zip(matrices, fixed, strict=True)):

            def of_values(trial: jax.Array, own: int = own) -> jax.Array:
                return _evaluate(
                    trace, constants, point, lambda i, _: trial if i == own else fixed[i][0]
                )

            hessian = jax.hessian(of_values)(values)
            stiffness = pair_mean(diagonal(hessian)) - hessian
            stiffness = jnp.where(_are_tied(values) & jnp.isfinite(stiffness), stiffness, 0.0)
            coupling = matmul(vectors.T, matmul(matrix - lax.stop_gradient(matrix), vectors))
            value += jnp.sum(jnp.where(on_diagonal(coupling), 0.0, stiffness * coupling**2)) / 2
        return value

    return None if jax.eval_shape(potential, trace.point) is None else potential


def _evaluate(trace: Trace, captured: Any, x: jax.Array, eigenvalues: Callable[..., Any]) -> Any:
    """The potential, with `eigenvalues(index, matrix)` for each distinct matrix it decomposes."""
    done: dict[Any, Any] = {}
    decomposed: list[Any] = []

    def apply(eqn: Any, inputs: list[Any]) -> Sequence[Any]:
        if eqn.primitive.name == "jit":
            return enter(eqn, inputs, apply)
        if any(isinstance(value, _Unknown) for value in inputs):
            return [_Unknown()] * len(eqn.outvars)
        names = (float(v) if is_concrete(v) and np.ndim(v) == 0 else id(v) for v in inputs)
        key = operation(eqn), *names
        if key not in done:  # It keeps the inputs, so that their ids stay theirs.
            done[key] = compute(eqn, inputs), inputs
        return done[key][0]

    def compute(eqn: Any, inputs: list[Any]) -> Sequence[Any]:
        if eqn.primitive.name != "eigh" or inputs[0].ndim != 2 or jnp.iscomplexobj(inputs[0]):
            return bind(eqn, inputs)
        decomposed.append(inputs[0])
        values = eigenvalues(len(decomposed) - 1, inputs[0])
        return [values if var.aval.shape == values.shape else _Unknown() for var in eqn.outvars]

    (value,) = interpret(trace.jaxpr, [*trace.constants(captured), x], apply)
    return None if isinstance(value, _Unknown) else value


def _are_tied(values: jax.Array) -> jax.Array:
    sizes = jnp.abs(lax.stop_gradient(values))
    allowed = (
        eps(values) ** (1 / 3) * pair_mean(sizes)
        + 8 * eps(values) * reductions.largest(sizes)[None]
    )
    return jnp.abs(gaps(values)) <= allowed


@jax.custom_jvp
def _eigh(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Its eigenvectors do not rotate against those of equal eigenvalues."""
    return tuple(jnp.linalg.eigh(matrix))


@_eigh.defjvp
def _eigh_jvp(primals: Any, tangents: Any) -> Any:
    values, vectors = _eigh(*primals)
    change, is_tied = matmul(vectors.T, matmul(tangents[0], vectors)), _are_tied(values)
    angles = change * jnp.where(is_tied, 0.0, 1 / jnp.where(is_tied, 1.0, gaps(values)))
    return (values, vectors), (jnp.diagonal(change), matmul(vectors, angles))
