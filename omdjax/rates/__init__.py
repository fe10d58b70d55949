"""Adaptive values for `learning_rate`. Each point of a batch has its own rate.

If you do not know the scale of your losses, use `ftrl(rates.adahedge(), ...)`.

`diameter` is a bound on the divergence from the first point to any point of the domain, such as
`log(n)` for entropy on the simplex. It is computed where the divergence is bounded; barriers and
unbounded domains need it given.
"""

from typing import Any

from omdjax.inputs import positive
from omdjax.rates.base import Rate
from omdjax.rates.mixability import AdaHedge
from omdjax.rates.squares import AdaGrad, ScaleFree

__all__ = ["Rate", "adagrad", "adahedge", "scale_free"]


def adahedge(diameter: Any = None) -> Rate:
    """A rate that needs no tuning, and stays high while the losses are easy.

    `rate = diameter / sum(gaps)`, where a round's gap is what a learner would have gained by
    seeing its gradient first. The regret of FTRL is at most `2 * sum(gaps)`. A step solves twice.

    Args:
        diameter: The bound on the divergence.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> optimizer = omd.ftrl(omd.rates.adahedge(), omd.negative_entropy(), omd.simplex())
        >>> print(optimizer.step(jnp.array([1e6, 0]), optimizer.init(jnp.full(2, 0.5)))[0].round(3))
        [0.2 0.8]

    References:
        De Rooij, van Erven, Grunwald and Koolen, Follow the leader if you can, hedge if you
        must, 2014.
    """
    return AdaHedge(_checked(diameter))


def adagrad(diameter: Any = None) -> Rate:
    """A rate that falls with the sum of squared gradients.

    `rate = sqrt(diameter / sum(grad**2))`. For a separable potential on a box or no domain, each
    coordinate has its own sum and diameter, which for `euclidean` is `width**2 / 2`. Elsewhere
    the sum is of squared dual norms.

    Args:
        diameter: The bound on the divergence.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> optimizer = omd.mirror_descent(omd.rates.adagrad(), omd.euclidean(), omd.box(0, 1))
        >>> print(optimizer.step(jnp.array([1e-3, 1e3]), optimizer.init(jnp.ones(2)))[0].round(3))
        [0.293 0.293]

    References:
        Duchi, Hazan and Singer, Adaptive subgradient methods for online learning and stochastic
        optimization, 2011.
    """
    return AdaGrad(_checked(diameter))


def scale_free(diameter: Any = None) -> Rate:
    """A rate for any domain, bounded or not, that ignores the scale of the losses.

    `rate = sqrt(diameter / sum(dual_norm(grad)**2))`. The dual norm is half the range on a
    simplex, the largest magnitude on an l1 ball, and otherwise Euclidean.

    Args:
        diameter: 1 if not given.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> optimizer = omd.ftrl(omd.rates.scale_free(), omd.euclidean())
        >>> print(optimizer.step(jnp.array([30.0, 40.0]), optimizer.init(jnp.zeros(2)))[0].round(3))
        [-0.6 -0.8]

    References:
        Orabona and Pal, Scale-free online learning, 2018.
    """
    return ScaleFree(_checked(1.0 if diameter is None else diameter))


def _checked(diameter: Any) -> Any:
    return None if diameter is None else positive("diameter", diameter)
