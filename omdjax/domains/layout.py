"""Which axes of a leaf form one point."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

Axis = int | Sequence[int] | None


def as_axis(axis: Axis) -> Axis:
    """`axis` in a form that can be hashed."""
    return None if axis is None else tuple(np.atleast_1d(axis).tolist())


@dataclasses.dataclass(frozen=True)
class Layout:
    """Moves between a leaf and the solvers' form, in which a point is the last axis.

    Attributes:
        shape: The leaf's shape.
        axes: The axes of one point.
        keeps_matrices: Whether the last two axes stay as they are, for spectral methods.
    """

    shape: tuple[int, ...]
    axes: tuple[int, ...]
    keeps_matrices: bool = False

    @classmethod
    def of(cls, shape: tuple[int, ...], axis: Axis, keeps_matrices: bool = False) -> "Layout":
        if axis is None or not shape:
            return cls(shape, tuple(range(len(shape))))
        axes = np.atleast_1d(axis).tolist()
        in_range = all(-len(shape) <= a < len(shape) for a in axes)
        if not in_range or len({a % len(shape) for a in axes}) < len(axes):
            raise ValueError(f"axis={axis} does not name distinct axes of the shape {shape}.")
        return cls(shape, tuple(sorted(a % len(shape) for a in axes)), keeps_matrices)

    @property
    def point_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[a] for a in self.axes)

    @property
    def size(self) -> int:
        """The number of entries in one point."""
        return math.prod(self.point_shape)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return tuple(n for a, n in enumerate(self.shape) if a not in self.axes)

    @property
    def reduced_shape(self) -> tuple[int, ...]:
        """The shape of one number for each point."""
        return tuple(1 if a in self.axes else n for a, n in enumerate(self.shape))

    @property
    def _ends(self) -> tuple[int, ...]:
        return tuple(range(len(self.shape) - len(self.axes), len(self.shape)))

    def pack(self, array: Any) -> Any:
        """The solvers' form of a NumPy or JAX array that broadcasts to the leaf."""
        xp = np if isinstance(array, np.ndarray) else jnp
        array = array.reshape((1,) * (len(self.shape) - array.ndim) + array.shape)
        if self.keeps_matrices:
            return array
        array = xp.moveaxis(array, self.axes, self._ends)
        batch = array.shape[: array.ndim - len(self.axes)]
        if math.prod(array.shape[len(batch) :]) == 1:
            return array.reshape(*batch, 1)
        return xp.broadcast_to(array, batch + self.point_shape).reshape(*batch, self.size)

    def unpack(self, array: Any) -> Any:
        """The inverse of `pack`, for whole points or one number for each."""
        if self.keeps_matrices:
            return array
        point = self.point_shape if array.shape[-1] == self.size else (1,) * len(self.axes)
        xp = np if isinstance(array, np.ndarray) else jnp
        return xp.moveaxis(array.reshape(array.shape[:-1] + point), self._ends, self.axes)

    def map_points(self, function: Callable[..., jax.Array], *packed: Any) -> jax.Array:
        """Applies a function of one point to packed arrays, of which some may be None."""
        for _ in self.batch_shape:
            function = functools.partial(_over_first_axis, function)
        return function(*packed)

    def per_entry(self, name: str, array: Any) -> Any:
        """Packs an argument that has a value for each entry."""
        if not _broadcasts(array.shape, self.shape):
            raise ValueError(
                f"{name} has the shape {array.shape}, which does not broadcast to {self.shape}."
            )
        return self.pack(array)

    def along_point(self, name: str, array: Any) -> Any:
        """Packs an argument that tells a point's entries apart. A vector lies along the point."""
        if array.shape == (self.size,):
            return array.reshape(*[1] * len(self.batch_shape), self.size)
        packed = self.per_entry(name, array) if array.ndim > 1 else None
        if packed is None or packed.shape[-1] != self.size:
            raise ValueError(
                f"{name} has the shape {array.shape}, but in the shape {self.shape} a point has"
                f" {self.size} entries. Give one for each entry, or set axis=."
            )
        return packed

    def per_point(self, name: str, array: Any) -> Any:
        """Packs an argument that has a value for each point."""
        if array.shape == self.batch_shape:
            array = array.reshape(self.reduced_shape)
        if not _broadcasts(array.shape, self.reduced_shape):
            raise ValueError(
                f"{name} has the shape {array.shape}. Give one number, or one for each point:"
                f" the shape {self.batch_shape}."
            )
        return self.pack(array)


def _over_first_axis(function: Callable[..., jax.Array], *arrays: Any) -> jax.Array:
    """`vmap`, under which an axis of length 1 is shared by all."""
    size = max(len(array) for array in jax.tree.leaves(arrays))
    axes = jax.tree.map(lambda array: 0 if len(array) == size else None, arrays)
    shared = jax.tree.map(lambda array: array if len(array) == size else array[0], arrays)
    return jax.vmap(function, axes)(*shared)


def _broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(n in (1, m) for n, m in pairs)
