"""Fixed share: after each step, a fraction of the domain's most even point is mixed in."""

from typing import Any

import jax.numpy as jnp

from omdjax.domains import Domain, Simplex, Solution
from omdjax.methods.base import Aim, Option
from omdjax.methods.state import LeafState
from omdjax.solvers import floats
from omdjax.solvers.floats import lift


class Share(Option):
    fraction: Any

    takes_plain_steps = False

    def check(self, regularizer: Any, domain: Domain) -> None:
        self.inner.check(regularizer, domain)
        if not isinstance(domain, Simplex):
            raise ValueError(
                "share mixes in the uniform distribution, so its domain must be a simplex."
            )

    def solve(self, geometry: Any, aim: Aim) -> tuple[LeafState, Solution]:
        state, found = self.inner.solve(geometry, aim)
        fraction = lift(self.fraction, found.point)
        even = geometry.domain.most_even_point(found.point)
        mixed = found.point + fraction * (even - found.point)
        # With no share the dual stays, as it may know more than the point does.
        idle = (fraction == 0) & (found.point < floats.tiny(mixed) ** 0.5)
        dual = geometry.to_dual(jnp.where(idle, even, mixed), found.offset)
        dual = jnp.where(idle, found.dual, dual)
        return state.replace(point=mixed, dual=dual), found._replace(point=mixed, dual=dual)
