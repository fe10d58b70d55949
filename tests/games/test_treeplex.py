"""The treeplex as a domain, against linear programs and its equations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import omdjax as omd
from tests.core import reference
from tests.games.trees import LOCALS, Dilated, Tree, random_tree

TREE = random_tree(0, 9)
SCORES = reference.f32(np.random.default_rng(1).normal(size=TREE.size))


def comb(depth, teeth=0):
    """A chain of binary decisions, which may end in one with many actions."""
    infosets = np.concatenate([[-1], np.repeat(np.arange(depth), 2), np.full(teeth, depth)])
    return Tree(infosets, 2 * np.arange(depth + (teeth > 0)))


@pytest.mark.first_is_quick
@pytest.mark.parametrize(
    "tree", [TREE, random_tree(2, 300), comb(40, 3000), Tree(np.array([-1]), np.array([], int))]
)
def test_the_linear_minimum_is_that_of_a_linear_program(tree):
    losses = np.random.default_rng(3).integers(-2, 3, (2, tree.size))  # with many ties
    domain, (matrix, target) = tree.domain, tree.equations()
    assert_allclose(domain.linear_minimum(losses), [tree.least(loss) for loss in losses])
    vertex = jax.grad(domain.linear_minimum)(reference.f32(losses[0]))
    assert_allclose(matrix @ vertex, target)
    assert set(vertex.tolist()) <= {0, 1}


@pytest.mark.slow
def test_many_children_cost_no_digits():
    count = 200_000
    tree = omd.treeplex(np.append(-1, np.repeat(np.arange(count), 2)), np.zeros(count, int))
    loss = np.append([0], np.tile(np.float32([0.1, 0.7]), count)).astype(np.float32)
    assert_allclose(tree.linear_minimum(loss), count * float(loss[1]), rtol=1e-6)


@pytest.mark.parametrize("tree", [random_tree(4, 500), comb(1000), comb(1000, 50_000)])
def test_padding_is_linear_in_the_sequences(tree):
    stacks = tree.domain.tree.stacks
    places, slices = (sum(np.prod(s.sequences.shape[:k]) for s in stacks) for k in (2, 1))
    assert places <= 4 * tree.size + 256 * slices
    assert len(stacks) <= 12


@pytest.mark.slow
def test_a_steps_code_does_not_grow_with_the_tree():
    def lines(tree):
        regularizer, domain = omd.dilated(omd.tsallis(0.5)), tree.domain
        step = jax.jit(lambda x, g: omd.mirror_step(x, g, 0.5, regularizer, domain))
        return len(step.lower(*np.ones((2, tree.size), np.float32)).as_text().splitlines())

    assert lines(random_tree(5, 2000, range(1, 20))) <= 1.05 * lines(TREE)
    assert lines(comb(500)) <= 1.05 * lines(TREE)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["euclidean", "entropy", "tsallis", "log_barrier"])
@pytest.mark.parametrize("tree", [random_tree(6, 200), TREE], ids=["large", "small"])
def test_a_plain_regularizer_leaves_no_frank_wolfe_gap(name, tree):
    local, theta = LOCALS[name], np.random.default_rng(7).normal(size=tree.size)
    x = np.asarray(local.regularizer.inverse_map(theta, tree.domain), float)
    matrix, target = tree.equations()
    assert_allclose(matrix @ x, target, atol=2e-6)
    slope = local.gradient(x) - theta
    assert x.min() >= 0 and slope @ x - tree.least(slope) <= 2e-5 * np.abs(slope).max()


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize("name", ["euclidean", "entropy", "own"])
def test_a_plain_regularizer_takes_large_and_infinite_scores(name):
    tree = random_tree(1, 3000)
    theta = 1000 * np.random.default_rng(8).normal(size=tree.size)
    sizes = np.bincount(tree.infosets[1:])[tree.infosets]
    ruled_out = np.flatnonzero((sizes == 4) & (tree.parents[tree.infosets] == 0))[-1:]
    theta[ruled_out] = -np.inf
    x = np.asarray(LOCALS[name].regularizer.inverse_map(theta, tree.domain), float)
    matrix, target = tree.equations()
    assert_allclose(matrix @ x, target, atol=1e-5)
    theta[ruled_out] = -1e6
    assert not x[ruled_out].any() and theta @ x >= -0.999 * tree.least(-theta)


@pytest.mark.slow
def test_a_plain_regularizer_keeps_to_its_support():
    floored = omd.Regularizer(lambda x: jnp.sum(x * x), support=(0.1, 2))
    x = floored.inverse_map([0.0, 0.125, 0, 0, -9], omd.treeplex([-1, 0, 0, 1, 1], [0, 2]))
    m = (2 + 0.2 - 0.125) / 6  # where the slope of the objective in x[2] is 0
    assert_allclose(x, [1, 1 - m, m, m - 0.1, 0.1], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["euclidean", "entropy"])
def test_a_plain_regularizers_derivative_matches_differences(name):
    tree = random_tree(6, 200)
    theta, toward = np.random.default_rng(9).normal(size=(2, tree.size))

    def loss(t):
        scores = theta.astype(t.dtype) + t * toward.astype(t.dtype)
        return LOCALS[name].regularizer.inverse_map(scores, tree.domain) @ toward.astype(t.dtype)

    with jax.enable_x64():
        expected = reference.differences(jax.jit(loss), np.float64(0), 1e-6)[0]
    assert_allclose(jax.grad(loss)(np.float32(0)), expected, rtol=1e-4)


@pytest.mark.long
@pytest.mark.slow
def test_dilation_agrees_with_its_potential_written_out():
    def potential(x):
        return sum(jnp.sum(x[own] * jnp.log(x[own] / x[p])) for _, p, own in TREE.decisions())

    start, entropy = reference.f32(TREE.drawn(0)), omd.negative_entropy()
    written_out = omd.mirror_step(start, SCORES, 0.5, omd.Regularizer(potential), TREE.domain)
    dilated = omd.mirror_step(start, SCORES, 0.5, omd.dilated(entropy), TREE.domain)
    assert_allclose(written_out, dilated, atol=2e-5)


@pytest.mark.slow
def test_the_reference_maximises_what_it_should():
    exact, (matrix, target) = Dilated(TREE, LOCALS["own"], 2.0), TREE.equations()
    found = scipy.optimize.minimize(
        lambda x: exact.value(x) - SCORES @ x,
        TREE.drawn(0),
        bounds=[(1e-9, None)] * TREE.size,
        constraints=scipy.optimize.LinearConstraint(matrix, target, target),
        method="SLSQP",
        tol=1e-13,
    )
    assert_allclose(exact.inverse(SCORES), found.x, atol=1e-5)


@pytest.mark.parametrize(
    ("infosets", "parents", "error", "message"),
    [
        ([-1, 0, 0, 1, 1], [3, 1], ValueError, "cycle"),
        ([-1, 0, 0, 1, 1], [0, 4], ValueError, "cycle: decision point 1"),
        ([-1, 0, 0, 1, 1], [0, 5], ValueError, "parent of decision point 1 is missing"),
        ([-1, 0, 0, 1, 1], [-1, 1], ValueError, "parent of decision point 0 is missing"),
        ([-1, 0, 0, 1, 1], [0], ValueError, "Sequence 3 .* parent is missing"),
        ([-1, 0, -1], [0], ValueError, "Only the empty sequence"),
        ([-1, 0, 0], [0, 1], ValueError, "point 1 has no action"),
        ([0, 0], [0], ValueError, "begin with -1"),
        ([], [], ValueError, "begin with -1"),
        ([[-1, 0]], [0], ValueError, "vector"),
        ([-1, 0.5], [0], TypeError, "whole numbers"),
        (np.broadcast_to(0, 2**24 + 1), [0], ValueError, "too large"),
    ],
)
def test_what_is_no_tree_is_refused(infosets, parents, error, message):
    with pytest.raises(error, match=message):
        omd.treeplex(infosets, parents)


def test_a_point_of_another_length_is_refused():
    with pytest.raises(ValueError, match=f"has {TREE.size} sequences"):
        TREE.domain.linear_minimum(SCORES[1:])
