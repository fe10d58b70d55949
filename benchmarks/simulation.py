"""Rounds of `simulate`, beside hand-written loops and peers."""

import functools
from importlib.util import find_spec

import jax
import numpy as np

import omdjax as omd
from benchmarks import simulation_baselines as baselines
from benchmarks.harness import Row, best_times, close, compare, finite, peak_memory, timed

KEY = jax.random.key(0)


def final_regret(learner, environment, rounds, runs):
    return lambda: omd.simulate(
        learner, environment, rounds=rounds, runs=runs, key=KEY, progress=False
    ).regret[:, -1]


def one_good_arm(arms):
    return np.float32([7 / 16] + [9 / 16] * (arms - 1))


def same_mean(ours, theirs):
    """The two draw different random numbers, so only their means can agree."""
    error = np.hypot(*(np.std(runs) / len(runs) ** 0.5 for runs in (ours, theirs)))
    np.testing.assert_allclose(np.mean(ours), np.mean(theirs), atol=4 * error, equal_nan=False)


def bandit_row(name, learner, baseline, play, runs, arms, rounds, **targets):
    """`play(means, rounds, runs)` is timed on `rounds[1]` rounds, and ours on `rounds[0]`."""
    means = one_good_arm(arms)
    ours = functools.partial(final_regret, learner, omd.environments.bernoulli(means), runs=runs)
    return compare(
        f"{name}, {runs} runs, {arms} arms",
        baseline,
        ours(rounds[0]),
        lambda: play(means, rounds[1], runs),
        agree=lambda _, theirs: same_mean(ours(rounds[1])(), theirs),
        units=rounds,
        memory=peak_memory(jax.jit(ours(rounds[0]))),
        **targets,
    )


def textbook(weights_of):
    return lambda means, rounds, runs: baselines.bandit(weights_of, means, KEY, rounds, runs)


def tsallis_rows():
    row = functools.partial(bandit_row, "Tsallis-INF", omd.bandits.tsallis_inf())
    newton = textbook(baselines.tsallis_weights)
    yield row("textbook", newton, 1024, 8, (4000, 500), floor=5, goal=12)
    yield row("textbook", newton, 256, 128, (4000, 200), floor=5, goal=20)
    if find_spec("numba"):
        yield row("parallel numba", baselines.numba_tsallis_inf(), 1024, 8, (4000, 4000), goal=2)
        yield row("parallel numba", baselines.numba_tsallis_inf(), 256, 128, (4000, 4000), goal=1)
    if find_spec("qjax"):
        yield row("qjax", textbook(baselines.qjax_weights), 1024, 8, (4000, 200), floor=30)


def hedge_rows():
    if find_spec("jaxopt"):
        rounds = 20_000
        losses = jax.random.uniform(KEY, (rounds, 1000))
        yield compare(
            "Hedge in simulate, 1000 experts",
            "jaxopt",
            final_regret(omd.hedge(0.05), omd.environments.sequence(losses), rounds, 1),
            lambda: baselines.jaxopt_hedge(0.05, losses),
            agree=close(rtol=1e-3),
            units=(rounds, rounds),
            floor=1,
            goal=2,
        )


def other_learner_rows():
    bandits, environments, rounds = omd.bandits, omd.environments, 500
    for name, learner, weights_of in [
        ("Exp3", bandits.exp3(), baselines.exp3_weights),
        (
            "Log barrier",
            bandits.log_barrier(0.1),
            functools.partial(baselines.barrier_weights, 0.1),
        ),
    ]:
        yield bandit_row(name, learner, "textbook", textbook(weights_of), 1024, 8, (2000, rounds))

    # These have no peer, so each is shown beside a round of textbook Tsallis-INF.
    arms, planted = environments.bernoulli(one_good_arm(8)), environments.spiked(np.ones(8))
    newton = functools.partial(textbook(baselines.tsallis_weights), one_good_arm(8), rounds, 256)
    tuned = {"horizon": rounds}
    for name, learner, environment in [
        ("BROAD-OMD", bandits.broad_omd(**tuned), arms),
        ("CORRAL of two", bandits.corral([bandits.exp3(), bandits.tsallis_inf()], **tuned), arms),
        ("Soft-exploration bandit", bandits.soft_exploration(**tuned), arms),
        ("Small-variation bandit", bandits.small_variation(**tuned), arms),
        ("l_p-ball bandit", bandits.lp_ball(1.5, **tuned), environments.linear([0.2] * 8, p=1.5)),
        ("Sparse bandit PCA", bandits.pca(**tuned), planted),
        ("Dense bandit PCA", bandits.pca(sampling="dense", **tuned), planted),
        ("Online PCA, rank 2", omd.online_pca(8, 2, **tuned), planted),
    ]:
        ours = final_regret(learner, environment, rounds, 256)
        yield compare(
            f"{name}, 256 runs, size 8",
            "textbook Tsallis-INF",
            ours,
            newton,
            agree=finite,
            units=(rounds, rounds),
            memory=peak_memory(jax.jit(ours)),
        )


def sparse_pca_row():
    """Eight times the dimension may cost 16 times as much. The one decomposition is left out."""
    learner, rounds, seconds = omd.bandits.pca(horizon=10**6), 20_000, []
    for size in 1024, 128:
        environment = omd.environments.spiked(np.arange(1.0, size + 1))
        long, short = (final_regret(learner, environment, n * rounds, 1) for n in (2, 1))
        regret, first_call = timed(long)
        np.testing.assert_array_less(0, regret)
        short()
        seconds.append(np.subtract(*best_times(long, short)) / rounds)
    return Row("Sparse bandit PCA, d=1024", "the same at d=128", *seconds, first_call, floor=1 / 16)


def rows():
    yield from tsallis_rows()
    yield from hedge_rows()
    yield from other_learner_rows()
    yield sparse_pca_row()
