"""Games in sequence form, beside numba and LiteEFG."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import omdjax as omd
from benchmarks import tree_baselines as baselines
from benchmarks.harness import Job, Rival, Row, close, compare, finite, median_times

GAP, TRUST = 1e-3, 0.2
GAMES = {
    "Kuhn": "kuhn_poker",
    "Leduc": "leduc_poker",
    "Goofspiel, 5 cards": "goofspiel(num_cards=5,imp_info=True,points_order=descending)",
    "Liar's Dice": "liars_dice",
}
OTHER_METHODS = {
    "our CFR+": omd.regret_matching(),
    "our predictive CFR+": omd.regret_matching(optimistic=True),
}


def to_a_gap(title: str, game: Any) -> Iterator[Row]:
    solve = partial(omd.games.solve, game.payoff, domains=game.domains, tolerance=GAP)
    players, title = baselines.layout(game), f"{title}, {game.payoff.shape[0]:,} sequences"

    def gap(strategies: Any) -> float:
        return float(omd.games.duality_gap(game.payoff, *strategies[:2], game.domains))

    def both_reach_it(*answers: Any) -> None:
        assert max(map(gap, answers)) <= 1.001 * GAP

    rounds = next(n for n in range(32, 2000, 32) if gap(baselines.cfr(players, n, TRUST)) <= GAP)
    numba = Job(partial(baselines.cfr, players, rounds, TRUST), "numba")
    row = compare(title, Job(solve), numba, agree=both_reach_it)
    if find_spec("LiteEFG"):
        seconds = baselines.liteefg_seconds(game.game, GAP)
        row = row._replace(package=Rival("LiteEFG", seconds / row.seconds))
    yield row

    others = [Job(partial(solve, omd.games.counterfactual(o)), n) for n, o in OTHER_METHODS.items()]
    both_reach_it(*(job.timed()[0] for job in others))
    ours, *theirs = median_times([Job(solve), *others])
    rivals = (Rival(job.name, seconds / ours) for job, seconds in zip(others, theirs, strict=True))
    yield Row("The same", ours, row.first_call, *rivals)


def magnetic_rounds(title: str, game: Any, rounds: int) -> Iterator[Row]:
    def job(regularizer: omd.Regularizer, name: str = "") -> Job:
        magnet = omd.mirror_descent(0.1, omd.dilated(regularizer), magnet=0.05)
        solve = partial(omd.games.solve, game.payoff, magnet, domains=game.domains, records=1)
        return Job(lambda: solve(rounds=rounds)[4:6], name, rounds)

    entropy, soft = job(omd.negative_entropy(), "entropy"), job(omd.soft_exploration(0.01))
    by_hand = partial(baselines.magnetic, baselines.layout(game), rounds, 0.1, 0.05)
    numba = Job(by_hand, "numba", rounds)
    yield compare(f"A magnetic round, {title}", entropy, numba, agree=close(atol=2e-4))
    yield compare("The same, soft exploration", soft, entropy, agree=finite)


def rows() -> Iterator[Row]:
    games = {title: omd.games.from_openspiel(name) for title, name in GAMES.items()}
    for title, game in games.items():
        yield from to_a_gap(title, game)
    yield from magnetic_rounds("Leduc", games["Leduc"], 2000)
    yield from magnetic_rounds("Liar's Dice", games["Liar's Dice"], 200)
