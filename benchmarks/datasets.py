"""Runs omdjax in float32 on real data, and prints each figure beside its reference.

    python benchmarks/datasets.py FOLDER

The exit status is 1 if a figure misses its reference. FOLDER holds:

- nyse_o.csv and djia.csv: price relatives, a row a day, from github.com/OLPS/OLPS.
- jazz.graph: Gleiser and Danon's network in METIS format, from github.com/networkit/networkit.
- load_forecasts.csv and load_targets.csv: French electricity load, by EDF R&D, each with a header
  line, from github.com/Dralliag/opera-python.
- kuhn_normal_form_x6.csv: six times Kuhn poker's 27 x 64 normal form.
- leduc.npz: Leduc poker's sparse `rows`, `columns` and `payoffs`, and the arguments of `treeplex`
  as `row_infosets`, `row_parents` and their `column_` twins, from OpenSpiel's rules.
- games.json: equilibria published in the tests of OpenSpiel and Gambit.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import scipy.linalg
import scipy.sparse
from scipy.sparse.csgraph import laplacian

import omdjax as omd

# Final wealth of the best rebalanced portfolio, EG and ONS, computed in float64 NumPy.
WEALTH = {
    "nyse_o": (250.59707492, 27.09488960, 109.18920615),
    "djia": (1.23992844, 0.81003018, 1.53299017),
}


class Figure(NamedTuple):
    name: str
    value: float
    reference: str
    holds: bool


def near(name: str, value: Any, reference: float, tolerance: float) -> Figure:
    holds = abs(float(value) - reference) <= tolerance
    return Figure(name, float(value), f"{reference:.8g} +- {tolerance:.1g}", holds)


def at_most(name: str, value: Any, limit: float) -> Figure:
    return Figure(name, float(value), f"<= {limit:g}", float(value) <= limit)


def play(optimizer: optax.GradientTransformation, loss: Any, data: Any, size: int) -> np.ndarray:
    """Returns the weights held in each round, driven through `update` and `apply_updates`."""

    def one_round(carry: Any, datum: Any) -> Any:
        weights, state = carry
        updates, state = optimizer.update(jax.grad(loss)(weights, datum), state, weights)
        return (optax.apply_updates(weights, updates), state), weights

    uniform = jnp.full(size, 1 / size)
    return np.asarray(jax.lax.scan(one_round, (uniform, optimizer.init(uniform)), data)[1], float)


def portfolios(folder: Path) -> Iterator[Figure]:
    entropy = omd.Regularizer(lambda x: jnp.sum(x * jnp.log(x)))
    for market, (best, eg, ons) in WEALTH.items():
        relatives = np.loadtxt(folder / f"{market}.csv", delimiter=",")
        held = play(
            omd.mirror_descent(0.05, entropy, omd.simplex()),
            lambda portfolio, day: -jnp.log(portfolio @ day),
            relatives,
            relatives.shape[1],
        )
        wealth = np.prod(np.sum(held * relatives, axis=1) / held.sum(axis=1))
        yield near(f"{market}: EG from a potential", wealth, eg, 1e-5 * eg)
        for name, strategy, reference in (
            ("EG", omd.portfolios.exponentiated_gradient(), eg),
            ("ONS", omd.portfolios.online_newton_step(), ons),
        ):
            wealth = omd.portfolios.backtest(strategy, relatives).wealth
            yield near(f"{market}: {name}", wealth, reference, 5e-5 * reference)
        wealth = omd.portfolios.best_rebalanced(relatives).wealth
        yield near(f"{market}: best rebalanced", wealth, best, 5e-5 * best)
        found = omd.minimize(
            lambda b, table=relatives: -jnp.log(table @ b).sum(),
            np.full(relatives.shape[1], 1 / relatives.shape[1]),
            omd.negative_entropy(),
            omd.simplex(),
        )
        wealth = np.prod(relatives @ (held := np.asarray(found.point, float)) / held.sum())
        yield near(f"{market}: the same by minimize", wealth, best, 5e-5 * best)


def logit_equilibrium(payoff: np.ndarray, precision: float) -> tuple[np.ndarray, np.ndarray]:
    rate = 1 / (precision * np.abs(payoff).max() ** 2)
    magnet = omd.mirror_descent(rate, omd.negative_entropy(), omd.simplex(), magnet=1 / precision)
    solution = omd.games.solve(payoff, magnet, rounds=10_000)
    return np.asarray(solution.last_row), np.asarray(solution.last_column)


def kuhn_sequences(row: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Returns the probability of each sequence of moves, in OpenSpiel's order."""
    first, second = row.reshape(3, 3, 3), column.reshape(4, 4, 4)
    sequences = [1.0]
    for card in (0, 1, 2):
        fold, call, bet = np.einsum(first, [0, 1, 2], [card])
        sequences += [fold + call, fold, call, bet]
    sequences.append(1.0)
    for card in (1, 2, 0):
        bets_and_calls = np.einsum(second, [0, 1, 2], [card]).reshape(2, 2)
        sequences += [*bets_and_calls.sum(axis=1), *bets_and_calls.sum(axis=0)]
    return np.array(sequences)


def games(folder: Path) -> Iterator[Figure]:
    published = json.loads((folder / "games.json").read_text())
    kuhn, oneill, gambit = (published[name] for name in ("kuhn", "oneill", "gambit_const_sum"))

    payoff = np.loadtxt(folder / kuhn["matrix_file"], delimiter=",") / kuhn["divide_by"]
    solution = omd.games.solve(payoff, rounds=100_000)
    row, column = np.asarray(solution.row, float), np.asarray(solution.column, float)
    yield at_most("Kuhn: gap at 1e5 rounds", (payoff @ column).max() - (row @ payoff).min(), 1e-4)
    yield near("Kuhn: value", solution.value, kuhn["value"], 1e-4)
    sequences = kuhn_sequences(*logit_equilibrium(payoff, kuhn["qre_lambda"]))
    error = np.abs(sequences - (kuhn["row_sequences"] + kuhn["column_sequences"])).max()
    yield at_most("Kuhn: error of the logit equilibrium", error, 1e-4)

    solution = omd.games.solve(oneill["row_payoff"], rounds=100_000)
    error = np.abs(np.array([solution.row, solution.column]) - oneill["equilibrium_both_players"])
    yield at_most("O'Neill: error of the equilibrium", error.max(), 1e-3)

    for point in gambit["logit_qre"]:
        found = logit_equilibrium(np.array(gambit["row_payoff"]), point["lambda"])
        error = np.abs(np.array(found) - [point["row"], point["column"]]).max()
        yield at_most(f"Gambit: error of the logit equilibrium at {point['lambda']}", error, 1e-4)


def leduc(folder: Path) -> Iterator[Figure]:
    with np.load(folder / "leduc.npz") as file:
        domains = [
            omd.treeplex(file[f"{side}_infosets"], file[f"{side}_parents"])
            for side in ("row", "column")
        ]
        entries = file["payoffs"], (file["rows"], file["columns"])
    payoff = scipy.sparse.coo_array(entries, shape=[domain.size for domain in domains])
    solution = omd.games.solve(payoff, domains=domains, tolerance=1e-3)
    yield at_most("Leduc: gap", solution.gap, 1e-3)
    yield near("Leduc: value", solution.value, -0.08560642, 5e-5)


def load_forecasts(folder: Path) -> Iterator[Figure]:
    forecasts, loads = (
        np.loadtxt(folder / f"load_{name}.csv", delimiter=",", skiprows=1)
        for name in ("forecasts", "targets")
    )
    weights, rescaled = (
        play(
            omd.ftrl(omd.rates.adahedge(), omd.negative_entropy(), omd.simplex()),
            lambda mixture, week: (mixture @ week[0] - week[1]) ** 2,
            (scale * forecasts, scale * loads),
            forecasts.shape[1],
        )
        for scale in (1, 1024)
    )
    errors = np.sum(weights * forecasts, axis=1) - loads
    yield at_most("load: RMSE of AdaHedge", np.sqrt(np.mean(errors**2)), 1470)
    yield at_most("load: change in weights at 1024 times", np.abs(weights - rescaled).max(), 1e-6)


def sleeping_forecasts(folder: Path) -> Iterator[Figure]:
    forecasts = pd.read_csv(folder / "load_forecasts.csv")
    forecasts = forecasts.mask(np.random.default_rng(0).uniform(size=forecasts.shape) < 0.2)

    losses = forecasts.sub(pd.read_csv(folder / "load_targets.csv").x, axis=0) ** 2
    experts = omd.environments.sequence(losses, available=losses.notna())
    adahedge = omd.ftrl(omd.rates.adahedge(), omd.negative_entropy(), omd.simplex())
    result = omd.simulate(adahedge, experts, rounds=len(losses), key=jax.random.key(0))

    even = losses.mean(axis=1).sum()  # of an even draw among those available
    yield at_most("load, a fifth missing: loss over an even mix", result.loss[0, -1] / even, 1)


def sparsifier(folder: Path) -> Iterator[Figure]:
    header, *lines = (folder / "jazz.graph").read_text().splitlines()
    graph = np.zeros((int(header.split()[0]),) * 2)
    for row, line in zip(graph, lines, strict=False):
        row[np.array(line.split(), int) - 1] = 1
    for eps, most_edges in ((1, 1450), (3, 664)):
        subgraph = omd.sparsify(graph, eps)
        ratios = scipy.linalg.eigvalsh(laplacian(subgraph)[1:, 1:], laplacian(graph)[1:, 1:])
        yield at_most(f"jazz, eps={eps}: edges kept", np.count_nonzero(subgraph) / 2, most_edges)
        yield Figure(f"jazz, eps={eps}: least L' / L", ratios[0], ">= 1", ratios[0] >= 1)
        yield at_most(f"jazz, eps={eps}: greatest L' / L", ratios[-1], 1 + eps)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    misses = 0
    for section in (portfolios, games, leduc, load_forecasts, sleeping_forecasts, sparsifier):
        for name, value, reference, holds in section(folder):
            print(
                f"{name:46} {value:14.8g}   {reference:24} {'ok' if holds else 'MISS'}", flush=True
            )
            misses += not holds
    return int(misses > 0)


if __name__ == "__main__":
    sys.exit(main())
