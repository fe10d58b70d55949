"""Simulations without omdjax. Each returns the final regret of every run."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def _newton(weights_at, slope_of, start):
    """The weights that sum to 1, by Newton's method on their multiplier."""

    def step(carry):
        multiplier, weights = carry
        multiplier -= (weights.sum() - 1) / slope_of(weights).sum()
        return multiplier, weights_at(multiplier)

    first = start, weights_at(start)
    return lax.while_loop(lambda carry: jnp.abs(carry[1].sum() - 1) > 1e-5, step, first)[1]


def tsallis_weights(totals, t):
    rate = 2 / jnp.sqrt(t)
    excess = totals - totals.min()
    return _newton(lambda x: 4 / (rate * (excess - x)) ** 2, lambda w: rate * w**1.5, -2 / rate)


def qjax_weights(totals, t):
    import qjax

    return qjax.tsallis_entmax(-2 / jnp.sqrt(t) * totals, q=0.5)


@functools.partial(jax.jit, static_argnames=("weights_of", "rounds", "runs"))
def bandit(weights_of, means, key, rounds, runs):
    """FTRL on importance-weighted estimates of Bernoulli losses."""

    def play(carry, t):
        key, totals, regret = carry
        key, arm_key, loss_key = jax.random.split(key, 3)
        weights = weights_of(totals, t)
        arm = jax.random.categorical(arm_key, jnp.log(weights))
        loss = jax.random.bernoulli(loss_key, means[arm])
        totals = totals.at[arm].add(loss / weights[arm])
        return (key, totals, regret + means[arm] - means.min()), None

    def run(key):
        return lax.scan(play, (key, jnp.zeros_like(means), 0.0), jnp.arange(1.0, rounds + 1))[0][2]

    return jax.vmap(run)(jax.random.split(key, runs))


@functools.cache
def numba_bandit(is_exp3):
    """Tsallis-INF by warm Newton steps, or Exp3, on every core, with one uniform for each draw."""
    import numba

    @numba.njit(parallel=True, fastmath=True)
    def play(means, rounds, runs):
        arms, best, regrets = len(means), means.min(), np.zeros(runs)
        for run in numba.prange(runs):
            totals, weights = np.zeros(arms), np.empty(arms)
            x, regret = -np.sqrt(arms), 0.0
            for t in range(1, rounds + 1):
                if is_exp3:
                    rate, best_total, mass = np.sqrt(np.log(arms) / (arms * t)), totals.min(), 0.0
                    for i in range(arms):
                        weights[i] = np.exp(rate * (best_total - totals[i]))
                        mass += weights[i]
                else:
                    rate = 2 / np.sqrt(t)
                    pole = totals.min() - 2 / rate
                    x = min(x, pole)
                    for _ in range(50):
                        mass, slope = 0.0, 0.0
                        for i in range(arms):
                            root = 2 / (rate * (totals[i] - x))
                            weights[i] = root * root
                            mass += weights[i]
                            slope += weights[i] * root
                        if abs(mass - 1) < 1e-6:
                            break
                        x = min(x - (mass - 1) / (rate * slope), pole)
                arm, rest = 0, np.random.random() * mass - weights[0]
                while rest > 0 and arm < arms - 1:
                    arm += 1
                    rest -= weights[arm]
                if np.random.random() < means[arm]:
                    totals[arm] += mass / weights[arm]
                regret += means[arm] - best
            regrets[run] = regret
        return regrets

    return play


@jax.jit
def hedge(rate, losses):
    """It keeps the summed losses, and so needs no logarithm."""

    def play(totals, loss):
        weights = jnp.exp(rate * (totals.min() - totals))
        return totals + loss, weights @ loss / weights.sum()

    totals, incurred = lax.scan(play, jnp.zeros(losses.shape[1]), losses)
    return (incurred.sum() - totals.min())[None]


@functools.partial(jax.jit, static_argnames="rate")
def jaxopt_hedge(rate, losses):
    import jaxopt

    step = jaxopt.MirrorDescent.make_projection_grad(lambda y, _: jax.nn.softmax(y), jnp.log)
    solver = jaxopt.MirrorDescent(lambda x, loss: x @ loss, step, stepsize=rate)
    start = jnp.full(losses.shape[1], 1 / losses.shape[1])

    def play(carry, loss):
        point, state = carry
        return tuple(solver.update(point, state, None, loss)), point @ loss

    _, incurred = lax.scan(play, (start, solver.init_state(start, None, losses[0])), losses)
    return (incurred.sum() - losses.sum(axis=0).min())[None]
