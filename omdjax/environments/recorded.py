"""Losses from recorded data."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from omdjax.environments.base import Environment, Losses, LowRank, centred_copy
from omdjax.inputs import as_array, as_data, as_mask, is_concrete, known
from omdjax.records import pytree


@pytree
class Sequence(Environment):
    rows: jax.Array
    centred: jax.Array | None = None

    is_recorded = True

    @property
    def horizon(self) -> int:
        return len(self.rows)

    def losses(self, key: jax.Array, round: jax.Array, memory: Any) -> Losses:
        return self.means(round, memory)

    def means(self, round: jax.Array, memory: Any) -> Losses:
        # A resumed round may be traced, and then only a failed run can report the end of the data.
        return jnp.where(round < self.horizon, self.rows[round], jnp.nan)

    def without_offset(self) -> Environment:
        if self.centred is None:
            return self
        return dataclasses.replace(self, rows=self.centred, centred=None)

    def extremes(self) -> np.ndarray | None:
        return known(self.rows)


@pytree
class Sleeping(Sequence):
    awake: Any = None

    def available(self, round: jax.Array) -> jax.Array:
        return self.awake[round]


def sequence(losses: ArrayLike, available: ArrayLike | None = None) -> Environment:
    """Recorded losses, the same in every run: round t has `losses[t]`.

    Args:
        losses: Loss vectors `[rounds, arms]`, or loss matrices `[rounds, m, n]`.
        available: Sleeping experts: which can be played in each round, `[rounds, arms]`. The
            others' losses are ignored, and may be missing. The learner's weights are renormalised
            on those available, and regret to an expert counts the rounds in which it was.

    Returns:
        An environment on which `simulate` reports regret to the best fixed point in hindsight.

    Examples:
        >>> import jax, omdjax as omd
        >>> environment = omd.environments.sequence([[0.0, 1.0], [1.0, 0.0]])
        >>> environment.losses(jax.random.key(0), 1, None).tolist()
        [1.0, 0.0]
    """
    if available is not None:
        awake = as_mask("`available`", available)
        losses = _filled(losses, awake)
        with jax.ensure_compile_time_eval():
            awake = jnp.asarray(awake)
        return Sleeping(as_data("losses", losses, 2), centred_copy("losses", losses), awake)
    rows = as_data("losses", losses := as_array(losses, "`losses`"), 2, 3)
    return Sequence(rows, centred_copy("losses", losses, is_matrix=rows.ndim == 3))


def _filled(losses: Any, awake: Any) -> Any:
    """A sleeper gets a loss of its round, which widens no range. If all sleep, nothing is lost."""
    if np.shape(losses) != awake.shape or awake.ndim != 2:
        raise ValueError(
            f"`available` has the shape {awake.shape}, and `losses` has {np.shape(losses)}. Both"
            " must be (rounds, arms)."
        )
    xp: Any = np if is_concrete((losses, awake)) else jnp
    may_lack_entries = is_concrete(losses) and not hasattr(losses, "todense")
    entries = np.ma.filled(losses, np.nan) if may_lack_entries else as_array(losses)
    given = as_array(xp.where(awake, entries, 0), "`losses`")
    return xp.where(awake, given, xp.take_along_axis(given, awake.argmax(1)[:, None], 1))


def as_rows(name: str, tree: Any) -> Any:
    """A tree of arrays with a row for each round. A list of numbers, or of rows, is one array."""

    def is_array(node: Any) -> bool:
        return type(node) is list and all(map(np.isscalar, jax.tree.leaves(node)))

    def convert(part: Any) -> jax.Array:
        with jax.ensure_compile_time_eval():
            return jnp.asarray(as_array(part, f"`{name}`"))

    rows = jax.tree.map(convert, tree, is_leaf=is_array)
    shapes = [leaf.shape for leaf in jax.tree.leaves(rows)]
    if len({shape[:1] for shape in shapes}) != 1 or shapes[0][:1] in ((), (0,)):
        raise ValueError(
            f"`{name}` must hold arrays with one row for each round, but has the shapes {shapes}."
        )
    return rows


@pytree
class Samples(Sequence):
    def means(self, round: jax.Array, memory: Any) -> Losses:
        return LowRank(jnp.expand_dims(super().means(round, memory), 0))  # type: ignore[arg-type]

    def extremes(self) -> np.ndarray | None:
        rows = known(self.rows)
        if rows is None:
            return None
        longest = rows[np.linalg.norm(rows, axis=1).argmax()]
        return -np.outer(longest, longest)[None]


def samples(data: ArrayLike) -> Environment:
    """Recorded vectors for online PCA: round t has the loss matrix `-x x'` with `x = data[t]`.

    A direction gains the variance that it captures. The matrices are never stored.

    Args:
        data: Centred samples `[rounds, d]`. Bandit PCA needs them no longer than 1.

    Returns:
        An environment on which `simulate` reports regret to batch PCA of the samples so far.

    Examples:
        >>> import omdjax as omd
        >>> omd.environments.samples([[0.6, 0.8], [1.0, 0.0]]).horizon
        2
    """
    return Samples(as_data("data", data, 2))
