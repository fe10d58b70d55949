"""All that decides the steps of one leaf."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp

from omdjax.geometry.base import Geometry
from omdjax.geometry.maps import origin_offset
from omdjax.geometry.setting import Setting
from omdjax.methods import LeafState, Method
from omdjax.optimizers.signature import signature_of
from omdjax.rates import Rate
from omdjax.records import Record, static
from omdjax.solvers import floats
from omdjax.solvers.failure import Failure, flag


class Rule(Record):
    """It passes through `jit` as a pytree, so equal rules share their compiled code."""

    method: Method
    rate: Rate
    setting: Setting
    stored_dtype: Any = static()  # the parameters' own
    is_potential_constant: bool = static()
    reads: Hashable = static(default=())  # what a user's method or rate reads besides its fields

    def fitted(self) -> "Rule":
        """With the method's and the rate's arrays in the solvers' form."""
        setting, layout = self.setting, self.setting.layout

        def pack(name: str, array: Any) -> jax.Array:
            dtype = setting.dtype if jnp.iscomplexobj(array) else jnp.finfo(setting.dtype).dtype
            return layout.per_entry(name, jnp.asarray(array, dtype))

        method, rate = self.method.map_trees(pack), self.rate.fit(setting)
        return Rule(method, rate, setting, self.stored_dtype, self.is_potential_constant)

    def start(self, geometry: Geometry, point: jax.Array) -> LeafState:
        """The state whose first point is `point`. Its dual is NaN outside the support."""
        dual = geometry.dual(point)
        state = LeafState(
            point=point,
            dual=dual,
            offset=origin_offset(geometry, point),
            signature=signature_of(self.setting.potential, geometry, point),
            failure=flag(geometry.somewhere(jnp.isnan(dual)), Failure.OUTSIDE_SUPPORT),
        )
        return self.rate.start(geometry, self.method.start(geometry, state))

    def load(self, stored: LeafState) -> LeafState:
        """A stored state in the solvers' form."""
        state = jax.tree.map(self.setting.layout.pack, stored.replace(signature=None))
        point = state.point.astype(self.setting.dtype)
        return state.replace(point=point, signature=stored.signature)

    def store(self, state: LeafState) -> LeafState:
        """The inverse of `load`. optax's wrappers multiply states by zero, so all stay finite."""
        layout, dual = self.setting.layout, state.dual
        if not layout.keeps_matrices:
            dual = floats.clamp(dual, -floats.huge(dual), floats.huge(dual))
        packed = state.replace(point=state.point.astype(self.stored_dtype), dual=dual)
        stored = jax.tree.map(layout.unpack, packed.replace(signature=None))
        return stored.replace(signature=state.signature)
