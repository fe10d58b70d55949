"""Makes a simplex from a user's arguments."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from omdjax.domains.fixed_sum import Simplex
from omdjax.domains.layout import Axis, as_axis
from omdjax.domains.ragged import Ragged
from omdjax.inputs import as_array, as_mask, checked, holds, is_concrete, known, positive
from omdjax.solvers.groups import SHORT_SEGMENT


def simplex(
    total: Any = 1.0,
    floor: Any = 0.0,
    cap: Any = np.inf,
    *,
    axis: Axis = -1,
    where: Any = None,
    segments: Any = None,
) -> Simplex:
    """The points with `sum(x) == total` and `floor <= x <= cap`.

    Args:
        total: The sum: one number, or one for each point. With `segments`, one number, or a
            vector that the ids index.
        floor: The least weight: a number or an array that broadcasts to the leaf.
        cap: The greatest weight, in the same form.
        axis: The axes of a leaf that form one point; None for the whole leaf.
        where: A mask that broadcasts to the leaf. Entries outside it are exactly 0, and their
            scores or gradients are ignored, even if NaN. A simplex with no entry is all zeros.
        segments: Integer ids in any order: a vector along `axis`, or an array that broadcasts to
            the leaf. The entries of a point that share an id form a simplex of their own.

    Examples:
        >>> import omdjax as omd
        >>> print(omd.negative_entropy().project([6.0, 1.0, 1.0], omd.simplex(cap=0.5)).round(3))
        [0.5  0.25 0.25]
        >>> domain = omd.simplex(segments=[7, 2, 7, 2], where=[True, True, True, False])
        >>> print(omd.euclidean().inverse_map([0.5, -3.0, 0.0, float("nan")], domain))
        [0.75 1.   0.25 0.  ]
    """
    total = positive("total", total)
    floor = checked("floor", floor, lambda v: abs(v) < np.inf, "finite")
    cap = checked("cap", cap, lambda v: v > -np.inf, "a number")
    if is_concrete((floor, cap)) and np.any(floor > cap):
        raise ValueError(f"The simplex is empty: floor={floor} exceeds cap={cap}. Swap them.")
    is_floored, is_capped = not holds(floor, lambda v: v == 0), not holds(cap, np.isinf)
    bounds = floor, cap, as_axis(axis), is_floored, is_capped
    if where is None and segments is None:
        return Simplex(total, *bounds)
    mask = None if where is None else as_mask("where", where)
    if segments is None:
        return Ragged(total, *bounds, mask)
    ids = _as_ids(segments)
    total, longest = _total_of_each_entry(total, ids), ids.size
    if is_concrete(ids):
        _, ranks, sizes = np.unique(ids, return_inverse=True, return_counts=True)
        ids, longest = ranks.reshape(ids.shape).astype(np.int32), sizes.max()
    return Ragged(total, *bounds, mask, ids, bool(longest <= SHORT_SEGMENT))


def _as_ids(segments: Any) -> Any:
    ids = as_array(segments, "segments")
    if not jnp.issubdtype(ids.dtype, jnp.integer):
        raise TypeError(f"segments must hold integer ids, not {ids.dtype}. Use astype(int).")
    if not ids.ndim or not ids.size:
        raise ValueError(f"segments has the shape {ids.shape}. Give an id for each entry.")
    return known(ids) if is_concrete(ids) else ids


def _total_of_each_entry(total: Any, ids: Any) -> Any:
    if total.ndim == 0:
        return total
    if total.ndim > 1 or (is_concrete(ids) and (ids.min() < 0 or ids.max() >= len(total))):
        raise ValueError(
            f"total has the shape {total.shape}. With segments, give one number, or a vector with"
            " an entry for every id from 0 to the largest."
        )
    if is_concrete((total, ids)):
        return total[ids]
    return jnp.asarray(total).at[ids].get(mode="fill", wrap_negative_indices=False)
