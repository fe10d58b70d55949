"""Mirror steps in float64 NumPy, from gradients derived by hand and plain bisection."""

import jax
import numpy as np
import optax
import scipy.optimize


def bisect(is_too_high, low, high, steps=64):
    """Bisects on a scale that is logarithmic far from zero and close to it."""
    low, high = (np.arcsinh(np.asarray(end, float) * 1e100) for end in (low, high))
    for _ in range(steps):
        middle = (low + high) / 2
        with np.errstate(all="ignore"):
            above = is_too_high(np.sinh(middle) / 1e100)
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    return np.sinh((low + high) / 2) / 1e100


def on_box(gradient, theta, lower, upper):
    return bisect(lambda x: gradient(x) > theta, lower + 0 * theta, upper + 0 * theta)


def on_simplex(gradient, theta, lower=0.0, upper=1.0, total=1.0, rates=1.0):
    def point(shift):
        return on_box(gradient, theta + rates * shift, lower, upper)

    return point(bisect(lambda shift: point(shift).sum() > total, -1e40, 1e40))


def on_equations(gradient, theta, matrix, target, upper):
    """Between 0 and `upper`. It fits the multipliers from those of an even point."""

    def point(multipliers):
        return on_box(gradient, theta + multipliers @ matrix, 0.0, upper)

    even = np.linalg.lstsq(matrix, target)[0].clip(1e-2, None)
    start = np.linalg.lstsq(matrix.T, gradient(even) - theta)[0]
    fit = scipy.optimize.least_squares(
        lambda y: matrix @ point(y) - target, start, xtol=1e-15, ftol=1e-15, gtol=1e-15
    )
    assert abs(fit.fun).max() < 1e-12
    return point(fit.x)


def on_ball(gradient, theta, lower, upper, radius, p):
    def point(multiplier):
        def stiffened(x):
            return gradient(x) + multiplier * np.sign(x) * abs(x) ** (p - 1)

        return on_box(stiffened, theta, lower, upper)

    return point(bisect(lambda m: np.linalg.norm(point(m), p) <= radius, 0.0, 1e40))


def of_eigenvalues(function, matrix):
    values, vectors = np.linalg.eigh(np.asarray(matrix, np.result_type(matrix, float)))
    return (vectors * function(values)) @ vectors.conj().T


def of_singular_values(function, matrix):
    wide = np.asarray(matrix, np.result_type(matrix, float))
    left, values, right = np.linalg.svd(wide, full_matrices=False)
    return (left * function(values)) @ right


def softmax(theta):
    weights = np.exp(theta - np.max(theta, axis=-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def differences(function, at, h=1e-4):
    """The first and second derivative of a float64 function, to fourth order in `h`."""
    a, b, c, d, e = (np.asarray(function(at + k * h)) for k in range(-2, 3))
    return (a - 8 * b + 8 * d - e) / (12 * h), (-a + 16 * b - 30 * c + 16 * d - e) / (12 * h * h)


def run(optimizer, params, grads, state=None):
    """The parameters and state after a scan of `update` and `apply_updates`."""

    def step(carry, grad):
        updates, state = optimizer.update(grad, carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    state = optimizer.init(params) if state is None else state
    return jax.lax.scan(step, (params, state), grads)[0]


def f32(values):
    return np.asarray(values, np.float32)
