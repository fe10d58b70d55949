"""Long work answers an interrupt, and work in parallel does not deadlock."""

import _thread
import subprocess
import sys
import threading
import time

import jax
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import omdjax as omd
from omdjax.applications.sparsification import greedy
from omdjax.simulation import lanes
from tests.simulation.learners import Always


def test_slow_rounds_come_back_to_python_in_time_for_an_interrupt(monkeypatch):
    visits = [0]

    def watch(states):
        visits.append(int(states[0].round))
        if visits[-1] > 40:
            raise KeyboardInterrupt

    def slow_losses(round):
        time.sleep(0.02)
        return np.zeros(2, np.float32)

    monkeypatch.setattr(lanes, "_give_up_on_mistakes", watch)
    like = jax.ShapeDtypeStruct((2,), np.float32)
    environment = omd.environments.custom(lambda key, t: jax.pure_callback(slow_losses, like, t))
    with pytest.raises(KeyboardInterrupt):
        omd.simulate(Always(0), environment, rounds=10**9, key=jax.random.key(0))
    assert np.diff(visits).max() <= 50  # rounds, which take a second


@pytest.mark.slow
def test_a_game_answers_an_interrupt():
    payoff = np.random.default_rng(0).random((300, 300))
    omd.games.solve(payoff, rounds=100)
    threading.Timer(1.0, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        omd.games.solve(payoff, rounds=10**9)  # Hours, if nothing stopped it.


DECOMPOSING = """
from concurrent.futures import ThreadPoolExecutor
import jax, numpy as np, omdjax as omd
jax.config.update("jax_num_cpu_devices", 2)
samples = omd.environments.samples(np.random.default_rng(0).normal(size=(4, 96)) / 96)
def regret(_):
    result = omd.simulate(omd.online_pca(96, 2), samples, rounds=4, runs=32, key=jax.random.key(0))
    return float(result.regret[0, -1])
alone = regret(0)
assert list(ThreadPoolExecutor(3).map(regret, range(3))) == [alone] * 3

# Two leaves decompose side by side within one step.
params = [np.tile(np.eye(n, dtype="f") / n, (32, 1, 1)) for n in (95, 96)]
optimizer = omd.mirror_descent(0.1, omd.matrix_tsallis(), omd.spectrahedron())
updates, _ = jax.jit(optimizer.update)(params, optimizer.init(params), params)
assert all(abs(update).max() < 1e-6 for update in updates)
"""


@pytest.mark.slow
def test_rounds_that_decompose_finish_on_two_devices_and_from_threads():
    subprocess.run([sys.executable, "-c", DECOMPOSING], check=True, timeout=200)


def test_small_sparsifiers_use_one_blas_thread(monkeypatch):
    threads, scores = set(), greedy._scores

    def watched(*arguments):
        threads.update(pool["num_threads"] for pool in threadpool_info())
        return scores(*arguments)

    monkeypatch.setattr(greedy, "_scores", watched)
    omd.sparsify(1 - np.eye(8), 3.0)
    assert threads == {1}
