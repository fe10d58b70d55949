"""Rounds with convex losses, delay, sleep, contexts and sets, beside a `scan` written for each."""

from functools import partial
from importlib.util import find_spec

import jax
import numpy as np

import omdjax as omd
from benchmarks import online_baselines as by_hand
from benchmarks.harness import Job, close, compare, finite
from benchmarks.simulation import KEY, same_mean
from omdjax import bandits, environments

RNG = np.random.default_rng(0)


def simulated(learner, environment, rounds, name="", **options):
    def loss():
        found = omd.simulate(
            learner, environment, rounds=rounds, key=KEY, progress=False, **options
        )
        return found.loss[:, -1]

    return Job(loss, name, rounds)


def row(work, rounds, ours, scan, package=None, **options):
    def agree(a, b):
        """PyNOL plays fewer rounds, and is the one that gives a NumPy scalar."""
        check = finite if np.isscalar(b) else same_mean if "runs" in options else close(2e-3)
        check(a, b)

    ours = simulated(*ours, rounds, **options)
    return compare(work, ours, Job(scan, "`scan`", rounds), package, agree=agree)


def convex_rows(rounds=500_000, size=64):
    table = np.float32(RNG.normal(0.02, size**-0.5, (rounds, size)))
    rows, rates = jax.device_put((table, np.float32(2.0 ** -np.arange(10))))
    losses = environments.convex(by_hand.logistic, rows, shape=size)

    def on_ball(rate):
        return omd.mirror_descent(rate, omd.euclidean(), omd.l2_ball())

    def pynol(*rate):
        job = Job(partial(by_hand.with_pynol, np.float64(table[:300]), *rate), "PyNOL", 300)
        return job if find_spec("pynol") else None

    given, work = {"comparator": np.zeros(size)}, f"Logistic regression, {size} features"
    scan = partial(by_hand.descent, 0.01, rows)
    yield row(work, rounds, (on_ball(0.01), losses), scan, pynol(0.01), **given)
    yield compare(
        f"{work}, with the best point at 100 records",
        simulated(on_ball(0.01), losses, 20_000),
        simulated(on_ball(0.01), losses, 20_000, "a given point", **given),
    )
    ader = omd.ensemble(on_ball, rates, meta=omd.hedge(0.05))
    scan = partial(by_hand.ader, rates, 0.05, rows)
    yield row("Ader, 10 rates", rounds, (ader, losses), scan, pynol(), **given)


def expert_rows(rounds=50_000, experts=500):
    losses = jax.random.uniform(KEY, (rounds, experts))
    hedge, awake = omd.hedge(0.05), jax.device_put(RNG.uniform(size=losses.shape) < 0.8)
    yield row(
        f"Hedge, {experts} experts, a delay of 1000",
        rounds,
        (hedge, environments.sequence(losses)),
        partial(by_hand.delayed_hedge, 0.05, losses, 1000),
        delay=1000,
    )
    sleepers, scan = environments.sequence(losses, awake), by_hand.sleeping_hedge
    work = f"Hedge, {experts} sleeping experts"
    yield row(work, rounds, (hedge, sleepers), partial(scan, 0.05, losses, awake))


def bandit_rows(rounds=10_000, arms=10, runs=256):
    means = np.linspace(0.3, 0.7, arms, dtype=np.float32)
    steady, noisy = (
        np.tile(means, (rounds, 1)),
        np.float32(RNG.uniform(size=(rounds, arms)) < means),
    )
    advice = np.float32(RNG.dirichlet(np.full(arms, 0.3), (rounds, 16)))
    steady, noisy, advice = jax.device_put((steady, noisy, advice))
    threes = omd.mirror_descent(0.02, omd.negative_entropy(), omd.simplex(3, cap=1))
    exp4 = bandits.exp4(lambda advice: advice, optimizer=omd.hedge(0.02))
    coins, advised = environments.bernoulli(means), environments.contextual(advice, noisy)
    for name, count, ours, scan in (
        ("UCB", rounds, (bandits.ucb(), coins), partial(by_hand.ucb, steady)),
        ("Thompson", 300, (bandits.thompson(), coins), partial(by_hand.thompson, steady[:300])),
        ("Exp4 on 16 experts", rounds, (exp4, advised), partial(by_hand.exp4, 0.02, advice, noisy)),
        (
            "Sets of 3",
            rounds,
            (bandits.semi(threes), environments.sequence(noisy)),
            partial(by_hand.semi, 0.02, 3, noisy),
        ),
    ):
        yield row(f"{name}, {runs} runs, {arms} arms", count, ours, partial(scan, runs), runs=runs)


def rows():
    yield from convex_rows()
    yield from expert_rows()
    yield from bandit_rows()
