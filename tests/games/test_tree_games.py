"""Games in sequence form, against linear programs and CFR in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from jax.experimental import sparse
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import omdjax as omd
from omdjax import games
from tests.core import reference
from tests.games import trees
from tests.games.trees import LOCALS, Dilated, Tree, random_tree
from tests.tiers import tiers

KUHN = games.kuhn_poker()
KUHN_TREES = [Tree.of(domain) for domain in KUHN.domains]
TREES = random_tree(0, 9), random_tree(1, 6)
DOMAINS = [tree.domain for tree in TREES]
PAYOFF = np.random.default_rng(2).normal(size=(TREES[0].size, TREES[1].size))
ENTROPY = omd.dilated(omd.negative_entropy())


def on_kuhn(optimizer=None, payoff=KUHN.payoff, **options):
    return games.solve(payoff, optimizer, domains=KUHN.domains, **options)


def test_leduc_in_float32():
    game = games.leduc_poker()
    solution = games.solve(game.payoff, domains=game.domains, tolerance=1e-3)
    both = [Tree.of(domain) for domain in game.domains]
    assert [len(tree.parents) for tree in both] == [468, 468]
    assert solution.row.dtype == jnp.float32 and solution.rounds[-1] < 1000
    assert_allclose(solution.gap, trees.gap(game.payoff, both, *solution[:2]), atol=1e-6)
    assert_allclose(solution.last_gap, trees.gap(game.payoff, both, *solution[4:6]), atol=1e-6)
    assert solution.gap <= 1e-3 < solution.gaps[:-1].min()
    assert_allclose(solution.value, -0.0856, atol=5e-5)
    assert_allclose(trees.game_value(game.payoff, both), -0.08560642, atol=1e-8)


@pytest.mark.slow
def test_kuhns_equilibrium_is_the_known_one():
    solution = on_kuhn(tolerance=1e-6)
    first, second = KUHN.behaviour(solution)
    assert_allclose(solution.value, -1 / 18, atol=1e-6)
    assert_allclose(first["K"]["bet"], 3 * first["J"]["bet"], atol=1e-4)
    assert_allclose([second["J check"]["bet"], second["Q bet"]["call"]], 1 / 3, atol=1e-4)


def _hedge(memory, losses, played):
    return played * np.exp(-0.3 * losses)


def _scale_free(memory, losses, played):
    memory["sum"] = memory.get("sum", 0) + losses
    memory["squares"] = memory.get("squares", 0) + (np.ptp(losses) / 2) ** 2
    return softmax(-memory["sum"] / np.sqrt(memory["squares"] or 1.0))


LEARNERS = {
    "cfr_plus": (omd.regret_matching(), trees.matching(True, 0), True, "linear"),
    "cfr": (omd.regret_matching(plus=False), trees.matching(False, 0), None, None),
    "predictive": (omd.regret_matching(optimistic=True), trees.matching(True, 1), None, None),
    "default": (None, trees.matching(True, 0.2), None, None),
    "own_rates": (
        omd.ftrl(omd.rates.scale_free(), omd.negative_entropy(), omd.simplex()),
        *(_scale_free, True, "uniform"),
    ),
    "hedge": (omd.mirror_descent(0.3, omd.negative_entropy()), _hedge, False, "quadratic"),
    "chain": (optax.chain(optax.scale(3.0), omd.hedge(0.1)), _hedge, True, "linear"),
}


@pytest.mark.parametrize(
    "name", tiers(["own_rates", *sorted(LEARNERS.keys() - {"own_rates"})], quick={"cfr_plus"})
)
def test_counterfactual_learners_play_as_in_numpy(name, x64):
    learner, by_hand, alternating, averaging = LEARNERS[name]
    solution = games.solve(
        PAYOFF,
        learner and games.counterfactual(learner),
        domains=DOMAINS,
        rounds=12,
        alternating=alternating,
        averaging=averaging,
    )
    if averaging is None:
        alternating, averaging = (False, "uniform") if name == "cfr" else (True, "quadratic")
    power = ["uniform", "linear", "quadratic"].index(averaging)
    row, column = trees.cfr(PAYOFF, TREES, 12, by_hand, alternating, power)
    assert_allclose(np.append(*solution[:2]), np.append(row, column), atol=1e-10)
    assert_allclose(solution.gap, trees.gap(PAYOFF, TREES, row, column), atol=1e-9)


@pytest.mark.parametrize("name", tiers(["euclidean", "entropy", "own"], quick={"entropy"}))
def test_the_magnet_finds_kuhns_regularised_equilibrium_in_its_last_point(name):
    magnet = omd.mirror_descent(0.2, omd.dilated(LOCALS[name].regularizer), magnet=0.05)
    solution = on_kuhn(magnet, rounds=3000)
    row, column = (np.asarray(x, float) for x in solution[4:6])
    first, second = (Dilated(tree, LOCALS[name], 0.05) for tree in KUHN_TREES)
    assert_allclose(row, first.inverse(KUHN.payoff @ column), atol=3e-5)
    assert_allclose(column, second.inverse(-KUHN.payoff.T @ row), atol=3e-5)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [{"tolerance": 1e-7}, {"rounds": 5000}], ids=str)
def test_the_derivative_of_the_value_is_that_of_the_linear_program(stop, x64):
    toward = np.random.default_rng(3).normal(size=PAYOFF.shape)
    gradient = jax.grad(lambda payoff: games.solve(payoff, domains=DOMAINS, **stop).value)(PAYOFF)
    values = [trees.game_value(PAYOFF + h * toward, TREES) for h in (1e-5, -1e-5)]
    assert_allclose(np.vdot(gradient, toward), (values[0] - values[1]) / 2e-5, rtol=1e-4)


@pytest.mark.slow
def test_the_derivative_in_sparse_payoffs_in_float32():
    game = games.leduc_poker()
    payoff, both = sparse.BCOO.from_scipy_sparse(game.payoff), list(map(Tree.of, game.domains))

    def value(rake):
        """The house takes a part of what the first player wins."""
        data = payoff.data - rake * jnp.maximum(payoff.data, 0)
        raked = sparse.BCOO((data, payoff.indices), shape=payoff.shape)
        return games.solve(raked, domains=game.domains, tolerance=1e-5).value

    raked = (game.payoff - rake * game.payoff.maximum(0) for rake in (0.1001, 0.0999))
    more, less = (trees.game_value(payoff, both) for payoff in raked)
    assert_allclose(jax.jit(jax.grad(value))(0.1), (more - less) / 2e-4, rtol=2e-3)


@pytest.mark.slow
def test_the_derivative_of_the_value_in_the_domains(x64):
    """On simplices with these totals, the value is their product times that of the usual game."""

    def value(totals):
        domains = [omd.simplex(total) for total in totals]
        return games.solve([[12.0, 9], [9, 11]], domains=domains, tolerance=1e-4).value

    found, gradient = jax.value_and_grad(value)(np.array([2.0, 0.5]))
    assert_allclose([found, *gradient], 10.2 * np.array([1, 0.5, 2]), rtol=1e-4)


@pytest.mark.long
@pytest.mark.slow
def test_derivatives_go_through_the_rounds_of_smooth_learners(x64):
    toward = np.random.default_rng(3).normal(size=KUHN.payoff.shape)

    @jax.jit
    def outcome(t):
        magnet = omd.mirror_descent(0.5, ENTROPY, magnet=0.1 + t)
        solution = on_kuhn(magnet, KUHN.payoff.toarray() + t * toward, rounds=60, records=3)
        return solution.value + solution.last_row[1] + solution.gap

    assert_allclose(jax.grad(outcome)(0.0), reference.differences(outcome, 0.0)[0], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer",
    [
        optax.chain(optax.clip(1.0), omd.mirror_descent(0.5, ENTROPY, KUHN.domains[0])),
        omd.mirror_descent(1.0, ENTROPY, KUHN.domains[0], optimistic=True),
        omd.mirror_descent(0.5, omd.euclidean(), optimistic=True),
        omd.ftrl(omd.rates.adahedge(), ENTROPY),
        omd.ensemble(lambda rate: omd.mirror_descent(rate, ENTROPY, KUHN.domains[0]), [0.1, 0.5]),
    ],
    ids=["chain", "dilated", "plain", "adaptive", "ensemble"],
)
def test_other_learners_solve_kuhn(optimizer):
    other = omd.mirror_descent(0.5, ENTROPY, optimistic=True)
    solution = on_kuhn([optimizer, other], tolerance=5e-3, rounds=20_000, start=[np.ones(13)] * 2)
    assert trees.gap(KUHN.payoff, KUHN_TREES, *solution[:2]) <= 5.01e-3


@pytest.mark.slow
def test_mirror_prox_on_two_trees():
    payoff = reference.f32(KUHN.payoff.toarray())
    start = tuple(reference.f32(tree.drawn(0)) for tree in KUHN_TREES)
    found = omd.mirror_prox(
        lambda z: (-payoff @ z[1], z[0] @ payoff), start, 2.0, ENTROPY, KUHN.domains, rounds=2000
    )
    omd.check(found.state)
    assert trees.gap(payoff, KUHN_TREES, *found.average) < 2e-3


@pytest.mark.slow
def test_a_batch_of_games_stops_each_at_its_tolerance():
    payoffs = jnp.stack([PAYOFF, 2.0**-60 * PAYOFF, 2.0**60 * PAYOFF])
    solve = jax.vmap(lambda payoff, gap: games.solve(payoff, domains=DOMAINS, tolerance=gap))
    batch = jax.jit(solve)(payoffs, 1e-3 * jnp.array([8, 2.0**-60, 2.0**60]))
    alone = games.solve(PAYOFF, domains=DOMAINS, tolerance=1e-3)
    assert_array_equal(batch.row[1], batch.row[2])
    assert batch.rounds[0, -1] < batch.rounds[1, -1] == alone.rounds[-1]
    assert_allclose(batch.gaps[1, len(alone.gaps) - 1 :] * 2.0**60, alone.gap, rtol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("domains", "least"),
    [
        ((omd.box(-1, 2), omd.l2_ball()), lambda a, b: (np.minimum(-a, 2 * a).sum(), -norm(b))),
        ((omd.simplex(2.0), omd.l1_ball()), lambda a, b: (2 * a.min(), -abs(b).max())),
        ((DOMAINS[0], omd.simplex()), lambda a, b: (TREES[0].least(a), b.min())),
    ],
    ids=["box-ball", "simplex-ball", "tree-simplex"],
)
def test_the_default_on_other_domains(domains, least):
    payoff = PAYOFF + 1
    solution = games.solve(payoff, domains=domains, tolerance=1e-2, rounds=100_000)
    row, column = (np.asarray(x, float) for x in solution[:2])
    gap = -sum(least(-payoff @ column, row @ payoff))
    assert solution.gap == pytest.approx(gap, abs=1e-5) and solution.gap <= 1e-2
    assert games.duality_gap(payoff, row, column, domains) == pytest.approx(gap, abs=1e-5)


@pytest.mark.slow
def test_every_form_of_a_sparse_payoff_gives_one_answer():
    payoff = scipy.sparse.random_array((300, 2000), density=0.02, rng=0).tolil()
    payoff[0] = np.random.default_rng(0).uniform(0, 0.01, 2000)  # A long row is summed apart.
    dense, jaxs = payoff.toarray(), sparse.BCSR.from_scipy_sparse(payoff.tocsr())
    solutions = [games.solve(form, rounds=500) for form in (payoff, dense, jaxs)]
    row, column = (np.asarray(x, float) for x in solutions[0][:2])
    assert_allclose([s.gap for s in solutions], (dense @ column).max() - (row @ dense).min(), 1e-4)
    assert solutions[0].gap <= np.ptp(dense) * (np.log(dense.size) + 2) / 500


@pytest.mark.slow
def test_a_tolerance_that_is_not_reached(monkeypatch):
    monkeypatch.setattr(games.zero_sum, "_MOST_ROUNDS", 40)
    with pytest.raises(omd.NotConverged, match="40 rounds") as raised:
        on_kuhn(tolerance=1e-6)
    assert raised.value.result.gap == on_kuhn(tolerance=1e-6, rounds=40).gap > 1e-6


@pytest.mark.slow
def test_progress_shows_the_gap(capsys):
    on_kuhn(tolerance=0, rounds=10**5, progress=True)
    assert "gap" in capsys.readouterr().err


@pytest.mark.slow
def test_a_learner_that_leaves_the_treeplex_is_refused():
    with pytest.raises(ValueError, match=r"left its domain.*dilated"):
        on_kuhn(omd.hedge(0.1), tolerance=1e-3)
    assert np.isnan(jax.jit(lambda: on_kuhn(optax.sgd(0.1), rounds=3).gap)())


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"payoff": np.ones((13, 12))}, ValueError, r"shape \(13, 12\), whose columns"),
        ({"payoff": scipy.sparse.eye_array(999)}, ValueError, "whose rows"),
        ({"payoff": scipy.sparse.coo_array((2**25, 13))}, ValueError, "too large"),
        ({"payoff": np.nan * scipy.sparse.eye_array(999)}, ValueError, r"finite at index \[0, 0\]"),
        ({"rounds": None}, TypeError, "when to stop"),
        ({"tolerance": -1}, ValueError, "tolerance"),
        ({"averaging": "cubic"}, ValueError, "quadratic"),
        ({"alternating": "yes"}, TypeError, "alternating"),
        ({"records": "even"}, ValueError, "records"),
        ({"domains": KUHN.domains[:1]}, TypeError, "pair of domains"),
        ({"domains": omd.spectrahedron()}, ValueError, "vectors"),
        ({"optimizer": "cfr"}, TypeError, "optax transformation"),
        (
            {"optimizer": games.counterfactual(omd.regret_matching()), "domains": omd.simplex()},
            ValueError,
            "needs a treeplex",
        ),
    ],
)
def test_bad_input_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        games.solve(**{"payoff": KUHN.payoff, "domains": KUHN.domains, "rounds": 9} | change)
