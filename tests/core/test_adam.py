"""`mirror_adam`, and strengths that are trees or have masks."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import omdjax as omd
from tests.core import reference
from tests.core.reference import f32
from tests.tiers import slow, tiers

ENTROPY, EUCLIDEAN = omd.negative_entropy(), omd.euclidean()


@pytest.fixture(autouse=True)
def _promotion_for_optax():
    with jax.numpy_dtype_promotion("standard"):
        yield


def drawn(seed, *batch):
    rng = np.random.default_rng(seed)
    return {
        "dense": {"w": f32(rng.normal(size=(*batch, 3, 4)))},
        "b": f32(rng.normal(size=(*batch, 4))),
    }


def test_with_no_geometry_it_is_adamw():
    options = {"b1": 0.8, "b2": 0.9, "eps": 0.01, "weight_decay": 0.3}
    options["mask"] = lambda params: jax.tree.map(lambda leaf: leaf.ndim > 1, params)
    rate, params, grads = optax.linear_schedule(0.2, 1e-4, 5), drawn(0), drawn(1, 9)
    ours = reference.run(omd.mirror_adam(rate, EUCLIDEAN, **options), params, grads)[0]
    theirs = reference.run(optax.adamw(rate, **options), params, grads)[0]
    chex.assert_trees_all_close(ours, theirs, rtol=1e-5, atol=1e-6)


@slow
@pytest.mark.parametrize("fraction", [0.3, 2e-6])
def test_decay_shrinks_large_and_small_weights_alike(fraction):
    x, steps = f32([-30.0, 1e-4, 0.02, 1.0]), 3 if fraction > 0.1 else 50_000
    decays = optax.constant_schedule(2 * fraction)
    optimizer = omd.mirror_adam(0.5, omd.hypentropy(0.01), weight_decay=decays)
    last, _ = reference.run(optimizer, x, np.zeros((steps, 4), np.float32))
    assert_allclose(np.log(last / x), steps * np.log1p(-fraction), rtol=1e-5 if steps == 3 else 0.1)


def _problems():
    rng = np.random.default_rng(4)
    inside, sparse = rng.dirichlet(np.full(6, 3.0)), np.array([0.7, 0.5, 0.1, -0.6, -1.0, -3.0])
    ids, matrix = np.array([0, 1, 0, 1, 0, 1]), np.array([[1.0] * 6, np.arange(6)])
    plan, basis = inside.reshape(2, 3), np.linalg.qr(rng.normal(size=(3, 3)))[0]
    shares = inside / np.bincount(ids, inside)[ids]
    return {  # the regularizer, the domain, the target, and the nearest point to it
        "interior": (ENTROPY, omd.simplex(), inside - 5, inside),
        "face": (ENTROPY, omd.simplex(), sparse, [0.6, 0.4, 0, 0, 0, 0]),
        "capped": (EUCLIDEAN, omd.simplex(cap=0.5), sparse, [0.5, 0.45, 0.05, 0, 0, 0]),
        "segments": (ENTROPY, omd.simplex(segments=ids), shares + 3 * ids - 1, shares),
        "affine": (ENTROPY, omd.affine(matrix, matrix @ inside), inside - matrix.sum(0), inside),
        "transport": (
            ENTROPY,
            omd.transport(plan.sum(1), plan.sum(0)),
            plan - [[1], [3]] + [0, 2, 4],
            plan,
        ),
        "ball": (omd.hypentropy(0.3), omd.l1_ball(2.2), sparse, [0, 0, 0, 0, -0.1, -2.1]),
        "matrix": (
            ENTROPY,
            omd.spectrahedron(),
            basis * [0.9, 0.5, -2] @ basis.T,
            basis * [0.7, 0.3, 0] @ basis.T,
        ),
    }


@pytest.mark.parametrize("name", tiers(_problems(), quick={"face"}))
def test_it_finds_the_constrained_optimum_from_gradients_of_one_sign(name):
    regularizer, domain, target, nearest = _problems()[name]
    optimizer = omd.mirror_adam(optax.cosine_decay_schedule(0.1, 1500), regularizer, domain)

    @jax.jit
    def solve(zero):
        def step(state, _):
            return optimizer.step(state.point - f32(target), state)[1], None

        return jax.lax.scan(
            step, optimizer.init(regularizer.inverse_map(zero, domain)), length=1500
        )[0]

    assert_allclose(solve(0 * f32(target)).point, nearest, atol=2e-3)


@slow
def test_the_state_survives_bad_gradients_and_maps_like_the_parameters():
    optimizer, x = omd.mirror_adam(0.5, ENTROPY, omd.simplex()), f32(np.full((3, 3), 1 / 3))
    grads = f32([[np.nan, 0, 0], [np.inf, 1, 0], [1e30, 0, 0]])
    point, state = optimizer.step(grads, optimizer.init(x))
    chex.assert_tree_all_finite(state)
    assert np.isnan(point[0]).all()
    assert_allclose(
        point[1:], reference.softmax(np.array([[-np.inf, -0.5, 0.5], [-1, 0, 0]])), 1e-5
    )
    marked = optax.tree_map_params(optimizer, lambda _: "like", state)
    assert marked.extra["mean"] == marked.extra["mean_square"] == "like"


@pytest.mark.parametrize(
    "make", tiers([omd.mirror_descent, omd.ftrl, omd.mirror_adam], {"ftrl"}, lambda f: f.__name__)
)
def test_l1_takes_a_prefix_tree_and_a_mask_of_entries(make):
    params, mask = drawn(2), np.array([True, False, True, True])
    optimizer = make(0.5, EUCLIDEAN, l1={"dense": 0.4, "b": 1.0}, mask={"dense": True, "b": mask})
    last, _ = reference.run(
        optimizer, params, jax.tree.map(lambda x: np.zeros((2, *x.shape), x.dtype), params)
    )
    amounts = {"dense": {"w": 0.4}, "b": 1.0 * mask}
    expected = jax.tree.map(lambda x, c: np.sign(x) * np.maximum(abs(x) - c, 0), params, amounts)
    chex.assert_trees_all_close(last, expected, atol=1e-6)


REFUSED = {
    "b2 must be": {"b2": 1.0},
    "weight_decay must be finite": {"weight_decay": {"dense": -1.0, "b": 0.0}},
    "booleans as mask": {"weight_decay": {"dense": True, "b": False}},
    "give a strength": {"mask": True},
    "l1 must have the structure": {"l1": {"other": 1.0}},
    r"l1 has the shape \(5,\)": {"l1": np.ones(5)},
}


@pytest.mark.parametrize("message", REFUSED)
def test_error(message):
    with pytest.raises((ValueError, TypeError), match=message):
        omd.mirror_adam(0.1, EUCLIDEAN, **REFUSED[message]).init(
            jax.tree.map(jnp.asarray, drawn(0))
        )
