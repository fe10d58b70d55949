"""Saved results are whole, and continue only the match that they come from."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import omdjax as omd
from omdjax import bandits, environments
from omdjax.simulation import Result
from tests.simulation.learners import Always

KEY = jax.random.key(0)
TABLE = np.random.default_rng(0).random((60, 3))
ARMS, RECORDED = environments.bernoulli([0.3, 0.5, 0.6]), environments.sequence(TABLE)
slow = pytest.mark.slow


def plain_result(tracked=None):
    return Result(np.ones((1, 1)), np.ones(1), np.zeros(1), tracked, {"round": np.int32(1)})


@pytest.mark.parametrize(
    "array",
    [
        jnp.array([1.5, -2], jnp.bfloat16),
        jnp.ones((), jnp.float8_e5m2),
        jax.random.key(3, impl="rbg"),
    ],
)
def test_a_dtype_that_numpy_lacks_comes_back(array, tmp_path):
    plain_result(array).save(tmp_path / "result")
    loaded = Result.load(tmp_path / "result").tracked
    assert loaded.dtype == array.dtype
    assert (loaded == array).all()


def test_a_failed_save_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    plain_result().save(path := tmp_path / "result")

    def fill_the_disk(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="space"):
        plain_result(np.ones(3)).save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert Result.load(path).tracked is None


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_text("round,regret"),
        lambda path: path.write_bytes(path.read_bytes()[:-30]),
        lambda path: path.write_bytes(path.read_bytes().replace(np.ones(1).tobytes(), bytes(8))),
        lambda path: np.savez(path, weights=np.ones(3)),
        lambda path: np.savez(path, version=1, regret=np.ones(3)),
        lambda path: np.savez(path, version=[1, 2]),
        lambda path: np.savez(path, version=99),
    ],
)
def test_a_damaged_or_foreign_file_is_named(damage, tmp_path):
    plain_result().save(path := tmp_path / "result.npz")
    damage(path)
    with pytest.raises(ValueError, match=r"result\.npz"):
        Result.load(path)


def simulate(learner, environment, **options):
    return omd.simulate(learner, environment, rounds=20, records=1, key=KEY, **options)


@pytest.mark.parametrize(
    ("first", "second", "culprit"),
    [
        ((Always(0), ARMS), (Always(1), ARMS), "learner"),
        ((Always(0), ARMS), (Always(0), environments.bernoulli([0.31, 0.51, 0.61])), "environment"),
        ((Always(0), RECORDED), (Always(0), environments.sequence(TABLE[::-1])), "environment"),
        pytest.param((omd.hedge(0.1), ARMS), (omd.hedge(0.101), ARMS), "learner", marks=slow),
        pytest.param((bandits.exp3(), ARMS), (bandits.tsallis_inf(), ARMS), "learner", marks=slow),
        pytest.param(
            (omd.hedge(0.1), ARMS),
            (omd.hedge(lambda count: jnp.where(count < 10, 0.1, 0.05)), ARMS),
            "learner",
            marks=slow,
        ),
    ],
)
def test_another_match_is_refused(first, second, culprit, tmp_path):
    simulate(*first).save(tmp_path / "result")
    with pytest.raises(ValueError, match=f"another {culprit}"):
        simulate(*second, resume=Result.load(tmp_path / "result"))


@slow
def test_under_a_trace_another_match_fails_and_the_same_goes_on():
    first = simulate(bandits.tsallis_inf(0.5), ARMS)
    swept = jax.vmap(lambda q: simulate(bandits.tsallis_inf(q), ARMS, resume=first))
    assert_array_equal(np.isnan(swept(jnp.array([0.5, 0.6])).regret).ravel(), [False, True])


@slow
def test_more_data_and_no_start_are_the_same_match():
    start = {"start": [0.6, 0.3, 0.1], "rounds": 40, "records": 1, "key": KEY}
    whole = omd.simulate(omd.hedge(0.5), RECORDED, **start)
    first = omd.simulate(
        omd.hedge(0.5), environments.sequence(TABLE[:20]), **start | {"rounds": 20}
    )
    assert_array_equal(simulate(omd.hedge(0.5), RECORDED, resume=first).regret, whole.regret)
