"""Portfolio strategies as optax transformations."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from omdjax.compiler.precision import matmul
from omdjax.domains import simplex
from omdjax.inputs import positive, working_dtype
from omdjax.optimizers import Optimizer, hedge
from omdjax.regularizers import Regularizer
from omdjax.solvers.compensated import Sum
from omdjax.solvers.failure import Failure, flag, spoil


def exponentiated_gradient(learning_rate: Any = 0.05, **options: Any) -> Optimizer:
    """Exponentiated gradient (EG): Hedge on the gradient of the log loss.

    Each day multiplies b by `exp(learning_rate * x / <b, x>)` and normalises it.

    Args:
        learning_rate: As for `mirror_descent`. The default is the customary one for daily data.
        **options: The options of `mirror_descent`, such as `share`.

    Returns:
        An optimizer on the simplex.

    Examples:
        >>> import omdjax as omd
        >>> relatives = [[1.0, 2.0], [1.0, 0.5]] * 10
        >>> result = omd.portfolios.backtest(omd.portfolios.exponentiated_gradient(), relatives)
        >>> round(float(result.wealth), 1)
        3.1

    References:
        Helmbold, Schapire, Singer and Warmuth, On-Line Portfolio Selection Using Multiplicative
        Updates, 1998. https://doi.org/10.1111/1467-9965.00058
    """
    return hedge(learning_rate, **options)


class NewtonState(NamedTuple):
    """The state of `online_newton_step`. Each field but `count` is a tree like the parameters.

    Attributes:
        count: The number of updates.
        curvature: The sum of `d d'` over the gradients less their means, `[..., assets, assets]`.
        pull: The linear part of the objective, `[..., assets]`.
        failure: A lasting code for each portfolio, zero unless a step has failed, `[..., 1]`.
    """

    count: Any
    curvature: Any
    pull: Any
    failure: Any


def online_newton_step(
    beta: ArrayLike = 1.0, delta: ArrayLike = 0.125
) -> optax.GradientTransformationExtraArgs:
    """Online Newton Step (ONS), whose regret grows only with the logarithm of time.

    With g the negative gradients so far and `A = I + sum g g'`, the next portfolio is the
    projection of `delta (1 + 1 / beta) A^-1 sum g` onto the simplex, in the norm of A. It depends
    on the gradients alone, so an outside edit of the parameters is undone by the next update.

    Args:
        beta: The curvature assumed of the loss, positive.
        delta: The paper's heuristic factor, positive. Its regret bound is for `delta=1`.

    Returns:
        An optax transformation. Each leaf's last axis is a portfolio.

    Examples:
        >>> import omdjax as omd
        >>> relatives = [[1.0, 2.0], [1.0, 0.5]] * 10
        >>> result = omd.portfolios.backtest(omd.portfolios.online_newton_step(), relatives)
        >>> round(float(result.wealth), 1)
        5.4

    References:
        Agarwal, Hazan, Kale and Schapire, Algorithms for Portfolio Management Based on the Newton
        Method, 2006. https://doi.org/10.1145/1143844.1143846
    """
    gain = positive("delta", delta) * (1 + 1 / positive("beta", beta))

    def init(params: optax.Params) -> NewtonState:
        def zeros(portfolio: jax.Array, *more_axes: int) -> Sum:
            if not (jnp.issubdtype(portfolio.dtype, jnp.floating) and portfolio.ndim):
                raise TypeError("A portfolio must be a floating array, with the assets last.")
            dtype = working_dtype(portfolio.dtype)
            return Sum.zeros_like(jnp.zeros((*portfolio.shape, *more_axes), dtype))

        return NewtonState(
            count=jnp.zeros((), jnp.int32),
            curvature=jax.tree.map(lambda leaf: zeros(leaf, leaf.shape[-1]), params),
            pull=jax.tree.map(zeros, params),
            failure=jax.tree.map(lambda leaf: jnp.zeros((*leaf.shape[:-1], 1), jnp.int32), params),
        )

    def update(
        grads: optax.Updates, state: NewtonState, params: optax.Params | None = None, **_: Any
    ) -> tuple[optax.Updates, NewtonState]:
        if params is None:
            raise ValueError("`params` is required: call update(grads, state, params).")

        def step(portfolio: jax.Array, gradient: jax.Array, *own: Any) -> tuple[Any, ...]:
            if gradient.shape != portfolio.shape:
                raise ValueError(f"A gradient has shape {gradient.shape}, not {portfolio.shape}.")
            step_one = functools.partial(_newton_step, gain)
            for _ in portfolio.shape[:-1]:
                step_one = jax.vmap(step_one)
            return step_one(portfolio, gradient, *own)

        steps = jax.tree.map(step, params, grads, state.curvature, state.pull, state.failure)
        updates, *fields = (
            jax.tree.map(lambda _, own, field=field: own[field], params, steps)
            for field in range(4)
        )
        return updates, NewtonState(optax.safe_increment(state.count), *fields)

    return optax.GradientTransformationExtraArgs(init, update)


@jax.jit
def _newton_step(
    gain: jax.Array,
    portfolio: jax.Array,
    gradient: jax.Array,
    curvature: Sum,
    pull: Sum,
    failure: jax.Array,
) -> tuple[jax.Array, Sum, Sum, jax.Array]:
    """Returns one portfolio's update, and its new curvature, pull and failure code."""
    dtype = pull.value.dtype
    is_bad = ~jnp.all(jnp.isfinite(gradient))
    ascent = jnp.where(is_bad, 0, -gradient.astype(dtype))
    # Gradients are nearly constant vectors, and float32 would lose the rest of g g'. On the
    # simplex <g, b>^2 / 2 is <d, b>^2 / 2 + mean <d, b> and a constant, with d = g - mean.
    mean = ascent.mean()
    deviation = ascent - mean
    curvature = curvature.add(jnp.outer(deviation, deviation))
    pull = pull.add((gain.astype(dtype) - mean) * deviation)
    metric = curvature.total + jnp.eye(len(portfolio), dtype=dtype)
    target = Regularizer(lambda b: matmul(b, matmul(metric, b)) / 2).inverse_map(
        pull.total, simplex()
    )
    code = flag(is_bad, Failure.BAD_GRADIENT, flag(jnp.isnan(target).any(), Failure.NOT_CONVERGED))
    update = spoil(target - portfolio.astype(dtype), code).astype(portfolio.dtype)
    return update, curvature, pull, jnp.where(failure == 0, code, failure)
