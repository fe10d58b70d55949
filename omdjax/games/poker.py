"""Kuhn's poker and Leduc's, the two standard small games."""

from typing import NamedTuple

from omdjax.games.sequence_form import SequenceForm, walk


def kuhn_poker() -> SequenceForm:
    """Three cards, an ante of 1, and one bet of 1. The first player's value is -1/18.

    A player knows its card and the moves so far, as in `"Q check bet"`.

    Examples:
        >>> import omdjax as omd
        >>> omd.games.kuhn_poker().payoff.shape
        (13, 13)
    """
    return walk(_Hand(_Rules(("J", "Q", "K"), stakes=(1,), most_bets=1)))


def leduc_poker() -> SequenceForm:
    """Six cards, an ante of 1, and two rounds of at most two bets: of 2, and then of 4.

    Between the rounds a card is shown, and a pair with it wins. The first player's value is
    -0.0856. A player knows its card and the events so far, as in `"Qh check check Ks bet"`.

    Examples:
        >>> import omdjax as omd
        >>> omd.games.leduc_poker().payoff.shape
        (1093, 1093)
    """
    return walk(_Hand(_Rules(("Js", "Jh", "Qs", "Qh", "Ks", "Kh"), stakes=(2, 4), most_bets=2)))


class _Rules(NamedTuple):
    deck: tuple[str, ...]
    stakes: tuple[int, ...]  # for each round
    most_bets: int  # in a round


class _Hand(NamedTuple):
    rules: _Rules
    cards: tuple[str, ...] = ()  # one for each player, and then those that are shown
    events: tuple[str, ...] = ()  # all that both have seen
    moves: tuple[str, ...] = ()  # of this round
    paid: tuple[int, int] = (1, 1)

    @property
    def _is_round_over(self) -> bool:
        return self.moves[-1:] == ("call",) or self.moves == ("check", "check")

    def is_terminal(self) -> bool:
        is_last_round = len(self.cards) > len(self.rules.stakes)
        return "fold" in self.moves or (self._is_round_over and is_last_round)

    def is_chance_node(self) -> bool:
        return len(self.cards) < 2 or self._is_round_over

    def chance_outcomes(self) -> list[tuple[str, float]]:
        cards = self.legal_actions()
        return [(card, 1 / len(cards)) for card in cards]

    def current_player(self) -> int:
        return len(self.moves) % 2

    def information_state_string(self) -> str:
        return " ".join((self.cards[self.current_player()], *self.events))

    def legal_actions(self) -> list[str]:
        if self.is_chance_node():
            return [card for card in self.rules.deck if card not in self.cards]
        if "bet" not in self.moves:
            return ["check", "bet"]
        may_raise = 1 + self.moves.count("raise") < self.rules.most_bets
        return ["fold", "call", *["raise"] * may_raise]

    def child(self, action: str) -> "_Hand":
        if self.is_chance_node():
            events = (*self.events, action) if len(self.cards) >= 2 else ()
            return self._replace(cards=(*self.cards, action), events=events, moves=())
        paid, stake = list(self.paid), self.rules.stakes[len(self.cards) - 2]
        if action != "fold":
            paid[self.current_player()] = max(paid) + stake * (action in ("bet", "raise"))
        events, moves = (*self.events, action), (*self.moves, action)
        return self._replace(events=events, moves=moves, paid=(paid[0], paid[1]))

    def returns(self) -> list[float]:
        first, second, *shown = ("JQK".index(card[0]) for card in self.cards)
        hands = [(rank in shown, rank) for rank in (first, second)]
        mine, theirs = self.paid if "fold" in self.moves else hands  # Who folds has paid less.
        won = min(self.paid) * ((mine > theirs) - (mine < theirs))  # type: ignore[operator]
        return [won, -won]
