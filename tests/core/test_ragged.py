"""Masks and segments: their forms, their sizes, and the options that meet them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import omdjax as omd
from tests.core import reference
from tests.core.reference import f32
from tests.tiers import slow, tiers

ENTROPY = omd.negative_entropy()


def by_segment(function, scores, ids):
    answer = np.zeros(scores.shape)
    for label in np.unique(ids):
        answer[ids == label] = function(scores[ids == label].astype(float))
    return answer


def test_traced_ids_may_be_any_integers_and_differ_by_row():
    rng = np.random.default_rng(0)
    scores = f32(30 * rng.normal(size=(4, 40)))
    solve = jax.jit(lambda scores, ids: ENTROPY.inverse_map(scores, omd.simplex(segments=ids)))
    for labels in ([0, 1, 39], [-7, 40, 2**30]):
        ids = rng.choice(labels, scores.shape)
        expected = [by_segment(reference.softmax, *row) for row in zip(scores, ids, strict=True)]
        assert_allclose(solve(scores, ids), expected, rtol=2e-5, atol=1e-37)


@slow
def test_a_long_segment_lies_beside_short_ones_and_along_the_first_axis():
    rng = np.random.default_rng(1)
    ids = rng.permutation(np.concatenate([np.zeros(50_000, int), rng.integers(1, 300, 600)]))
    scores = f32(np.stack([0 * ids, rng.normal(size=len(ids))], axis=1))
    weights = omd.tsallis(0.5).inverse_map(scores, omd.simplex(segments=ids, axis=0))

    def tsallis(scores):
        costs = scores.max() - scores
        level = scipy.optimize.brentq(lambda c: np.sum((costs + c) ** -2) - 1, 0.5, 1e3)
        return (costs + level) ** -2

    expected = np.stack([by_segment(tsallis, column, ids) for column in scores.T], axis=1)
    assert_allclose(weights, expected, rtol=1e-5)


@slow
def test_each_segment_has_its_own_total_cap_and_offset():
    ids, scores = np.array([1, 0, 1, 0, 1]), np.log([6.0, 1.0, 1.0, 3.0, 1.0])
    domain = omd.simplex([1.0, 2.0], cap=1.0, segments=ids)
    weights = ENTROPY.inverse_map(scores + np.array([1e9, -1e9])[ids], domain)
    assert_allclose(weights, [1.0, 0.25, 0.5, 0.75, 0.5], rtol=1e-5)
    assert_allclose(domain.linear_minimum([3.0, 1.0, 2.0, 5.0, 7.0]), 1 + 2 + 3)


OPTIONS = {
    "adahedge": lambda domain: omd.ftrl(omd.rates.adahedge(), ENTROPY, domain),
    "barrier": lambda domain: omd.ftrl(omd.rates.adahedge(1.0), omd.log_barrier(), domain),
    "share": lambda domain: omd.mirror_descent(omd.rates.scale_free(), ENTROPY, domain, share=0.1),
    "magnet": lambda domain: omd.mirror_descent(0.5, ENTROPY, domain, optimistic=True, magnet=0.3),
    "adam": lambda domain: omd.mirror_adam(0.1, omd.euclidean(), domain),
}


@pytest.mark.parametrize("name", tiers(OPTIONS, quick=()))
@pytest.mark.parametrize("bounds", [{"floor": 0.02, "cap": 0.6}])
def test_a_traced_mask_is_as_if_the_entries_were_not_there(name, bounds):
    bounds = bounds if name in ("magnet", "adam") else {}
    mask = np.array([True, False, True, True, False])
    x, grads = f32([0.2, 0.4, 0.3, 0.5, 0.1]), f32(np.random.default_rng(2).normal(size=(6, 5)))

    @jax.jit
    def masked(mask):
        optimizer = OPTIONS[name](omd.simplex(where=mask, **bounds))
        return reference.run(optimizer, x, jnp.where(mask[None], grads, jnp.nan))[0]

    expected = np.zeros(5)
    expected[mask] = reference.run(OPTIONS[name](omd.simplex(**bounds)), x[mask], grads[:, mask])[0]
    assert_allclose(masked(mask), expected, rtol=1e-4)


@slow
def test_parameters_may_be_padded_with_nan():
    mask = np.array([True, False, True])
    optimizer, x = (
        omd.mirror_descent(1.0, ENTROPY, omd.simplex(where=mask)),
        f32([0.5, np.nan, 0.5]),
    )
    updates, state = optimizer.update(f32([np.log(3), np.nan, 0.0]), optimizer.init(x), x)
    omd.check(state)
    assert_allclose(updates, [-0.25, np.nan, 0.25], atol=1e-6)
    assert_array_equal(state.point[1], 0)


REFUSED = {
    "where has the shape": lambda: omd.simplex(where=[True, False]),
    "where must hold booleans": lambda: omd.simplex(where=[0.0, -1e9, 0.0]),
    r"segments has the shape \(2,\)": lambda: omd.simplex(segments=[0, 1]),
    r"segments has the shape \(2, 1\)": lambda: omd.simplex(segments=[[0], [1]]),
    "integer ids": lambda: omd.simplex(segments=[0.0, 0.5, 1.0]),
    "an entry for every id": lambda: omd.simplex([1.0, 1.0], segments=[0, 1, 2]),
    "1 weights .* misses the total 1": lambda: omd.simplex(cap=0.5, segments=[0, 0, 1]),
    "2 weights .* misses the total 3": lambda: omd.simplex(3, cap=1, where=[True, False, True]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_error(message):
    with pytest.raises((ValueError, TypeError), match=message):
        ENTROPY.inverse_map(np.zeros((2, 3)), REFUSED[message]())


def test_a_mask_needs_a_separable_potential_that_reaches_zero():
    domain = omd.simplex(where=[True, False, True])
    with pytest.raises(ValueError, match="no mask or segments"):
        omd.Regularizer(lambda x: jax.nn.logsumexp(x) + x @ x).inverse_map(np.zeros(3), domain)
    with pytest.raises(ValueError, match="outside the mask are 0"):
        omd.Regularizer(lambda x: -jnp.sum(jnp.log(x - 0.125))).inverse_map(np.zeros(3), domain)
