"""Two-player zero-sum games: the calls that users make, and the checks on their arguments."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from omdjax.compiler.staging import call
from omdjax.domains import Domain, simplex
from omdjax.domains.layout import Layout
from omdjax.games.cfr import is_cfr_plus
from omdjax.games.defaults import default_play, sum_to_one
from omdjax.games.duel import Duel, Records, Rules, Solution, gap
from omdjax.games.payoffs import Payoff, read_payoff
from omdjax.games.play import (
    as_starts,
    for_each_seat,
    record_rounds,
    report_failure,
    seated,
    spoiled,
)
from omdjax.games.seats import as_learner, is_sure_to_stay
from omdjax.inputs import as_inexact, as_tolerance, is_concrete
from omdjax.minimization import NotConverged
from omdjax.optimizers.descent import check_switches
from omdjax.optimizers.player import can_play
from omdjax.rounds import play

_POWERS = {"uniform": 0, "linear": 1, "quadratic": 2}
_MOST_ROUNDS = 10**6  # where only a tolerance is given


def solve(
    payoff: Any,
    optimizer: Any = None,
    *,
    rounds: int | None = None,
    tolerance: Any = None,
    domains: Sequence[Domain] | Domain | None = None,
    alternating: bool | None = None,
    averaging: str | None = None,
    records: Any = None,
    start: Sequence[ArrayLike] | None = None,
    progress: bool | None = None,
) -> Solution:
    """Solves `max_x min_y x' A y` by letting two learners play each other.

    The default learners need no tuning, at any scale of payoffs. On treeplexes they play a
    predictive CFR+. On simplices they play optimistic Hedge, for which

        gap <= (max A - min A) * (log(rows * columns) + 2) / rounds

    It works under `jit`, `vmap` and `grad`, and its memory does not grow with the rounds.

    Args:
        payoff: The matrix A of what the column player pays the row player, `[rows, columns]`:
            dense, or sparse from SciPy or JAX.
        optimizer: A learner for both players, or a pair: one of ours, or any optax transformation
            that stays in the domain. One that has no domain gets its player's. It sees the payoffs
            unscaled.
        rounds: How many rounds to play; with `tolerance`, the most.
        tolerance: Stops once the gap of the averages is within this. It is tested every 32 rounds.
        domains: The players' domains, which have a linear minimum. By default the optimizers' own,
            or else simplices.
        alternating: Whether the column player answers the row player's new strategy. By default
            only if both play CFR+ or its predictive form, as the default on treeplexes does.
        averaging: Round t weighs 1, t or t**2 in the averages: "uniform", "linear" or "quadratic".
            By default quadratic in that same case, and else uniform.
        records: When to record the gaps: at most this many evenly spaced rounds, "log", or a list.
            By default 100, or with `tolerance` "log".
        start: The pair of first strategies; by default the regularizer's minimiser, or even
            probabilities.
        progress: Whether to show a bar; None for where a person would see it.

    Returns:
        A `Solution`.

    Raises:
        NotConverged: If `rounds` is not given, and a million do not reach `tolerance`.

    Examples:
        >>> import omdjax as omd
        >>> solution = omd.games.solve([[2, -1], [-1, 1]], rounds=2000)
        >>> [round(float(p), 2) for p in solution.row], bool(solution.gap < 1e-3)
        ([0.4, 0.6], True)

    References:
        Rakhlin and Sridharan, Optimization, Learning, and Games with Predictable Sequences, 2013.
        https://arxiv.org/abs/1311.1869
    """
    if rounds is None and tolerance is None:
        raise TypeError("Say when to stop: give `rounds`, `tolerance` or both.")
    tolerance = as_tolerance(tolerance)
    if records is None:
        records = 100 if tolerance is None else "log"
    stops = record_rounds(_MOST_ROUNDS if rounds is None else rounds, records)
    game = _posed(payoff, optimizer, domains, alternating, averaging, tolerance)
    first = call(Duel.begin, game, as_starts(start, game.payoff.shape))
    state, recorded = play(game, first, stops, progress)
    solution = report_failure(call(Duel.solution, game, state, recorded), state.players)
    solution = _checked(solution, recorded)
    return _if_converged(solution, tolerance) if rounds is None else solution


def duality_gap(
    payoff: Any, row: ArrayLike, column: ArrayLike, domains: Sequence[Domain] | None = None
) -> jax.Array:
    """Returns `max x' A column - min row' A y`, which is zero exactly at an equilibrium.

    Args:
        payoff: The row player's payoffs A, `[rows, columns]`.
        row: The row player's strategy, `[rows]`.
        column: The column player's strategy, `[columns]`.
        domains: The players' domains; by default simplices.

    Returns:
        What the two players together could gain by switching to best responses.

    Examples:
        >>> import omdjax as omd
        >>> float(omd.games.duality_gap([[1, -1], [-1, 1]], [1, 0], [0.5, 0.5]))
        1.0
    """
    domains = _as_domains(domains, [None, None])
    payoff, offset = _read(payoff, domains)
    strategies = [jnp.asarray(as_inexact(strategy), offset.dtype) for strategy in (row, column)]
    if [strategy.shape for strategy in strategies] != [(size,) for size in payoff.shape]:
        raise ValueError(f"`row` and `column` must be vectors of sizes {payoff.shape}.")
    return gap(payoff, strategies, domains, sum_to_one(domains))


def _posed(
    payoff: Any, optimizer: Any, domains: Any, alternating: Any, averaging: Any, tolerance: Any
) -> Duel:
    check_switches(alternating=alternating)
    if averaging is not None and averaging not in tuple(_POWERS):
        raise ValueError(f"averaging must be one of {list(_POWERS)}, not {averaging!r}.")
    optimizers = for_each_seat(optimizer, 2)
    domains = _as_domains(domains, optimizers)
    payoff, offset = _read(payoff, domains)
    if optimizer is None:
        seen, learners = default_play(payoff, domains)
    else:
        pairs = list(zip(optimizers, domains, strict=True))
        made = {(id(each), domain): as_learner(each, domain) for each, domain in pairs}
        seen, learners = payoff, [made[id(each), domain] for each, domain in pairs]
    are_plus = all(map(is_cfr_plus, learners))
    rules = Rules(
        is_alternating=are_plus if alternating is None else alternating,
        power=_POWERS[averaging or ("quadratic" if are_plus else "uniform")],
        may_shift=sum_to_one(domains),
        watched=tuple(not is_sure_to_stay(*pair) for pair in zip(learners, domains, strict=True)),
        is_smooth=tolerance is None and all(getattr(each, "is_smooth", True) for each in learners),
    )
    seats = seated(learners, may_share=not rules.is_alternating)
    return Duel(payoff, offset, seen, seats, domains, tolerance, rules)


def _as_domains(domains: Any, optimizers: Sequence[Any]) -> tuple[Domain, ...]:
    if domains is None:
        default = simplex()
        domains = [each.domain if can_play(each) else default for each in optimizers]
    pair = (domains,) * 2 if isinstance(domains, Domain) else domains
    if not isinstance(pair, Sequence) or [isinstance(each, Domain) for each in pair] != [True] * 2:
        raise TypeError(f"`domains` must be a pair of domains, but is {domains!r}.")
    for domain in pair:
        if domain.ndim != 1 or not domain.has_linear_minimum:
            raise ValueError(
                "A player needs a domain of vectors with a linear minimum, such as simplex() or"
                f" treeplex(...), not {type(domain).__name__.lower()}(). Give `domains`, or make"
                " the optimizer with one."
            )
    return tuple(pair)


def _read(values: Any, domains: Sequence[Domain]) -> tuple[Payoff, jax.Array]:
    payoff, offset = read_payoff(values, may_shift=sum_to_one(domains))
    for size, domain, lines in zip(payoff.shape, domains, ("rows", "columns"), strict=True):
        try:
            domain.fit(Layout.of((size,), domain.axis))
        except ValueError as error:
            raise ValueError(
                f"`payoff` has the shape {payoff.shape}, whose {lines} do not fit that player's"
                f" domain. {error}"
            ) from None
    return payoff, offset


def _checked(solution: Solution, records: Records) -> Solution:
    """Refuses strategies outside the domains, and drops the records that were never taken."""
    if not is_concrete((solution, records)):
        return spoiled(solution, records.has_strayed.any().astype(jnp.int32))
    if np.asarray(records.has_strayed).any():
        raise ValueError(
            "A player has left its domain. An optax transformation must end in one of omdjax's"
            " optimizers on that domain. On a treeplex, use dilated(...) or counterfactual(...)."
        )
    if (taken := np.count_nonzero(np.asarray(records.played))) == len(solution.rounds):
        return solution
    series = solution.rounds, solution.gaps, solution.last_gaps
    rounds, gaps, last_gaps = jax.device_put([np.asarray(each)[:taken] for each in series])
    return solution._replace(rounds=rounds, gaps=gaps, last_gaps=last_gaps)


def _if_converged(solution: Solution, tolerance: Any) -> Solution:
    if not is_concrete(solution) or solution.gap <= tolerance.astype(solution.gap.dtype):
        return solution
    error = NotConverged(
        f"After {_MOST_ROUNDS:,} rounds the gap is {solution.gap:.3g}, and the tolerance"
        f" {tolerance:.3g}. Give `rounds`, loosen it, use the default learners, or enable float64."
    )
    error.result = solution
    raise error
