"""Recorded losses, with a context that the learner is told before it acts."""

from typing import Any

import jax
from jax.typing import ArrayLike

from omdjax.environments.base import Environment, centred_copy
from omdjax.environments.recorded import Sequence, as_rows
from omdjax.inputs import as_array, as_data
from omdjax.records import pytree


@pytree
class Contextual(Sequence):
    contexts: Any = None

    def context(self, round: jax.Array) -> Any:
        return jax.tree.map(lambda rows: rows[round], self.contexts)


def contextual(contexts: Any, losses: ArrayLike) -> Environment:
    """Recorded losses, of which the learner first sees a context: round t has `contexts[t]`.

    `bandits.exp4` uses the contexts, and its regret is to the best expert. Other learners ignore
    them.

    Args:
        contexts: An array or a tree of arrays, each with a first axis of rounds.
        losses: Loss vectors `[rounds, arms]`.

    Returns:
        The environment.

    Examples:
        >>> import omdjax as omd
        >>> print(omd.environments.contextual([7, 8], [[0.0, 1.0], [1.0, 0.0]]).context(1))
        8
    """
    rows, contexts = (
        as_data("losses", losses := as_array(losses, "`losses`"), 2),
        as_rows("contexts", contexts),
    )
    if (count := len(jax.tree.leaves(contexts)[0])) != len(rows):
        raise ValueError(f"There are {count} `contexts`, but `losses` has {len(rows)} rounds.")
    return Contextual(rows, centred_copy("losses", losses), contexts)
