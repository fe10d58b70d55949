"""Rounds of `simulate`, beside tuned loops and packages."""

import functools
from importlib.util import find_spec

import jax
import numpy as np

import omdjax as omd
from benchmarks import simulation_baselines as baselines
from benchmarks.harness import Job, compare

KEY = jax.random.key(0)


def simulated(learner, environment, rounds, runs):
    def final_regret():
        options = {"rounds": rounds, "runs": runs, "key": KEY, "progress": False}
        return omd.simulate(learner, environment, **options).regret[:, -1]

    return Job(final_regret, units=rounds)


def one_good_arm(arms):
    return np.float32([7 / 16] + [9 / 16] * (arms - 1))


def same_mean(ours, theirs):
    """The two draw different random numbers, so only their means can agree."""
    error = np.hypot(*(np.std(runs) / len(runs) ** 0.5 for runs in (ours, theirs)))
    np.testing.assert_allclose(np.mean(ours), np.mean(theirs), atol=4 * error, equal_nan=False)


def in_jax(weights_of):
    return lambda means, rounds, runs: baselines.bandit(weights_of, means, KEY, rounds, runs)


def bandit_row(name, learner, runs, arms, rounds, *rivals):
    """Each rival is a name and `play(means, rounds, runs)`."""
    means = one_good_arm(arms)
    jobs = (Job(functools.partial(play, means, rounds, runs), n, rounds) for n, play in rivals)
    ours = simulated(learner, omd.environments.bernoulli(means), rounds, runs)
    return compare(f"{name}, {runs} runs, {arms} arms", ours, *jobs, agree=same_mean)


def bandit_rows():
    tsallis = functools.partial(bandit_row, "Tsallis-INF", omd.bandits.tsallis_inf())
    exp3 = functools.partial(bandit_row, "Exp3", omd.bandits.exp3())
    if find_spec("numba"):
        by_numba = "parallel numba", baselines.numba_bandit(is_exp3=False)
        package = [("qjax", in_jax(baselines.qjax_weights))] if find_spec("qjax") else []
        yield tsallis(1024, 8, 2000, by_numba, *package)
        yield tsallis(48, 8, 30_000, by_numba)
        yield tsallis(256, 128, 3000, by_numba)
        yield tsallis(32_768, 8, 300, by_numba)
        yield exp3(1024, 8, 4000, ("parallel numba", baselines.numba_bandit(is_exp3=True)))


def experts_row(rounds=20_000, experts=1000, rate=0.05):
    losses = jax.random.uniform(KEY, (rounds, experts))
    package = Job(lambda: baselines.jaxopt_hedge(rate, losses), "jaxopt", rounds)
    return compare(
        f"Hedge, one run, {experts} experts",
        simulated(omd.hedge(rate), omd.environments.sequence(losses), rounds, 1),
        Job(lambda: baselines.hedge(rate, losses), "`scan`", rounds),
        package if find_spec("jaxopt") else None,
    )


def rows():
    yield from bandit_rows()
    yield experts_row()
