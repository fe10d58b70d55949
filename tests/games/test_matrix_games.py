"""Games against linear programs, fixed points and plain NumPy play."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.optimize
from scipy.special import softmax

from omdjax import games, rates
from omdjax.domains import simplex
from omdjax.optimizers import ftrl, hedge, mirror_descent, multiplicative_weights
from omdjax.regularizers import euclidean, negative_entropy, tsallis

ONEILL = [[1, -1, -1, -1], [-1, -1, 1, 1], [-1, 1, -1, 1], [-1, 1, 1, -1]]
PAYOFF = np.random.default_rng(0).uniform(-1, 1, (5, 7)).astype(np.float32)


def kuhn_poker():
    """The first player checks and folds, checks and calls, or bets, with each of three cards."""
    first = list(itertools.product(["fold", "call", "bet"], repeat=3))
    second = list(itertools.product(itertools.product([False, True], repeat=2), repeat=3))

    def winnings(move, bets, calls, showdown):
        if move == "bet":
            return 2 * showdown if calls else 1
        if not bets:
            return showdown
        return 2 * showdown if move == "call" else -1

    deals = list(itertools.permutations(range(3), 2))
    return np.array(
        [
            [np.mean([winnings(x[i], *y[j], np.sign(i - j)) for i, j in deals]) for y in second]
            for x in first
        ]
    )


def exact_gap(payoff, row, column):
    payoff, row, column = (np.asarray(array, np.float64) for array in (payoff, row, column))
    return (payoff @ column).max() - (row @ payoff).min()


def game_value(payoff):
    rows, columns = payoff.shape
    program = scipy.optimize.linprog(
        np.append(np.zeros(rows), -1),
        A_ub=np.column_stack([-payoff.T, np.ones(columns)]),
        b_ub=np.zeros(columns),
        A_eq=[np.append(np.ones(rows), 0)],
        b_eq=[1],
        bounds=[(0, None)] * rows + [(None, None)],
    )
    return -program.fun


@pytest.mark.slow
def test_kuhn_poker_in_float32():
    payoff = kuhn_poker()
    solution = games.solve(payoff, rounds=100_000)
    gap = exact_gap(payoff, solution.row, solution.column)
    assert solution.row.dtype == jnp.float32
    assert gap < 1e-4
    assert solution.gap == pytest.approx(gap, abs=1e-6)
    assert solution.value == pytest.approx(-1 / 18, abs=1e-4)
    assert np.all(np.diff(solution.gaps[::10]) < 0)


def test_oneill_from_nested_lists_of_integers():
    solution = games.solve(ONEILL, rounds=10_000)
    for strategy in (solution.row, solution.column, solution.last_row, solution.last_column):
        np.testing.assert_allclose(strategy, [0.4, 0.2, 0.2, 0.2], atol=1e-3)


@pytest.mark.parametrize(("scale", "offset"), [(1e-30, 0), (1e6, 0), (3e38, 0), (1, 4096)])
def test_the_default_needs_no_tuning(scale, offset):
    payoff = np.round(PAYOFF * 64) / 64
    expected = games.solve(payoff, rounds=1000)
    solution = games.solve(scale * payoff + offset, rounds=1000)
    np.testing.assert_allclose(solution.row, expected.row, atol=1e-5)
    assert float(solution.gap) / scale == pytest.approx(float(expected.gap), rel=1e-3)


@pytest.mark.parametrize("payoff", [np.zeros((5, 7)), PAYOFF[:1], PAYOFF[:1, :1]])
def test_degenerate_games(payoff):
    solution = games.solve(payoff, rounds=1000)
    assert exact_gap(payoff, solution.row, solution.column) < 5e-3


@pytest.mark.first_is_quick
@pytest.mark.parametrize(("rounds", "records"), [(1, 100), (23, 5)])
def test_matches_plain_simultaneous_play(rounds, records, x64):
    payoff = PAYOFF.astype(np.float64)
    rows, columns = [np.full(5, 1 / 5)], [np.full(7, 1 / 7)]
    for _ in range(rounds):
        row = softmax(0.3 * payoff @ np.sum(columns, axis=0))
        columns.append(softmax(-0.2 * np.sum(rows, axis=0) @ payoff))
        rows.append(row)
    solution = games.solve(payoff, (hedge(0.3), hedge(0.2)), rounds=rounds, records=records)
    assert solution.rounds[-1] == rounds and len(solution.rounds) <= records
    np.testing.assert_allclose(solution.row, np.mean(rows[:-1], axis=0), rtol=1e-10)
    np.testing.assert_allclose(solution.last_column, columns[-1], rtol=1e-10)
    expected = [
        exact_gap(payoff, np.mean(rows[:played], axis=0), np.mean(columns[:played], axis=0))
        for played in solution.rounds.tolist()
    ]
    np.testing.assert_allclose(solution.gaps, expected, rtol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer",
    [
        mirror_descent(0.2, euclidean(), simplex(), optimistic=True),
        ftrl(rates.adahedge(), negative_entropy(), simplex(), optimistic=True),
        ftrl(0.5, tsallis(0.5), simplex(), optimistic=True),
    ],
)
def test_other_optimizers_find_the_value(optimizer):
    solution = games.solve(PAYOFF, optimizer, rounds=5000)
    assert exact_gap(PAYOFF, solution.row, solution.column) < 0.02
    assert abs(solution.value - game_value(PAYOFF)) <= solution.gap


@pytest.mark.slow
def test_the_gap_respects_a_capped_simplex():
    optimizer = mirror_descent(0.5, negative_entropy(), simplex(cap=0.3), optimistic=True)
    solution = games.solve(ONEILL, optimizer, rounds=5000)
    assert solution.row.max() <= 0.3 + 1e-6
    assert 0 <= solution.gap < 1e-3 < exact_gap(ONEILL, solution.row, solution.column)


def test_the_magnet_finds_the_logit_equilibrium():
    optimizer = mirror_descent(0.1, negative_entropy(), simplex(), magnet=1 / 5)
    solution = games.solve(PAYOFF, optimizer, rounds=2000)
    row, column = np.asarray(solution.last_row), np.asarray(solution.last_column)
    np.testing.assert_allclose(row, softmax(5 * PAYOFF @ column), atol=1e-5)
    np.testing.assert_allclose(column, softmax(-5 * row @ PAYOFF), atol=1e-5)


def test_start():
    start = [0.9, 0.1], [0.25, 0.75]
    solution = games.solve([[1, -1], [-1, 1]], rounds=1, start=start)
    np.testing.assert_allclose([solution.row, solution.column], start, rtol=1e-6)


@pytest.mark.slow
def test_batches_over_payoffs_and_rates():
    def row(payoff, rate):
        return games.solve(payoff, hedge(rate, optimistic=True), rounds=50).row

    payoffs, learning_rates = jnp.stack([PAYOFF, -PAYOFF]), jnp.array([0.1, 0.4])
    batched = jax.jit(jax.vmap(row))(payoffs, learning_rates)
    np.testing.assert_allclose(batched[1], row(payoffs[1], 0.4), atol=1e-6)


@pytest.mark.slow
def test_the_gradient_matches_finite_differences(x64):
    def outcome(payoff):
        solution = games.solve(payoff, rounds=103, records=10)
        return solution.value + solution.gap + solution.last_row[0]

    payoff = PAYOFF.astype(np.float64)
    direction = np.random.default_rng(1).normal(size=payoff.shape)
    expected = (outcome(payoff + 1e-6 * direction) - outcome(payoff - 1e-6 * direction)) / 2e-6
    assert np.vdot(jax.grad(outcome)(payoff), direction) == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.slow
def test_the_gradient_of_the_value_is_the_equilibrium():
    gradient = jax.grad(lambda payoff: games.solve(payoff, rounds=5000).value)
    equilibrium = [0.4, 0.2, 0.2, 0.2]
    expected = np.outer(equilibrium, equilibrium)
    np.testing.assert_allclose(gradient(jnp.array(ONEILL, float)), expected, atol=2e-3)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_rounds():
    def memory(rounds):
        compiled = (
            jax.jit(lambda payoff: games.solve(payoff, rounds=rounds)).lower(PAYOFF).compile()
        )
        analysis = compiled.memory_analysis()
        return analysis.temp_size_in_bytes + analysis.output_size_in_bytes

    assert memory(10**8) <= 1.1 * memory(10**3)


def test_duality_gap():
    row, column = softmax(np.arange(5.0)), softmax(-np.arange(7.0))
    assert games.duality_gap(PAYOFF, row, column) == pytest.approx(exact_gap(PAYOFF, row, column))
    with pytest.raises(ValueError, match="sizes"):
        games.duality_gap(PAYOFF, column, row)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"payoff": [1, 2]}, ValueError, "payoff"),
        ({"payoff": [[1, np.nan]]}, ValueError, "finite"),
        ({"payoff": [[1, 1j]]}, TypeError, "real"),
        ({"rounds": 0}, ValueError, "rounds"),
        ({"rounds": 2.5}, TypeError, "rounds"),
        ({"rounds": 2**31}, ValueError, "rounds"),
        ({"optimizer": optax.sgd(0.1)}, ValueError, "left its domain"),
        ({"optimizer": mirror_descent(0.1, euclidean())}, ValueError, "simplex"),
        ({"optimizer": [hedge(0.1)] * 3}, ValueError, "2 players"),
        ({"start": ([1.0], [1.0])}, ValueError, "start"),
    ],
)
def test_bad_input_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        games.solve(**{"payoff": PAYOFF, "rounds": 10} | change)


def test_a_failed_step_raises():
    with pytest.raises(ValueError, match="step"):
        games.solve(100 * PAYOFF, multiplicative_weights(0.5), rounds=10)


@pytest.mark.slow
def test_a_failed_step_under_a_trace_spoils_only_its_own_game():
    def gap(payoff):
        return games.solve(payoff, multiplicative_weights(0.5), rounds=10).gap

    assert np.isnan(jax.vmap(gap)(jnp.stack([PAYOFF, 100 * PAYOFF]))).tolist() == [False, True]


@pytest.mark.slow
def test_players_that_share_a_step_play_as_they_would_apart():
    def optimizer():
        magnet_point = jnp.array([0.1, 0.2, 0.3, 0.4])
        rate = rates.scale_free()
        return mirror_descent(
            rate, negative_entropy(), simplex(), magnet=0.1, magnet_point=magnet_point
        )

    together = games.solve(ONEILL, optimizer(), rounds=30)
    apart = games.solve(ONEILL, [optimizer(), optimizer()], rounds=30)
    np.testing.assert_allclose(together.gaps, apart.gaps, atol=1e-5)


def test_self_play_matches_plain_play_of_three_players():
    payoffs = np.random.default_rng(2).normal(size=(3, 2, 3, 4))
    totals, earned = [np.zeros(size) for size in (2, 3, 4)], np.zeros(3)
    history = []
    for _ in range(40):
        x, y, z = points = [softmax(0.2 * total) for total in totals]
        totals[0] += np.einsum("ijk,j,k", payoffs[0], y, z)
        totals[1] += np.einsum("ijk,i,k", payoffs[1], x, z)
        totals[2] += np.einsum("ijk,i,j", payoffs[2], x, y)
        earned += np.einsum("pijk,i,j,k", payoffs, x, y, z)
        history.append((points, [total.max() for total in totals] - earned))
    result = games.self_play(payoffs, hedge(0.2), rounds=40, records=4)
    np.testing.assert_allclose(result.regrets, [regret for _, regret in history[9::10]], atol=1e-4)
    np.testing.assert_allclose(result.regret, history[-1][1], atol=1e-4)
    np.testing.assert_allclose(result.payoffs, earned / 40, atol=1e-5)
    average = np.mean([points[2] for points, _ in history], axis=0)
    np.testing.assert_allclose(result.strategies[2], average, atol=1e-5)


def test_self_play_is_blind_to_each_players_units():
    plain = games.self_play([PAYOFF, -PAYOFF], rounds=200)
    scaled = games.self_play([1e6 * PAYOFF, 2 - PAYOFF], rounds=200)
    np.testing.assert_allclose(scaled.regret, plain.regret * np.float32([1e6, 1]), rtol=1e-3)
    assert scaled.payoffs[1] == pytest.approx(2 + float(plain.payoffs[1]), abs=1e-5)
    gap = exact_gap(PAYOFF, *plain.strategies)
    assert plain.regret.sum() / 200 == pytest.approx(gap, abs=1e-5)


@pytest.mark.parametrize("payoffs", [[], [PAYOFF], [PAYOFF, PAYOFF.T], PAYOFF])
def test_self_play_refuses_tables_that_do_not_fit(payoffs):
    with pytest.raises(ValueError, match="payoffs"):
        games.self_play(payoffs, rounds=10)
