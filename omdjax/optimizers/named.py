"""Well-known algorithms, each one line over `mirror_descent`, whose options they pass on."""

from typing import Any

from omdjax.domains import Domain, simplex, spectrahedron
from omdjax.methods import Descent, Linear
from omdjax.optimizers.descent import build, mirror_descent, with_share
from omdjax.optimizers.optimizer import Optimizer
from omdjax.rates import Rate
from omdjax.regularizers import hypentropy, negative_entropy, singular, von_neumann


def _unwrapped(options: Any = (), **direct: Any) -> dict[str, Any]:
    """`optax.inject_hyperparams` passes `**options` on as one dictionary of that name."""
    return dict(options, **direct)


def hedge(learning_rate: Any, **options: Any) -> Optimizer:
    """Hedge, or exponentiated gradient: entropy on the simplex.

    `x` is proportional to `x * exp(-rate * grad)`.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> optimizer = omd.hedge(1.0)
        >>> state = optimizer.init(jnp.full(2, 0.5))
        >>> print(optimizer.step(jnp.array([1.0, 0.0]), state)[0].round(3))
        [0.269 0.731]

    References:
        Freund and Schapire, A decision-theoretic generalization of on-line learning, 1997.
    """
    return mirror_descent(learning_rate, negative_entropy(), simplex(), **_unwrapped(**options))


def multiplicative_weights(learning_rate: Any, *, share: Any = None) -> Optimizer:
    """The linear multiplicative-weights rule. A step with `rate * grad > 1` fails.

    `x` is proportional to `x * (1 - rate * grad)`.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> optimizer = omd.multiplicative_weights(0.5)
        >>> state = optimizer.init(jnp.full(2, 0.5))
        >>> print(optimizer.step(jnp.array([1.0, 0.0]), state)[0].round(3))
        [0.333 0.667]

    References:
        Arora, Hazan and Kale, The multiplicative weights update method, 2012.
    """
    if isinstance(learning_rate, Rate):
        raise ValueError(
            "The linear rule needs rate * loss < 1, which an adaptive rate breaks. Give a number."
        )
    method = Descent() if share is None else with_share(Descent(), share)
    return build(Linear(method), learning_rate, negative_entropy(), simplex())


def hypentropy_update(
    learning_rate: Any, beta: Any, domain: Domain | None = None, **options: Any
) -> Optimizer:
    """The hypentropy update (HU), for weights of either sign.

    `x = beta * sinh(asinh(x / beta) - rate * grad)`, projected onto `domain`.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> optimizer = omd.hypentropy_update(1.0, beta=0.1)
        >>> print(optimizer.step(jnp.ones(1), optimizer.init(jnp.zeros(1)))[0].round(3))
        [-0.118]

    References:
        Ghai, Hazan and Singer, Exponentiated gradient meets gradient descent, 2020.
    """
    return mirror_descent(learning_rate, hypentropy(beta), domain, **_unwrapped(**options))


def matrix_multiplicative_weights(learning_rate: Any, **options: Any) -> Optimizer:
    """Matrix multiplicative weights: von Neumann entropy on density matrices.

    `X` is proportional to `expm(logm(X) - rate * grad)`.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> optimizer = omd.matrix_multiplicative_weights(1.0)
        >>> print(optimizer.step(1 - jnp.eye(2), optimizer.init(jnp.eye(2) / 2))[0].round(3))
        [[ 0.5   -0.381]
         [-0.381  0.5  ]]

    References:
        Arora, Hazan and Kale, The multiplicative weights update method, 2012.
    """
    return mirror_descent(learning_rate, von_neumann(), spectrahedron(), **_unwrapped(**options))


def spectral_hypentropy_update(
    learning_rate: Any, beta: Any, domain: Domain | None = None, **options: Any
) -> Optimizer:
    """The spectral hypentropy update (SHU), which favours matrices of low rank.

    It is `hypentropy_update` with `sinh` and `asinh` applied to singular values.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> optimizer = omd.spectral_hypentropy_update(1.0, 0.1, omd.nuclear_ball(1.0))
        >>> state = optimizer.init(jnp.zeros((1, 2)))
        >>> print(optimizer.step(jnp.array([[3.0, 4.0]]), state)[0].round(3))
        [[-0.6 -0.8]]

    References:
        Ghai, Hazan and Singer, Exponentiated gradient meets gradient descent, 2020.
    """
    return mirror_descent(
        learning_rate, singular(hypentropy(beta)), domain, **_unwrapped(**options)
    )
