"""Solvers of games in sequence form: loops in numba, each for one method, and LiteEFG."""

import contextlib
import io
import os
import tempfile
import time
from unittest import mock

import numba
import numpy as np

fast = numba.njit(fastmath=True, error_model="numpy")


def layout(game):
    """Our walk numbers a decision point's sequences in a row, and after their parent."""
    players = []
    for domain, losses in zip(game.domains, (-game.payoff, game.payoff.T.tocsr()), strict=True):
        firsts = domain.tree.firsts[:-1]
        ends = np.append(firsts, [domain.size]).astype(np.uint32)
        parents = domain.tree.parents[firsts].astype(np.uint32)
        lines = losses.indptr.astype(np.uint32), losses.indices.astype(np.uint32)
        players.append((ends, parents, *lines, losses.data.astype(np.float32)))
    return tuple(players)


@fast
def _losses(player, other, out):
    _, _, starts, columns, entries = player
    for s in range(len(out)):
        total = np.float32(0)
        for k in range(starts[s], starts[s + 1]):
            total += entries[k] * other[columns[k]]
        out[s] = total


@fast
def _multiply_out(player, behaviour, x):
    ends, parents = player[:2]
    x[0] = 1
    for j in range(len(parents)):
        for s in range(ends[j], ends[j + 1]):
            x[s] = x[parents[j]] * behaviour[s]


@fast
def _even(player):
    ends = player[0]
    behaviour, x = np.ones(ends[-1], np.float32), np.ones(ends[-1], np.float32)
    for j in range(len(ends) - 1):
        behaviour[ends[j] : ends[j + 1]] = 1 / (ends[j + 1] - ends[j])
    _multiply_out(player, behaviour, x)
    return behaviour, x, np.zeros_like(x), np.zeros_like(x)


@fast
def _match(player, state, other, trust):
    (ends, parents), (behaviour, x, regrets, losses) = player[:2], state
    _losses(player, other, losses)
    for j in range(len(parents) - 1, -1, -1):
        expected = total = np.float32(0)
        for s in range(ends[j], ends[j + 1]):
            expected += behaviour[s] * losses[s]
        losses[parents[j]] += expected
        for s in range(ends[j], ends[j + 1]):
            regret = expected - losses[s]
            regrets[s] = max(regrets[s] + regret, np.float32(0))
            losses[s] = max(regrets[s] + trust * regret, np.float32(0))
            total += losses[s]
        if total > 1e-30:
            for s in range(ends[j], ends[j + 1]):
                behaviour[s] = losses[s] / total
    _multiply_out(player, behaviour, x)


@fast
def cfr(players, rounds, trust):
    """Alternating predictive CFR+ with quadratic averages. It tests no gap."""
    first, second = _even(players[0]), _even(players[1])
    row, column = np.zeros(len(first[1])), np.zeros(len(second[1]))
    for t in range(1, rounds + 1):
        _match(players[0], first, second[1], np.float32(trust))
        for total, x in ((row, first[1]), (column, second[1])):
            for s in range(len(x)):
                total[s] += t * t * x[s]
        _match(players[1], second, first[1], np.float32(trust))
    return row / row[0], column / column[0]


@fast
def _soften(player, state, rate, kept):
    (ends, parents), (behaviour, x, logits, losses) = player[:2], state
    for s in range(len(x)):
        logits[s] = kept * (logits[s] - rate * losses[s])
    for j in range(len(parents) - 1, -1, -1):
        top, total = logits[ends[j]], np.float32(0)
        for s in range(ends[j], ends[j + 1]):
            top = max(top, logits[s])
        for s in range(ends[j], ends[j + 1]):
            behaviour[s] = np.exp(logits[s] - top)
            total += behaviour[s]
        value = top + np.log(total)
        logits[parents[j]] += value
        for s in range(ends[j], ends[j + 1]):
            behaviour[s] /= total
            logits[s] -= value
    _multiply_out(player, behaviour, x)


@fast
def magnetic(players, rounds, rate, magnet):
    """The last strategies of magnetic mirror descent under dilated entropy."""
    first, second = _even(players[0]), _even(players[1])
    rate, kept = np.float32(rate), np.float32(1 / (1 + rate * magnet))
    for _ in range(rounds + 1):  # The first step, on no losses, finds the entropy's minimiser.
        _soften(players[0], first, rate, kept)
        _soften(players[1], second, rate, kept)
        _losses(players[0], second[1], first[3])
        _losses(players[1], first[1], second[3])
    return first[1], second[1]


def liteefg_seconds(game, tolerance):
    """What its CFR+ takes to reach the gap, without loading the game or testing the gap."""
    import LiteEFG
    from LiteEFG.baselines import CFRplus

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, HOME=folder),  # It leaves a copy of the game there.
        contextlib.redirect_stdout(io.StringIO()),
    ):
        environment, graph = LiteEFG.OpenSpielEnv(game, traverse_type="Enumerate"), CFRplus.graph()
    environment.set_graph(graph)
    seconds, gap = 0.0, np.inf
    while gap > tolerance:
        start = time.perf_counter()
        for _ in range(10):
            graph.update_graph(environment)
            environment.update_strategy(graph.current_strategy())
        seconds += time.perf_counter() - start
        gap = sum(environment.exploitability(graph.current_strategy(), "linear-avg-iterate"))
    return seconds
