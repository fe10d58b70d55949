import subprocess
import sys
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import omdjax as omd
from omdjax import bandits, environments
from omdjax.simulation import Result

KEY = jax.random.key(0)
BERNOULLI = environments.bernoulli([0.3, 0.5, 0.6])
SEQUENCE = environments.sequence(np.random.default_rng(0).random((70, 3)))
ADAPTIVE = environments.adaptive(lambda key, t, arm: jax.nn.one_hot(arm, 3), lambda _, arm: arm, 0)
RANDOM_STEPS = optax.GradientTransformation(
    lambda params: KEY,
    lambda grads, key, params: (-jax.random.uniform(key) * grads, jax.random.fold_in(key, 1)),
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "environment", "options"),
    [
        (bandits.tsallis_inf(), BERNOULLI, {}),
        (bandits.exp3(), ADAPTIVE, {}),
        (RANDOM_STEPS, SEQUENCE, {"start": np.zeros(3), "domain": omd.box(-1, 1)}),
    ],
)
def test_a_continued_run_ends_as_an_uninterrupted_one(learner, environment, options, tmp_path):
    def simulate(**more):
        return omd.simulate(learner, environment, key=KEY, **options, **more)

    whole, first = simulate(rounds=70, runs=3, records=7), simulate(rounds=33, runs=3, records=7)
    first.save(tmp_path / "first")
    loaded = Result.load(tmp_path / "first")
    np.testing.assert_array_equal(loaded.regret, first.regret)
    for earlier in first, loaded:
        second = simulate(rounds=37, records=7, resume=earlier)
        assert second.rounds[-1] == 70
        np.testing.assert_array_equal(second.regret[:, -1], whole.regret[:, -1])
        chex.assert_trees_all_equal(second.state, whole.state)
    traced = jax.jit(lambda earlier: simulate(rounds=37, resume=earlier))(first)
    np.testing.assert_allclose(traced.regret[:, -1], whole.regret[:, -1], atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learner": bandits.broad_omd(horizon=9)}, "another learner"),
        ({"runs": 4}, "number of runs"),
        ({"key": jax.random.key(1)}, "another `key`"),
        ({"rounds": 61}, "shorter"),
    ],
)
def test_a_result_that_does_not_fit_is_refused(change, message):
    options = {"learner": bandits.exp3(), "environment": SEQUENCE, "rounds": 10, "key": KEY}
    first = omd.simulate(**options, runs=2)
    with pytest.raises(ValueError, match=message):
        omd.simulate(**{**options, **change}, resume=first)


@pytest.mark.slow
def test_a_stored_simulation_loads_and_continues():
    stored = Result.load(Path(__file__).parents[1] / "stored" / "simulation.npz")
    options = {"learner": bandits.tsallis_inf(), "environment": BERNOULLI, "key": KEY, "runs": 3}
    whole = omd.simulate(**options, rounds=70, records=7)
    rest = omd.simulate(**options, rounds=40, records=4, resume=stored)
    np.testing.assert_allclose(np.hstack([stored.regret, rest.regret]), whole.regret, atol=1e-5)


def test_another_file_is_refused(tmp_path):
    np.savez(tmp_path / "other.npz", version=99)
    with pytest.raises(ValueError, match="version is 99"):
        Result.load(tmp_path / "other.npz")


class FirstArm(bandits.Learner):
    def init(self, size, dtype=float):
        return ()

    def act(self, state, key):
        return jnp.int32(0), state

    def update(self, state, action, loss):
        return state


@pytest.mark.slow
@pytest.mark.parametrize("rounds", [10**6, pytest.param(10**8, marks=pytest.mark.slow)])
def test_sums_stay_accurate(rounds):
    """The regret is a thousandth of the summed losses, which plain float32 sums get wrong."""
    table = np.float32([[0.7, 0.1], [0.1, 0.699]])
    alternating = environments.custom(lambda key, t: jnp.asarray(table)[t % 2])
    result = omd.simulate(FirstArm(), alternating, rounds=rounds, key=KEY)
    # Each round's difference is rounded once, to float32.
    gap = np.sum(table[:, 0] - table[:, 1], dtype=float)
    np.testing.assert_allclose(result.regret[0, -1], rounds / 2 * gap, rtol=1e-5)
    result = omd.simulate(FirstArm(), environments.bernoulli([0.6, 0.5]), rounds=rounds, key=KEY)
    np.testing.assert_allclose(result.regret[0, -1], rounds * 0.1, rtol=1e-6)


PEAK_MEMORY = """
import resource, sys, jax, omdjax as omd
environment = omd.environments.bernoulli([0.4, 0.5, 0.6])
rounds = int(sys.argv[1])
omd.simulate(omd.bandits.tsallis_inf(), environment, rounds=rounds, key=jax.random.key(0)).check()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.slow
def test_memory_does_not_grow_with_the_rounds():
    short, long = (
        int(subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, str(rounds)]))
        for rounds in (10**6, 10**7)
    )
    assert long <= 1.1 * short
