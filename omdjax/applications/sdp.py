"""Feasibility of semidefinite programs, as a game between a matrix and its constraints."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.typing import ArrayLike

from omdjax.environments.arguments import as_count, as_losses, known
from omdjax.optimizers import hedge, matrix_multiplicative_weights
from omdjax.solvers.compensated import Sum
from omdjax.solvers.floats import matmul
from omdjax.solvers.perturbation import hermitian

# The stopping test costs a decomposition of its own, so it is not made every round.
_ROUNDS_PER_TEST = 8
# The share of the margin by which an answer must hold, so that it survives rounding.
_CLEARANCE = 1 / 16


class Feasibility(NamedTuple):
    """The answer of `sdp_feasibility`. The best possible slack is in `[slack, slack_bound]`.

    Attributes:
        feasible: Whether `density` satisfies every constraint.
        refuted: Whether, failing that, `certificate` proves that no density matrix satisfies
            them all with the margin. Both are false only if the rounds ran out under a trace.
        density: A positive semidefinite matrix of trace one, `[n, n]`.
        slack: Its least `<A_j, X> - b_j`.
        certificate: Weights p on the constraints that sum to one, `[constraints]`.
        slack_bound: The largest eigenvalue of `sum_j p_j (A_j - b_j I)`, which no slack exceeds.
        rounds: How many rounds were played.
    """

    feasible: jax.Array
    refuted: jax.Array
    density: jax.Array
    slack: jax.Array
    certificate: jax.Array
    slack_bound: jax.Array
    rounds: jax.Array


def sdp_feasibility(
    constraints: Any, margin: ArrayLike, *, bounds: ArrayLike = 0.0, max_rounds: int = 1_000_000
) -> Feasibility:
    """Finds a density matrix X with every `<A_j, X> >= b_j`, or proves that none has the margin.

    Matrix multiplicative weights chooses X while Hedge weighs the constraints, both with optimism.
    Either the average X is feasible, or the average weights p give

        largest eigenvalue of sum_j p_j (A_j - b_j I) < margin,

    so that no density matrix has every `<A_j, X> >= b_j + margin`. With rho the largest spectral
    norm of `A_j - b_j I`, that takes at most about `2.3 rho (log(n constraints) + 1) / margin`
    rounds, a bound derived here. It works under `jit` and `vmap`.

    Args:
        constraints: The matrices A_j, `[constraints, n, n]`, or a list of dense or sparse ones.
            Each counts through its Hermitian part. For an upper bound, negate A_j and b_j.
        margin: A positive number. If the best slack is between zero and this, either answer
            may come.
        bounds: The right-hand sides b_j, a scalar or `[constraints]`.
        max_rounds: When to give up.

    Returns:
        A `Feasibility`.

    Raises:
        ValueError: If the shapes disagree, an entry is not finite, or the margin is not positive
            or is too small for the precision.
        RuntimeError: If there is no answer after `max_rounds`.

    Examples:
        >>> import omdjax as omd
        >>> corners = [[[1, 0], [0, 0]], [[0, 0], [0, 1]]]  # the two diagonal entries
        >>> bool(omd.sdp_feasibility(corners, 0.05, bounds=[0.7, 0.2]).feasible)
        True
        >>> bool(omd.sdp_feasibility(corners, 0.05, bounds=[0.7, 0.4]).refuted)
        True

    References:
        Arora, Hazan and Kale, The Multiplicative Weights Update Method, 2012.
        https://theoryofcomputing.org/articles/v008a006/
    """
    matrices = _homogeneous(constraints, bounds)
    _check_margin(margin, matrices)
    margin = jnp.asarray(margin, matrices.real.dtype)
    result = _play(matrices, margin, as_count("max_rounds", max_rounds))
    decided = known(result.feasible | result.refuted)
    if decided is not None and not decided:
        raise RuntimeError(
            f"No answer after {result.rounds} rounds: the best slack is between {result.slack:.3g} "
            f"and {result.slack_bound:.3g}. Raise `margin` or `max_rounds`."
        )
    return result


def _homogeneous(constraints: Any, bounds: ArrayLike) -> jax.Array:
    """Checks the constraints, and returns the Hermitian matrices `A_j - b_j I`."""
    if isinstance(constraints, list | tuple):
        constraints = [a.toarray() if scipy.sparse.issparse(a) else a for a in constraints]
    matrices = as_losses("constraints", constraints, 3)
    count, rows, columns = matrices.shape
    if rows != columns:
        raise ValueError(f"`constraints` must be square matrices, but are {rows} x {columns}.")
    sides = as_losses("bounds", bounds, 0, 1).astype(matrices.dtype)
    if sides.shape not in ((), (count,)):
        raise ValueError(f"`bounds` has {len(sides)} entries, for {count} constraints.")
    identity = jnp.eye(rows, dtype=matrices.dtype)[None]
    return hermitian(matrices) - sides.reshape(-1, 1, 1) * identity


def _check_margin(margin: ArrayLike, matrices: jax.Array) -> None:
    value, entries = known(margin), known(matrices)
    if value is None:
        return
    if value.shape or not 0 < value < math.inf:
        raise ValueError(f"`margin` must be a positive number, but is {value}.")
    if entries is not None and value < 64 * np.finfo(entries.dtype).eps * np.abs(entries).max():
        raise ValueError(
            f"`margin` is {value:g}, which {entries.dtype} cannot resolve beside entries of "
            f"{np.abs(entries).max():g}. Raise it, rescale the constraints, or enable float64."
        )


@jax.jit
def _play(matrices: jax.Array, margin: jax.Array, max_rounds: int) -> Feasibility:
    count, size, _ = matrices.shape
    width = jnp.maximum(jnp.abs(jnp.linalg.eigvalsh(matrices)).max(), margin)
    flat = (matrices / width.astype(matrices.dtype)).reshape(count, -1)
    matrix_player = matrix_multiplicative_weights(0.5, optimistic=True)
    constraint_player = hedge(0.5, optimistic=True)

    def slacks(density: jax.Array) -> jax.Array:
        return matmul(flat, density.conj().ravel()).real

    def mixture(weights: jax.Array) -> jax.Array:
        return matmul(weights.astype(flat.dtype), flat).reshape(size, size)

    def play_round(_: jax.Array, carry: Any) -> Any:
        matrix_state, constraint_state, densities, weights = carry
        return (
            matrix_player.step(-mixture(constraint_state.point), matrix_state)[1],
            constraint_player.step(slacks(matrix_state.point), constraint_state)[1],
            densities.add(matrix_state.point),
            weights.add(constraint_state.point),
        )

    def answer(densities: jax.Array, weights: jax.Array, rounds: jax.Array) -> Feasibility:
        density, certificate = densities / jnp.trace(densities), weights / weights.sum()
        slack = width * slacks(density).min()
        slack_bound = width * jnp.linalg.eigvalsh(mixture(certificate))[-1]
        refuted = (slack < 0) & (slack_bound < margin)
        return Feasibility(slack >= 0, refuted, density, slack, certificate, slack_bound, rounds)

    def is_open(loop: tuple[Any, Feasibility]) -> jax.Array:
        result = loop[1]
        return (
            (result.slack < _CLEARANCE * margin)
            & (result.slack_bound > (1 - _CLEARANCE) * margin)
            & (result.rounds < max_rounds)
        )

    def advance(loop: tuple[Any, Feasibility]) -> tuple[Any, Feasibility]:
        carry = jax.lax.fori_loop(0, _ROUNDS_PER_TEST, play_round, loop[0])
        return carry, answer(carry[2].total, carry[3].total, loop[1].rounds + _ROUNDS_PER_TEST)

    density = jnp.eye(size, dtype=flat.dtype) / size
    weights = jnp.full(count, 1 / count, margin.dtype)
    states = matrix_player.init(density), constraint_player.init(weights)
    carry = *states, Sum.zeros_like(density), Sum.zeros_like(weights)
    return jax.lax.while_loop(is_open, advance, (carry, answer(density, weights, jnp.int32(0))))[1]
