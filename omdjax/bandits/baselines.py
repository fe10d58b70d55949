"""UCB and Thompson sampling, which are not mirror descent, but stand beside it in every figure."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike

from omdjax.compiler.reductions import largest
from omdjax.compiler.threefry import draw_uniform
from omdjax.inputs import require_within
from omdjax.records import pytree
from omdjax.simulation import Learner
from omdjax.solvers.compensated import Sum

_GAMMA_TRIES = 4  # Each is accepted with a chance of over 0.95.


class Counts(NamedTuple):
    """Each arm's pulls and summed loss, the number of rounds, and a uniform draw for the last."""

    pulls: jax.Array
    losses: Sum
    round: jax.Array
    coin: jax.Array


class CountingBandit(Learner):
    """Pulls the arm with the least score, which a subclass works out from the counts."""

    loss_range = (0.0, 1.0)
    plays_among_available = True

    def scores(self, state: Counts, key: jax.Array) -> tuple[jax.Array, Counts]:
        raise NotImplementedError

    def init(self, size: int, dtype: DTypeLike = float) -> Counts:
        zeros = jnp.zeros(size, dtype)
        return Counts(jnp.zeros(size, jnp.int32), Sum(zeros, zeros), jnp.int32(0), zeros[0])

    def act(self, state: Counts, key: jax.Array) -> tuple[jax.Array, Counts]:
        return self.act_among(state, key, True)

    def act_among(self, state: Counts, key: jax.Array, available: Any) -> tuple[jax.Array, Counts]:
        scores, state = self.scores(state._replace(round=state.round + 1), key)
        scores, order = (
            jnp.where(available, -scores, -jnp.inf),
            jnp.arange(len(scores), dtype=scores.dtype),
        )
        # Unlike `argmax`, maxima are vectorised across runs.
        first = -largest(jnp.where(scores == largest(scores), -order, -jnp.inf))
        return first[0].astype(jnp.int32), state

    def report(self, state: Counts, action: jax.Array, loss: jax.Array) -> Any:
        return self.report_among(state, action, loss, True)

    def report_among(self, state: Counts, action: jax.Array, loss: Any, available: Any) -> Any:
        is_pulled = (jnp.arange(len(state.pulls), dtype=jnp.int32) == jnp.int32(action)) & available
        return jnp.int32(is_pulled), jnp.where(is_pulled, self.counted(state, loss), 0)

    def counted(self, state: Counts, loss: Any) -> jax.Array:
        return jnp.asarray(loss, state.coin.dtype)

    def learn(self, state: Counts, report: Any) -> Counts:
        pulls, losses = report
        return state._replace(pulls=state.pulls + pulls, losses=state.losses.add(losses))


@pytree
class Ucb(CountingBandit):
    exploration: Any
    loss_range: tuple[float, float] = (0.0, 1.0)

    def scores(self, state: Counts, key: jax.Array) -> tuple[jax.Array, Counts]:
        dtype, arms = state.coin.dtype, len(state.pulls)
        pulls = jnp.maximum(state.pulls, 1).astype(dtype)
        room = jnp.asarray(self.exploration, dtype) * jnp.log(state.round.astype(dtype))
        bound = state.losses.value / pulls - jnp.sqrt(room / pulls)
        # Untried arms take turns, since under a delay they stay untried for a while.
        is_turn = jnp.arange(arms, dtype=jnp.int32) == (state.round - 1) % arms
        untried = jnp.where(is_turn, -jnp.inf, jnp.finfo(dtype).min).astype(dtype)
        return jnp.where(state.pulls > 0, bound, untried), state


def ucb(exploration: ArrayLike = 2.0, *, loss_range: tuple[float, float] = (0.0, 1.0)) -> Learner:
    """UCB1, for losses with fixed means.

    It tries each arm, and then in round t pulls the one with the least
    `mean loss - sqrt(exploration * ln(t) / pulls)`. For losses in [0, 1] the default has a
    pseudo-regret of at most `sum(8 ln(T) / gap + (1 + pi^2 / 3) gap)` over the worse arms. From
    Auer, Cesa-Bianchi and Fischer, "Finite-time analysis of the multiarmed bandit problem" (2002).

    Args:
        exploration: The factor under the root. It goes with the square of the losses' scale.
        loss_range: The losses that `simulate` should accept.

    Returns:
        The learner.

    Examples:
        >>> import jax, omdjax as omd
        >>> learner = omd.bandits.ucb()
        >>> arm, state = learner.act(learner.init(2), jax.random.key(0))
        >>> print(arm, learner.act(learner.update(state, arm, 0.0), jax.random.key(1))[0])
        0 1
    """
    lower, upper = loss_range
    return Ucb(require_within("exploration", exploration, 0), (float(lower), float(upper)))


@pytree
class Thompson(CountingBandit):
    def scores(self, state: Counts, key: jax.Array) -> tuple[jax.Array, Counts]:
        dtype, (coin_key, key) = state.coin.dtype, jax.random.split(key)
        ones = state.losses.total
        one, zero = _draw_gamma(key, 1 + jnp.stack([ones, state.pulls.astype(dtype) - ones]))
        return one / (one + zero), state._replace(coin=draw_uniform(coin_key, dtype))

    def counted(self, state: Counts, loss: Any) -> jax.Array:
        return (state.coin < super().counted(state, loss)).astype(state.coin.dtype)


def _draw_gamma(key: jax.Array, shape: jax.Array) -> jax.Array:
    """By Marsaglia and Tsang's rejection, for shapes from 1. With a fixed number of tries, no
    accelerator waits for a loop; all of them fail in fewer than one draw in 100,000."""
    size, normal_key, uniform_key = (_GAMMA_TRIES, *shape.shape), *jax.random.split(key)
    normals = jax.random.normal(normal_key, size, shape.dtype)
    uniforms = jax.random.uniform(uniform_key, size, shape.dtype)
    drawn = middle = shape - 1 / 3
    for normal, uniform in zip(normals, uniforms, strict=True):
        step = normal * jax.lax.rsqrt(9 * middle)
        # For large shapes, the terms of `1 - cube + log(cube)` cancel.
        fall = 3 * (jnp.log1p(step) - step) - step**2 * (3 + step)
        is_accepted = jnp.log(uniform) < normal**2 / 2 + middle * fall
        drawn = jnp.where(is_accepted, middle * (1 + step) ** 3, drawn)
    return drawn


def thompson() -> Learner:
    """Thompson sampling with uniform priors, for losses in [0, 1] with fixed means.

    It draws a mean for each arm from `Beta(1 + ones, 1 + zeros)`, and pulls the least. A loss
    between 0 and 1 counts as a 1 with that probability. From Agrawal and Goyal, "Analysis of
    Thompson sampling for the multi-armed bandit problem" (2012).

    Returns:
        The learner.

    Examples:
        >>> import omdjax as omd
        >>> learner = omd.bandits.thompson()
        >>> print(learner.update(learner.init(2), 1, 1.0).losses.total)
        [0. 1.]
    """
    return Thompson()
