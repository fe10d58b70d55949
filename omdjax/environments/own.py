"""Environments from a user's functions."""

from collections.abc import Callable
from typing import Any

import jax

from omdjax.environments.base import Environment
from omdjax.inputs import as_wide
from omdjax.records import pytree


@pytree
class Custom(Environment):
    losses_function: Callable[..., Any]
    means_function: Callable[..., Any] | None

    def losses(self, key: jax.Array, round: jax.Array, memory: Any) -> jax.Array:
        return as_wide(self.losses_function(key, *self._context(round, memory)))

    def means(self, round: jax.Array, memory: Any) -> jax.Array | None:
        if self.means_function is None:
            return None
        return as_wide(self.means_function(*self._context(round, memory)))

    def _context(self, round: jax.Array, memory: Any) -> tuple[Any, ...]:
        return (round,)


@pytree
class Adaptive(Custom):
    remember_function: Callable[[Any, jax.Array], Any]
    first_memory: Any

    def init(self, key: jax.Array) -> Any:
        return self.first_memory

    def remember(self, memory: Any, action: jax.Array) -> Any:
        return self.remember_function(memory, action)

    def _context(self, round: jax.Array, memory: Any) -> tuple[Any, ...]:
        return round, memory


def _require_functions(**functions: Any) -> None:
    for name, function in functions.items():
        if function is not None and not callable(function):
            raise TypeError(
                f"`{name}` must be a function, but is a {type(function).__name__}. "
                "For recorded losses use `environments.sequence`."
            )


def custom(losses: Callable[..., Any], *, means: Callable[..., Any] | None = None) -> Environment:
    """An environment of your own that does not react to the learner.

    Args:
        losses: `losses(key, round)` returns one run's loss vector or matrix. Rounds count from 0.
        means: `means(round)` returns their expectation. With it `simulate` reports
            pseudo-regret, and without it regret to the best fixed point in hindsight.

    Returns:
        The environment.

    Examples:
        >>> import jax, omdjax as omd
        >>> environment = omd.environments.custom(lambda key, t: jax.random.uniform(key, (3,)))
        >>> environment.losses(jax.random.key(0), 0, None).shape
        (3,)
    """
    _require_functions(losses=losses, means=means)
    return Custom(losses, means)


def adaptive(
    losses: Callable[..., Any],
    remember: Callable[[Any, jax.Array], Any],
    memory: Any,
    *,
    means: Callable[..., Any] | None = None,
) -> Environment:
    """An adversary of your own that sees the learner's past actions.

    Args:
        losses: `losses(key, round, memory)` returns one run's loss vector or matrix.
        remember: `remember(memory, action)` returns the memory after a round. The action is the
            arm's index for a bandit on arms, and the point played for any other learner.
        memory: The first memory: any pytree of arrays.
        means: `means(round, memory)` returns the expected losses, if they are known.

    Returns:
        The environment.

    Examples:
        >>> import jax, omdjax as omd
        >>> punish_last_arm = omd.environments.adaptive(
        ...     lambda key, t, last_arm: jax.nn.one_hot(last_arm, 3),
        ...     remember=lambda last_arm, arm: arm,
        ...     memory=0,
        ... )
        >>> punish_last_arm.losses(jax.random.key(0), 5, 2).tolist()
        [0.0, 0.0, 1.0]
    """
    _require_functions(losses=losses, remember=remember, means=means)
    return Adaptive(losses, means, remember, memory)
