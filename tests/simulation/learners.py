"""Learners whose regret can be worked out by hand."""

import jax.numpy as jnp

import omdjax as omd


class Always(omd.bandits.Learner):
    """Plays one action, and adds up what it sees."""

    def __init__(self, arm, **hooks):
        self.arm = arm
        vars(self).update(hooks)

    def init(self, size, dtype=float):
        return jnp.zeros((), dtype)

    def act(self, state, key):
        return jnp.asarray(self.arm), state

    def update(self, state, action, loss):
        return state + jnp.sum(loss)
