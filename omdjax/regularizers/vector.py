"""The built-in vector regularizers. Each is its potential, its support and a check."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.special import xlog1py, xlogy

from omdjax.inputs import checked, positive
from omdjax.regularizers.regularizer import Regularizer

_POSITIVE = (0.0, jnp.inf)
_REAL = (-jnp.inf, jnp.inf)
_TSALLIS_RANGE = "positive, finite and not 1, where the limit is negative_entropy()"


def euclidean() -> Regularizer:
    """Half the squared length, which gives projected gradient descent.

    `R(x) = sum(x**2) / 2`

    Examples:
        >>> import omdjax as omd
        >>> print(omd.mirror_step([0.5, 0.5], [1.0, 0.0], 0.5, omd.euclidean(), omd.simplex()))
        [0.25 0.75]
    """
    return Regularizer(lambda x: jnp.sum(x * x) / 2, support=_REAL).held_constant()


def negative_entropy() -> Regularizer:
    """The negative Shannon entropy, which gives multiplicative updates.

    `R(x) = sum(x * log(x))`

    Examples:
        >>> import omdjax as omd
        >>> round(float(omd.negative_entropy().divergence([1.0, 0.0], [0.5, 0.5])), 3)
        0.693

    References:
        Arora, Hazan and Kale, The multiplicative weights update method, 2012.
    """
    return Regularizer(lambda x: jnp.sum(xlogy(x, x)), support=_POSITIVE).held_constant()


def fermi_dirac() -> Regularizer:
    """The entropy of independent bits, for weights between 0 and 1.

    `R(x) = sum(x * log(x) + (1 - x) * log(1 - x))`

    Examples:
        >>> import omdjax as omd
        >>> print(omd.fermi_dirac().inverse_map([2.0, 0.0, 2.0], omd.simplex(total=2)).round(3))
        [0.814 0.372 0.814]
    """
    return Regularizer(
        lambda x: jnp.sum(xlogy(x, x) + xlog1py(1 - x, -x)), support=(0.0, 1.0)
    ).held_constant()


def log_barrier() -> Regularizer:
    """The logarithmic barrier, which keeps weights far from zero.

    `R(x) = -sum(log(x))`

    Examples:
        >>> import omdjax as omd
        >>> print(omd.mirror_step([0.5, 0.5], [2.0, 0.0], 1.0, omd.log_barrier()))
        [0.25 0.5 ]

    References:
        Foster, Li, Lykouris, Sridharan and Tardos, Learning in games: robustness of fast
        convergence, 2016.
    """
    return Regularizer(lambda x: -jnp.sum(jnp.log(x)), support=_POSITIVE).held_constant()


def tsallis(q: Any = 0.5) -> Regularizer:
    """The negative Tsallis entropy, from the log barrier (q near 0) through entropy (q near 1).

    `R(x) = (1 - sum(x**q)) / (1 - q)`

    Args:
        q: The exponent: positive, and not 1. Above 1, answers on a simplex have exact zeros.

    Examples:
        >>> import omdjax as omd
        >>> print(omd.tsallis(0.5).mirror_map([0.25, 1.0]))
        [-2. -1.]

    References:
        Zimmert and Seldin, Tsallis-INF: an optimal algorithm for stochastic and adversarial
        bandits, 2021.
    """
    q = checked("q", q, lambda q: (q > 0) & (q < jnp.inf) & (q != 1), _TSALLIS_RANGE)

    def potential(x: jax.Array) -> jax.Array:
        exponent = jnp.asarray(q, x.dtype)
        return jnp.sum((1 / x.size - x**exponent) / (1 - exponent))

    return Regularizer(potential, support=_POSITIVE)


def hypentropy(beta: Any) -> Regularizer:
    """The hyperbolic entropy: additive steps where `abs(x) < beta`, multiplicative beyond.

    `R(x) = sum(x * asinh(x / beta) - sqrt(x**2 + beta**2))`

    Args:
        beta: The positive scale at which the behaviour changes.

    Examples:
        >>> import omdjax as omd
        >>> print(omd.mirror_step([0.0, 1.0], [1.0, 1.0], 1.0, omd.hypentropy(0.01)).round(3))
        [-0.012  0.368]

    References:
        Ghai, Hazan and Singer, Exponentiated gradient meets gradient descent, 2020.
    """
    beta = positive("beta", beta)

    def potential(x: jax.Array) -> jax.Array:
        width = jnp.asarray(beta, x.dtype)
        unit = lax.stop_gradient(jnp.abs(x) + width)  # Keeps the squares in range.
        length = unit * jnp.sqrt((x / unit) ** 2 + (width / unit) ** 2)
        return jnp.sum(x * jnp.arcsinh(x / width) - length)

    return Regularizer(potential, support=_REAL)


def soft_exploration(gamma: Any) -> Regularizer:
    """Entropy with a little log barrier, which explores without forced mixing.

    `R(x) = sum(x * log(x)) - gamma * sum(log(x))`

    Args:
        gamma: The positive weight of the barrier.

    Examples:
        >>> import omdjax as omd
        >>> print(omd.soft_exploration(0.1).inverse_map([0.0, -100.0], omd.simplex()).round(3))
        [0.999 0.001]

    References:
        Bubeck, Cohen and Li, Sparsity, variance and curvature in multi-armed bandits, 2018.
    """
    gamma = positive("gamma", gamma)
    return Regularizer(
        lambda x: jnp.sum(xlogy(x, x) - jnp.asarray(gamma, x.dtype) * jnp.log(x)), support=_POSITIVE
    )


def lp_barrier(p: Any) -> Regularizer:
    """The barrier of the unit l_p ball.

    `R(x) = -log(1 - sum(abs(x)**p))`

    At p = 1 a step is the limit from above: the largest dual entries share all the weight.

    Args:
        p: The exponent, in [1, 2].

    Examples:
        >>> import omdjax as omd
        >>> print(omd.lp_barrier(1).inverse_map([4.0, -2.0]).round(3))
        [0.75 0.  ]

    References:
        Bubeck, Cohen and Li, Sparsity, variance and curvature in multi-armed bandits, 2018.
    """
    p = checked("p", p, lambda p: (p >= 1) & (p <= 2), "between 1 and 2")
    return Regularizer(
        lambda x: -jnp.log1p(-jnp.sum(jnp.abs(x) ** jnp.asarray(p, x.dtype))), support=_REAL
    )


def p_norm(p: Any) -> Regularizer:
    """Half the squared l_p norm.

    `R(x) = sum(abs(x)**p)**(2 / p) / 2`

    Args:
        p: The exponent, above 1.

    Examples:
        >>> import omdjax as omd
        >>> print(omd.p_norm(1.5).inverse_map([2.0, 1.0]).round(3))
        [1.923 0.481]

    References:
        Gentile, The robustness of the p-norm algorithms, 2003.
    """
    p = checked("p", p, lambda p: (p > 1) & (p < jnp.inf), "finite and greater than 1")

    def potential(x: jax.Array) -> jax.Array:
        exponent = jnp.asarray(p, x.dtype)
        return jnp.sum(jnp.abs(x) ** exponent) ** (2 / exponent) / 2

    return Regularizer(potential, support=_REAL)
