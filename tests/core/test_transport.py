"""Transport plans that are hard, large or malformed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import omdjax as omd
from tests.core.reference import f32, run
from tests.tiers import slow

ENTROPY = omd.negative_entropy()
N, M = 12, 20


@jax.jit
def entropic(scores, rows, columns):
    return ENTROPY.inverse_map(scores, omd.transport(rows, columns))


def instance(seed):
    rng = np.random.default_rng(seed)
    costs = f32(np.square(rng.uniform(size=(N, 1, 2)) - rng.uniform(size=(M, 2))).sum(-1))
    return costs, f32(rng.dirichlet(np.full(N, 0.5))), f32(rng.dirichlet(np.full(M, 0.5)))


def sinkhorn(scores, rows, columns):
    scores, v = scores.astype(float), np.zeros(len(columns))
    for _ in range(2000):
        u = np.log(rows) - logsumexp(scores + v, 1)
        v = np.log(columns) - logsumexp(scores + u[:, None], 0)
    return np.exp(scores + u[:, None] + v)


def least_cost(costs, rows, columns):
    sums = np.vstack([np.kron(np.eye(N), np.ones(M)), np.kron(np.ones(N), np.eye(M))])[:-1]
    return scipy.optimize.linprog(costs.ravel(), A_eq=sums, b_eq=[*rows, *columns[:-1]]).fun


def test_forbidden_pairs_and_constants_of_a_line_leave_sinkhorns_plan():
    costs, rows, columns = instance(0)
    scores = np.round(-20 * costs * 64) / 64
    scores[np.random.default_rng(0).uniform(size=costs.shape) < 0.1] = -np.inf
    plan = entropic(scores + f32(4096 * np.arange(N)[:, None] - 1024 * np.arange(M)), rows, columns)
    assert_allclose(plan, sinkhorn(scores, rows, columns), rtol=1e-4)
    assert_array_equal(plan[np.isinf(scores)], 0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("coldness", [1e4, 1e6])
def test_a_cold_plan_has_the_least_cost(seed, coldness):
    costs, rows, columns = instance(seed)
    plan = np.asarray(entropic(-coldness * costs, rows, columns), float)
    assert_allclose([*plan.sum(1), *plan.sum(0)], [*rows, *columns], rtol=3e-5)
    # Entropy can buy this much.
    assert (
        abs(np.sum(plan * costs) - least_cost(costs, rows, columns)) < 1e-5 + np.log(M) / coldness
    )


def test_a_plan_that_does_not_exist_is_nan():
    costs, rows, columns = instance(0)
    assert np.isnan(entropic(-costs, rows, 1.01 * columns)).all()
    scores = np.where(np.arange(M) == columns.argmin(), -costs, -np.inf)
    scores[np.arange(N) != rows.argmax()] = 0.0  # The largest row has only the least column.
    assert np.isnan(entropic(scores, rows, columns)).all()


def test_forbidden_pairs_may_force_a_weight_to_zero():
    allowed = np.arange(N)[:, None] >= np.arange(M)
    plan = entropic(f32(np.where(allowed, 0, -np.inf)), f32(np.ones(N)), f32(np.arange(M) < N))
    assert_allclose(plan, np.eye(N, M), atol=1e-4)


@slow
@pytest.mark.parametrize(
    "regularizer", [omd.euclidean(), omd.fermi_dirac()], ids=["sparse", "bounded"]
)
def test_each_plan_of_a_batch_goes_its_own_way(regularizer):
    costs, rows, columns = map(np.stack, zip(*map(instance, range(3)), strict=True))
    scores = -f32([1.0, 1e4, np.nan])[:, None, None] * costs
    plans = np.asarray(regularizer.inverse_map(scores, omd.transport(rows, columns)), float)
    assert_allclose(plans[:2].sum(2), rows[:2], atol=1e-6)
    assert_allclose(plans[:2].sum(1), columns[:2], atol=2e-6)
    assert abs(np.sum(plans[1] * costs[1]) - least_cost(costs[1], rows[1], columns[1])) < 5e-4
    assert np.isnan(plans[2]).all()


@slow
def test_an_optimizer_keeps_a_pair_out_whatever_its_later_gradients():
    costs, rows, columns = instance(2)
    is_out = np.random.default_rng(2).uniform(size=costs.shape) < 0.1
    optimizer = omd.mirror_descent(1.0, ENTROPY, omd.transport(rows, columns))
    grads = f32([np.where(is_out, np.inf, 0), 8 * costs - 6 * is_out])
    last, _ = run(optimizer, np.outer(rows, columns), grads)
    assert_allclose(last, sinkhorn(-grads.sum(0), rows, columns), rtol=1e-4, atol=1e-9)


@slow
def test_the_gradient_in_float32_is_that_of_sinkhorns_limit():
    costs, rows, columns = instance(1)
    rng = np.random.default_rng(1)
    weights, toward = rng.normal(size=(2, N, M))
    more_rows, more_columns = rng.dirichlet(np.ones(N)) - rows, rng.dirichlet(np.ones(M)) - columns

    def loss(t, solve, cast):
        marginals = cast(rows) + t * cast(more_rows), cast(columns) + t * cast(more_columns)
        return (cast(weights) * solve(cast(-30 * costs) + t * cast(toward), *marginals)).sum()

    ahead, behind = (loss(0.1 + h, sinkhorn, np.float64) for h in (1e-4, -1e-4))
    assert_allclose(jax.grad(loss)(0.1, entropic, f32), (ahead - behind) / 2e-4, rtol=1e-3)


@slow
def test_memory_is_proportional_to_the_plan():
    domain = omd.transport(np.full(20_000, 1 / 20_000), np.full(10, 0.1))
    slope = jax.jit(jax.grad(lambda scores: jnp.sum(ENTROPY.inverse_map(scores, domain) ** 2)))
    compiled = slope.lower(jax.ShapeDtypeStruct((20_000, 10), np.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 16 * 4 * 200_000


REFUSED = {
    "rows sum to 1 and the columns to 1.5": ([0.5, 0.5], [0.5] * 3),
    "rows must be finite and not negative": ([1.5, -0.5], [0.5, 0.25, 0.25]),
    "has 3 rows and 2 columns": ([1, 1, 2], [2, 2]),
    "leading axes": (np.full((2, 2), 3.0), np.full((3, 3), 2.0)),
    r"rows has the shape \(\)": (1.0, [0.5, 0.25, 0.25]),
    "entries of a row cannot": ([3.5, 0.5], [2, 1, 1]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_error(message):
    with pytest.raises(ValueError, match=message):
        omd.fermi_dirac().inverse_map(np.zeros((2, 3)), omd.transport(*REFUSED[message]))
