"""Hypentropy's regret on the l1, l2 and nuclear balls, and its two limits."""

import numpy as np
import pytest

from omdjax.domains import l1_ball, l2_ball, nuclear_ball
from omdjax.optimizers import mirror_descent
from omdjax.regularizers import euclidean, hypentropy, singular
from tests.bounds.online import play

pytestmark = pytest.mark.slow

ROUNDS = 10_000


def traps(direction, noise):
    """A trap for sloth, one for haste, and a signal in noise, none longer than its arguments."""
    steady = np.ones(ROUNDS)
    seesaw = np.append(0.5, (-1.0) ** np.arange(1, ROUNDS))
    return [
        np.multiply.outer(steady, direction),
        np.multiply.outer(seesaw, direction),
        0.3 * np.multiply.outer(steady, direction) + 0.7 * noise,
    ]


def worst_regret(rate, regularizer, domain, sequences, norm, dual_norm, radius=1.0):
    optimizer = mirror_descent(rate, regularizer, domain)
    regrets = []
    for losses in sequences:
        points = play(optimizer, np.zeros(losses.shape[1:]), losses)
        assert max(np.linalg.norm(point, norm) for point in points[::10]) <= radius * (1 + 1e-5)
        total = losses.sum(axis=0)
        regrets.append(np.sum(points * losses) + radius * np.linalg.norm(total, dual_norm))
    return max(regrets)


@pytest.mark.parametrize("beta", [1 / 20, 1e-4])
def test_regret_on_the_l1_ball(beta):
    size = 20
    noise = np.random.default_rng(0).choice([-1.0, 1.0], (ROUNDS, size))
    setting = l1_ball(1.0), traps(np.eye(size)[0], noise), 1, np.inf
    spread, depth = 1 + beta * size, np.log(3 / beta)
    rate = np.sqrt(depth / (2 * ROUNDS * spread))
    bound = 3 * np.sqrt(ROUNDS * spread * depth)
    assert worst_regret(rate, hypentropy(beta), *setting) <= bound
    assert worst_regret(rate / 10, hypentropy(beta), *setting) > bound
    # The same step without the geometry: the first-order expansion about zero.
    assert worst_regret(rate * beta / 2, euclidean(), *setting) > bound


def test_regret_on_the_l2_ball():
    beta = 2.0
    noise = np.random.default_rng(0).choice([-0.5, 0.5], (ROUNDS, 4))
    setting = l2_ball(1.0), traps(np.full(4, 0.5), noise), 2, 2
    rate, bound = 1 / np.sqrt(beta * (beta + 1) * ROUNDS), 4 * np.sqrt(ROUNDS)
    assert worst_regret(rate, hypentropy(beta), *setting) <= bound
    assert worst_regret(rate / 20, hypentropy(beta), *setting) > bound


@pytest.mark.long
def test_regret_on_the_nuclear_ball():
    radius, beta, shape = 2.0, 0.1, (3, 5)
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=(ROUNDS, *shape)), False)
    direction = np.outer(left[0, :, 0], right[0, 0])
    setting = nuclear_ball(radius), traps(direction, left @ right), "nuc", 2, radius
    spread, depth = 1 + beta / radius * min(shape), np.log(3 * radius / beta)
    rate = np.sqrt(depth / (ROUNDS * spread)) / 2
    bound = 4 * radius * np.sqrt(ROUNDS * spread * depth)
    assert worst_regret(rate, singular(hypentropy(beta)), *setting) <= bound
    assert worst_regret(rate / 10, singular(hypentropy(beta)), *setting) > bound


LOSSES = np.random.default_rng(1).normal(0.1, 1.0, (100, 6))
PAST_LOSSES = np.cumsum(LOSSES, axis=0) - LOSSES


def test_large_beta_tends_to_gradient_descent():
    def distance(beta):
        points = play(mirror_descent(0.1 / beta, hypentropy(beta)), np.zeros(6), LOSSES)
        return np.abs(points + 0.1 * PAST_LOSSES).max()

    assert distance(1.0) > 0.5
    assert distance(10.0) / distance(100.0) == pytest.approx(100, rel=0.1)
    assert distance(1e4) < 1e-5


def test_small_beta_tends_to_signed_exponentiated_gradient():
    start = np.array([1.0, -1.0, 0.5, -2.0, 0.2, -0.3])
    expected = start * np.exp(-0.1 * np.sign(start) * PAST_LOSSES)

    def distance(beta):
        points = play(mirror_descent(0.1, hypentropy(beta)), start, LOSSES)
        return np.abs(points / expected - 1).max()

    assert distance(1.0) > 0.5
    assert distance(1e-2) / distance(1e-3) == pytest.approx(100, rel=0.1)
    assert distance(1e-6) < 1e-4


@pytest.mark.parametrize("beta", [1e-3, 1.0])
def test_from_zero_it_is_the_difference_of_two_exponentiated_gradients(beta):
    positive = beta / 2 * np.exp(-0.1 * PAST_LOSSES)
    negative = beta / 2 * np.exp(0.1 * PAST_LOSSES)
    points = play(mirror_descent(0.1, hypentropy(beta)), np.zeros(6), LOSSES)
    np.testing.assert_allclose(points, positive - negative, rtol=1e-5, atol=1e-5 * beta)
