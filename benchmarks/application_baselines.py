"""What a careful user writes without omdjax, for games, portfolios, sparsifiers and SDPs."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax import lax
from scipy.sparse.csgraph import laplacian


@functools.partial(jax.jit, static_argnames="rounds")
def textbook_game(payoff, rate, rounds):
    """The average strategies of optimistic multiplicative weights."""

    def play(carry, _):
        row_total, column_total, row_last, column_last, row_sum, column_sum = carry
        row = jax.nn.softmax(rate * (row_total + row_last))
        column = jax.nn.softmax(rate * (column_total + column_last))
        row_gain, column_gain = payoff @ column, -row @ payoff
        totals = row_total + row_gain, column_total + column_gain
        return (*totals, row_gain, column_gain, row_sum + row, column_sum + column), None

    zeros = tuple(map(jnp.zeros, payoff.shape)) * 3
    *_, row_sum, column_sum = lax.scan(play, zeros, length=rounds)[0]
    return row_sum / rounds, column_sum / rounds


@functools.partial(jax.jit, static_argnames="rounds")
def textbook_self_play(payoffs, rate, rounds):
    """The average strategies of three players who each use multiplicative weights."""

    def play(carry, _):
        totals, sums = carry
        a, b, c = strategies = jax.nn.softmax(rate * totals)
        gains = payoffs[0] @ c @ b, a @ (payoffs[1] @ c), b @ jnp.tensordot(a, payoffs[2], 1)
        return (totals + jnp.stack(gains), sums + strategies), None

    zeros = jnp.zeros(payoffs.shape[:2])
    return tuple(lax.scan(play, (zeros, zeros), length=rounds)[0][1] / rounds)


@functools.partial(jax.jit, static_argnames="rounds")
def textbook_mirror_prox(payoff, rate, rounds):
    """The average midpoint, with one row for each player."""

    def step(point, at):
        return jax.nn.softmax(jnp.log(point) - rate * game_operator(payoff, at))

    def play(carry, _):
        point, total = carry
        midpoint = step(point, point)
        return (step(point, midpoint), total + midpoint), None

    start = jnp.full((2, len(payoff)), 1 / len(payoff))
    return lax.scan(play, (start, 0 * start), length=rounds)[0][1] / rounds


def game_operator(payoff, strategies):
    return jnp.stack([-payoff @ strategies[1], strategies[0] @ payoff])


def noregret_game(payoff, rate, rounds):
    from noregret.regret_minimizers import MultiplicativeWeightsUpdate

    players = [
        MultiplicativeWeightsUpdate(size, rate, is_time_symmetric=True) for size in payoff.shape
    ]
    for _ in range(rounds):
        row, column = (player.next_strategy(prediction=True) for player in players)
        players[0].observe_utility(payoff @ column)
        players[1].observe_utility(-row @ payoff)
    return tuple(player.average_strategy for player in players)


@jax.jit
def textbook_exponentiated_gradient(relatives):
    """The portfolio held on each day."""

    def trade(portfolio, day):
        return jax.nn.softmax(jnp.log(portfolio) + 0.05 * day / (portfolio @ day)), portfolio

    return lax.scan(trade, jnp.full(relatives.shape[1], 1 / relatives.shape[1]), relatives)[1]


def universal_portfolios_newton_step(relatives):
    """The portfolio held on each day."""
    import pandas as pd
    from universal.algos import ONS

    return ONS().weights(pd.DataFrame(relatives), log_progress=False).to_numpy()


def cvxpy_best_wealth(relatives):
    import cvxpy

    portfolio = cvxpy.Variable(relatives.shape[1], nonneg=True)
    growth = cvxpy.Maximize(cvxpy.sum(cvxpy.log(relatives @ portfolio)))
    return np.exp(cvxpy.Problem(growth, [cvxpy.sum(portfolio) == 1]).solve(solver="CLARABEL"))


def plain_sparsifier(adjacency, eps):
    """The greedy rule with one decomposition for each step, on a connected graph."""

    def trace_one_root(spectrum):
        gaps = spectrum - spectrum.min()
        shift = scipy.optimize.brentq(lambda c: np.sum((c + gaps) ** -2) - 1, 1, len(gaps))
        return 1 / (shift + gaps)

    heads, tails = np.nonzero(np.triu(adjacency, 1))
    eigenvalues, eigenvectors = np.linalg.eigh(laplacian(adjacency))
    whitening = eigenvectors[:, 1:] / np.sqrt(eigenvalues[1:])
    vectors = np.sqrt(adjacency[heads, tails, None]) * (whitening[heads] - whitening[tails])
    rate = eps / (2 + 2 * eps)
    total, weights = np.zeros((len(adjacency) - 1,) * 2), np.zeros_like(adjacency)
    spectrum, basis = np.linalg.eigh(total)
    while not 0 < spectrum[-1] <= (1 + eps) * spectrum[0]:
        low, high = trace_one_root(rate * spectrum), trace_one_root(-rate * spectrum)
        squares = (vectors @ basis) ** 2
        sizes = squares @ (low + high)
        edge = np.argmax(squares @ ((1 + eps / 2) * low**2 - high**2) / sizes)
        weights[heads[edge], tails[edge]] += 1 / sizes[edge]
        total += np.outer(vectors[edge], vectors[edge]) / sizes[edge]
        spectrum, basis = np.linalg.eigh(total)
    return adjacency * (weights + weights.T) / spectrum[0]


@jax.jit
def textbook_feasible_density(constraints, margin):
    """Matrix multiplicative weights against the most violated constraint, until there is none."""
    width = jnp.abs(jnp.linalg.eigvalsh(constraints)).max()

    def step(carry):
        total, _, slacks = carry
        total += constraints[slacks.argmin()] * margin / (2 * width**2)
        spectrum, basis = jnp.linalg.eigh(total)
        density = basis * jax.nn.softmax(spectrum) @ basis.T
        return total, density, jnp.tensordot(constraints, density)

    density = jnp.eye(constraints.shape[1]) / constraints.shape[1]
    first = jnp.zeros_like(density), density, jnp.tensordot(constraints, density)
    return lax.while_loop(lambda carry: carry[2].min() < 0, step, first)[1]
