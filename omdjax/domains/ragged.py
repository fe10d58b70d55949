"""Simplices that leave entries out, or that lie side by side in one point."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.compiler import reductions
from omdjax.domains.base import empty
from omdjax.domains.fixed_sum import Simplex
from omdjax.domains.layout import Layout
from omdjax.inputs import is_concrete
from omdjax.records import static
from omdjax.solvers import floats
from omdjax.solvers.box import Problem, Solution
from omdjax.solvers.families import EUCLIDEAN, Family
from omdjax.solvers.groups import WHOLE, Groups, Segments, as_labels
from omdjax.solvers.simplex import on_masked_simplex, on_simplex


class Ragged(Simplex):
    """With segments, `total` is held for each entry.

    Attributes:
        mask: The entries that may have weight; None for all.
        ids: The segment of each entry; None if a point is one simplex.
    """

    mask: Any = None
    ids: Any = None
    are_segments_short: bool = static(default=False)

    takes_coupled = False

    @property
    def groups(self) -> Groups:
        return WHOLE if self.ids is None else Segments(self.ids, self.are_segments_short)

    @property
    def has_multiplier(self) -> bool:  # type: ignore[override]
        return self.ids is None

    @property
    def fails_in_parts(self) -> bool:  # type: ignore[override]
        return self.ids is not None

    @property
    def holds_probabilities(self) -> bool:
        return self.ids is None and super().holds_probabilities

    def only_shifts_dual(self, family: Family) -> bool:
        return False

    def fit(self, layout: Layout) -> Self:
        fitted = super().fit(layout) if self.ids is None else self._fit_segments(layout)
        if self.mask is None:
            return fitted
        mask = layout.per_entry("where", self.mask)
        xp: Any = np if is_concrete((mask, fitted.floor, fitted.cap)) else jnp
        floor = xp.where(mask, fitted.floor, 0.0) if self.is_floored else fitted.floor
        # A bound outside the mask must not keep its entry from 0.
        cap = xp.where(mask, fitted.cap, 1.0) if fitted.cap.shape[-1] > 1 else fitted.cap
        return dataclasses.replace(fitted, mask=mask, floor=floor, cap=cap)

    def _fit_segments(self, layout: Layout) -> Self:
        ids = layout.along_point("segments", self.ids)
        is_ranked = is_concrete(ids) and ids.max() < layout.size
        return dataclasses.replace(
            self,
            total=layout.along_point("total", self.total)
            if self.total.ndim
            else layout.pack(self.total),
            floor=layout.per_entry("floor", self.floor),
            cap=layout.per_entry("cap", self.cap),
            ids=ids if is_ranked else as_labels(ids),
            are_segments_short=self.are_segments_short and ids.size == self.ids.size,
        )

    def check(self, size: int, lower: float, upper: float) -> None:
        if self.mask is not None and not (lower <= 0 <= upper or self.mask.all()):
            raise empty("the entries outside the mask are 0", lower, upper)
        super().check(size, lower, upper)

    def known_sums(self, values: np.ndarray, size: int) -> np.ndarray:
        if self.ids is None and values.shape[-1] == 1:  # A mask may be as large as its scores.
            counts = self.mask.sum(-1, keepdims=True) * (size // self.mask.shape[-1])
            return counts * np.where(counts > 0, values, 0.0)
        values = values if self.mask is None else np.where(self.mask, values, 0.0)
        if self.ids is None:
            return super().known_sums(values, size)
        return _over_segments(np.add, 0.0, values, self.ids)

    def on_present(self, x: Any, fill: Any) -> Any:
        xp: Any = np if isinstance(x, np.ndarray) and is_concrete(self.mask) else jnp
        return x if self.mask is None else xp.where(self.mask, x, fill)

    def without_offset(self, loss: Any) -> Any:
        if not is_concrete((loss, self.mask, self.ids)):
            return super().without_offset(loss)
        layout = Layout.of(loss.shape, self.axis)
        values = layout.pack(np.asarray(loss, np.float64))
        counts = np.isfinite(values)
        counts &= True if self.mask is None else layout.per_entry("where", self.mask)
        ids = np.zeros(1, int) if self.ids is None else layout.along_point("segments", self.ids)
        low, high = (
            _over_segments(pick, end, np.where(counts, values, end), ids)
            for pick, end in ((np.minimum, np.inf), (np.maximum, -np.inf))
        )
        return layout.unpack(values - np.where(low <= high, np.clip(0, low, high), 0))

    def maximize(self, problem: Problem) -> Solution:
        problem = self.bounded(problem)
        if self.mask is None:
            found = on_simplex(problem, self.total)
        else:
            found = on_masked_simplex(problem, self.total, self.mask)
        if self.ids is None:
            return found
        zero = WHOLE.zeros(found.point)  # A state has room for one offset to a point.
        return found._replace(dual=found.dual + found.offset, offset=zero, multiplier=zero)

    def most_even_point(self, like: jax.Array) -> jax.Array:
        zero = jnp.zeros_like(like)
        return self.maximize(Problem(EUCLIDEAN, zero, zero, WHOLE.zeros(like))).point

    def ignored_level(self, loss: jax.Array, within: Any = 0.0) -> jax.Array:
        level = super().ignored_level(self.on_present(loss, jnp.inf), within)
        return jnp.where(jnp.isinf(level), 0.0, level)

    def ignored_part(self, grad: jax.Array, weights: jax.Array) -> jax.Array:
        return super().ignored_part(self.on_present(grad, 0.0), self.on_present(weights, 0.0))

    def dual_norm(self, grad: jax.Array, is_euclidean: bool) -> jax.Array:
        if is_euclidean:
            mean = self.ignored_part(grad, jnp.ones_like(grad))
            return floats.norm(self.on_present(grad - mean, 0.0))
        high, low = (self._extreme(sign * grad / 2) for sign in (1, -1))
        if self.ids is None:
            return high + low
        return floats.norm((high + low) / jnp.sqrt(self.groups.size(grad)))  # Each counts once.

    def _extreme(self, x: jax.Array) -> jax.Array:
        """The largest entry that is present, with its derivative; 0 if there is none."""
        x = self.on_present(x, -jnp.inf)
        is_top = (x == self.groups.largest(x)) & (x > -jnp.inf)
        return floats.divide_or_zero(
            *self.groups.totals(jnp.where(is_top, x, 0.0), is_top.astype(x.dtype))
        )

    def least(self, loss: jax.Array) -> jax.Array:
        loss, level = self.on_present(loss, jnp.inf), self.ignored_level(loss)
        weights = jnp.where(loss < level, self.cap, self.floor)
        is_marginal = (loss == level).astype(loss.dtype)
        taken, ties = self.groups.totals(weights, is_marginal)
        weights += is_marginal * floats.divide_or_zero(self.total - taken, ties)
        return reductions.total(jnp.where(weights == 0, 0.0, loss) * weights)


def _over_segments(operation: np.ufunc, identity: float, values: Any, ids: Any) -> np.ndarray:
    """A reduction on the host, whose result each entry of the segment holds."""
    values, ids = np.broadcast_arrays(values, ids)
    count = ids.max() + 1
    places = ids + count * np.arange(ids.size // ids.shape[-1]).reshape(*ids.shape[:-1], 1)
    results = np.full(places.max() + 1, identity)
    operation.at(results, places.ravel(), values.ravel())
    return results[places]
