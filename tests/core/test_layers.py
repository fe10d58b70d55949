"""The layers against float64 bisection, and against the Jacobians that their papers derive."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import entr, rel_entr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logsumexp, xlogy

import omdjax as omd
from omdjax import layers
from tests.core import reference
from tests.core.reference import f32
from tests.tiers import slow, tiers


def thresholded(weigh, scores, total):
    """`weigh(scores - threshold)`, with the threshold at which each row has the total."""
    scores = np.asarray(scores, float)
    scores = scores - scores.max(-1, keepdims=True)
    low, high = np.full((2, len(scores), 1), [[[-1e7]], [[100.0]]])
    for _ in range(80):
        middle = (low + high) / 2
        with np.errstate(over="ignore"):
            over = weigh(scores - middle).sum(-1, keepdims=True) > total
        low, high = np.where(over, middle, low), np.where(over, high, middle)
    return weigh(scores - low)


def entmax(scores, alpha):
    if alpha == 1:
        return reference.softmax(np.asarray(scores, float))
    return thresholded(lambda z: np.maximum(1 + (alpha - 1) * z, 0) ** (1 / (alpha - 1)), scores, 1)


def pulled_back(slopes, cotangent):
    """The Jacobian of all these layers is `diag(s) - s s' / sum(s)`."""
    mean = (slopes * cotangent).sum(-1, keepdims=True) / slopes.sum(-1, keepdims=True)
    return slopes * (cotangent - mean)


def scores_of(width):
    """Plain, tied, all equal, and far apart with a large offset."""
    normal = np.random.default_rng(0).normal(size=width)
    return f32(
        [normal, np.round(2 * normal) * 0.375, 0 * normal, 1e4 + np.round(8 * normal) * 0.375]
    )


LAYERS = {
    "sparsemax": (layers.sparsemax, lambda s: entmax(s, 2), lambda p: 1.0 * (p > 0)),
    "entmax": (layers.entmax, lambda s: entmax(s, 1.5), np.sqrt),
    "top_k": (
        lambda s: layers.soft_top_k(s, 3),
        lambda s: thresholded(expit, s, 3),
        lambda p: p * (1 - p),
    ),
}


@pytest.mark.parametrize(
    "case", tiers([f"{n}-{w}" for n in LAYERS for w in (9, 50_000)], {"top_k-9"})
)
def test_values_and_gradients(case):
    name, width = case.split("-")
    (layer, exact, slopes), scores = LAYERS[name], scores_of(int(width))
    cotangent = f32(np.random.default_rng(1).normal(size=scores.shape))

    @jax.jit
    def both(scores):
        weights, pull = jax.vjp(layer, scores)
        return weights, *pull(cotangent.astype(scores.dtype))

    for dtype, tolerance in ((jnp.float32, 2e-5), (jnp.bfloat16, 8e-3))[: 1 + (width == "9")]:
        rounded = jnp.asarray(scores, dtype)
        expected, (weights, gradient) = exact(rounded), both(rounded)
        assert weights.dtype == gradient.dtype == dtype
        assert_allclose(f32(weights), expected, rtol=tolerance, atol=1e-7)
        pulled = pulled_back(slopes(expected), np.asarray(cotangent.astype(dtype), float))
        assert_allclose(f32(gradient), pulled, rtol=tolerance, atol=tolerance * abs(pulled).max())


@slow
def test_a_learned_alpha_differs_by_row_and_has_its_derivative_at_1():
    alphas = f32([1.0, 1.0001, 1.003, 1.05, 1.3, 1.5, 2.0, 3.0])
    rng = np.random.default_rng(2)
    scores, cotangent = f32(rng.normal(size=(2, len(alphas), 30)))
    mask = np.arange(30) % 7 != 0

    def loss(alphas):
        weights = layers.entmax(np.where(mask, scores, np.nan).T, alphas, 0, mask[:, None]).T
        return jnp.sum(weights * cotangent), weights

    slopes, weights = jax.jit(jax.grad(loss, has_aux=True))(alphas)
    assert_array_equal(weights[:, ~mask], 0)
    for row, alpha in enumerate(alphas.astype(float)):
        here, ahead, further = (
            entmax(scores[None, row, mask], alpha + h)[0] for h in (0, 1e-5, 2e-5)
        )
        assert_allclose(weights[row, mask], here, rtol=2e-5, atol=2e-7)
        slope = (4 * ahead - further - 3 * here) @ cotangent[row, mask] / 2e-5
        assert_allclose(slopes[row], slope, rtol=2e-3, atol=2e-4)


@slow
@pytest.mark.parametrize("alpha", [1, 1.001, 1.02, 4])
def test_a_fixed_alpha(alpha):
    scores = scores_of(9)
    assert_allclose(layers.entmax(scores, alpha), entmax(scores, alpha), rtol=2e-5, atol=2e-7)


def test_top_k_takes_far_scores_and_a_k_of_every_size():
    scores = f32([[1e6, 0.5, 0.0, -1e6], [0, 0, 0, 0], [3, 2, 1, 0], [3, 2, 1, -np.inf]])
    weights = layers.soft_top_k(scores, [2, 0.5, 4, 3])
    expected = [[1, expit(0.25), expit(-0.25), 0], [0.125] * 4, [1] * 4, [1, 1, 1, 0]]
    assert_allclose(weights, expected, rtol=1e-5)


def _bits(x):
    return x * jnp.log(x) + (1 - x) * jnp.log1p(-x)


def _logit(x):
    return np.log(x / (1 - x))


BOUNDED = {  # the terms, their gradient, the support's upper edge, and the route
    "entr": (lambda x: -entr(x) - entr(1 - x), _logit, 1, 1),
    "stacked": (lambda x: -entr(jnp.stack([x, 1 - x], -1)).sum(-1), _logit, 1, 1),
    "relative": (lambda x: rel_entr(x, 0.25) + rel_entr(1 - x, 0.75), _logit, 1, 1),
    "halved": (lambda x: _bits(2 * x), lambda x: 2 * _logit(2 * x), 0.5, 1),
    "signed": (lambda x: _bits((1 + x) / 2), np.arctanh, 1, 1),
    "barrier": (lambda x: -jnp.log(x * (1 - x)), lambda x: 1 / (1 - x) - 1 / x, 1, 1),
    "hellinger": (lambda x: -jnp.sqrt(1 - x * x), lambda x: x / np.sqrt(1 - x * x), 1, 1),
    "lopsided": (lambda x: x * jnp.log(x) - jnp.log1p(-x), lambda x: np.log(x) + 1 / (1 - x), 1, 2),
}


@pytest.mark.parametrize("name", tiers(BOUNDED, quick={"barrier"}))
def test_a_bounded_support_in_any_spelling(name):
    terms, gradient, upper, route = BOUNDED[name]
    regularizer = omd.Regularizer(lambda x: jnp.sum(terms(x)))
    scores = f32(np.random.default_rng(3).normal(size=(3, 16)) * [[1], [5], [50]])
    assert regularizer.route(scores) == route
    weights = regularizer.inverse_map(scores, omd.simplex(2.7))
    expected = [reference.on_simplex(gradient, row.astype(float), 0, upper, 2.7) for row in scores]
    assert_allclose(weights, expected, rtol=3e-5, atol=2e-6)


@slow
def test_doubly_stochastic_in_bfloat16_and_at_ties():
    scores = jnp.asarray([[[0, 3], [1, 0]], [[7, 7], [7, 7]], [[0, 1e4], [1e4, 0]]], jnp.bfloat16)
    corners, slopes = jax.vmap(jax.value_and_grad(lambda s: layers.doubly_stochastic(s)[0, 0]))(
        scores
    )
    expected = expit(np.array([-2.0, 0.0, -1e4]))  # of half the diagonal's lead
    assert_allclose(f32(corners), expected, rtol=8e-3)
    pattern = (expected * (1 - expected) / 2)[:, None, None] * np.array([[1, -1], [-1, 1]])
    assert_allclose(f32(slopes), pattern, rtol=8e-3, atol=1e-30)


def _cross_entropy(scores, target):
    return logsumexp(scores, -1) - (scores * target - xlogy(target, target)).sum(-1)


def _sparse_loss(scores, target):
    squares = np.square(scores - target) - np.square(scores - entmax(scores, 2))
    return squares.sum(-1) / 2


@pytest.mark.parametrize("name", tiers(["entropy", "euclidean"], quick={"entropy"}))
def test_a_fenchel_young_loss_and_its_gradient(name):
    regularizer, exact, alpha = {
        "entropy": (omd.negative_entropy(), _cross_entropy, 1),
        "euclidean": (omd.euclidean(), _sparse_loss, 2),
    }[name]
    scores, target = (
        scores_of(9),
        f32([np.eye(9)[2], np.full(9, 1 / 9), np.eye(9)[0], np.eye(9)[6]]),
    )
    mask = np.arange(10) < 9

    def loss(scores, target):
        padded = (jnp.append(array, jnp.nan) for array in (scores, target))
        return layers.fenchel_young_loss(*padded, regularizer, omd.simplex(where=mask))

    losses, slopes = jax.jit(jax.vmap(jax.value_and_grad(loss)))(scores, target)
    centred = scores.astype(float) - scores.max(-1, keepdims=True)
    assert_allclose(losses, exact(centred, target.astype(float)), rtol=1e-5, atol=1e-6)
    assert_allclose(slopes, entmax(scores, alpha) - target, atol=2e-6)


@slow
def test_explain_finds_the_cause_inside_a_compiled_model():
    @jax.jit
    def model(scores, mask, square):
        def block(scores, _):
            return jax.vmap(lambda s, m: layers.soft_top_k(s, jnp.sqrt(square), where=m))(
                scores, mask
            ), None

        return jax.lax.scan(block, scores, length=2)[0]

    scores, mask = f32(np.ones((2, 3))), np.ones((2, 3), bool)
    assert layers.explain(model, scores, mask, 4.0) == "No solve failed, of 2."
    few = np.array([[True, True, True], [True, False, False]])
    assert "1 of 2 failed at point (1,) (1 in all): there is no" in layers.explain(
        model, scores, few, 4.0
    )
    assert "traced setting" in layers.explain(model, scores, mask, -1.0)


REFUSED = {
    "alpha must be at least 1": lambda s: layers.entmax(s, 0.5),
    r"alpha has the shape \(3,\)": lambda s: layers.entmax(s, [1.5] * 3),
    "k=4 exceeds the 3 entries": lambda s: layers.soft_top_k(s, 4),
    "k must be positive": lambda s: layers.soft_top_k(s, 0),
    "where has the shape": lambda s: layers.sparsemax(s, where=[True, False]),
    "must be square": layers.doubly_stochastic,
    "guess has the shape": lambda s: omd.euclidean().inverse_map(s, guess=s[0]),
}


@pytest.mark.parametrize("message", REFUSED)
def test_error(message):
    with pytest.raises(ValueError, match=message):
        REFUSED[message](np.zeros((2, 3)))
