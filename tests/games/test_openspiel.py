"""OpenSpiel's games, and its own measure of our answers."""

import pytest
from numpy.testing import assert_allclose

from omdjax import games
from tests.tiers import tiers

pyspiel = pytest.importorskip("pyspiel")

GOOFSPIEL = "goofspiel(num_cards=4,imp_info=True,points_order=descending)"


@pytest.mark.parametrize(
    "name",
    tiers(["leduc_poker", "kuhn_poker", "liars_dice(dice_sides=4)", GOOFSPIEL], {"kuhn_poker"}),
)
def test_nash_conv_confirms_the_gap(name):
    from open_spiel.python.algorithms import expected_game_score, exploitability

    form = games.from_openspiel(pyspiel.load_game(name))
    solution = games.solve(form.payoff, domains=form.domains, tolerance=1e-3)
    policy = form.policy(solution)
    assert_allclose(exploitability.nash_conv(form.game, policy), solution.gap, atol=1e-6)
    values = expected_game_score.policy_value(form.game.new_initial_state(), [policy] * 2)
    assert_allclose(values[0], solution.value, atol=1e-6)


@pytest.mark.parametrize("name", ["kuhn_poker", "leduc_poker"])
def test_our_own_poker_has_the_same_payoffs(name):
    ours, theirs = getattr(games, name)().payoff, games.from_openspiel(name).payoff
    assert ours.shape == theirs.shape
    assert_allclose(sorted(ours.data), sorted(theirs.data))
    for axis in (0, 1):
        assert_allclose(sorted(ours.sum(axis)), sorted(theirs.sum(axis)), atol=1e-12)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("kuhn_poker(players=3)", "not a two-player game"),
        ("matrix_pd", "not zero-sum"),
        ("liars_dice_ir(dice_sides=3)", "perfect recall"),
        ("pig", "no information states"),
        ("chess", "too large"),
        ("phantom_ttt", "too large"),
    ],
)
def test_other_games_are_refused(name, message):
    with pytest.raises(ValueError, match=message):
        games.from_openspiel(name)


def test_the_limit_holds_exactly():
    assert games.from_openspiel("kuhn_poker", most_histories=58).payoff.shape == (13, 13)
    with pytest.raises(ValueError, match="more than 57 histories"):
        games.from_openspiel("kuhn_poker", most_histories=57)


def test_a_solution_of_another_game_is_refused():
    with pytest.raises(ValueError, match="shapes"):
        games.from_openspiel("kuhn_poker").policy(([1.0], [1.0]))
