"""What is minimised: the objective, and the geometry of each leaf of its argument."""

from typing import Any

import jax
import jax.numpy as jnp

from omdjax.compiler.precision import full_precision_off_cpu
from omdjax.compiler.staging import Program
from omdjax.geometry.setting import Setting
from omdjax.inputs import widest_real_dtype
from omdjax.minimization.regions import Region
from omdjax.records import Record

Leaves = list[jax.Array]


class Problem(Record):
    """A point is a list of leaves, in their own shapes."""

    objective: Program
    settings: list[Setting]
    regions: list[Region]
    start: Leaves

    @property
    def dtype(self) -> Any:
        """Of the numbers that all leaves share."""
        return widest_real_dtype(setting.dtype for setting in self.settings)

    @property
    def eps(self) -> float:
        return max(float(jnp.finfo(setting.dtype).eps) for setting in self.settings)

    def total(self, parts: Any) -> jax.Array:
        return sum((jnp.asarray(part, self.dtype) for part in parts), jnp.zeros((), self.dtype))

    def largest(self, leaves: Leaves) -> jax.Array:
        return jnp.stack([jnp.abs(leaf).max().astype(self.dtype) for leaf in leaves]).max()

    def penalty(self, point: Leaves) -> jax.Array:
        return self.total(region.penalty(x) for region, x in zip(self.regions, point, strict=True))

    def value_and_grad(self, point: Leaves) -> tuple[jax.Array, Leaves]:
        """Of the objective without its penalty. The gradient points uphill, if complex too."""
        with full_precision_off_cpu():
            value, grads = jax.value_and_grad(self.objective)(point)
        return value.astype(self.dtype), [jnp.conj(grad) for grad in grads]

    def relevant(self, grads: Leaves) -> Leaves:
        """Gradients without what the domains ignore."""

        def part(setting: Setting, grad: jax.Array, start: jax.Array) -> jax.Array:
            geometry, grad = setting.geometry(setting.pack_point(start)), setting.pack(grad)
            return setting.layout.unpack(geometry.centred(geometry.relevant_part(grad)))

        return list(map(part, self.settings, grads, self.start))
