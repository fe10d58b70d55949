"""Games, portfolios, sparsification and SDP feasibility, beside what they replace."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from scipy.sparse.csgraph import laplacian

import omdjax as omd
from benchmarks import application_baselines as baselines
from benchmarks.harness import Job, Rival, Row, close, compare, median_times


def games(rounds: int = 5000) -> Iterator[Row]:
    payoff = np.random.default_rng(0).uniform(-1, 1, (100, 100))
    on_device, optimizer = jnp.asarray(payoff), omd.hedge(0.5, optimistic=True)
    package = Job(lambda: baselines.noregret_game(payoff, 0.5, rounds), "noregret", rounds)
    yield compare(
        "Game round, 100 x 100",
        Job(lambda: omd.games.solve(on_device, optimizer, rounds=rounds)[:2], units=rounds),
        Job(lambda: baselines.textbook_game(on_device, 0.5, rounds), "`scan`", rounds),
        package if find_spec("noregret") else None,
        agree=close(atol=1e-4),
    )


def self_play(rounds: int = 2000) -> Iterator[Row]:
    payoffs = jnp.asarray(np.random.default_rng(0).uniform(-1, 1, (3, 30, 30, 30)))
    optimizer = omd.hedge(0.01)
    yield compare(
        "Self-play round, 30 x 30 x 30",
        Job(
            lambda: omd.games.self_play(payoffs, optimizer, rounds=rounds).strategies, units=rounds
        ),
        Job(lambda: baselines.textbook_self_play(payoffs, 0.01, rounds), "`scan`", rounds),
        agree=close(atol=1e-4),
    )


def mirror_prox(rounds: int = 2000) -> Iterator[Row]:
    payoff = jnp.asarray(np.random.default_rng(0).uniform(-1, 1, (100, 100)))

    def average(payoff: jax.Array) -> jax.Array:
        problem = partial(baselines.game_operator, payoff), jnp.full((2, 100), 0.01), 0.1
        return omd.mirror_prox(*problem, omd.negative_entropy(), omd.simplex(), rounds=rounds)[0]

    yield compare(
        "Mirror prox round, 100 x 100",
        Job(partial(jax.jit(average), payoff), units=rounds),
        Job(lambda: baselines.textbook_mirror_prox(payoff, 0.1, rounds), "`scan`", rounds),
        agree=close(atol=1e-4),
    )


def portfolios(days: int = 1000) -> Iterator[Row]:
    relatives = np.exp(np.random.default_rng(0).normal(0, 0.02, (days, 36)))
    on_device = jnp.asarray(relatives)

    def backtest(strategy: Any) -> Job:
        return Job(lambda: omd.portfolios.backtest(strategy, on_device).portfolios, units=days)

    yield compare(
        "EG day, 36 assets",
        backtest(omd.portfolios.exponentiated_gradient()),
        Job(lambda: baselines.textbook_exponentiated_gradient(on_device), "`scan`", days),
    )
    if find_spec("universal"):
        theirs = partial(baselines.universal_portfolios_newton_step, relatives)
        yield compare(
            "ONS day, 36 assets",
            backtest(omd.portfolios.online_newton_step()),
            package=Job(theirs, "universal-portfolios", days),
            agree=close(atol=2e-2),  # its interior-point solver stops short of the boundary
        )
    if find_spec("cvxpy"):
        yield compare(
            f"Best rebalanced portfolio, {days} days",
            Job(lambda: omd.portfolios.best_rebalanced(on_device).wealth),
            package=Job(lambda: baselines.cvxpy_best_wealth(relatives), "cvxpy"),
        )


def sparsifier() -> Iterator[Row]:
    upper = np.triu(np.random.default_rng(0).random((200, 200)) < 0.14, 1)
    graph = (upper + upper.T).astype(float)
    # The plain rule takes seconds, so it runs once.
    ours = Job(lambda: omd.sparsify(graph, 1.0, progress=False))
    (subgraph, first_call), (seconds,) = ours.timed(), median_times([ours])
    plain, theirs = Job(lambda: baselines.plain_sparsifier(graph, 1.0)).timed()
    for each in (subgraph, plain):
        ratios = scipy.linalg.eigvalsh(laplacian(each)[1:, 1:], laplacian(graph)[1:, 1:])
        assert 1 - 1e-9 <= ratios[0] <= ratios[-1] <= 2 + 1e-9
    assert np.count_nonzero(subgraph) <= np.count_nonzero(plain)
    yield Row(
        "Sparsify, 200 vertices", seconds, first_call, Rival("untuned NumPy", theirs / seconds)
    )


def semidefinite_program() -> Iterator[Row]:
    count, size, margin = 200, 32, 0.01
    noise = np.random.default_rng(0).normal(size=(count, size, size)) / np.sqrt(8 * size)
    noise[:, 0, 0] = margin  # so that the first corner is feasible
    constraints = jnp.asarray((noise + noise.mT) / 2 - 0.05 * np.diag(np.arange(size) > 0))

    def both_feasible(*densities: np.ndarray) -> None:
        assert all(np.tensordot(constraints, density).min() >= -1e-6 for density in densities)

    yield compare(
        "SDP, 200 constraints of 32 x 32",
        Job(lambda: omd.sdp_feasibility(constraints, margin).density),
        Job(lambda: baselines.textbook_feasible_density(constraints, margin), "a fixed rate"),
        agree=both_feasible,
    )


def rows() -> Iterator[Row]:
    for section in (games, self_play, mirror_prox, portfolios, sparsifier, semidefinite_program):
        yield from section()
