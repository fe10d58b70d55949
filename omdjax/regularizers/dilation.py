"""Regularizers for game trees, from any separable one."""

import copy
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.compiler.meshes import apart_from_mesh
from omdjax.domains import Acts, Domain, Treeplex, simplex
from omdjax.domains.layout import Layout
from omdjax.geometry.base import Geometry
from omdjax.geometry.dilated import Dilated
from omdjax.geometry.setting import Setting
from omdjax.inputs import is_concrete, naming, positive, working_dtype
from omdjax.potentials.decisions import LocalPotential
from omdjax.potentials.potential import Potential
from omdjax.potentials.probing import Traits
from omdjax.potentials.tracing import trace
from omdjax.records import pytree
from omdjax.regularizers.regularizer import Regularizer, as_domain, as_regularizer


def dilated(regularizer: Regularizer, weights: Any = None) -> "Dilation":
    """A regularizer at each decision point of a treeplex, scaled by the weight that arrives there.

    `R(x) = sum over j of weights[j] * x[parents[j]] * r(x[j] / x[parents[j]])`

    A step takes one pass up the tree and one down. The tree is that of the domain. For `value`,
    `mirror_map` and `divergence`, which take no domain, name it with `.on(treeplex)`.

    Args:
        regularizer: r, any separable one that treats all actions alike.
        weights: One positive number, or one for each decision point; None for 1.

    Examples:
        >>> import omdjax as omd
        >>> tree = omd.treeplex([-1, 0, 0, 1, 1], [0, 2])
        >>> print(omd.dilated(omd.negative_entropy()).inverse_map([0.0] * 5, tree).round(3))
        [1.    0.333 0.667 0.333 0.333]

    References:
        Hoda, Gilpin, Pena and Sandholm, Smoothing techniques for computing Nash equilibria of
        sequential games, 2010.
    """
    regularizer = as_regularizer(regularizer)
    if regularizer.ndim != 1 or isinstance(regularizer, Dilation):
        raise ValueError(_NOT_SEPARABLE)
    return Dilation(regularizer, None if weights is None else positive("weights", weights))


_NOT_SEPARABLE = (
    "dilated needs a separable vector potential that treats all actions alike, such as"
    " sum(x * log(x)). Give each decision point its own scale with weights=."
)


class Dilation(Regularizer):
    def __init__(self, local: Regularizer, weights: Any) -> None:
        super().__init__(_without_tree)
        self._local, self._weights = local, weights
        self._treeplex: Treeplex | None = None
        self._is_constant = local.is_constant and weights is None

    def on(self, treeplex: Treeplex) -> "Dilation":
        """The same, for this tree wherever no domain is given."""
        other = copy.copy(self)
        other._treeplex = treeplex
        return other

    def bind(self, leaf: Any, domain: Domain | None) -> Setting:
        domain = as_domain(domain)
        if domain.is_whole_space:
            domain = self._treeplex or domain
        if not isinstance(domain, Treeplex) or self._acts is not Acts.VECTOR:
            raise ValueError(
                "A dilated regularizer needs a treeplex as its domain. Where no domain is taken,"
                " write dilated(regularizer).on(treeplex)."
            )
        layout, dtype = Layout.of(tuple(leaf.shape), -1), working_dtype(leaf.dtype)
        domain.fit(layout)
        sizes = sorted({2, *(size for size, _ in domain.tree.census)})
        with apart_from_mesh():
            local = LocalPotential.of([self._at(size, dtype) for size in sizes])
            geometry = Dilated(local, self._weight_of_each_sequence(domain, dtype), domain)
            point = jax.ShapeDtypeStruct((layout.size,), dtype)
            traced, captured = trace(functools.partial(_value, geometry), point)
        whole = Potential(captured, None, traced, (0.0, np.inf), True, None, is_coupled=True)
        return _OnTree(whole, domain, layout, Acts.VECTOR, dtype, Traits(), None, (), geometry)

    def _at(self, size: int, dtype: np.dtype) -> Potential:
        like = jax.ShapeDtypeStruct((size,), dtype)
        with naming(f"a decision point with {size} actions"):
            potential = self._local.bind(like, simplex() if size > 1 else None).potential
        if size > 1 and not (potential.is_separable and potential.is_symmetric):
            raise ValueError(_NOT_SEPARABLE)
        return potential

    def _weight_of_each_sequence(self, domain: Treeplex, dtype: np.dtype) -> Any:
        weights = np.ones(()) if self._weights is None else self._weights
        count = len(domain.tree.firsts) - 1
        if weights.shape not in ((), (count,)):
            raise ValueError(
                f"weights has the shape {weights.shape}. Give one number, or one for each of the"
                f" {count} decision points."
            )
        xp: Any = np if is_concrete((weights, domain)) else jnp
        weights = xp.append(xp.broadcast_to(weights, count).astype(dtype), xp.ones(1, dtype))
        return weights[domain.tree.infosets]

    def route(self, x: Any) -> int:
        return self._local.route(np.ones(2))

    def __mul__(self, factor: Any) -> "Dilation":
        return self._with(self._local * factor)

    __rmul__ = __mul__

    def __add__(self, other: Regularizer) -> "Dilation":
        if not isinstance(other, Dilation) or not _are_same(self._weights, other._weights):
            raise ValueError(
                "A dilated regularizer can be added only to one with the same weights. Write"
                " dilated(a + b)."
            )
        return self._with(self._local + other._local)

    def __radd__(self, other: Any) -> "Dilation":
        return self if other == 0 else self + other

    def _with(self, local: Regularizer) -> "Dilation":
        other = copy.copy(self)
        other._local, other._is_constant = local, local.is_constant and self._weights is None
        return other


def _without_tree(x: jax.Array) -> Any:
    raise ValueError("A dilated potential has no value without its tree.")


def _are_same(a: Any, b: Any) -> bool:
    return a is b or (is_concrete((a, b)) and np.array_equal(a, b))


@jax.jit
def _value(geometry: Dilated, x: jax.Array) -> jax.Array:
    return geometry.value(x)[0]


@pytree
class _OnTree(Setting):
    dilated: Dilated

    def geometry(self, near: jax.Array) -> Geometry:
        return jax.tree.map(jnp.asarray, self.dilated)

    def check_start(self, x: Any) -> None:
        is_known = is_concrete(x) and getattr(x, "is_fully_addressable", True)
        if is_known and not np.all((np.asarray(x) >= 0) & (np.asarray(x) < np.inf)):
            raise ValueError(
                "The point has negative, NaN or infinite entries, so it is no strategy. Start at"
                " regularizer.inverse_map(0 * x, domain)."
            )
