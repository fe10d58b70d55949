"""The two general optimizers."""

from typing import Any

from omdjax import methods
from omdjax.domains import Domain
from omdjax.inputs import checked, nonnegative
from omdjax.methods import Method
from omdjax.optimizers.arguments import as_learning_rate
from omdjax.optimizers.optimizer import Algorithm, Optimizer
from omdjax.optimizers.strengths import Strength, check_mask
from omdjax.rates import Rate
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
    mask: Any = None,
    share: Any = None,
    stabilized: bool | None = None,
    method: Method | None = None,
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
        l1: Adds `rate * l1 * sum(abs(y))` exactly, for a separable potential. It is a number, an
            array, a tree of them or a schedule.
        mask: Where `l1` applies: a tree of booleans or of boolean arrays, or a function from the
            parameters to one.
        share: Fixed share: after each step, mixes this fraction of uniform weights in.
        stabilized: When the rate falls by a factor r, first moves the dual point to
            `r * dual + (1 - r) * first dual`, which keeps FTRL's regret bound. By default it is
            on for adaptive rates, except per-coordinate AdaGrad.
        method: A `Method` of your own, in place of the plain step.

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
    check_switches(optimistic=optimistic, stabilized=stabilized)
    check_mask(mask, l1=l1)
    if share is not None and (optimistic or magnet is not None or stabilized):
        raise ValueError(
            "share cannot be combined with optimistic, magnet or stabilized. Choose one."
        )
    if magnet is not None and stabilized:
        raise ValueError("stabilized and magnet both pull towards a point. Choose one.")
    if magnet is None and magnet_point is not None:
        raise ValueError("magnet_point has no effect without magnet. Give its strength too.")
    if method is not None and not isinstance(method, Method):
        raise TypeError(f"method must be an instance of a subclass of Method, not {method!r}.")

    method = method or methods.Descent()
    if magnet is not None:
        method = methods.Magnet(method, nonnegative("magnet", magnet), magnet_point)
    if l1 is not None:
        method = methods.L1(method, Strength.of("l1", l1, mask))
    if share is not None:
        method = with_share(method, share)
    if optimistic:
        method = methods.Optimistic(method, not as_regularizer(regularizer).is_constant)
    if stabilized:
        method = methods.Stabilized(method)
    elif stabilized is magnet is share is None and isinstance(learning_rate, Rate):
        method = methods.Stabilized(method, learning_rate)
    return build(method, learning_rate, regularizer, domain)


def ftrl(
    learning_rate: Any,
    regularizer: Regularizer,
    domain: Domain | None = None,
    *,
    optimistic: bool = False,
    magnet: Any = None,
    magnet_point: Any = None,
    l1: Any = None,
    mask: Any = None,
    share: Any = None,
) -> Optimizer:
    """Follow the regularized leader, also called dual averaging or lazy mirror descent.

    `x = argmin over y in domain of rate * <sum of grads, y> + regularizer.divergence(y, first x)`

    The latest rate applies to the whole sum. The first point is the one given to the first
    `update`, and the latest potential applies to it. After an outside edit that is more than
    rounding, it starts again from the edited point.

    Args:
        learning_rate: As for `mirror_descent`.
        regularizer: The regularizer.
        domain: The domain; None for the potential's whole support.
        optimistic: Adds `hint=`, or else the last gradient, to the sum for one round.
        magnet: Refused: it belongs to `mirror_descent`.
        magnet_point: The same.
        l1: Adds `l1 * sum(abs(y))` to every round's loss exactly, for a separable potential.
        mask: As for `mirror_descent`, as are the forms of `l1`.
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
    check_switches(optimistic=optimistic)
    check_mask(mask, l1=l1)
    if not magnet is magnet_point is share is None:
        raise ValueError(
            "ftrl takes neither magnet nor share, which change the last point. Use mirror_descent."
        )
    method: Method = methods.Leader(not as_regularizer(regularizer).is_constant)
    if l1 is not None:
        method = methods.SummedL1(method, Strength.of("l1", l1, mask))
    if optimistic:
        method = methods.Optimistic(method, keeps_lead=False)
    return build(method, learning_rate, regularizer, domain)


def with_share(method: Method, share: Any) -> Method:
    return methods.Share(
        method, checked("share", share, lambda v: (v >= 0) & (v <= 1), "in [0, 1]")
    )


def build(
    method: Method, learning_rate: Any, regularizer: Regularizer, domain: Domain | None
) -> Optimizer:
    regularizer, domain = as_regularizer(regularizer), as_domain(domain)
    method.check(regularizer, domain)
    if isinstance(learning_rate, Rate):
        learning_rate.check(method)
    return Optimizer(Algorithm(method, as_learning_rate(learning_rate), regularizer, domain))


def check_switches(**switches: Any) -> None:
    for name, switch in switches.items():
        if switch is not None and not isinstance(switch, bool):
            raise TypeError(f"{name} must be True or False, not {switch!r}.")
