"""Differentiable layers. Each is `Regularizer.inverse_map` for one potential and one domain."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.domains import Domain, simplex, transport
from omdjax.domains.layout import Axis, Layout
from omdjax.geometry import maps
from omdjax.geometry.causes import explanation
from omdjax.inputs import as_array, as_mask, checked, holds, is_concrete, positive, same_shape
from omdjax.regularizers import Regularizer, euclidean, fermi_dirac, negative_entropy, tsallis
from omdjax.regularizers.regularizer import as_domain, as_linear_term, as_regularizer

__all__ = [
    "doubly_stochastic",
    "entmax",
    "explain",
    "fenchel_young_loss",
    "soft_top_k",
    "sparsemax",
]


def sparsemax(scores: Any, axis: Axis = -1, where: Any = None) -> jax.Array:
    """The probabilities nearest to `scores`. Most are exactly 0.

    Args:
        scores: An array.
        axis: The axes that sum to 1.
        where: A mask. Scores outside it are ignored, and a row with none gives zeros.

    Examples:
        >>> import omdjax as omd
        >>> print(omd.layers.sparsemax([1.0, 0.5, -1.0]))
        [0.75 0.25 0.  ]

    References:
        Martins and Astudillo, From softmax to sparsemax, 2016.
    """
    return euclidean().inverse_map(scores, simplex(axis=axis, where=where))


def entmax(scores: Any, alpha: Any = 1.5, axis: Axis = -1, where: Any = None) -> jax.Array:
    """Softmax at `alpha=1`, sparsemax at 2, and sparser as it rises.

    The potential is `tsallis(alpha) / alpha`.

    Args:
        scores: An array.
        alpha: At least 1: one number, or one for each row, with or without `axis` as a length of
            1. It may be traced, and so learned.
        axis: The axes that sum to 1.
        where: A mask. Scores outside it are ignored, and a row with none gives zeros.

    Examples:
        >>> import omdjax as omd
        >>> print(omd.layers.entmax([[1.0, 0.5, -1.0]] * 2, alpha=[1.0, 1.5]).round(3))
        [[0.574 0.348 0.078]
         [0.674 0.326 0.   ]]

    References:
        Peters, Niculae and Martins, Sparse sequence-to-sequence models, 2019. Correia, Niculae and
        Martins, Adaptively sparse transformers, 2019.
    """
    alpha = checked("alpha", alpha, lambda a: (a >= 1) & (a < np.inf), "at least 1, and finite")
    domain = simplex(axis=axis, where=where)
    if alpha.ndim == 0:
        return _entmax_potential(alpha).inverse_map(scores, domain)
    scores = as_linear_term(scores, domain, "scores")
    if scores.size == 0:
        return jnp.asarray(scores)
    layout = Layout.of(scores.shape, axis)
    mask = None if where is None else layout.per_entry("where", as_mask("where", where))

    def of_row(row: jax.Array, alpha: jax.Array, mask: jax.Array | None) -> jax.Array:
        return _entmax_potential(alpha[0]).inverse_map(row, simplex(where=mask))

    rows = layout.map_points(of_row, layout.pack(scores), layout.per_point("alpha", alpha), mask)
    return layout.unpack(rows)


def _entmax_potential(alpha: Any) -> Regularizer:
    """On a simplex it equals `tsallis(alpha) / alpha`, whose terms cancel as alpha nears 1."""
    if holds(alpha, lambda a: a == 1):
        return negative_entropy()
    if holds(alpha, lambda a: a > 1.01):
        return tsallis(alpha) / alpha

    def potential(x: jax.Array) -> jax.Array:
        # The weights choose a formula, since a `where` on its values would count as a kink.
        excess, log = jnp.asarray(alpha, x.dtype) - 1, jnp.log(x)
        is_small = excess < 0.4 * jnp.finfo(x.dtype).eps ** (1 / 3)
        small, large = jnp.where(is_small, excess, 0.0), jnp.where(is_small, 1.0, excess)
        series = log * (1 + small * log / 2 * (1 + small * log / 3 * (1 + small * log / 4)))
        terms = jnp.where(is_small, 1.0, 0.0) * series
        terms += jnp.where(is_small, 0.0, 1 / large) * jnp.expm1(large * log)
        return jnp.sum(x * terms) / (1 + excess)

    return Regularizer(potential, support=(0.0, np.inf))


def soft_top_k(scores: Any, k: Any, axis: Axis = -1, where: Any = None) -> jax.Array:
    """Weights between 0 and 1 that sum to `k`: `sigmoid(scores - threshold)`.

    Divide the scores by a temperature. As that falls, the weights of the k largest approach 1.

    Args:
        scores: An array.
        k: One positive number, or one for each row. It may be fractional, and traced.
        axis: The axes that sum to `k`.
        where: A mask. Scores outside it are ignored, and a row with none gives zeros.

    Examples:
        >>> import omdjax as omd
        >>> print(omd.layers.soft_top_k([9.0, 0.0, 5.0, -4.0], 2).round(2))
        [1.   0.08 0.92 0.  ]

    References:
        Amos, Koltun and Kolter, The limited multi-label projection layer, 2019.
    """
    k, size = positive("k", k), Layout.of(as_array(scores, "scores").shape, axis).size
    if is_concrete(k) and np.any(k > size):
        raise ValueError(
            f"k={k.max():g} exceeds the {size} entries of a row. Lower it, or set axis=."
        )
    return fermi_dirac().inverse_map(scores, simplex(k, axis=axis, where=where))


def doubly_stochastic(scores: Any) -> jax.Array:
    """The limit of Sinkhorn's iteration on `exp(scores)`: every row and column sums to 1.

    Divide the scores by a temperature. As that falls, the result approaches the best permutation.

    Args:
        scores: Square matrices on the last two axes. A score of `-inf` forbids its pair.

    Examples:
        >>> import omdjax as omd
        >>> print(omd.layers.doubly_stochastic([[0.0, 3.0], [1.0, 0.0]]).round(3))
        [[0.119 0.881]
         [0.881 0.119]]

    References:
        Mena, Belanger, Linderman and Snoek, Learning latent permutations with Gumbel-Sinkhorn
        networks, 2018.
    """
    shape = as_array(scores, "scores").shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise ValueError(
            f"scores must be square on its last two axes, not of shape {shape}. For other shapes"
            " use negative_entropy().inverse_map(scores, transport(rows, columns))."
        )
    ones = np.ones(shape[-1])
    return negative_entropy().inverse_map(scores, transport(ones, ones))


def fenchel_young_loss(
    scores: Any, target: Any, regularizer: Regularizer, domain: Domain | None = None
) -> jax.Array:
    """The loss whose gradient is `regularizer.inverse_map(scores, domain) - target`.

    `conjugate(scores) + value(target) - <scores, target>`

    It is convex in the scores, and 0 where the layer gives the target. On the simplex, entropy
    makes it the cross-entropy less the target's own.

    Args:
        scores: An array.
        target: Points of the domain, such as one-hot labels, which broadcast against `scores`.
        regularizer: The regularizer.
        domain: The domain; None for the potential's whole support.

    Returns:
        One loss for each point.

    Examples:
        >>> import omdjax as omd
        >>> scores = [[0.5, 0.0], [1.0, 0.0]]
        >>> print(omd.layers.fenchel_young_loss(scores, [1, 0], omd.euclidean(), omd.simplex()))
        [0.0625 0.    ]

    References:
        Blondel, Martins and Niculae, Learning with Fenchel-Young losses, 2020.
    """
    scores, target = same_shape(scores=scores, target=target)
    setting = as_regularizer(regularizer).bind(scores, as_domain(domain))
    return maps.fenchel_young_gap(setting, scores, target)


def explain(function: Callable[..., Any], *args: Any, **kwargs: Any) -> str:
    """Tells why `function(*args, **kwargs)` gives NaN. Call it outside `jit`.

    It finds the first layer, `inverse_map` or `conjugate` that fails in the call.

    Args:
        function: A layer, or code that uses some, such as a model's `apply`. It may be jitted and
            use `vmap` or `scan`, but `cond` and `while_loop` hide the layers within them.
        *args: Its arguments.
        **kwargs: Its keyword arguments.

    Raises:
        ValueError: If an argument itself is out of range, which `jit` would have hidden.

    Examples:
        >>> import omdjax as omd
        >>> scores = [[0.0, 1.0], [float("nan"), 0.0]]
        >>> print(omd.layers.explain(omd.layers.sparsemax, scores))  # doctest: +ELLIPSIS
        Solve 1 of 1 failed at point (1,) (1 in all): a score was NaN or +inf...
    """
    return explanation(lambda: function(*args, **kwargs))
