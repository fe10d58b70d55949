"""Each option follows its formula. Their regret bounds are tested in tests/bounds."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import omdjax as omd
from tests.core import reference
from tests.core.reference import f32, run, softmax

X = f32([0.1, 0.2, 0.3, 0.4])
GRADS = f32(np.random.default_rng(0).normal(size=(6, 4)))
ENTROPY, SIMPLEX = omd.negative_entropy(), omd.simplex()


def shrink(x, amount):
    return np.sign(x) * np.maximum(abs(x) - amount, 0)


@pytest.mark.parametrize("method", [omd.mirror_descent, omd.ftrl])
def test_optimism_plays_one_prediction_ahead(method):
    optimizer = method(0.5, ENTROPY, SIMPLEX, optimistic=True)
    last, state = run(optimizer, X, GRADS[:5])
    assert_allclose(last, softmax(np.log(X) - 0.5 * (GRADS[:5].sum(0) + GRADS[4])), rtol=1e-5)
    updates, _ = optimizer.update(GRADS[5], state, last, hint=X)
    assert_allclose(last + updates, softmax(np.log(X) - 0.5 * (GRADS.sum(0) + X)), rtol=1e-5)


def test_optimism_projects_its_anchor():
    anchor = X
    for grad in GRADS:
        anchor = np.clip(anchor - 0.5 * grad, 0, 0.5)
    optimizer = omd.mirror_descent(0.5, omd.euclidean(), omd.box(0, 0.5), optimistic=True)
    assert_allclose(run(optimizer, X, GRADS)[0], np.clip(anchor - 0.5 * grad, 0, 0.5), atol=1e-6)


@pytest.mark.parametrize("point", [None, [0.7, 0.1, 0.1, 0.1]])
def test_magnet(point):
    x = X
    for grad in GRADS:
        x = softmax((np.log(x) + 0.15 * np.log(point or X) - 0.5 * grad) / 1.15)
    assert_allclose(run(omd.hedge(0.5, magnet=0.3, magnet_point=point), X, GRADS)[0], x, rtol=1e-5)


def test_an_l1_strength_for_each_entry_counts_on_a_simplex():
    strengths = np.array([0.0, 1.0, 2.0])
    last, _ = run(omd.hedge(0.5, l1=strengths), np.full(3, 1 / 3), np.zeros((2, 3), np.float32))
    np.testing.assert_allclose(last, np.exp(-strengths) / np.exp(-strengths).sum(), rtol=1e-6)


def test_l1_is_exact_in_both_methods():
    theta = first = np.arcsinh(X / 0.5)
    for grad in GRADS:
        theta = shrink(theta - 0.5 * grad, 0.5 * 0.4)
    lazy = shrink(first - 0.5 * GRADS.sum(0), 0.5 * 0.4 * 6)
    for method, dual in ((omd.mirror_descent, theta), (omd.ftrl, lazy)):
        last, _ = run(method(0.5, omd.hypentropy(0.5), l1=0.4), X, GRADS)
        assert_allclose(last, 0.5 * np.sinh(dual), rtol=1e-5)
    assert (lazy == 0).any()


@pytest.mark.slow
def test_fixed_share_and_its_derivative_at_zero():
    def by_hand(share):
        x = X.astype(float)
        for grad in GRADS:
            x = (1 - share) * softmax(np.log(x) - grad) + share / 4
        return x

    def ours(share):
        return run(omd.hedge(1.0, share=share), X, GRADS)[0]

    assert_allclose(ours(0.05), by_hand(0.05), rtol=1e-5)
    assert_allclose(jax.jacrev(ours)(0.0), reference.differences(by_hand, 0.0, 1e-5)[0], rtol=1e-3)


def test_linear_multiplicative_weights():
    weights = X * np.prod(1 - 0.2 * GRADS, axis=0)
    assert_allclose(
        run(omd.multiplicative_weights(0.2), X, GRADS)[0], weights / weights.sum(), 1e-5
    )
    assert np.isnan(run(omd.multiplicative_weights(2.0), X, GRADS)[0]).all()


def test_stabilised_hedge_is_ftrl():
    optimizer = omd.hedge(lambda count: 1 / (count.astype(float) + 1), stabilized=True)
    assert_allclose(run(optimizer, X, GRADS)[0], softmax(np.log(X) - GRADS.sum(0) / 6), rtol=1e-5)


def test_per_coordinate_rates_in_ftrl():
    rates = np.array([0.1, 1.0, 0.3, 2.0])
    expected = reference.on_simplex(np.log, np.log(X) - rates * GRADS.sum(0), rates=rates)
    assert_allclose(run(omd.ftrl(list(rates), ENTROPY, SIMPLEX), X, GRADS)[0], expected, rtol=1e-5)


@pytest.mark.first_is_quick
@pytest.mark.parametrize("method", [omd.mirror_descent, omd.ftrl])
def test_adahedge_and_scale_free_follow_their_definitions(method):
    uniform, gap, loss = np.full(4, 0.25, np.float32), 0.0, np.zeros(4)
    weights = uniform
    for grad in GRADS.astype(float):
        mix = (
            grad.min()
            if gap == 0
            else -np.log(weights @ np.exp(-np.log(4) / gap * grad)) * gap / np.log(4)
        )
        gap, loss = gap + weights @ grad - mix, loss + grad
        weights = softmax(-np.log(4) / gap * loss)
    scale_free = softmax(-loss / np.linalg.norm(np.ptp(GRADS, axis=1) / 2))
    for rate, expected in ((omd.rates.adahedge(), weights), (omd.rates.scale_free(), scale_free)):
        last = jax.jit(
            lambda grads, rate=rate: run(method(rate, ENTROPY, SIMPLEX), uniform, grads)[0]
        )
        assert_allclose(last(GRADS), expected, rtol=1e-4)
        for factor in (2.0**-90, 1024, 2.0**90):
            assert_array_equal(last(GRADS * f32(factor)), last(GRADS))
        assert_allclose(last(0 * GRADS), uniform, rtol=1e-6)


def test_adagrad_has_a_rate_for_each_coordinate():
    upper, grads = np.array([1.0, 2.0, 3.0, 4.0]), GRADS * f32([1e-25, 1, 0, 1e25])
    x, squares = X, 0.0
    for grad in grads.astype(float):
        squares += grad**2
        x = np.clip(x - upper * grad / np.sqrt(2 * squares + 1e-300), 0, upper)
    optimizer = omd.mirror_descent(omd.rates.adagrad(), omd.euclidean(), omd.box(0, upper))
    assert_allclose(run(optimizer, X, grads)[0], x, atol=1e-5)


@pytest.mark.slow
def test_adahedge_on_diagonal_matrices_is_adahedge():
    rate, uniform = omd.rates.adahedge(), np.full(4, 0.25, np.float32)
    expected, _ = run(omd.ftrl(rate, ENTROPY, SIMPLEX), uniform, GRADS)
    optimizer = omd.ftrl(rate, omd.von_neumann(), omd.spectrahedron())
    last, _ = run(optimizer, np.diag(uniform), jax.vmap(jnp.diag)(GRADS))
    assert_allclose(last, np.diag(expected), atol=1e-4)


def test_an_option_that_is_off_has_no_state():
    assert len(jax.tree.leaves(omd.hedge(0.1).init(X))) == 6
    assert len(jax.tree.leaves(omd.hedge(0.1, optimistic=True).init(X))) == 6
