"""The state follows every edit of the parameters and every change of the potential."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import omdjax as omd
from tests.core import reference
from tests.core.reference import f32, softmax

X, SIGNED = f32([0.2, 0.3, 0.5]), f32([1.0, -2.0, 0.5])
GRADS = f32([[1.0, -0.5, 0.2], [0.3, 0.8, -1.0], [-0.4, 0.1, 0.6], [0.9, 0.0, 0.2]])
DENSITY = f32([[0.6, 0.2], [0.2, 0.4]])
ENTROPY, SIMPLEX = omd.negative_entropy(), omd.simplex()
slow = pytest.mark.slow


def train(make, x, settings, grads, edit=lambda x: x):
    """The last parameters, where step t is that of the optimizer `make(settings[t])`."""

    def step(carry, given):
        updates, state = make(given[0]).update(given[1], carry[1], carry[0])
        return (edit(optax.apply_updates(carry[0], updates)), state), None

    first = x, make(float(settings[0])).init(x)
    return jax.jit(lambda *given: jax.lax.scan(step, first, given)[0][0])(f32(settings), grads)


@pytest.mark.parametrize(
    ("make", "x"),
    [
        (lambda h: omd.hypentropy_update(0.1, h), SIGNED),
        pytest.param(
            lambda h: omd.hypentropy_update(0.1, h), SIGNED.astype(jnp.bfloat16), marks=slow
        ),
        pytest.param(lambda h: omd.hypentropy_update(0.1, h, optimistic=True), SIGNED, marks=slow),
        pytest.param(lambda h: omd.ftrl(0.1, omd.hypentropy(h)), SIGNED, marks=slow),
        pytest.param(lambda h: omd.mirror_descent(0.1, omd.tsallis(h / 2), SIMPLEX), X, marks=slow),
        pytest.param(lambda h: omd.mirror_descent(0.1, omd.p_norm(1 + h)), SIGNED, marks=slow),
        pytest.param(lambda h: omd.mirror_descent(0.1, h * omd.von_neumann()), DENSITY, marks=slow),
    ],
)
def test_a_slow_schedule_moves_nothing_at_zero_gradient(make, x):
    steps = 200_000  # Each changes the setting by 3e-6 of itself.
    last = train(make, x, np.geomspace(1, 0.5, steps), np.zeros((steps, *x.shape), x.dtype))
    assert_allclose(f32(last), f32(x), rtol=0.01)


@pytest.mark.parametrize("is_traced", [True, pytest.param(False, marks=slow)])
def test_a_change_far_from_the_origin_is_seen_even_without_params(is_traced):
    def make(knee):
        huber = omd.Regularizer(lambda x: jnp.sum(x**2 / 2 + optax.huber_loss(x, delta=knee)))
        return omd.mirror_descent(1.0, huber)

    def step(knee, state):
        return make(knee).step(f32([1, 1, 1]), state)

    step = jax.jit(step) if is_traced else step
    _, state = step(50.0, make(50.0).init(f32([201, -79, 1.5])))
    assert_allclose(step(100.0, state)[0], [199, -80.5, 0.5], rtol=1e-5)


def test_ftrl_applies_the_latest_potential_to_its_first_point():
    last = train(lambda h: omd.ftrl(0.5, omd.hypentropy(h)), SIGNED, [1, 1.001, 0.3, 0.1], GRADS)
    assert_allclose(last, 0.1 * np.sinh(np.arcsinh(SIGNED / 0.1) - 0.5 * GRADS.sum(0)), rtol=1e-5)


@slow
def test_ftrl_on_a_simplex_keeps_its_sum_and_an_unavailable_weight():
    grads = np.vstack([f32([0, 0, np.inf]), GRADS])
    last = train(lambda h: omd.ftrl(1.0, h * ENTROPY, SIMPLEX), X, [1, 2, 2, 3, 4], grads)
    assert_allclose(last, softmax(np.log(X) - grads.sum(0) / 4), rtol=1e-5)


@slow
def test_optimism_counts_no_hint_twice_under_a_schedule():
    betas = 1 + 1e-6 * np.arange(4)
    last = train(lambda h: omd.hypentropy_update(0.5, h, optimistic=True), SIGNED, betas, GRADS)
    theta = np.arcsinh(SIGNED) - 0.5 * (GRADS.sum(0) + GRADS[-1])
    assert_allclose(last, np.sinh(theta), rtol=1e-4)


@pytest.mark.parametrize(
    ("optimizer", "x", "factor"),
    [
        (omd.mirror_descent(0.1, omd.euclidean()), SIGNED, 1 - 2**-20),
        (omd.ftrl(0.1, omd.hypentropy(1.0)), SIGNED, 1 - 2**-20),
        pytest.param(omd.mirror_descent(0.1, omd.p_norm(1.5)), SIGNED, 1 - 2**-20, marks=slow),
        pytest.param(omd.mirror_descent(0.1, omd.log_det()), DENSITY, 1 - 2**-19, marks=slow),
        pytest.param(
            omd.mirror_descent(0.1, ENTROPY), X.astype(jnp.bfloat16), 1 - 2**-6, marks=slow
        ),
    ],
)
def test_weight_decay_below_the_tolerance_is_honoured(optimizer, x, factor):
    steps = round(0.5 / (1 - factor)) // (10 if factor > 0.999 else 1)
    zeros = np.zeros((steps, *x.shape), x.dtype)
    last = train(lambda _: optimizer, x, np.zeros(steps), zeros, lambda x: x * factor)
    assert_allclose(np.log(f32(last) / f32(x)), steps * np.log(factor), rtol=0.1)


@pytest.mark.parametrize("method", [omd.mirror_descent, pytest.param(omd.ftrl, marks=slow)])
def test_normalising_keeps_a_weight_that_has_sunk_to_the_least_float(method):
    rng, optimizer = np.random.default_rng(0), method(1.0, ENTROPY, SIMPLEX)
    grads = f32(rng.normal(size=(400, 20, 7)) / 10)
    grads[:200, :, 0] += 2
    grads[200:, :, 0] -= 2
    x = np.full((20, 7), 1 / 7, np.float32)
    last = train(lambda _: optimizer, x, np.zeros(400), grads, lambda p: p / p.sum(-1)[:, None])
    assert_allclose(last, softmax(-grads.sum(0, float)), rtol=3e-3)


def test_a_weight_that_is_set_to_zero_stays_there():
    grads = f32([[0, 0, 50]] * 9 + [[0, 0, -450]] * 2)
    last = train(
        lambda _: omd.hedge(1.0), X, np.zeros(11), grads, lambda p: jnp.where(p > 2e-38, p, 0)
    )
    assert_allclose(last, [0.4, 0.6, 0], rtol=1e-5)


@slow
def test_a_hidden_eigenvalue_survives_normalising_and_a_change_of_route():
    turn = f32([[0.8, 0.6], [-0.6, 0.8]])
    loss = turn @ np.diag(f32([0, 5])) @ turn.T
    optimizer = omd.mirror_descent(1.0, 1.0 * omd.von_neumann(), omd.spectrahedron())
    low, state = reference.run(optimizer, f32(np.eye(2) / 2), np.stack([loss] * 10))

    def back(factor):
        traced = omd.mirror_descent(1.0, factor * omd.von_neumann(), omd.spectrahedron())
        return traced.step(-10 * loss, state, low * (1 + 3e-7))[0]

    assert_allclose(jax.jit(back)(1.0), np.eye(2) / 2, atol=1e-4)


def test_a_rate_given_to_a_step_replaces_the_optimizers():
    chain = optax.chain(optax.identity(), omd.hedge(0.1))
    updates, _ = chain.update(GRADS[0], chain.init(X), X, learning_rate=2.0)
    assert_allclose(X + updates, softmax(np.log(X) - 2 * GRADS[0]), rtol=1e-5)
    adaptive = omd.hedge(omd.rates.scale_free())
    with pytest.raises(ValueError, match="adaptive rate"):
        adaptive.step(X, jax.eval_shape(adaptive.init, X), learning_rate=2.0)


def test_a_tiny_first_gradient_does_not_overflow_an_adaptive_rate():
    optimizer = omd.ftrl(omd.rates.adagrad(1e6), omd.euclidean(), omd.box(-1, 1))
    last, state = reference.run(optimizer, 0 * X, f32([[1e-40, 2e-38, 0], [1, 1, -1]]))
    omd.check(state)
    assert_allclose(last, [-1, -1, 1])
