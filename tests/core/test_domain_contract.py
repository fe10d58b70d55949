"""What every structured domain must do. Adding one adds a row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import omdjax as omd
from tests.core import reference, table
from tests.tiers import tiers

SHAPE = 3, 5
POTENTIALS = {row.name: row for row in table.ROWS}
MASK = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 0]], bool)
IDS = np.array([40, -3, 40, -3, 40])
ROW_SUMS, COLUMN_SUMS = np.array([0.4, 0.0, 0.6]), np.array([0.3, 0.1, 0.2, 0.15, 0.25])
LINES = np.arange(3)[:, None] + np.zeros(SHAPE, int)


class Row(NamedTuple):
    """A domain as a function of its total, and the sets of entries that have a fixed sum."""

    name: str
    make: Callable[[Any], omd.Domain]
    sums: list[tuple[np.ndarray, float]]
    present: np.ndarray

    def solve(self, potential, theta):
        sums = [(np.ravel(entries[self.present]), total) for entries, total in self.sums]
        matrix, target = zip(*((row, total) for row, total in sums if row.any()), strict=True)
        answer = np.zeros(SHAPE)
        answer[self.present] = reference.on_equations(
            lambda x: potential.gradient(x, potential.h),
            theta[self.present],
            np.array(matrix, float),
            np.array(target),
            min(potential.support[1], 2.0),
        )
        return answer

    def padded(self, array):
        return np.where(self.present, array, np.nan).astype(array.dtype)


BY_LINE = [(line == LINES, 1.0) for line in range(3)]
BY_SEGMENT = [(entries & (label == IDS)[None], 1.0) for entries, _ in BY_LINE for label in (40, -3)]
MARGINALS = [(line == LINES, total) for line, total in enumerate(ROW_SUMS)]
MARGINALS += [(np.eye(5, dtype=bool)[[j] * 3], total) for j, total in enumerate(COLUMN_SUMS)]
PAIRS = np.array([[1, 1, 1, 1, 0], [0, 1, 0, 1, 0], [1, 1, 1, 1, 1]], bool)
ROWS = [
    Row("mask", lambda t: omd.simplex(t, where=MASK), BY_LINE, MASK),
    Row("segments", lambda t: omd.simplex(t, segments=IDS), BY_SEGMENT, np.ones(SHAPE, bool)),
    Row("both", lambda t: omd.simplex(t, where=PAIRS, segments=IDS), BY_SEGMENT, PAIRS),
    Row("transport", lambda t: omd.transport(t * ROW_SUMS, t * COLUMN_SUMS), MARGINALS, LINES != 1),
]
ROW = {row.name: row for row in ROWS}


def over(*cases, quick=()):
    return pytest.mark.parametrize("case", tiers(cases, quick))


def parts(case):
    domain, potential = case.split("-")
    return ROW[domain], POTENTIALS[potential]


def drawn(seed, low=-0.5, high=0.5):
    return reference.f32(np.random.default_rng(seed).uniform(low, high, SHAPE))


@over(
    *("mask-negative_entropy", "mask-log_barrier", "mask-hypentropy", "segments-fermi_dirac"),
    *("both-euclidean", "both-soft_exploration", "both-tsallis", "transport-negative_entropy"),
    *("transport-sparse_tsallis", "transport-soft_exploration", "transport-log_barrier"),
    quick={"both-euclidean"},
)
def test_a_layer_ignores_its_padding_and_its_guess(case):
    row, potential = parts(case)
    theta = drawn(0)
    solve = jax.jit(
        lambda theta, guess: potential.regularizer.inverse_map(theta, row.make(1), guess)
    )
    expected = row.solve(potential, theta.astype(float))
    for guess in (expected, drawn(1, 0.0, 1.0), np.full(SHAPE, np.nan)):
        answer = solve(row.padded(theta), reference.f32(guess))
        assert_allclose(answer, expected, rtol=2e-5, atol=1e-6)
        assert_array_equal(answer[~row.present], 0)


@over(
    *("mask-tsallis", "segments-negative_entropy", "both-euclidean", "transport-negative_entropy"),
    quick={"mask-tsallis"},
)
def test_an_optimizer_steps_from_outside_the_domain(case):
    row, potential = parts(case)
    x, grads = drawn(2, 0.1, 0.3), [drawn(seed) for seed in (3, 4, 5)]
    optimizer = omd.mirror_descent(0.3, potential.regularizer, row.make(1))
    last, state = reference.run(optimizer, x, np.stack([row.padded(grad) for grad in grads]))
    omd.check(state)
    chex.assert_tree_all_finite(state)
    for grad in grads:
        x = row.solve(potential, potential.mirror_map(np.where(row.present, x, 0.5)) - 0.3 * grad)
    assert_allclose(last, x, rtol=2e-5, atol=1e-6)
    assert_array_equal(last[~row.present], 0)


@over("mask-negative_entropy", "both-soft_exploration", "transport-tsallis")
def test_two_derivatives_match_differences(case, x64):
    """One path moves the scores, the total and the hyperparameter together."""
    row, potential = parts(case)
    theta, toward = (row.padded(drawn(seed).astype(float)) for seed in (6, 7))

    def loss(t):
        regularizer = potential.make(potential.h * (1 + t / 5))
        scores = theta + t * np.nan_to_num(toward)
        return jnp.sum(drawn(8).astype(float) * regularizer.inverse_map(scores, row.make(1 + t)))

    found = jax.jit(lambda t: jax.jvp(jax.value_and_grad(loss), (t,), (1.0,)))
    first, second = reference.differences(lambda t: found(t)[0][0], 0.1, 1e-3)
    (_, reverse), (forward, bend) = found(0.1)
    assert_allclose([reverse, forward, bend], [first, first, second], rtol=1e-6, atol=1e-8)


@over("mask-negative_entropy", "segments-negative_entropy", "transport-negative_entropy")
def test_a_failed_simplex_spoils_no_other_in_bfloat16(case):
    row, potential = parts(case)
    start = row.solve(potential, np.zeros(SHAPE))
    x = jnp.asarray([start, start], jnp.bfloat16)
    grads = jnp.asarray([drawn(9), drawn(9)], jnp.bfloat16).at[0, 0, 0].set(jnp.nan)
    optimizer = omd.mirror_descent(1.0, potential.regularizer, row.make(1))
    state = optimizer.init(x)
    point, after = optimizer.step(grads, state)
    chex.assert_tree_all_finite(after)
    chex.assert_trees_all_equal_shapes_and_dtypes(state, after)
    spoilt = np.zeros(x.shape, bool)
    spoilt[0] = (
        True if row.name == "transport" else row.sums[0][0] | (row.name == "mask") & (LINES == 0)
    )
    assert_array_equal(jnp.isnan(point), spoilt)
    assert_array_equal(after.dual[spoilt], state.dual[spoilt])
    theta = np.log(np.where(row.present, start, 1.0)) - np.asarray(grads[1], float)
    expected = np.stack([row.solve(potential, theta)] * 2)
    assert_allclose(np.asarray(point, float)[~spoilt], expected[~spoilt], rtol=0.02)
    with pytest.raises(ValueError, match="gradient was NaN"):
        omd.check(after)


@over("both-negative_entropy", "transport-negative_entropy")
def test_the_accelerators_form_gives_the_same_step(case, as_accelerator):
    row, potential = parts(case)
    x, grad = drawn(2, 0.1, 0.3), 8 * drawn(3)
    step = jax.jit(lambda x, g: omd.mirror_step(x, g, 0.5, potential.regularizer, row.make(1)))
    expected = row.solve(potential, potential.mirror_map(x) - 0.5 * grad)
    assert_allclose(step(row.padded(x), row.padded(grad)), expected, rtol=2e-5, atol=1e-6)
    text = jax.export.export(step, platforms=["cuda", "tpu"])(x, x).mlir_module()
    products = [line for line in text.splitlines() if "stablehlo.dot" in line]
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
