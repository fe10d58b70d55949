"""Data arrives whole, in whatever form users hold it."""

import jax
import jax.experimental.sparse
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import omdjax as omd
from omdjax import environments, games, portfolios
from omdjax.inputs import as_array
from tests.applications.test_sparsify import assert_sparsifier
from tests.core.reference import softmax

TABLE = np.array([[2, 0], [-1, 1]])
GAME = np.array([[2, -1], [-1, 1]])
KEY = jax.random.key(0)
slow = pytest.mark.slow


@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.ma.masked_array,
        lambda table: pd.DataFrame(table).convert_dtypes(),
        lambda table: pd.DataFrame(table).astype({0: "Float64", 1: "boolean"}),
        lambda table: [pd.Series(row, dtype="Int64") for row in table],
        lambda table: scipy.sparse.coo_array(([1, 1, -1, 1], ([0, 0, 1, 1], [0, 0, 0, 1]))),
        scipy.sparse.csr_matrix,
        jax.experimental.sparse.BCOO.fromdense,
    ],
)
def test_forms_of_a_table(form):
    array = as_array(form(TABLE))
    assert array.dtype.kind in "if"
    assert_array_equal(array, TABLE)


@pytest.mark.parametrize(
    "use",
    [
        environments.sequence,
        lambda table: games.solve(table, rounds=1),
        lambda table: portfolios.best_rebalanced(table),
        lambda table: omd.sparsify(table, 1.0),
        lambda table: omd.sparsify_rank_one(table, 1.0),
        lambda table: omd.sdp_feasibility([table], 0.1),
        lambda table: omd.affine(table, [1, 1]),
        lambda table: omd.euclidean().value(table),
        lambda table: omd.simplex().linear_minimum(table),
        lambda table: omd.mirror_step(np.ones((2, 2)), table, 0.1, omd.euclidean()),
    ],
)
def test_a_masked_or_missing_entry_is_refused(use):
    with pytest.raises(ValueError, match=r"masked at index \[1, 0\]"):
        use(np.ma.masked_equal([[1.0, 1.0], [9.0, 1.0]], 9.0))
    with pytest.raises(ValueError, match=r"index \[1, 0\], which is missing"):
        use(pd.DataFrame([[1.0, 1.0], [None, 1.0]]).convert_dtypes())


@pytest.mark.parametrize("scale", [1e-50, 1e50])
def test_data_that_float32_cannot_hold_is_refused(scale):
    with pytest.raises(ValueError, match="float32 cannot hold"):
        games.solve(scale * GAME, rounds=1)


@pytest.mark.parametrize("offset", [1e12, -(10**17)])
def test_an_offset_costs_a_step_no_digits(offset):
    grad = np.array([1, 0, 2])
    point = omd.mirror_step(
        np.full(3, 1 / 3), offset + grad, 1.0, omd.negative_entropy(), omd.simplex()
    )
    assert_allclose(point, softmax(-grad), rtol=1e-5)
    assert_allclose(games.duality_gap(offset + GAME, [1, 0], [0.5, 0.5]), 1.5, rtol=1e-6)


@slow
@pytest.mark.parametrize("optimizer", [None, omd.hedge(0.1)])
def test_an_offset_changes_no_game(optimizer):
    plain, moved = (games.solve(GAME + offset, optimizer, rounds=200) for offset in (0, 10**9))
    assert_allclose([*moved.row, moved.gap], [*plain.row, plain.gap], atol=1e-5)
    assert_allclose(moved.value, 1e9, rtol=1e-6)
    tables = np.stack([GAME, TABLE])
    plain, moved = (games.self_play(tables + offset, optimizer, rounds=200) for offset in (0, 1e9))
    assert_allclose(moved.regret, plain.regret, atol=1e-3)


@slow
@pytest.mark.parametrize(
    ("learner", "environment"),
    [
        (omd.hedge(0.5), lambda o: environments.sequence(o + np.cos(np.arange(60)).reshape(20, 3))),
        (omd.hedge(0.5), lambda o: environments.gaussian(o + np.array([0.1, 0.5, 0.9]))),
        (
            omd.matrix_multiplicative_weights(0.5),
            lambda o: environments.sequence(
                o * np.eye(2) + np.cos(np.arange(20))[:, None, None] * GAME
            ),
        ),
    ],
)
def test_an_offset_changes_no_regret(learner, environment):
    plain, moved = (omd.simulate(learner, environment(o), rounds=20, key=KEY) for o in (0, 1e9))
    assert_allclose(moved.regret, plain.regret, atol=1e-4)


@slow
@pytest.mark.parametrize(("second", "is_feasible"), [(0.3, True), (0.6, False)])
def test_an_offset_changes_no_verdict(second, is_feasible):
    constraints = np.array([np.diag([1, 0]), np.diag([0, 1])]) + 10**10 * np.eye(2, dtype=int)
    result = omd.sdp_feasibility(constraints, 0.01, bounds=1e10 + np.array([0.55, second]))
    assert (result.feasible, result.refuted) == (is_feasible, not is_feasible)


@pytest.mark.parametrize("level", [100.0, 1.0, 0.02])
@pytest.mark.parametrize("days", [60, 2000])
def test_prices_are_not_taken_for_relatives(level, days):
    prices = level * np.exp(np.random.default_rng(0).normal(0, 0.015, (days, 5)).cumsum(0))
    with pytest.raises(ValueError, match="look like prices"):
        portfolios.best_rebalanced(prices)


def test_steady_and_smooth_markets_are_relatives():
    cycle = 1 + 0.1 * np.sin(np.arange(200)[:, None] / 20 + np.arange(3))
    for market in (cycle, np.tile([1.1, 2.0], (50, 1)), np.repeat([[2, 0.5], [0.5, 2]], 30, 0)):
        assert_allclose(portfolios.relatives.as_relatives(market), market, rtol=1e-6)


def test_forms_of_a_graph():
    rng = np.random.default_rng(0)
    graph = np.triu(rng.random((20, 20)), 1)
    graph += graph.T
    once = scipy.sparse.coo_array(graph)
    rows, columns = (np.tile(ends, 2).astype(np.int64) for ends in once.coords)
    twice = scipy.sparse.coo_array((np.tile(once.data / 2, 2), (rows, columns)))
    skew = 1e-8 * (np.tri(20) - np.tri(20).T)
    expected = omd.sparsify(graph, 2.0)
    assert_allclose(omd.sparsify(twice, 2.0).toarray(), expected)
    assert_sparsifier(graph, omd.sparsify(graph * (1 + skew), 2.0), 2.0)
    assert twice.nnz == 2 * once.nnz
