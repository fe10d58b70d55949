"""The optax interface: from trees of parameters to leaves and back."""

import collections
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from omdjax.domains import Domain
from omdjax.geometry.setting import Setting
from omdjax.optimizers import leaf
from omdjax.optimizers.rule import Rule
from omdjax.optimizers.state import MirrorState, leaf_name
from omdjax.optimizers.step import as_gradient, as_parameter, naming
from omdjax.regularizers import Regularizer
from omdjax.solvers.arguments import as_inexact, holds
from omdjax.solvers.failure import Failure

# Leaves of one shape up to this size step together, which compiles and runs quicker.
_SMALL_LEAF = 2**14

_increment = jax.jit(optax.safe_increment)


class Optimizer(optax.GradientTransformationExtraArgs):
    """An optax transformation that also knows its geometry, and can return the new point.

    Put it last in an `optax.chain`: it owns the learning rate and the sign.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> optimizer = omd.mirror_descent(0.5, omd.euclidean())
        >>> point, state = optimizer.step(jnp.ones(2), optimizer.init(jnp.zeros(2)))
        >>> print(point)
        [-0.5 -0.5]
    """

    @property
    def _engine(self) -> "Engine":
        # Kept on `update`, as all else is lost when JAX rebuilds this tuple.
        return self.update.__self__

    @property
    def regularizer(self) -> Regularizer:
        """The regularizer."""
        return self._engine.regularizer

    @property
    def domain(self) -> Domain:
        """The domain; `unconstrained()` if none was given."""
        return self._engine.domain

    def step(
        self, grads: Any, state: MirrorState, params: Any = None, *, hint: Any = None, **extra: Any
    ) -> tuple[Any, MirrorState]:
        """Like `update`, but returns the new point, which no addition has rounded.

        Args:
            grads: The gradients.
            state: The state from `init`, `update` or `step`.
            params: The parameters, if they or the potential may have changed. Without them the
                step continues from `state.point`, which is quicker.
            hint: For an optimistic optimizer, the prediction of the next gradients.
            **extra: Ignored.
        """
        return self._engine.advance(grads, state, params, hint, as_update=False)


@dataclasses.dataclass(frozen=True, eq=False)
class Engine:
    """Applies a rule to each leaf of a tree."""

    learning_rate: Any
    regularizer: Regularizer
    domain: Domain
    rule: Rule
    magnet_point: Any = None

    def optimizer(self) -> Optimizer:
        return Optimizer(self.init, self.update)

    def init(self, params: Any) -> MirrorState:
        named, structure = jax.tree.flatten_with_path(params)
        bind, states = self._binder(), []
        count = jnp.zeros((), jnp.int32)
        for (path, value), rate in zip(named, self._rates(count, structure), strict=True):
            with naming(leaf_name(path)):
                states.append(self._start(as_parameter(value), rate, bind))
        return _gather(count, structure, states)

    def _start(self, value: Any, rate: Any, bind: Callable[..., Setting]) -> MirrorState:
        if value.size == 0:
            point, dual, offset = (jnp.zeros_like(value) for _ in range(3))
            failure = jnp.zeros(value.shape, jnp.int32)
            return MirrorState(None, point, dual, offset, jnp.zeros(()), failure)
        setting = bind(value.shape, value.dtype)
        if isinstance(value, jax.ShapeDtypeStruct):
            return leaf.start(self.rule, setting, jnp.zeros_like(value), rate)
        setting.check_start(value)
        state = leaf.start(self.rule, setting, value, rate)
        if self.rule.adaptive is not None and holds(state.failure == Failure.BAD_SETTING, np.any):
            raise ValueError(
                "The divergence is unbounded on this domain, so the adaptive rate cannot set its"
                " scale. Give diameter=, or use rates.scale_free()."
            )
        return state

    def update(
        self,
        updates: Any,
        state: MirrorState,
        params: Any = None,
        *,
        hint: Any = None,
        **extra: Any,
    ) -> tuple[Any, MirrorState]:
        if params is None and jax.tree.leaves(state.point):
            raise ValueError(
                "This optimizer needs the parameters: call update(grads, state, params)."
            )
        return self.advance(updates, state, params, hint, as_update=True)

    def advance(
        self, grads: Any, state: MirrorState, params: Any, hint: Any, as_update: bool
    ) -> tuple[Any, MirrorState]:
        named, structure = jax.tree.flatten_with_path(state.point)
        states, bind = _scatter(state, structure), self._binder()
        rates, magnets = self._rates(state.count, structure), _spread(self.magnet_point, structure)
        given = {
            "grads": grads,
            "hint": hint if self.rule.is_optimistic else None,
            "params": params,
        }
        columns = [_leaves(name, tree, structure) for name, tree in given.items()]
        results = [like for _, like in named]  # An empty leaf is its own result.
        jobs, groups = [], collections.defaultdict(list)
        for index, ((path, like), grad, guess, value) in enumerate(
            zip(named, *columns, strict=True)
        ):
            with naming(leaf_name(path)):
                grad = as_gradient("The gradient", grad, like)
                guess = None if guess is None else as_gradient("The hint", guess, like)
                value = None if value is None else as_gradient("It", as_parameter(value), like)
            jobs.append(leaf.Job(states[index], grad, guess, value))
            kind = jax.typeof(like), grad.dtype, id(rates[index]), id(magnets[index])
            if like.size:
                groups[kind if like.size <= _SMALL_LEAF else index].append(index)
        for indices in groups.values():
            path, like = named[first := indices[0]]
            with naming(leaf_name(path)):
                shared = leaf.Shared(
                    self.rule,
                    bind(like.shape, like.dtype),
                    state.count,
                    rates[first],
                    magnets[first],
                )
                outcomes = leaf.step(shared, [jobs[index] for index in indices], as_update)
            for index, outcome in zip(indices, outcomes, strict=True):
                results[index], states[index] = outcome
        count = _increment(state.count)
        return jax.tree.unflatten(structure, results), _gather(count, structure, states)

    def _binder(self) -> Callable[[tuple[int, ...], Any], Setting]:
        """Traces the potential once for each kind of leaf, anew in every call."""
        return functools.cache(
            lambda shape, dtype: self.regularizer.bind(
                jax.ShapeDtypeStruct(shape, dtype), self.domain
            )
        )

    def _rates(self, count: jax.Array, structure: Any) -> list[Any]:
        rate = None if self.rule.adaptive is not None else self.learning_rate
        return _spread(rate(count) if callable(rate) else rate, structure)


def _gather(count: jax.Array, structure: Any, states: list[MirrorState]) -> MirrorState:
    """One state of trees, from a state for each leaf. An unused field is None."""
    fields = {}
    for name in MirrorState._fields[1:]:
        parts = [getattr(state, name) for state in states]
        is_unused = parts and all(part is None for part in parts)
        fields[name] = None if is_unused else structure.unflatten(parts)
    return MirrorState(count, **fields)


def _scatter(state: MirrorState, structure: Any) -> list[MirrorState]:
    fields = (_leaves("The state", tree, structure) for tree in state[1:])
    return [MirrorState(None, *parts) for parts in zip(*fields, strict=True)]


def _leaves(name: str, tree: Any, structure: Any) -> list[Any]:
    if tree is None:
        return [None] * structure.num_leaves
    try:
        return structure.flatten_up_to(tree)
    except ValueError as error:
        raise ValueError(
            f"{name} must have the structure of the parameters given to init, {structure}."
        ) from error


def _spread(value: Any, structure: Any) -> list[Any]:
    """One value for each leaf, from a tree like the parameters or from one array for all."""
    if value is None or structure.num_leaves == 0:
        return [None] * structure.num_leaves
    if isinstance(value, list | tuple) and jax.tree.structure(value) != structure:
        is_array = jax.tree.all(jax.tree.map(lambda part: np.ndim(part) == 0, value))
        value = as_inexact(value) if is_array else value
    if jax.tree.leaves(value, is_leaf=lambda part: part is not value)[0] is value:
        return [value] * structure.num_leaves
    return [as_inexact(part) for part in _leaves("A per-leaf setting", value, structure)]
