"""The optax interface: from trees of parameters to leaves and back."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from omdjax.domains import Domain
from omdjax.geometry.setting import Setting
from omdjax.optimizers import leaf
from omdjax.optimizers.advance import Inputs
from omdjax.optimizers.rule import Rule
from omdjax.optimizers.state import MirrorState, leaf_name
from omdjax.optimizers.step import as_gradient, as_parameter, naming
from omdjax.regularizers import Regularizer
from omdjax.solvers.arguments import as_inexact, is_concrete
from omdjax.solvers.failure import Failure


class Optimizer(optax.GradientTransformationExtraArgs):
    """An optax transformation that also knows its geometry, and can return the new point.

    Put it last in an `optax.chain`: it owns the learning rate and the sign.

    Example:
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
            with naming(name := leaf_name(path)):
                value = as_parameter(value)
                setting = bind(value.shape, value.dtype)
            if setting is None:
                states.append(self._empty(value))
                continue
            setting.check_start(value, name)
            is_abstract = isinstance(value, jax.ShapeDtypeStruct)
            with naming(name):
                state = leaf.start(
                    self.rule, setting, jnp.zeros_like(value) if is_abstract else value, rate
                )
            if self.rule.adaptive is not None and is_concrete(state) and not is_abstract:
                _check_diameter(state, name)
            states.append(state)
        return self._gather(count, structure, states)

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
        hint = hint if self.rule.is_optimistic else None
        columns = (
            self._scatter(state, structure),
            _leaves("grads", grads, structure),
            self._rates(state.count, structure),
            _leaves("hint", hint, structure),
            _spread(self.magnet_point, structure),
            _leaves("params", params, structure),
        )
        bind, results, states = self._binder(), [], []
        for (path, like), own, grad, rate, guess, magnet, value in zip(
            named, *columns, strict=True
        ):
            with naming(leaf_name(path)):
                grad = as_gradient("The gradient", grad, like)
                guess = None if guess is None else as_gradient("The hint", guess, like)
                value = (
                    None
                    if value is None
                    else as_gradient("The parameter", as_parameter(value), like)
                )
                setting = bind(like.shape, like.dtype)
                result, own = (
                    (jnp.zeros_like(like), own)
                    if setting is None
                    else leaf.step(
                        self.rule, setting, own, Inputs(grad, rate, guess, magnet), value, as_update
                    )
                )
            results.append(result)
            states.append(own)
        count = optax.safe_increment(state.count)
        return structure.unflatten(results), self._gather(count, structure, states)

    def _binder(self) -> Any:
        """Traces the potential once for each kind of leaf, anew in every call."""

        @functools.cache
        def bind(shape: tuple[int, ...], dtype: Any) -> Setting | None:
            like = jax.ShapeDtypeStruct(shape, dtype)
            return self.regularizer.bind(like, self.domain) if like.size else None

        return bind

    def _rates(self, count: jax.Array, structure: Any) -> list[Any]:
        rate = None if self.rule.adaptive is not None else self.learning_rate
        return _spread(rate(count) if callable(rate) else rate, structure)

    def _empty(self, value: Any) -> MirrorState:
        zero = jnp.zeros(value.shape, value.dtype)
        return MirrorState(None, zero, zero + 0, zero + 0, jnp.zeros(()), zero.astype(jnp.int32))

    @staticmethod
    def _gather(count: jax.Array, structure: Any, states: list[MirrorState]) -> MirrorState:
        """One state of trees, from a state for each leaf. An unused field is None."""
        fields = {}
        for name in MirrorState._fields[1:]:
            parts = [getattr(state, name) for state in states]
            is_unused = parts and all(part is None for part in parts)
            fields[name] = None if is_unused else structure.unflatten(parts)
        return MirrorState(count, **fields)

    @staticmethod
    def _scatter(state: MirrorState, structure: Any) -> list[MirrorState]:
        fields = (
            _leaves(name, tree, structure)
            for name, tree in zip(state._fields[1:], state[1:], strict=True)
        )
        return [MirrorState(state.count, *parts) for parts in zip(*fields, strict=True)]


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


def _check_diameter(state: MirrorState, name: str) -> None:
    if np.any(np.asarray(state.failure) == Failure.BAD_SETTING):
        raise ValueError(
            f"The divergence from {name} is unbounded on this domain, so the adaptive rate cannot"
            " set its scale. Give diameter=, or use rates.scale_free()."
        )
