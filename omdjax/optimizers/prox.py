"""Mirror-prox, for saddle points and other monotone operators."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from omdjax.domains import Domain
from omdjax.inputs import as_count, working_dtype
from omdjax.optimizers import trees
from omdjax.optimizers.descent import mirror_descent
from omdjax.optimizers.optimizer import Optimizer
from omdjax.optimizers.state import MirrorState
from omdjax.rates import Rate
from omdjax.records import Record, pytree
from omdjax.regularizers import Regularizer
from omdjax.regularizers.regularizer import as_regularizer
from omdjax.rounds import Game, play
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
    state: Any


def mirror_prox(
    operator: Callable[[Any], Any],
    start: Any,
    learning_rate: Any,
    regularizer: Regularizer,
    domain: Domain | Any = None,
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
        domain: The domain of all leaves, or a tree of them.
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
    rounds = as_count("rounds", rounds)
    if isinstance(learning_rate, Rate):
        raise TypeError("mirror_prox needs one rate for both half steps: a number or a schedule.")
    regularizer = as_regularizer(regularizer).held_constant()
    make = functools.partial(mirror_descent, learning_rate, regularizer)
    optimizer: Any
    if domain is None or isinstance(domain, Domain):
        optimizer = make(domain)
    else:
        optimizer = _Apart([make(each) for each in trees.for_each_leaf("domain", domain, start)])
    first = optimizer.init(start)
    sums = jax.tree.map(
        lambda x: Sum.zeros_like(jnp.asarray(x, working_dtype(x.dtype))), first.point
    )
    (last, state, sums), _ = play(
        _Lookahead(operator, optimizer), (first.point, first, sums), [rounds]
    )
    average = jax.tree.map(lambda x, total: (total.total / rounds).astype(x.dtype), last, sums)
    return MirrorProxResult(average, last, state)


class _ApartState(NamedTuple):
    point: Any
    leaves: list[MirrorState]


class _Apart(Record):
    """An optimizer for each leaf."""

    optimizers: list[Optimizer]

    def init(self, params: Any) -> _ApartState:
        leaves, structure = jax.tree.flatten(params)
        states = [each.init(leaf) for each, leaf in zip(self.optimizers, leaves, strict=True)]
        return _ApartState(jax.tree.unflatten(structure, [s.point for s in states]), states)

    def step(self, grads: Any, state: _ApartState) -> tuple[Any, _ApartState]:
        leaves = trees.leaves_of("The operator's result", grads, state.point)
        stepped = list(map(Optimizer.step, self.optimizers, leaves, state.leaves))
        point = jax.tree.unflatten(jax.tree.structure(state.point), [x for x, _ in stepped])
        return point, _ApartState(point, [own for _, own in stepped])


@pytree
class _Lookahead(Game):
    """Its state is the point, the optimizer's state, and the sum of the midpoints."""

    operator: Callable[[Any], Any]
    optimizer: Optimizer | _Apart

    def play_round(self, state: Any) -> Any:
        point, inner, sums = state
        midpoint = self.optimizer.step(self.operator(point), inner)[0]
        sums = jax.tree.map(lambda x, total: total.add(x.astype(total.value.dtype)), midpoint, sums)
        return *self.optimizer.step(self.operator(midpoint), inner), sums
