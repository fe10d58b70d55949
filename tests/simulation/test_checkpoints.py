"""After an interruption, the same call ends as an uninterrupted one."""

import signal
import subprocess
import sys
import time

import chex
import jax
import numpy as np
import pytest

import omdjax as omd
from omdjax.simulation import Result
from tests.tiers import slow


def simulate(rounds=300, gap=0.1, **options):
    arms = omd.environments.bernoulli([0.5 - gap, 0.5, 0.5])
    track = {"arm": "played", "learner": lambda state: (state.point, state.count)}
    options = {"runs": 4, "records": "log", "delay": 2, "track": track, **options}
    return omd.simulate(omd.bandits.exp3(), arms, rounds=rounds, key=jax.random.key(0), **options)


def records(result):
    return result._replace(state=None)


@pytest.mark.slow
def test_after_ctrl_c(tmp_path, monkeypatch):
    path, save = tmp_path / "run.npz", Result.save

    def save_and_interrupt(result, path):
        save(result, path)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Result, "save", save_and_interrupt)
        simulate(checkpoint=path)
    assert 0 < Result.load(path).state["round"] < 300
    whole = simulate()
    assert whole.rounds[:3].tolist() == [1, 2, 3]
    for _ in ("continued", "finished already"):
        chex.assert_trees_all_equal(records(simulate(checkpoint=path)), records(whole))
    np.testing.assert_array_equal(Result.load(path).tracked["arm"], whole.tracked["arm"])

    before = path.read_bytes()
    for other in ({"gap": 0.2}, {"rounds": 400}, {"track": "played"}, {"delay": 3}):
        with pytest.raises(ValueError, match="comes from another call"):
            simulate(checkpoint=path, **other)
    assert path.read_bytes() == before
    with pytest.raises(TypeError, match="under jit"):
        jax.vmap(lambda gap: simulate(gap=gap, checkpoint=path))(np.float32([0.1]))


@slow
@pytest.mark.skipif(sys.platform == "win32", reason="It has no SIGKILL.")
def test_after_a_kill(tmp_path):
    path, rounds = tmp_path / "run.npz", 4_000_000
    code = f"from {__name__} import simulate; simulate({rounds}, checkpoint={str(path)!r})"
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        while process.poll() is None and not path.exists():
            time.sleep(0.02)
        process.send_signal(signal.SIGKILL)
    assert Result.load(path).state["round"] < rounds
    chex.assert_trees_all_equal(*(records(simulate(rounds, checkpoint=p)) for p in (path, None)))
