"""Potentials as users write them: their routes, their supports and their faults."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import entr, xlogy
from numpy.testing import assert_allclose

import omdjax as omd
from tests.core import reference
from tests.core.reference import f32, run, softmax

X = f32([0.2, 0.3, 0.5])
UPPER = f32([1.0, 2.0, 4.0])

ROUTES = {
    "x log x": (lambda x: jnp.sum(x * jnp.log(x) - x), 1),
    "xlogy": (lambda x: xlogy(x, x).sum(), 1),
    "entr": (lambda x: -entr(x).sum(), 1),
    "dot": (lambda x: x @ jnp.log2(x), 1),
    "filled at zero": (lambda x: jnp.sum(jnp.where(x > 0, x * jnp.log(x), 0.0)), 1),
    "square": (lambda x: x @ x / 2 + 3 * x.sum(), 1),
    "reciprocal": (lambda x: jnp.sum(1 / x), 1),
    "root": (lambda x: -4 * jnp.sqrt(x).sum(), 1),
    "signed power": (lambda x: jnp.sum(jnp.abs(x) ** 1.3), 1),
    "hypentropy": (lambda x: jnp.sum(x * jnp.arcsinh(x / 0.3) - jnp.sqrt(x**2 + 0.09)), 1),
    "jitted": (jax.jit(lambda x: -jnp.log(x).sum()), 1),
    "near miss": (lambda x: jnp.sum(x * jnp.log(x) + 1e-4 * x**2), 2),
    "shifted": (lambda x: jnp.sum((x + 1e-8) * jnp.log(x + 1e-8)), 2),
    "power on one side": (lambda x: jnp.sum(x * x / 2 + jnp.abs(x)), 2),
    "narrow change": (lambda x: jnp.sum(x * x + jnp.clip(x - 0.3001, 0, 1e-4) ** 2), 2),
    "weighted": (lambda x: jnp.sum(UPPER * x * jnp.log(x)), 2),
    "one sum": (lambda x: -jnp.log(1 - x @ x), 2),
    "neighbours": (lambda x: x @ x + jnp.sum(jnp.diff(x) ** 2), 3),
    "reversed": (lambda x: x @ x + x @ x[::-1] / 2, 3),
    "centred": (lambda x: x @ x + jnp.var(x), 3),
}


@pytest.mark.parametrize("name", ROUTES)
def test_route(name):
    potential, route = ROUTES[name]
    assert omd.Regularizer(potential).route(X) == route


def test_the_length_of_the_point_counts():
    mean = omd.Regularizer(lambda x: jnp.mean(x * jnp.log(x)))
    for n in (2, 5):
        grad = np.arange(n) / 4
        point = omd.mirror_step(np.full(n, 1 / n), grad, 1.0, mean, omd.simplex())
        assert_allclose(point, softmax(-n * grad), rtol=1e-5)


# The potential of x and h, its gradient at h = 2, the support, and a start.
SEPARABLE = {
    "bounded": (
        lambda x, h: x * jnp.log(x) + (h - x) * jnp.log(h - x),
        lambda x: np.log(x / (2 - x)),
        (0, 2),
        X,
    ),
    "own bounds": (
        lambda x, h: -jnp.log(h * UPPER - x) - jnp.log(x + 1),
        lambda x: 1 / (2 * UPPER - x) - 1 / (x + 1),
        (-1, 2.0 * UPPER),
        X,
    ),
    "far and narrow": (
        lambda x, h: -jnp.log(1 - (h * x - 201) ** 2),
        lambda x: 4 * (2 * x - 201) / (1 - (2 * x - 201) ** 2),
        (100, 101),
        X + 100,
    ),
    "piecewise": (
        lambda x, h: jnp.where(x < 0.25, x**2, h * x**2 - (h - 1) * (x / 2 - 1 / 16)),
        lambda x: np.where(x < 0.25, 2 * x, 4 * x - 0.5),
        (-1e9, 1e9),
        X,
    ),
    "kink": (lambda x, h: x * x / 2 + h * jnp.abs(x), lambda x: x + 2 * np.sign(x), (-1e9, 1e9), X),
    "negative side": (lambda x, h: h / x**2, lambda x: -4 / x**3, (-1e9, 0), -X / 2),
    "exponential": (lambda x, h: jnp.cosh(h * x), lambda x: 2 * np.sinh(2 * x), (-50, 50), X),
}


@pytest.mark.first_is_quick
@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("name", SEPARABLE)
def test_a_separable_potential_needs_nothing_else(name, traced):
    term, gradient, support, x = SEPARABLE[name]
    grads = f32([[0.5, -0.2, 3], [40, -30, 0], [-1e-3, 0, 2.5]])

    def step(h):
        regularizer = omd.Regularizer(lambda x: jnp.sum(term(x, h)))
        return omd.mirror_step(jnp.stack([x] * 3), grads, 1.0, regularizer)

    expected = reference.on_box(gradient, gradient(x.astype(float)) - grads, *support)
    assert_allclose((jax.jit(step) if traced else step)(2.0), expected, rtol=2e-5, atol=3e-7)


def test_a_bounded_mirror_map_has_no_answer_beyond_its_range():
    regularizer = omd.Regularizer(lambda x: jnp.sum(jnp.sqrt(1 + x * x)))
    point = regularizer.inverse_map(f32([[0.6, -0.8], [0.6, 1.5]]))
    assert_allclose(point, [[0.75, -4 / 3], [np.nan, np.nan]], rtol=1e-5)


def test_a_captured_value_may_change_between_calls():
    scale = [1.0]
    regularizer = omd.Regularizer(lambda x: scale[0] * jnp.sum(x * x) / 2)
    optimizer = omd.mirror_descent(1.0, regularizer)
    x, state = optimizer.step(X, optimizer.init(X), X)
    x, state = optimizer.step(-X, state, x)
    scale[0] = 4.0
    assert_allclose(omd.mirror_step(X, X, 1.0, regularizer), 0.75 * X, rtol=1e-6)
    assert_allclose(optimizer.step(X, state, x)[0], 0.75 * X, rtol=1e-6)


def test_calls_without_jit_compile_once(caplog):
    def call():
        regularizer = omd.Regularizer(lambda x: jnp.sum(UPPER * xlogy(x, x)))
        optimizer = omd.mirror_descent(0.1, regularizer, omd.simplex())
        return optimizer.update(X, optimizer.init(X), X)

    call()
    with jax.log_compiles():
        call()
    assert not [record for record in caplog.records if "Compiling" in record.getMessage()]


def test_values_on_the_edge_are_limits():
    entropy = omd.Regularizer(lambda x: jnp.sum(x * jnp.log(x)))
    assert_allclose(entropy.divergence([0.0, 1.0], [0.25, 0.75]), np.log(4 / 3), rtol=1e-6)
    assert entropy.divergence([0.5, 0.5], [0.0, 1.0]) == np.inf
    assert entropy.mirror_map([0.0, 1.0]).tolist() == [-np.inf, 1]
    assert (entropy + 0.1 * omd.log_barrier()).value([0.0, 1.0]) == np.inf


def test_axis_chooses_the_point():
    x = f32(np.random.default_rng(0).uniform(0.1, 1, (2, 3, 4)))
    for axis in (0, (0, 2), None):
        total = x.sum(axis, keepdims=True)
        assert_allclose(omd.negative_entropy().project(x, omd.simplex(axis=axis)), x / total, 1e-6)
        assert_allclose(omd.euclidean().value(x, axis=axis), (x * x / 2).sum(axis), rtol=1e-6)
    last, _ = run(omd.mirror_descent(1.0, omd.negative_entropy(), omd.simplex(axis=0)), x, x[None])
    assert_allclose(last, softmax((np.log(x) - x).T).T, rtol=1e-5)


@pytest.mark.parametrize(
    ("potential", "message"),
    [
        (lambda x: -jnp.sum(x * jnp.log(x)), "concave"),
        (lambda x: jnp.sum(UPPER * jnp.log(x)), "concave"),
        (lambda x: jnp.sum(x), "concave or linear"),
        (lambda x: jnp.log(1 - x @ x), "concave"),
        (lambda x: -x @ x - jnp.sum(jnp.diff(x) ** 2), "concave"),
        (lambda x: x * jnp.log(x), "scalar"),
        (lambda x: jnp.sum(x * jnp.log(jnp.clip(x, 1e-12))), "remove the guard"),
        (lambda x: jnp.sum(xlogy(*[jnp.maximum(x, 1e-6)] * 2)), "remove the guard"),
    ],
)
def test_a_bad_potential_is_refused(potential, message):
    with pytest.raises(ValueError, match=message):
        jax.jit(omd.mirror_descent(0.1, omd.Regularizer(potential), omd.simplex()).init)(X)


@pytest.mark.slow
def test_a_traced_potential_that_is_concave_fails():
    def step(sign):
        regularizer = omd.Regularizer(lambda x: sign * jnp.sum(x * jnp.log(x)))
        return omd.mirror_step(X, X, 1.0, regularizer, omd.simplex())

    good, bad = jax.vmap(step)(f32([1, -1]))
    assert_allclose(good, softmax(np.log(X) - X), rtol=1e-5)
    assert np.isnan(bad).all()
