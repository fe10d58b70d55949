"""OpenSpiel's games in sequence form, and solutions as its policies."""

import dataclasses
from typing import Any

from omdjax.games.sequence_form import MOST_HISTORIES, SequenceForm, walk
from omdjax.inputs import as_count


@dataclasses.dataclass(frozen=True, eq=False)
class OpenSpielGame(SequenceForm):
    """A `SequenceForm` that knows the game it came from.

    Attributes:
        game: OpenSpiel's game; if it had simultaneous moves, its version in turns.
    """

    game: Any

    def policy(self, solution: Any) -> Any:
        """A `Solution`, or a pair of strategies, as OpenSpiel's `TabularPolicy` for `game`."""
        from open_spiel.python.policy import TabularPolicy

        policy = TabularPolicy(self.game)
        for decisions in self.behaviour(solution):
            for known, probabilities in decisions.items():
                policy.policy_for_key(known)[list(probabilities)] = list(probabilities.values())
        return policy


def from_openspiel(game: Any, *, most_histories: int = MOST_HISTORIES) -> OpenSpielGame:
    """Reads a game of OpenSpiel, which the extra `omdjax[openspiel]` installs.

    Args:
        game: A `pyspiel.Game`, or a name for `pyspiel.load_game`. It has two players, payoffs
            whose sum is constant, and perfect recall.
        most_histories: A game with more histories is refused; a far larger one at once.

    Returns:
        The game's `payoff` and `domains`, for `solve`. Its method `policy` takes the solution back.

    Examples:
        >>> import omdjax as omd
        >>> omd.games.from_openspiel("kuhn_poker").payoff.shape
        (13, 13)
    """
    try:
        import pyspiel
    except ImportError as error:
        raise ImportError('from_openspiel needs: pip install "omdjax[openspiel]"') from error

    game = pyspiel.load_game(game) if isinstance(game, str) else game
    if not isinstance(game, pyspiel.Game):
        raise TypeError(f"game must be a pyspiel.Game or its name, not {game!r}.")
    kind = game.get_type()
    if kind.dynamics.name == "MEAN_FIELD" or game.num_players() != 2:
        raise ValueError(f"{game} is not a two-player game: it has {game.num_players()}.")
    if kind.utility.name not in ("ZERO_SUM", "CONSTANT_SUM"):
        raise ValueError(f"{game} is not zero-sum: its payoffs are {kind.utility.name.lower()}.")
    if kind.chance_mode.name == "SAMPLED_STOCHASTIC":
        raise ValueError(f"{game} only samples its chance events, whose probabilities are needed.")
    if not kind.provides_information_state_string:
        raise ValueError(
            f"{game} has no information states, so it does not say what a player recalls."
        )
    if kind.dynamics.name == "SIMULTANEOUS":
        game = pyspiel.convert_to_turn_based(game)
    form = walk(game.new_initial_state(), as_count("most_histories", most_histories))
    return OpenSpielGame(**vars(form), game=game)
