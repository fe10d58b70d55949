"""Mirror-prox, for saddle points and other monotone operators."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from omdjax.domains import Domain
from omdjax.geometry.setting import working_dtype
from omdjax.optimizers.adaptive import AdaptiveRate
from omdjax.optimizers.descent import mirror_descent
from omdjax.optimizers.state import MirrorState
from omdjax.regularizers import Regularizer
from omdjax.solvers.compensated import Sum


class MirrorProxResult(NamedTuple):
    """The result of `mirror_prox`.

    Attributes:
        average: The mean of the midpoints, for which the guarantee holds.
        last: The last point.
        state: The optimizer's state, for `check`.
    """

    average: Any
    last: Any
    state: MirrorState


def mirror_prox(
    operator: Callable[[Any], Any],
    start: Any,
    learning_rate: Any,
    regularizer: Regularizer,
    domain: Domain | None = None,
    *,
    rounds: int,
) -> MirrorProxResult:
    """Solves a monotone problem by looking one step ahead.

    Each round steps from x along `operator(x)` to a midpoint, then again from x along
    `operator(midpoint)`. If `1 / learning_rate` bounds the operator's Lipschitz constant, the
    average's gap is at most the largest divergence from the start over `learning_rate * rounds`.

    Args:
        operator: Maps a point to its gradient, negated for a player who maximises.
        start: The first point: an array or a tree, with one leaf for each player.
        learning_rate: A number or a schedule.
        regularizer: The regularizer of each leaf.
        domain: The domain of each leaf.
        rounds: The number of rounds.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> A = jnp.array([[2.0, -1.0], [-1.0, 1.0]])
        >>> result = omd.mirror_prox(
        ...     lambda z: (-A @ z[1], A.T @ z[0]), (jnp.full(2, 0.5),) * 2, 0.5,
        ...     omd.negative_entropy(), omd.simplex(), rounds=1000)
        >>> print(result.average[0].round(2))
        [0.4 0.6]

    References:
        Nemirovski, Prox-method with rate of convergence O(1/t) for variational inequalities, 2004.
    """
    if rounds < 1:
        raise ValueError(f"rounds must be at least 1, not {rounds}.")
    if isinstance(learning_rate, AdaptiveRate):
        raise TypeError("mirror_prox needs one rate for both half steps: a number or a schedule.")
    optimizer = mirror_descent(learning_rate, regularizer, domain)
    first = optimizer.init(start)

    def play(carry: Any, _: None) -> tuple[Any, None]:
        point, state, sums = carry
        midpoint = optimizer.step(operator(point), state)[0]
        point, state = optimizer.step(operator(midpoint), state)
        sums = jax.tree.map(lambda x, total: total.add(x.astype(total.value.dtype)), midpoint, sums)
        return (point, state, sums), None

    sums = jax.tree.map(
        lambda x: Sum.zeros_like(jnp.asarray(x, working_dtype(x.dtype))), first.point
    )
    (last, state, sums), _ = jax.lax.scan(play, (first.point, first, sums), length=rounds)
    average = jax.tree.map(lambda x, total: (total.total / rounds).astype(x.dtype), last, sums)
    return MirrorProxResult(average, last, state)
