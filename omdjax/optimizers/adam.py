"""Adam in the dual space."""

from typing import Any

from omdjax import methods
from omdjax.domains import Domain
from omdjax.inputs import checked, nonnegative
from omdjax.optimizers.descent import build
from omdjax.optimizers.optimizer import Optimizer
from omdjax.optimizers.strengths import Strength, check_mask
from omdjax.rates import Rate
from omdjax.regularizers import Regularizer


def mirror_adam(
    learning_rate: Any,
    regularizer: Regularizer,
    domain: Domain | None = None,
    *,
    b1: Any = 0.9,
    b2: Any = 0.999,
    eps: Any = 1e-8,
    weight_decay: Any = None,
    l1: Any = None,
    mask: Any = None,
) -> Optimizer:
    """Mirror descent along Adam's direction. With `euclidean()` and no domain it is AdamW.

    `dual = mirror_map((1 - rate * weight_decay) * x) - rate * mean / (sqrt(mean_square) + eps)`

    The moments are those of the gradient less what the domain ignores, such as its weighted mean
    on a simplex. Where a scale for each entry would change the constrained optimum, as on a ball
    or for a matrix domain, the entries of a point share one mean square.

    Args:
        learning_rate: A number, an optax schedule, or an array or tree of them.
        regularizer: The regularizer.
        domain: The domain; None for the potential's whole support.
        b1: The decay of the gradients' mean.
        b2: The decay of their mean square.
        eps: Added to the root of the mean square.
        weight_decay: Each step first shrinks every weight by the fraction `rate * weight_decay`.
            It is a number, an array, a tree of them or a schedule.
        l1: Adds `rate * l1 * sum(abs(y))` to the step's objective, in the same forms. Like the
            decay it is not scaled, so a weight rests at 0 while its direction is below `l1`.
        mask: Where `weight_decay` and `l1` apply: a tree of booleans or of boolean arrays, or a
            function from the parameters to one.

    Returns:
        An optax transformation, whose `update` needs `params`.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> optimizer = omd.mirror_adam(0.5, omd.negative_entropy(), omd.simplex())
        >>> state = optimizer.init(jnp.full(2, 0.5))
        >>> print(optimizer.step(jnp.array([1001.0, 1000.0]), state)[0].round(3))
        [0.269 0.731]

    References:
        Kingma and Ba, Adam: a method for stochastic optimization, 2015. Loshchilov and Hutter,
        Decoupled weight decay regularization, 2019.
    """
    if isinstance(learning_rate, Rate):
        raise ValueError(
            "mirror_adam scales its own steps. Give a number or a schedule as its rate."
        )
    check_mask(mask, weight_decay=weight_decay, l1=l1)
    method: methods.Method = methods.Descent()
    if weight_decay is not None:
        method = methods.Decay(method, Strength.of("weight_decay", weight_decay, mask))
    if l1 is not None:
        method = methods.L1(method, Strength.of("l1", l1, mask))
    method = methods.Adam(method, _decay("b1", b1), _decay("b2", b2), nonnegative("eps", eps))
    return build(method, learning_rate, regularizer, domain)


def _decay(name: str, value: Any) -> Any:
    return checked(name, value, lambda v: (v >= 0) & (v < 1), "at least 0 and below 1")
