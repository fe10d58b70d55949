"""One separable potential at decision points with different numbers of actions.

The number may enter its formula, as in `mean(x * log(x))`, or a constant that it adds. Dilation
turns such a constant into a cost of the sequence that leads there, so it has to be kept.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.compiler.meshes import eagerly
from omdjax.inputs import is_concrete
from omdjax.potentials.potential import Potential, each_point
from omdjax.records import Record, pytree
from omdjax.solvers import floats
from omdjax.solvers.curves import Bounds, Curve, fill
from omdjax.solvers.implicit import with_derivative_of
from omdjax.solvers.tree import pick


class LocalPotential(Record):
    """The methods take the number of actions at the decision point of each entry.

    Attributes:
        forms: One potential for each formula that occurs; most have one for all numbers.
        form_of: The index of the form, by the number of actions.
        constants: What each action adds to its form's term, by the number of actions. A lone
            action has no term.
    """

    forms: tuple[Potential, ...]
    form_of: Any
    constants: Any

    @classmethod
    def of(cls, potentials: Sequence[Potential]) -> "LocalPotential":
        """From the potential at each number of actions, which rises from 1, with 2 among them."""
        keys = [_form(potential) for potential in potentials[1:]]
        index = {key: i for i, key in enumerate(dict.fromkeys(keys))}
        forms = tuple(potentials[1 + keys.index(key)] for key in index)
        sizes, kinds = [p.trace.point.size for p in potentials], [0, *map(index.get, keys)]
        form_of = np.zeros(sizes[-1] + 1, np.int32)
        form_of[sizes] = kinds
        pairs = list(zip(potentials, (forms[kind] for kind in form_of[sizes]), strict=True))
        if not is_concrete(pairs):
            return cls(forms, form_of, _constants(pairs))
        with eagerly():
            return cls(forms, form_of, np.asarray(_constants(pairs)))

    def curve(self, sizes: jax.Array, like: jax.Array) -> Curve:
        near = jnp.full(1, 0.5, like.dtype)
        curves = tuple(form.curve(near) for form in self.forms)
        return curves[0] if len(curves) == 1 else _Chosen(curves, pick(self.form_of, sizes))

    def terms(self, sizes: jax.Array, x: jax.Array) -> jax.Array:
        """Each action's share of the potential, with its limit on the edge of the support."""
        curve, is_alone = self.curve(sizes, x), floats.lift(sizes, x) == 1
        x = jnp.where(is_alone, curve.interior(x), x)
        nudged = with_derivative_of(x, curve.inside(x))
        kinds = pick(self.form_of, sizes)
        near, direct = (_choose(kinds, [_term(f, at) for f in self.forms]) for at in (nudged, x))
        terms = with_derivative_of(near, jnp.where(jnp.isnan(direct), near, direct))
        return jnp.where(is_alone, 0.0, terms) + floats.lift(pick(self.constants, sizes), x)


def _form(potential: Potential) -> Hashable:
    """Coefficients may be traced, so they are compared at made-up values."""
    gradient = potential.structure.gradient
    made_up = [np.full(like.shape, 1.37, like.dtype) for like in potential.trace.captured]
    with eagerly():
        coefficients = [np.asarray(c).tobytes() for c in gradient.coefficients(made_up)]
    return gradient.formula, *coefficients


def _term(form: Potential, x: jax.Array) -> jax.Array:
    """One coordinate's share, up to a constant."""
    if term := form.structure.value:
        return term.formula(x, term.coefficients(form.captured))
    size = form.trace.point.size
    return each_point(lambda entry: form(jnp.full(size, entry)) / size, x, 0)


@jax.jit
def _constants(pairs: list[tuple[Potential, Potential]]) -> jax.Array:
    (alone, _), *others = pairs
    one = jnp.ones(1, alone.trace.point.dtype)
    # It may have only a limit at 1, and a barrier there counts for nothing.
    limit = jnp.where(jnp.isnan(alone(one)), alone(one - floats.eps(one)), alone(one))
    constants = {1: jnp.where(jnp.isfinite(limit), limit, 0.0)}
    for potential, form in others:
        size = potential.trace.point.size
        constants[size] = potential(jnp.full(size, one / size)) / size - _term(form, one / size)[0]
    table = jnp.zeros(max(constants) + 1, one.dtype)
    return table.at[np.array(list(constants))].set(jnp.stack(list(constants.values())))


def _choose(kinds: jax.Array, options: Sequence[jax.Array]) -> jax.Array:
    if len(options) == 1:
        return options[0]
    kinds = jax.lax.expand_dims(kinds, range(options[0].ndim - 1))
    return jax.lax.select_n(*jnp.broadcast_arrays(kinds, *options))


@pytree
class _Chosen(Curve):
    """Each entry follows the curve of its kind."""

    curves: tuple[Curve, ...]
    kinds: jax.Array

    @property
    def is_smooth(self) -> bool:
        return all(curve.is_smooth for curve in self.curves)

    def forward(self, x: jax.Array) -> jax.Array:
        return _choose(self.kinds, [curve.forward(x) + curve.bias for curve in self.curves])

    def edges(self, like: jax.Array) -> Bounds:
        ends = [curve.edges(like) for curve in self.curves]
        lower, upper = (
            None
            if all(end[side] is None for end in ends)
            else _choose(self.kinds, [fill(end, like)[side] for end in ends])
            for side in (0, 1)
        )
        return lower, upper
