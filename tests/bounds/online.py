"""Playing a sequence of losses, and sequences that are hard to play."""

import jax
import jax.numpy as jnp
import numpy as np


def play(optimizer, start, losses, hints=None):
    """Returns the point played against each loss, in float64. `hints[t]` predicts loss t + 1."""

    def one_round(state, given):
        loss, hint = given
        return optimizer.step(loss, state, hint=hint)[1], state.point

    state = optimizer.init(jnp.asarray(start, float))
    sequence = jax.tree.map(lambda array: jnp.asarray(array, float), (losses, hints))
    points = np.asarray(jax.lax.scan(one_round, state, sequence)[1], np.float64)
    assert np.all(np.isfinite(points))
    return points


def uniform(losses):
    return np.full(losses.shape[1], 1 / losses.shape[1])


def expert_regret(optimizer, losses, hints=None):
    """Returns the regret to the best expert, from a uniform start."""
    points = play(optimizer, uniform(losses), losses, hints)
    return np.sum(points * losses) - losses.sum(axis=0).min()


def seesaw(rounds, period=1):
    """Two experts whose lead changes in the middle of every `period` rounds: a trap for haste."""
    first_loses = (np.arange(rounds) + (period + 1) // 2) // period % 2
    losses = np.stack([first_loses, 1 - first_loses], axis=1).astype(float)
    losses[0] /= 1 + period % 2
    return losses


def one_good_expert(rounds, experts=2):
    """All experts but the last always lose: a trap for sloth."""
    return np.tile(1 - np.eye(experts)[-1], (rounds, 1))


def coin_flips(rounds, experts=2):
    """Fair coins, against which every learner's regret is of the order of sqrt(rounds)."""
    return np.random.default_rng(0).integers(0, 2, (rounds, experts)).astype(float)


def hard_sequences(rounds):
    return [seesaw(rounds), one_good_expert(rounds), coin_flips(rounds)]
