"""Games, portfolios, sparsification and SDP feasibility, beside what they replace."""

import importlib.util
from collections.abc import Iterator
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from scipy.sparse.csgraph import laplacian

import omdjax as omd
from benchmarks import application_baselines as baselines
from benchmarks.harness import Row, close, compare, timed


def games() -> Iterator[Row]:
    payoff = np.random.default_rng(0).uniform(-1, 1, (100, 100))
    on_device, optimizer, rounds = jnp.asarray(payoff), omd.hedge(0.5, optimistic=True), 5000
    rivals = [("textbook JAX", baselines.textbook_game, on_device, 1)]
    if importlib.util.find_spec("noregret"):
        rivals.append(("noregret", baselines.noregret_game, payoff, 10))
    for name, play, matrix, floor in rivals:
        yield compare(
            "Game round, 100 x 100",
            name,
            lambda: omd.games.solve(on_device, optimizer, rounds=rounds)[:2],
            lambda play=play, matrix=matrix: play(matrix, 0.5, rounds),
            agree=close(atol=1e-4),
            units=(rounds, rounds),
            floor=floor,
        )


def self_play(rounds: int = 2000) -> Iterator[Row]:
    payoffs = jnp.asarray(np.random.default_rng(0).uniform(-1, 1, (3, 30, 30, 30)))
    optimizer = omd.hedge(0.01)
    yield compare(
        "Self-play round, 30 x 30 x 30",
        "textbook JAX",
        lambda: omd.games.self_play(payoffs, optimizer, rounds=rounds).strategies,
        lambda: baselines.textbook_self_play(payoffs, 0.01, rounds),
        agree=close(atol=1e-4),
        units=(rounds, rounds),
    )


def mirror_prox(rounds: int = 2000) -> Iterator[Row]:
    payoff = jnp.asarray(np.random.default_rng(0).uniform(-1, 1, (100, 100)))

    def average(payoff: jax.Array) -> jax.Array:
        problem = partial(baselines.game_operator, payoff), jnp.full((2, 100), 0.01), 0.1
        return omd.mirror_prox(*problem, omd.negative_entropy(), omd.simplex(), rounds=rounds)[0]

    yield compare(
        "Mirror prox round, 100 x 100",
        "textbook JAX",
        partial(jax.jit(average), payoff),
        lambda: baselines.textbook_mirror_prox(payoff, 0.1, rounds),
        agree=close(atol=1e-4),
        units=(rounds, rounds),
    )


def portfolios() -> Iterator[Row]:
    days = 1000
    relatives = np.exp(np.random.default_rng(0).normal(0, 0.02, (days, 36)))
    on_device = jnp.asarray(relatives)
    eg, ons = omd.portfolios.exponentiated_gradient(), omd.portfolios.online_newton_step()
    yield compare(
        "EG day, 36 assets",
        "textbook JAX",
        lambda: omd.portfolios.backtest(eg, on_device).portfolios,
        lambda: baselines.textbook_exponentiated_gradient(on_device),
        units=(days, days),
    )
    if importlib.util.find_spec("cvxpy"):
        yield compare(
            "Best rebalanced portfolio, 1000 days",
            "cvxpy",
            lambda: omd.portfolios.best_rebalanced(on_device).wealth,
            lambda: baselines.cvxpy_best_wealth(relatives),
        )
    if importlib.util.find_spec("universal"):
        yield compare(
            "ONS day, 36 assets",
            "universal-portfolios",
            lambda: omd.portfolios.backtest(ons, on_device).portfolios,
            lambda: baselines.universal_portfolios_newton_step(relatives),
            agree=close(atol=2e-2),  # its interior-point solver stops short of the boundary
            units=(days, days),
        )


def sparsifier() -> Iterator[Row]:
    upper = np.triu(np.random.default_rng(0).random((200, 200)) < 0.14, 1)
    graph = (upper + upper.T).astype(float)
    # The plain rule takes seconds, so it runs once.
    _, first_call = timed(lambda: omd.sparsify(graph, 1.0, progress=False))
    subgraph, ours = timed(lambda: omd.sparsify(graph, 1.0, progress=False))
    plain, theirs = timed(lambda: baselines.plain_sparsifier(graph, 1.0))
    for each in (subgraph, plain):
        ratios = scipy.linalg.eigvalsh(laplacian(each)[1:, 1:], laplacian(graph)[1:, 1:])
        assert 1 - 1e-9 <= ratios[0] <= ratios[-1] <= 2 + 1e-9
    assert np.count_nonzero(subgraph) <= np.count_nonzero(plain)
    yield Row("Sparsify, 200 vertices", "plain NumPy rule", ours, theirs, first_call, floor=10)


def semidefinite_program() -> Iterator[Row]:
    count, size, margin = 200, 32, 0.01
    noise = np.random.default_rng(0).normal(size=(count, size, size)) / np.sqrt(8 * size)
    noise[:, 0, 0] = margin  # so that the first corner is feasible
    constraints = jnp.asarray((noise + noise.mT) / 2 - 0.05 * np.diag(np.arange(size) > 0))

    def both_feasible(*densities: np.ndarray) -> None:
        assert all(np.tensordot(constraints, density).min() >= -1e-6 for density in densities)

    yield compare(
        "SDP, 200 constraints of 32 x 32",
        "textbook JAX",
        lambda: omd.sdp_feasibility(constraints, margin).density,
        lambda: baselines.textbook_feasible_density(constraints, margin),
        agree=both_feasible,
    )


def rows() -> Iterator[Row]:
    for section in (games, self_play, mirror_prox, portfolios, sparsifier, semidefinite_program):
        yield from section()
