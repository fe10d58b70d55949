"""Feasibility of semidefinite programs, as a game between a matrix and its constraints."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from omdjax.compiler.precision import matmul
from omdjax.compiler.staging import call
from omdjax.inputs import (
    as_array,
    as_count,
    as_data,
    as_wide,
    difference,
    known,
    split_identity,
)
from omdjax.optimizers import MirrorState, Optimizer, hedge, matrix_multiplicative_weights
from omdjax.records import pytree
from omdjax.rounds import MOST_ROUNDS, Game, play
from omdjax.solvers.compensated import Sum
from omdjax.solvers.perturbation import hermitian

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
    game, first = call(_first_round, matrices, margin)
    _, answers = play(game, first, [min(as_count("max_rounds", max_rounds), MOST_ROUNDS)])
    result = jax.tree.map(lambda last: last[0], answers)
    decided = known(result.feasible | result.refuted)
    if decided is not None and not decided:
        raise RuntimeError(
            f"No answer after {result.rounds} rounds: the best slack is between {result.slack:.3g} "
            f"and {result.slack_bound:.3g}. Raise `margin` or `max_rounds`."
        )
    return result


def _homogeneous(constraints: Any, bounds: ArrayLike) -> jax.Array:
    """Checks the constraints, and returns the Hermitian matrices `A_j - b_j I`."""
    matrices, sides = as_array(constraints, "`constraints`"), as_array(bounds, "`bounds`")
    as_data("bounds", sides, 0, 1)
    count, rows, columns = as_data("constraints", matrices, 3).shape
    if rows != columns:
        raise ValueError(f"`constraints` must be square matrices, but are {rows} x {columns}.")
    if sides.shape not in ((), (count,)):
        raise ValueError(f"`bounds` has {len(sides)} entries, for {count} constraints.")
    # A bound may cancel most of a diagonal, so they meet before either is rounded.
    centred, offsets = split_identity(matrices)
    shifts = difference(offsets, sides.reshape(-1, 1, 1))
    centred = as_wide(centred)
    return (
        hermitian(centred)
        + as_wide(shifts).astype(centred.dtype) * np.eye(rows, dtype=centred.dtype)[None]
    )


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


class _State(NamedTuple):
    matrix_player: MirrorState
    constraint_player: MirrorState
    densities: Sum
    weights: Sum


def _players() -> tuple[Optimizer, Optimizer]:
    return matrix_multiplicative_weights(0.5, optimistic=True), hedge(0.5, optimistic=True)


@pytree
class _Feasibility(Game):
    flat: jax.Array  # a row for each constraint, divided by `width`
    width: jax.Array  # their largest spectral norm
    margin: jax.Array

    rounds_per_test = 8  # The test costs a decomposition of its own.

    def slacks(self, density: jax.Array) -> jax.Array:
        return matmul(self.flat, density.conj().ravel()).real

    def mixture(self, weights: jax.Array) -> jax.Array:
        size = math.isqrt(self.flat.shape[1])
        return matmul(weights.astype(self.flat.dtype), self.flat).reshape(size, size)

    def play_round(self, state: _State) -> _State:
        matrix_player, constraint_player = _players()
        density, weights = state.matrix_player.point, state.constraint_player.point
        return _State(
            matrix_player.step(-self.mixture(weights), state.matrix_player)[1],
            constraint_player.step(self.slacks(density), state.constraint_player)[1],
            state.densities.add(density),
            state.weights.add(weights),
        )

    def record(self, state: _State, played: jax.Array) -> Feasibility:
        densities, weights = state.densities.total, state.weights.total
        density, certificate = densities / jnp.trace(densities), weights / weights.sum()
        slack = self.width * self.slacks(density).min()
        slack_bound = self.width * jnp.linalg.eigvalsh(self.mixture(certificate))[-1]
        refuted = (slack < 0) & (slack_bound < self.margin)
        return Feasibility(slack >= 0, refuted, density, slack, certificate, slack_bound, played)

    def is_over(self, record: Feasibility) -> jax.Array:
        clearance = _CLEARANCE * self.margin
        return ~((record.slack < clearance) & (record.slack_bound > self.margin - clearance))


def _first_round(matrices: jax.Array, margin: jax.Array) -> tuple[_Feasibility, _State]:
    count, size, _ = matrices.shape
    width = jnp.maximum(jnp.abs(jnp.linalg.eigvalsh(matrices)).max(), margin)
    flat = (matrices / width.astype(matrices.dtype)).reshape(count, -1)
    starts = jnp.eye(size, dtype=flat.dtype) / size, jnp.full(count, 1 / count, margin.dtype)
    states = [player.init(start) for player, start in zip(_players(), starts, strict=True)]
    return _Feasibility(flat, width, margin), _State(*states, *map(Sum.zeros_like, starts))
