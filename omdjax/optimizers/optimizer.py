"""The optax interface: from trees of parameters to leaves and back."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from omdjax.compiler.deferred import OF_PARTS, defer
from omdjax.compiler.meshes import sharded_like
from omdjax.compiler.precision import full_precision
from omdjax.compiler.reads import values_read_by
from omdjax.domains import Domain
from omdjax.inputs import holds, naming
from omdjax.methods import LeafState, Method
from omdjax.optimizers import leaf, trees
from omdjax.optimizers.arguments import as_gradient, as_learning_rate, as_parameter
from omdjax.optimizers.rule import Rule
from omdjax.optimizers.state import MirrorState, leaf_name
from omdjax.optimizers.strengths import Strength
from omdjax.optimizers.transformation import Transformation
from omdjax.rates import Rate
from omdjax.rates.base import Given
from omdjax.regularizers import Regularizer

# Leaves of one shape up to this size step together, which compiles and runs quicker.
_SMALL_LEAF = 2**16


@dataclasses.dataclass(frozen=True, eq=False)
class Algorithm:
    """A method and a rate, for a regularizer on a domain, applied to each leaf of a tree."""

    method: Method
    learning_rate: Any
    regularizer: Regularizer
    domain: Domain

    def on(self, domain: Domain) -> "Algorithm":
        self.method.check(self.regularizer, domain)
        return dataclasses.replace(self, domain=domain)

    def init(self, params: Any) -> MirrorState:
        count, states = jnp.zeros((), jnp.int32), []
        shaped, own = self.method.shaped_fields, self.method.own_fields
        is_rate_plain = getattr(self.learning_rate, "fits_mirror_state", True)
        is_extended = shaped is None or bool(own) or not is_rate_plain
        if type(params).__name__ == "_ParamsPlaceholder":
            return trees.outline(
                count, params, {"point", "dual", *(shaped or ())}, own, is_extended
            )
        rule_for = self._rules(params, count, self._first_rate(count))
        for index, (path, value) in enumerate(jax.tree.leaves_with_path(params)):
            with naming(leaf_name(path)), full_precision():
                value = as_parameter(value)
                states.append(
                    _start(rule_for(index, value), value) if value.size else _empty(value)
                )
        return trees.first_state(count, params, states, is_extended)

    def update(
        self, updates: Any, state: MirrorState, params: Any = None, **extra: Any
    ) -> tuple[Any, MirrorState]:
        if params is None and jax.tree.leaves(state.point):
            raise ValueError(
                "This optimizer needs the parameters: call update(grads, state, params)."
            )
        return self.step(updates, state, params, extra, as_update=True)

    def step(
        self, grads: Any, state: MirrorState, params: Any, extra: dict[str, Any], as_update: bool
    ) -> tuple[Any, MirrorState]:
        named, structure = jax.tree.flatten_with_path(state.point)
        rate = self._rate(state.count, extra.get("learning_rate"))
        rule_for = self._rules(state.point, state.count, rate)
        hint = extra.get("hint") if self.method.takes_hint else None
        given = {"grads": grads, "hint": hint, "params": params}
        columns = [trees.leaves_of(name, tree, state.point) for name, tree in given.items()]
        states, results = trees.split(state), [like for _, like in named]
        inputs: dict[int, leaf.Inputs] = {}
        groups: dict[Any, _Group] = {}
        for index, ((path, like), *own) in enumerate(zip(named, *columns, strict=True)):
            with naming(leaf_name(path)):
                inputs[index] = self._checked(like, *own)
                if like.size:  # An empty leaf is its own result.
                    rule = rule_for(index, like)
                    kind = id(rule), jax.typeof(like), inputs[index].grad.dtype
                    key = kind if like.size <= _SMALL_LEAF else index
                    groups.setdefault(key, _Group(leaf_name(path), rule, [])).members.append(index)
        count, is_first = _counted(state.count)
        step_all = functools.partial(_step_groups, groups.values(), is_first, inputs, as_update)
        last = {
            i: leaf.Outcome.before(g.rule, states[i]) for g in groups.values() for i in g.members
        }
        # An accelerator then verifies the whole tree at once.
        outcomes = defer(step_all, last, tactic=OF_PARTS) if len(last) > 1 else step_all(last)
        for index, outcome in outcomes.items():
            results[index] = leaf.result_of(outcome, inputs[index].params if as_update else None)
            states[index] = outcome.state
        return jax.tree.unflatten(structure, results), trees.joined(state, count, states)

    def _checked(self, like: Any, grad: Any, hint: Any, params: Any) -> leaf.Inputs:
        domain = self.domain if self.method.ignores_offset else None
        return leaf.Inputs(
            as_gradient("The gradient", grad, like, domain),
            None if hint is None else as_gradient("The hint", hint, like, domain),
            None if params is None else as_gradient("It", as_parameter(params), like, None),
        )

    def _rate(self, count: jax.Array, override: Any = None) -> Any:
        """An adaptive rate, or this step's number, array or tree of them."""
        rate = self.learning_rate if override is None else as_learning_rate(override)
        if override is not None and any(isinstance(r, Rate) for r in (rate, self.learning_rate)):
            raise ValueError(
                "learning_rate= in a step cannot be or replace an adaptive rate, which keeps a"
                " state. Make the optimizer with a number, and pass numbers."
            )
        return rate(count) if callable(rate) else rate

    def _first_rate(self, count: jax.Array) -> Any:
        rate = self._rate(count)
        parts = jax.tree.leaves(rate) if callable(self.learning_rate) else []
        if any(holds(part, lambda value: not np.isfinite(value).all()) for part in parts):
            raise ValueError(
                f"The schedule gives {rate} at the first step. An optimizer's steps count from 0:"
                " write 1 / sqrt(count + 1)."
            )
        return rate

    def _rules(self, params: Any, count: jax.Array, rate: Any) -> Callable[[int, Any], Rule]:
        """Gives a leaf's rule, from its index and type. Like leaves get the same object."""

        def spread(name: str, setting: Any) -> list[Any]:
            if isinstance(setting, Strength):
                return setting.spread(count, params)
            return trees.spread(name, setting, params)

        rates = None if isinstance(rate, Rate) else spread("learning_rate", rate)
        method = self.method.map_trees(spread)
        # The potential is traced anew in each call, so that a change of it is seen.
        bind = functools.cache(lambda like: self.regularizer.bind(like, self.domain))
        reads = values_read_by((self.method, rate if rates is None else None))
        made: dict[Any, Rule] = {}

        def rule_for(index: int, like: Any) -> Rule:
            own = (
                method.map_trees(lambda _, parts: parts[index]),
                rate if rates is None else Given(rates[index]),
            )
            like = jax.ShapeDtypeStruct(like.shape, like.dtype)
            rule = Rule(*own, bind(like), like.dtype, self.regularizer.is_constant, reads)
            return made.setdefault((like, *map(id, jax.tree.leaves(own))), rule)

        return rule_for


class _Group(NamedTuple):
    """Leaves that step together."""

    name: str  # of the first
    rule: Rule
    members: list[int]


def _step_groups(
    groups: Iterable[_Group],
    is_first: jax.Array,
    inputs: dict[int, leaf.Inputs],
    as_update: bool,
    last: dict[int, leaf.Outcome],
) -> dict[int, leaf.Outcome]:
    outcomes: dict[int, leaf.Outcome] = {}
    for name, rule, members in groups:
        leaves = [(inputs[index], last[index]) for index in members]
        with naming(name), full_precision():
            stepped = leaf.step_alike(rule, is_first, leaves, as_update)
        outcomes.update(zip(members, stepped, strict=True))
    return outcomes


@jax.jit
def _counted(count: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The next count, and whether this step is the first. The old count is then free to go."""
    count = optax.safe_increment(count)
    return count, count == 1


def _start(rule: Rule, value: Any) -> LeafState:
    start = sharded_like(value, leaf.start)
    if isinstance(value, jax.ShapeDtypeStruct):
        return start(rule, jnp.zeros_like(value))
    rule.setting.check_start(value)
    state = start(rule, value)
    rule.rate.check_start(state)
    return state


def _empty(value: Any) -> LeafState:
    point, dual, offset = (jnp.zeros_like(value) for _ in range(3))
    failure = jnp.zeros(value.shape, jnp.int32)
    return LeafState(
        point=point, dual=dual, offset=offset, signature=jnp.zeros(()), failure=failure
    )


class Optimizer(Transformation):
    """An optax transformation that also knows its geometry, and can return the new point.

    Put it last in an `optax.chain`: it owns the learning rate and the sign. `update` takes the same
    keywords as `step`.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> optimizer = omd.mirror_descent(0.5, omd.euclidean())
        >>> point, state = optimizer.step(jnp.ones(2), optimizer.init(jnp.zeros(2)))
        >>> print(point)
        [-0.5 -0.5]
    """

    algorithm: Algorithm

    @property
    def regularizer(self) -> Regularizer:
        """The regularizer."""
        return self.algorithm.regularizer

    @property
    def domain(self) -> Domain:
        """The domain; `unconstrained()` if none was given."""
        return self.algorithm.domain

    @property
    def ignores_offset(self) -> bool:
        return self.algorithm.method.ignores_offset

    def step(
        self, grads: Any, state: MirrorState, params: Any = None, **extra: Any
    ) -> tuple[Any, MirrorState]:
        """Like `update`, but returns the new point, which no addition has rounded.

        Args:
            grads: The gradients.
            state: The state from `init`, `update` or `step`.
            params: The parameters, if you edit them. Without them the step continues from
                `state.point`, which is quicker.
            **extra: `hint`, the prediction of the next gradients for an optimistic optimizer, and
                `learning_rate`, which replaces the optimizer's own for this step. Others are
                ignored.
        """
        return self.algorithm.step(grads, state, params, extra, as_update=False)
