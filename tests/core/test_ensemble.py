"""An ensemble of rates, against NumPy, and as an optax optimizer."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import omdjax as omd
from tests.core.reference import f32, run
from tests.tiers import slow

RATES, GRADS = np.array([0.1, 0.4, 1.6]), f32(np.random.default_rng(0).normal(size=(6, 2)))


def on_ball(rate, **options):
    return omd.mirror_descent(rate, omd.euclidean(), omd.l2_ball(), **options)


@pytest.mark.first_is_quick
@pytest.mark.parametrize(("make", "radius"), [(on_ball, 1), (optax.sgd, 1e9)])
def test_it_is_ader(make, radius):
    members, losses = np.zeros((3, 2)), np.zeros(3)
    for grad in GRADS:
        losses += members @ grad
        members -= RATES[:, None] * grad
        members /= np.maximum(1, np.linalg.norm(members, axis=1, keepdims=True) / radius)
    last, _ = run(omd.ensemble(make, RATES, meta=omd.hedge(0.5)), f32([0, 0]), GRADS)
    assert_allclose(last, softmax(-0.5 * losses) @ members, rtol=1e-4)


def test_by_default_it_mixes_by_ml_poly():
    weights, regrets, squares = np.full(3, 1 / 3), np.zeros(3), np.zeros(3)
    for t, grad in enumerate(GRADS[1:], 1):
        losses = -RATES * (GRADS[:t].sum(0) @ grad)
        regrets += weights @ losses - losses
        squares += (weights @ losses - losses) ** 2
        weights = regrets.clip(0) / squares / np.sum(regrets.clip(0) / squares)
    _, state = run(omd.ensemble(optax.sgd, RATES), f32([0, 0]), GRADS)
    assert_allclose(state.meta.point, weights, atol=1e-5)


@slow
def test_with_optimism_it_is_sword():
    def make(rate):
        return omd.mirror_descent(rate, omd.euclidean(), optimistic=True)

    played, losses = np.zeros((3, 2)), np.zeros(3)
    for t, grad in enumerate(GRADS, 1):
        losses += played @ grad
        played = -RATES[:, None] * (GRADS[:t].sum(0) + grad)
    optimizer = omd.ensemble(make, RATES, meta=omd.hedge(0.2, optimistic=True))
    last, _ = run(optimizer, f32([0, 0]), GRADS)
    assert_allclose(last, softmax(-0.2 * (losses + played @ grad)) @ played, rtol=1e-4)


@slow
@pytest.mark.parametrize(("pace", "scale"), [(0.002, 1.0), (0.05, 1e3)])
def test_it_tracks_a_drifting_target_about_as_well_as_its_best_rate(pace, scale):
    angles, rates = pace * np.arange(4000), 2.0 ** -np.arange(11) / scale
    path = 0.7 * np.stack([np.cos(angles), np.sin(angles)], 1)
    noisy = path + 0.5 * np.random.default_rng(1).normal(size=path.shape)
    drift = omd.environments.convex(lambda x, y: scale * jnp.sum((x - y) ** 2), noisy, shape=2)

    def regret(optimizer):
        options = {"rounds": len(path), "key": jax.random.key(0), "records": 1}
        return omd.simulate(optimizer, drift, comparator=path, **options).regret[0, 0]

    each = jax.vmap(lambda rate: regret(on_ball(rate)))(f32(rates))
    assert regret(omd.ensemble(on_ball, rates)) <= 2 * each.min()
    assert each.max() > 5 * each.min()  # The rate matters here.


@slow
def test_a_tree_in_a_chain_with_an_edit_and_a_bad_gradient():
    params = {"a": jnp.full(2, 0.5, jnp.bfloat16), "b": jnp.full((3, 2), 0.5)}
    grads = jax.tree.map(lambda x: jnp.zeros_like(x).at[..., 0].set(1), params)
    optimizer = optax.chain(optax.clip(1.0), omd.ensemble(omd.hedge, RATES))
    update = jax.jit(optimizer.update, donate_argnums=1)
    updates, state = update(grads, optimizer.init(params), params)
    chex.assert_trees_all_equal_shapes_and_dtypes(state, optimizer.init(params))
    assert_allclose(updates["b"][:, 0], np.mean(1 / (1 + np.exp(RATES))) - 0.5, rtol=1e-5)
    edited = optax.apply_updates(params, updates) | {"b": jnp.tile(f32([0.9, 0.1]), (3, 1))}
    updates, state = update(optax.tree.zeros_like(grads), state, edited)
    assert_allclose(updates["b"], 0, atol=1e-6)
    updates, state = update(optax.tree.full_like(grads, jnp.nan), state, edited)
    assert np.isnan(updates["b"]).all()
    chex.assert_tree_all_finite(state)
    with pytest.raises(ValueError, match="gradient was NaN"):
        omd.check(state)


def test_a_rate_that_is_too_high_fails_nobody():
    optimizer = omd.ensemble(lambda rate: omd.mirror_descent(rate, omd.log_barrier()), [0.5, 9])
    point, state = optimizer.step(-jnp.ones(1), optimizer.init(jnp.ones(1)))
    omd.check(state)
    assert_allclose(point, 1.5)


def test_bad_input_is_refused():
    with pytest.raises(TypeError, match="from a rate to an optimizer"):
        omd.ensemble(omd.hedge(0.1), RATES)
    with pytest.raises(ValueError, match="rates must be"):
        omd.ensemble(omd.hedge, [[0.1]])
    with pytest.raises(TypeError, match="meta must be"):
        omd.ensemble(omd.hedge, RATES, meta=on_ball(1))
