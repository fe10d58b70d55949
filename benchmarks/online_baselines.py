"""Each learner as a `scan` written for it alone, which returns each run's summed loss."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def logistic(x, row):
    return jnp.logaddexp(0, -row @ x)


def _on_ball(x):
    return x / jnp.maximum(1, jnp.linalg.norm(x, axis=-1, keepdims=True))


def _total(play_round, first, rows):
    """`play_round(state, row)` returns the next state and the round's loss."""

    def step(carry, row):
        state, loss = play_round(carry[0], row)
        return (state, carry[1] + loss), None

    return lax.scan(step, (first, 0.0), rows)[0][1]


@jax.jit
def descent(rate, rows):
    def play_round(x, row):
        loss, grad = jax.value_and_grad(logistic)(x, row)
        return _on_ball(x - rate * grad), loss

    return _total(play_round, 0 * rows[0], rows)


@jax.jit
def ader(rates, meta_rate, rows):
    def play_round(state, row):
        members, sums = state
        loss, grad = jax.value_and_grad(logistic)(jax.nn.softmax(-meta_rate * sums) @ members, row)
        return (_on_ball(members - rates[:, None] * grad), sums + members @ grad), loss

    return _total(play_round, (jnp.outer(rates, 0 * rows[0]), 0 * rates), rows)


@functools.partial(jax.jit, static_argnames="delay")
def delayed_hedge(rate, losses, delay):
    def play_round(state, row):
        (sums, waiting, hindsight), (t, loss) = state, row
        own = jax.nn.softmax(-rate * sums) @ loss
        return (sums + waiting[t % delay], waiting.at[t % delay].set(loss), hindsight + loss), own

    zeros = 0 * losses[0]
    return _total(play_round, (zeros, 0 * losses[:delay], zeros), (jnp.arange(len(losses)), losses))


@jax.jit
def sleeping_hedge(rate, losses, awake):
    def play_round(regrets, row):
        loss, awake = row
        own = jax.nn.softmax(rate * regrets, where=awake) @ loss
        return regrets + awake * (own - loss), own

    return _total(play_round, 0 * losses[0], (losses, awake))


def _over_runs(play_round, first, rows, runs):
    """`play_round(state, key, t, row)` is for one run."""
    count = len(jax.tree.leaves(rows)[0])

    def run(key):
        def keyed(state, numbered):
            return play_round(state, jax.random.fold_in(key, numbered[0]), *numbered)

        return _total(keyed, first, (jnp.arange(1, count + 1), rows))

    return jax.vmap(run)(jax.random.split(jax.random.key(1), runs))


with_runs = functools.partial(jax.jit, static_argnames="runs")


@with_runs
def ucb(losses, runs):
    def play_round(state, key, t, loss):
        pulls, sums = state
        bounds = jnp.where(pulls > 0, sums / pulls - jnp.sqrt(2 * jnp.log(t) / pulls), -jnp.inf)
        is_pulled = jnp.arange(len(loss)) == (arm := bounds.argmin())
        seen = jax.random.bernoulli(key, loss[arm])
        return (pulls + is_pulled, sums + is_pulled * seen), loss[arm]

    return _over_runs(play_round, (0 * losses[0],) * 2, losses, runs)


@with_runs
def thompson(losses, runs):
    def play_round(state, key, t, loss):
        (ones, zeros), (key, coin) = state, jax.random.split(key)
        is_pulled = jnp.arange(len(loss)) == (arm := jax.random.beta(key, ones, zeros).argmin())
        seen = jax.random.bernoulli(coin, loss[arm])
        return (ones + (is_pulled & seen), zeros + (is_pulled & ~seen)), loss[arm]

    return _over_runs(play_round, (1 + 0 * losses[0],) * 2, losses, runs)


@with_runs
def exp4(rate, advice, losses, runs):
    def play_round(sums, key, t, row):
        advice, loss = row
        chances = jax.nn.softmax(-rate * sums) @ advice
        arm = jnp.sum(jnp.cumsum(chances)[:-1] < jax.random.uniform(key))
        return sums + advice[:, arm] * loss[arm] / chances[arm], loss[arm]

    return _over_runs(play_round, 0 * advice[0, :, 0], (advice, losses), runs)


@with_runs
def semi(rate, size, losses, runs):
    def capped(weights):
        def improve(x):
            spare = jnp.maximum(size - jnp.sum(x >= 1), 1e-6)
            return jnp.where(x < 1, x * spare / jnp.sum(x * (x < 1)), 1.0)

        return lax.while_loop(lambda x: x.max() > 1, improve, size * weights / weights.sum())

    def play_round(x, key, t, loss):
        chosen = jnp.diff(jnp.floor(jnp.cumsum(x) + jax.random.uniform(key)), prepend=0.0)
        return capped(x * jnp.exp(-rate * chosen * loss / x) + 1e-30), chosen @ loss

    return _over_runs(play_round, size / losses.shape[1] + 0 * losses[0], losses, runs)


def with_pynol(rows, rate=None):
    """Its gradient descent at this rate, or else its Ader. It is given the gradient's formula."""
    from pynol.environment.domain import Ball
    from pynol.environment.environment import Environment
    from pynol.learner.base import OGD
    from pynol.learner.models.dynamic.ader import Ader

    ball, total = Ball(dimension=rows.shape[1], radius=1.0), 0.0
    first = np.zeros(rows.shape[1])
    learner = OGD(ball, rate, first) if rate else Ader(ball, 50_000, 1.0, prior=first)
    for row in rows[:300]:
        loss = Environment(
            func=lambda x, row=row: np.logaddexp(0, -row @ x),
            grad_func=lambda x, row=row: -row / (1 + np.exp(row @ x)),
        )
        total += learner.opt(loss)[1]
    return total
