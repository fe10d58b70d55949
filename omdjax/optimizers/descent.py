"""The two general optimizers."""

from typing import Any

import jax

from omdjax.domains import Domain
from omdjax.optimizers.adaptive import AdaptiveRate
from omdjax.optimizers.optimizer import Engine, Optimizer
from omdjax.optimizers.rule import make_rule
from omdjax.optimizers.step import as_rate
from omdjax.regularizers.regularizer import Regularizer, as_domain, as_regularizer


def mirror_descent(
    learning_rate: Any,
    regularizer: Regularizer,
    domain: Domain | None = None,
    *,
    optimistic: bool = False,
    magnet: Any = None,
    magnet_point: Any = None,
    l1: Any = None,
    share: Any = None,
    stabilized: bool | None = None,
) -> Optimizer:
    """Online mirror descent, which steps from the last point.

    `x = argmin over y in domain of rate * <grad, y> + regularizer.divergence(y, x)`

    Args:
        learning_rate: A number, an optax schedule, or one of `omdjax.rates`. An array, or a tree
            of them, gives per-coordinate rates: the separable potential `sum(R_i / rate_i)`.
        regularizer: The regularizer.
        domain: The domain; None for the potential's whole support.
        optimistic: Plays one more step, along `hint=` if `update` is given one and else along
            the last gradient.
        magnet: Adds `rate * magnet * divergence(y, magnet_point)` to the step's objective.
        magnet_point: An array or a tree like the parameters; the first point if None.
        l1: Adds `rate * l1 * sum(abs(y))` exactly, for a separable potential.
        share: Fixed share: after each step, mixes this fraction of uniform weights in.
        stabilized: When the rate falls by a factor r, first moves the dual point to
            `r * dual + (1 - r) * first dual`, which keeps FTRL's regret bound. By default it is
            on for adaptive rates, except per-coordinate AdaGrad.

    Returns:
        An optax transformation, whose `update` needs `params`.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd, optax
        >>> optimizer = omd.mirror_descent(1.0, omd.negative_entropy(), omd.simplex())
        >>> params = jnp.array([0.5, 0.5])
        >>> updates, state = optimizer.update(jnp.array([1.0, 0.0]), optimizer.init(params), params)
        >>> print(optax.apply_updates(params, updates).round(3))
        [0.269 0.731]

    References:
        Beck and Teboulle, Mirror descent and nonlinear projected subgradient methods for convex
        optimization, 2003. Magnet: Sokota et al., A unified approach to reinforcement learning,
        quantal response equilibria, and two-player zero-sum games, 2023. Stabilisation: Fang,
        Harvey, Portella and Friedlander, Online mirror descent and dual averaging, 2020.
    """
    options = {"magnet": magnet, "l1": l1, "share": share, "stabilized": stabilized}
    return build(
        learning_rate, regularizer, domain, magnet_point, is_optimistic=optimistic, **options
    )


def ftrl(
    learning_rate: Any,
    regularizer: Regularizer,
    domain: Domain | None = None,
    *,
    optimistic: bool = False,
    magnet: Any = None,
    magnet_point: Any = None,
    l1: Any = None,
    share: Any = None,
) -> Optimizer:
    """Follow the regularized leader, also called dual averaging or lazy mirror descent.

    `x = argmin over y in domain of rate * <sum of grads, y> + regularizer.divergence(y, first x)`

    The latest rate applies to the whole sum. The first point is the one given to the first
    `update`. After an outside edit, or a change of the potential, it starts again from there.

    Args:
        learning_rate: As for `mirror_descent`.
        regularizer: The regularizer.
        domain: The domain; None for the potential's whole support.
        optimistic: Adds `hint=`, or else the last gradient, to the sum for one round.
        magnet: Refused: it belongs to `mirror_descent`.
        magnet_point: The same.
        l1: Adds `l1 * sum(abs(y))` to every round's loss exactly, for a separable potential.
        share: Refused: it belongs to `mirror_descent`.

    Returns:
        An optax transformation, whose `update` needs `params`.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> optimizer = omd.ftrl(1.0, omd.euclidean(), omd.box(-1, 1))
        >>> _, state = optimizer.step(jnp.array([3.0]), optimizer.init(jnp.zeros(1)))
        >>> print(optimizer.step(jnp.array([-2.5]), state)[0])
        [-0.5]

    References:
        Nesterov, Primal-dual subgradient methods for convex problems, 2009.
    """
    options = {"magnet": magnet, "l1": l1, "share": share, "is_lazy": True}
    return build(
        learning_rate, regularizer, domain, magnet_point, is_optimistic=optimistic, **options
    )


def build(
    learning_rate: Any,
    regularizer: Regularizer,
    domain: Domain | None,
    magnet_point: Any = None,
    **options: Any,
) -> Optimizer:
    regularizer, domain = as_regularizer(regularizer), as_domain(domain)
    if not (callable(learning_rate) or isinstance(learning_rate, AdaptiveRate)):
        learning_rate = jax.tree.map(as_rate, learning_rate, is_leaf=lambda part: part is None)
    rule = make_rule(
        learning_rate, regularizer, domain, has_own_magnet=magnet_point is not None, **options
    )
    return Engine(learning_rate, regularizer, domain, rule, magnet_point).optimizer()
