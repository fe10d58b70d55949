"""Seeded properties on unusual potentials: every result is optimal, or a reported failure."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose

import omdjax as omd
from tests.core import reference
from tests.core.reference import f32

# A term, its gradient by hand, and its support.
UNUSUAL = {
    "log-gamma": (lambda x: gammaln(x), scipy.special.digamma, (0, 1e30)),
    "circle": (lambda x: -jnp.sqrt(1 - x * x), lambda x: x / np.sqrt(1 - x * x), (-1, 1)),
    "log-cosine": (lambda x: -jnp.log(jnp.cos(x)), np.tan, (-np.pi / 2, np.pi / 2)),
    "softplus": (
        lambda x: jax.nn.softplus(3 * x) + x**4,
        lambda x: 3 * scipy.special.expit(3 * x) + 4 * x**3,
        (-1e30, 1e30),
    ),
    "two powers": (lambda x: x**1.5 + 0.01 / x, lambda x: 1.5 * x**0.5 - 0.01 / x**2, (0, 1e30)),
}
SCALES = 10.0 ** np.array([-30, -6, -1, 0, 1, 3, 6, 30])[:, None]


@pytest.mark.first_is_quick
@pytest.mark.parametrize("name", UNUSUAL)
def test_gradients_of_every_size_on_the_simplex(name):
    term, gradient, support = UNUSUAL[name]
    rng = np.random.default_rng(0)
    x, grads = f32(rng.dirichlet(np.ones(6), len(SCALES))), f32(rng.normal(size=(8, 6)) * SCALES)
    grads[:, 1] = grads[:, 0]  # A tie.
    regularizer = omd.Regularizer(lambda x: jnp.sum(term(x)))
    points = omd.mirror_step(x, grads, 1.0, regularizer, omd.simplex())
    for point, start, grad in zip(points, x.astype(float), grads.astype(float), strict=True):
        theta = gradient(start) - (grad - grad.min())
        expected = reference.on_simplex(gradient, theta, 0.0, min(support[1], 1.0))
        assert_allclose(point, expected, rtol=2e-4, atol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", UNUSUAL)
def test_gradients_of_every_size_with_no_domain(name):
    term, gradient, support = UNUSUAL[name]
    x, grads = np.full((16, 1), 0.3, np.float32), f32(np.concatenate([SCALES, -SCALES]))
    optimizer = omd.mirror_descent(1.0, omd.Regularizer(lambda x: jnp.sum(term(x))))
    points, state = optimizer.step(grads, optimizer.init(x))
    expected = reference.on_box(gradient, gradient(x.astype(float)) - grads, *support)
    failed = np.asarray(state.failure != 0)
    assert np.isnan(points[failed]).all()
    assert (abs(expected[failed]) > 1e18).all()  # Only where float32 overflows.
    assert_allclose(points[~failed], expected[~failed], rtol=1e-4, atol=1e-12)


@pytest.mark.first_is_quick
@pytest.mark.parametrize(
    "regularizer", [omd.negative_entropy(), omd.soft_exploration(0.1), omd.p_norm(3)]
)
def test_one_coordinate_on_a_simplex(regularizer):
    points = omd.mirror_step([[0.3], [2.0]], [[1e30], [-1.0]], 1.0, regularizer, omd.simplex(0.5))
    assert_allclose(points, 0.5, rtol=1e-6)


def test_ordinary_input():
    expected = reference.softmax([-1.0, 0.0])
    for x, grad in (([1, 1], (1, 0)), (np.ones(2), np.array([True, False]))):
        assert_allclose(
            omd.mirror_step(x, grad, 1, omd.negative_entropy(), omd.simplex()), expected, 1e-6
        )
    tree = omd.mirror_step({"a": 2.0, "b": np.ones(0)}, {"a": 1, "b": []}, 0.5, omd.euclidean())
    assert (tree["a"], tree["b"].shape) == (1.5, (0,))


def test_float32_stays_float32_under_x64(x64):
    weights = np.array([1.0, 2.0])
    with jax.numpy_dtype_promotion("standard"):
        regularizer = omd.Regularizer(lambda x: jnp.sum(weights * x * x) / 2)
        optimizer, x = omd.ftrl(0.5, regularizer, omd.l2_ball(9.0)), f32([1, 1])
        updates, state = optimizer.update(np.ones(2), optimizer.init(x), x)
    assert {leaf.dtype for leaf in (updates, state.dual, state.rate)} == {np.dtype(np.float32)}
    assert_allclose(updates, [-0.5, -0.25], rtol=1e-6)
