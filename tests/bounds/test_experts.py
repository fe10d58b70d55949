"""Regret bounds for prediction with experts. Beside each, a wrong update breaks the bound."""

import numpy as np
import pytest

from omdjax import rates
from omdjax.domains import simplex
from omdjax.optimizers import ftrl, hedge, mirror_descent, multiplicative_weights
from omdjax.regularizers import euclidean, negative_entropy, tsallis
from tests.bounds.online import (
    expert_regret,
    hard_sequences,
    one_good_expert,
    play,
    seesaw,
    uniform,
)

pytestmark = pytest.mark.slow

ROUNDS = 4000
LOG_2 = np.log(2)


def worst_regret(optimizer, scale=1.0):
    return max(expert_regret(optimizer, scale * each) / scale for each in hard_sequences(ROUNDS))


def test_hedge():
    rate = np.sqrt(8 * LOG_2 / ROUNDS)
    bound = LOG_2 / rate + rate * ROUNDS / 8
    assert worst_regret(hedge(rate)) <= bound
    assert worst_regret(hedge(3 * rate)) > bound
    assert worst_regret(hedge(rate / 3)) > bound


def test_the_linear_rule_pays_only_for_the_comparators_losses():
    rate = 0.25
    losses = np.zeros((ROUNDS, 2))
    losses[:, 1] = (-1.0) ** np.arange(ROUNDS)

    def excess(optimizer, losses):
        paid = np.sum(play(optimizer, uniform(losses), losses) * losses)
        return np.max(paid - np.sum(losses + rate * np.abs(losses), axis=0) - LOG_2 / rate)

    for sequence in [losses, *hard_sequences(ROUNDS)]:
        assert excess(multiplicative_weights(rate), sequence) <= 0
    assert excess(hedge(rate), losses) > 0


# A regularizer, its largest divergence from the uniform point, and the norm dual to its own.
GEOMETRIES = [(negative_entropy(), LOG_2, np.inf), (euclidean(), 0.25, 2)]


@pytest.mark.parametrize("method", [mirror_descent, ftrl])
@pytest.mark.parametrize(("regularizer", "diameter", "norm"), GEOMETRIES)
def test_optimism_pays_only_for_surprises(method, regularizer, diameter, norm):
    rate, losses = 0.05, seesaw(ROUNDS, period=10)
    surprises = np.linalg.norm(np.diff(losses, axis=0, prepend=0), norm, axis=1)
    bound = diameter / rate + rate / 2 * np.sum(surprises**2)
    assert expert_regret(method(rate, regularizer, simplex(), optimistic=True), losses) <= bound
    assert expert_regret(method(rate, regularizer, simplex()), losses) > bound


@pytest.mark.parametrize("method", [mirror_descent, ftrl])
def test_perfect_hints_give_constant_regret(method):
    rate, losses = 1.0, seesaw(ROUNDS)
    optimizer = method(rate, negative_entropy(), simplex(), optimistic=True)
    bound = LOG_2 / rate + rate / 2 * losses[0].max() ** 2
    assert expert_regret(optimizer, losses, hints=np.roll(losses, -1, axis=0)) <= bound
    assert expert_regret(optimizer, losses, hints=losses) > bound


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_adahedge_at_any_scale(scale):
    bound = np.sqrt(ROUNDS * LOG_2) + 4 / 3 * LOG_2 + 2
    assert worst_regret(ftrl(rates.adahedge(), negative_entropy(), simplex()), scale) <= bound
    assert worst_regret(hedge(np.sqrt(8 * LOG_2 / ROUNDS)), scale) > bound


def test_adahedge_has_constant_regret_on_easy_data():
    # The first round's mixability gap is 1/2 and later ones fall geometrically, summing below 1.
    losses = one_good_expert(ROUNDS)
    assert expert_regret(ftrl(rates.adahedge(), negative_entropy(), simplex()), losses) <= 2
    assert expert_regret(hedge(np.sqrt(8 * LOG_2 / ROUNDS)), losses) > 2


@pytest.mark.parametrize(
    ("regularizer", "diameter"), [(euclidean(), 0.25), (tsallis(0.5), 2 * np.sqrt(2) - 2)]
)
def test_adahedge_with_other_regularizers(regularizer, diameter):
    # Along the two-expert simplex both potentials have curvature at least 2, so a round's gap is
    # at most rate / 4. Hence gap^2 <= diameter * rounds / 2 + gap, and regret <= 2 * gap.
    bound = 2 * (np.sqrt(diameter * ROUNDS / 2) + 1)
    assert worst_regret(ftrl(rates.adahedge(), regularizer, simplex()), 1e3) <= bound
    assert worst_regret(ftrl(np.sqrt(diameter / ROUNDS), regularizer, simplex()), 1e3) > bound


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_scale_free_ftrl_at_any_scale(scale):
    half_range = 0.5
    bound = (LOG_2 + 2.75) * half_range * np.sqrt(ROUNDS) + 7 * half_range
    assert worst_regret(ftrl(rates.scale_free(), negative_entropy(), simplex()), scale) <= bound
    assert worst_regret(hedge(ROUNDS**-0.5), scale) > bound


def test_dual_stabilisation_survives_a_falling_rate():
    # Plain mirror descent weighs early losses most, and takes too long to forgive them.
    losses = one_good_expert(ROUNDS)
    losses[: ROUNDS // 3] = losses[: ROUNDS // 3, ::-1]
    schedule = 2 * np.sqrt(LOG_2 / np.arange(1, ROUNDS + 2))
    bound = LOG_2 / schedule[-1] + schedule[:-1].sum() / 8

    def optimizer(stabilized):
        return mirror_descent(
            lambda count: 2 * (float(LOG_2) / (count.astype(float) + 1)) ** 0.5,
            negative_entropy(),
            simplex(),
            stabilized=stabilized,
        )

    assert max(worst_regret(optimizer(True)), expert_regret(optimizer(True), losses)) <= bound
    assert expert_regret(optimizer(False), losses) > bound


def test_fixed_share_tracks_the_best_expert():
    experts, switches, rate = 4, 7, 0.5
    losses = 1 - np.eye(experts)[np.arange(ROUNDS) * (switches + 1) // ROUNDS % experts]
    share = switches / (ROUNDS - 1)
    description = (
        (switches + 1) * np.log(experts)
        - switches * np.log(share)
        - (ROUNDS - switches - 1) * np.log1p(-share)
    )
    # The best sequence of experts loses nothing, so the bound takes its small-loss form, which is
    # tighter here than `description / rate + rate * ROUNDS / 8`.
    bound = description / (1 - np.exp(-rate))

    def paid(**options):
        optimizer = mirror_descent(rate, negative_entropy(), simplex(), **options)
        return np.sum(play(optimizer, uniform(losses), losses) * losses)

    assert paid(share=share) <= bound
    assert paid() > bound
    assert paid(share=100 * share) > bound


def test_per_coordinate_rates_weigh_the_potential():
    # The second expert is better, but looks worse once its losses are scaled by its rate.
    rate = np.array([0.01, 0.04])
    losses = np.tile([1.0, 0.5], (ROUNDS, 1))
    divergence = 0.5 / rate[0] + (LOG_2 - 0.5) / rate[1]
    bound = divergence + ROUNDS * np.max(rate * losses[0] ** 2) / 2
    optimizer = mirror_descent(rate.astype(np.float32), negative_entropy(), simplex())
    assert expert_regret(optimizer, losses) <= bound
    scaled = play(hedge(1.0), uniform(losses), rate * losses)
    assert np.sum(scaled * losses) - losses[:, 1].sum() > bound
