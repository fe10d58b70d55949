"""Reads a market, and tells price relatives from returns and from prices."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from omdjax.inputs import as_data, known

_REMEDY = "Pass each price over the one before: `prices[1:] / prices[:-1]`."


def as_relatives(values: ArrayLike) -> jax.Array:
    relatives = as_data("relatives", values, 2)
    if jnp.iscomplexobj(relatives):
        raise TypeError(f"`relatives` must be real, but has dtype {relatives.dtype}.")
    if (entries := known(relatives)) is None:
        return relatives
    if entries.min() < 0 or not entries.any(axis=1).all():
        raise ValueError(
            "`relatives` must be non-negative, with a positive entry on each day, so these look"
            f" like returns. {_REMEDY}"
        )
    if _look_like_prices(entries):
        raise ValueError(
            "`relatives` look like prices: most stay far from 1, and near those of the day before."
            f" {_REMEDY}"
        )
    return relatives


def _look_like_prices(entries: np.ndarray) -> bool:
    """A relative forgets the day before, and a price does not."""
    if len(entries) < 2 or not entries.all():
        return False
    logs = np.log(entries)
    level, move = np.abs(logs).mean(axis=0), np.abs(np.diff(logs, axis=0)).mean(axis=0)
    changes_often = np.mean(logs[1:] != logs[:-1], axis=0) > 0.5
    # Prices that were scaled to start at 1 wander, where a made-up cycle of relatives is smooth.
    wanders = np.abs(np.diff(logs, 2, axis=0)).sum(axis=0) > len(logs) * move / 2
    is_far = (level > np.log(1.5)) | (wanders & (level > 0.01))
    is_price = (level > 3 * move) & ((changes_often & is_far) | (level > np.log(5)))
    return bool(is_price.mean() > 0.5)
