"""From the rules of a game to its sequence form, by one walk over all its histories."""

import array
import dataclasses
import random
from typing import Any, Protocol

import numpy as np
import scipy.sparse

from omdjax.domains import Treeplex, treeplex
from omdjax.inputs import as_array
from omdjax.rounds.progress import progress_bar

MOST_HISTORIES = 10**7
_PLAYOUTS = 64


class History(Protocol):
    """A game so far, with the methods of OpenSpiel's states."""

    def is_terminal(self) -> bool: ...
    def is_chance_node(self) -> bool: ...
    def chance_outcomes(self) -> list[tuple[Any, float]]: ...
    def current_player(self) -> int: ...
    def information_state_string(self) -> str: ...
    def legal_actions(self) -> list[Any]: ...
    def child(self, action: Any) -> "History": ...
    def returns(self) -> list[float]: ...


Decisions = dict[str, dict[Any, int]]


@dataclasses.dataclass(frozen=True, eq=False)
class SequenceForm:
    """A two-player zero-sum game, ready for `solve`.

    Attributes:
        payoff: What the first player wins with each pair of sequences, times its chance, as a
            SciPy sparse array.
        domains: The two players' treeplexes.
        sequences: For each player: by what it knows and by its action, the index of the sequence.
    """

    payoff: scipy.sparse.csr_array
    domains: tuple[Treeplex, Treeplex]
    sequences: tuple[Decisions, Decisions] = dataclasses.field(repr=False)

    def behaviour(self, solution: Any) -> list[dict[str, dict[Any, float]]]:
        """For each player: by what it knows, the probability of each action.

        They are even at a decision that the strategy never reaches.

        Args:
            solution: A `Solution`, whose averages are taken, or a pair of strategies.
        """
        pair = [np.asarray(as_array(x, "solution"), np.float64) for x in solution[:2]]
        if (shapes := [x.shape for x in pair]) != [(size,) for size in self.payoff.shape]:
            raise ValueError(
                f"The strategies have the shapes {shapes}, but the game's players have"
                f" {self.payoff.shape} sequences."
            )
        return [
            {known: _normalised(actions, strategy) for known, actions in decisions.items()}
            for decisions, strategy in zip(self.sequences, (x.tolist() for x in pair), strict=True)
        ]


def _normalised(actions: dict[Any, int], strategy: list[float]) -> dict[Any, float]:
    total = sum(strategy[s] for s in actions.values())
    return {a: strategy[s] / total if total else 1 / len(actions) for a, s in actions.items()}


class _Player:
    """One player's tree, as far as the walk has found it."""

    def __init__(self) -> None:
        self.infosets, self.parents = [-1], list[int]()
        self.sequences: Decisions = {}

    def choices(self, history: History, parent: int) -> dict[Any, int]:
        known = history.information_state_string()
        if (found := self.sequences.get(known)) is None:
            actions = history.legal_actions()
            found = self.sequences[known] = {
                a: s for s, a in enumerate(actions, len(self.infosets))
            }
            self.infosets += [len(self.parents)] * len(actions)
            self.parents.append(parent)
        elif self.parents[self.infosets[next(iter(found.values()))]] != parent:
            raise ValueError(
                f"The game lacks perfect recall: player {history.current_player()} reaches"
                f" {known!r} after different moves of its own. Sequence form cannot describe it."
            )
        return found


def walk(start: History, most_histories: int = MOST_HISTORIES) -> SequenceForm:
    """The sequence form of the game that begins at `start`."""
    estimate = _estimated_size(start, 2 * most_histories)
    players, pending, seen = (_Player(), _Player()), [(start, 1.0, 0, 0)], 0
    rows, columns, payoffs = array.array("i"), array.array("i"), array.array("d")
    with progress_bar(None, 1.0, total=round(estimate), unit="history", unit_scale=True) as bar:
        while pending:
            history, chance, row, column = pending.pop()
            seen += 1
            bar.update()
            if seen > most_histories or estimate > 2 * most_histories:
                raise ValueError(
                    f"The game is too large: it has more than {most_histories:,} histories."
                    " Choose smaller parameters, or raise most_histories=."
                )
            if history.is_terminal():
                rows.append(row)
                columns.append(column)
                payoffs.append(chance * history.returns()[0])
            elif history.is_chance_node():
                outcomes = reversed(history.chance_outcomes())
                pending += [(history.child(a), chance * p, row, column) for a, p in outcomes]
            elif history.current_player() == 0:
                choices = reversed(players[0].choices(history, row).items())
                pending += [(history.child(a), chance, s, column) for a, s in choices]
            else:
                choices = reversed(players[1].choices(history, column).items())
                pending += [(history.child(a), chance, row, s) for a, s in choices]
    first, second = (treeplex(player.infosets, player.parents) for player in players)
    payoff = scipy.sparse.csr_array((payoffs, (rows, columns)), (first.size, second.size))
    payoff.eliminate_zeros()
    return SequenceForm(payoff, (first, second), (players[0].sequences, players[1].sequences))


def _estimated_size(start: History, enough: float) -> float:
    """Knuth's unbiased estimate of the number of histories, from random playouts."""
    choose, estimate = random.Random(0).choice, 0.0
    for _ in range(_PLAYOUTS):
        history, width = start, 1.0
        while estimate <= enough:
            estimate += width / _PLAYOUTS
            if history.is_terminal():
                break
            actions = history.legal_actions()
            history, width = history.child(choose(actions)), width * len(actions)
    return estimate
