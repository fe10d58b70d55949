"""Counterfactual regret minimisation: a learner of its own at each decision point."""

import dataclasses
import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.domains import Domain, Treeplex, simplex, unconstrained
from omdjax.domains.layout import Layout
from omdjax.games.seats import as_learner
from omdjax.inputs import as_wide, holds, is_concrete
from omdjax.optimizers.arguments import as_gradient, as_parameter
from omdjax.optimizers.transformation import Stepwise, Transformation
from omdjax.records import Record, static
from omdjax.solvers.tree import Tree, pick


class CounterfactualState(NamedTuple):
    """Checkpoints hold these fields.

    Attributes:
        point: The strategy, in sequence form.
        local: The learners' state, whose `point` has the probability of each action.
    """

    point: jax.Array
    local: Any


class _AtEachDecision(Stepwise):
    learner: Any
    domain: Any
    local: Any = None  # all learners as one, for vectors with an entry for each sequence

    def on(self, domain: Domain) -> "_AtEachDecision":
        if not isinstance(domain, Treeplex):
            raise ValueError(f"counterfactual needs a treeplex, not {type(domain).__name__}.")
        in_segments = getattr(getattr(self.learner, "algorithm", None), "in_segments", None)
        tree = domain.tree
        local = in_segments(tree.groups) if in_segments else _BySize.of(self.learner, tree)
        return dataclasses.replace(self, domain=domain, local=local)

    def init(self, params: Any) -> CounterfactualState:
        if self.local is None:
            raise ValueError("Outside games.solve, give counterfactual its treeplex as domain=.")
        x = as_parameter(params)
        self.domain.fit(Layout.of(x.shape, -1))
        if holds(x, lambda x: not np.all(x >= 0)):
            raise ValueError("The point has negative or NaN entries, so it is no strategy.")
        return self._state(self.local.init(self.domain.tree.behaviour(as_wide(x))), x.dtype)

    def step(self, grads: Any, state: CounterfactualState, params: Any = None, **extra: Any) -> Any:
        def local_losses(what: str, grad: Any) -> jax.Array:
            behaviour = state.local.point
            grad = jnp.asarray(as_gradient(what, grad, behaviour, None), behaviour.dtype)
            return self.domain.tree.counterfactual(grad, behaviour)

        if extra.get("hint") is not None:
            extra["hint"] = local_losses("The hint", extra["hint"])
        shown, local = self.local.step(local_losses("The gradient", grads), state.local, **extra)
        state = self._state(local, state.point.dtype)
        return jnp.where(jnp.isnan(shown).any(-1, keepdims=True), jnp.nan, state.point), state

    def _state(self, local: Any, dtype: Any) -> CounterfactualState:
        return CounterfactualState(self.domain.tree.strategy(local.point).astype(dtype), local)


class _BlockState(NamedTuple):
    point: jax.Array
    blocks: list[Any]


class _BySize(Record):
    """Any learner, mapped over the decision points that have equally many actions.

    Attributes:
        order: The sequences by decision point, with the largest first. Lone actions need none.
        places: Where each sequence lies in that order.
        shapes: The numbers of decision points and of actions in each block.
    """

    learner: Any
    order: Any
    places: Any
    shapes: tuple[tuple[int, int], ...] = static()

    @classmethod
    def of(cls, learner: Any, tree: Tree) -> "_BySize":
        xp: Any = np if is_concrete(tree) else jnp
        order = xp.lexsort((tree.infosets, -tree.sizes)).astype(np.int32)
        shapes = tuple((count, size) for size, count in reversed(tree.census) if size > 1)
        return cls(learner, order, xp.argsort(order).astype(np.int32), shapes)

    def init(self, behaviour: jax.Array) -> _BlockState:
        blocks = [jax.vmap(self.learner.init)(block) for block in self._split(behaviour)]
        return _BlockState(self._joined([block.point for block in blocks], behaviour), blocks)

    def step(self, losses: jax.Array, state: _BlockState, hint: Any = None, **extra: Any) -> Any:
        def one(given: dict[str, jax.Array], block: Any) -> Any:
            return self.learner.step(given.pop("loss"), block, **given, **extra)

        named = {"loss": losses} if hint is None else {"loss": losses, "hint": hint}
        stepped = list(map(jax.vmap(one), self._split(named), state.blocks))
        point = self._joined([block.point for _, block in stepped], losses)
        shown = self._joined([shown for shown, _ in stepped], losses)
        return shown, _BlockState(point, [block for _, block in stepped])

    def _split(self, arrays: Any) -> list[Any]:
        def block(end: int, shape: tuple[int, int]) -> Any:
            sequences = self.order[end - math.prod(shape) : end]
            return jax.tree.map(lambda x: pick(x, sequences).reshape(-1, shape[1]), arrays)

        return list(map(block, itertools.accumulate(map(math.prod, self.shapes)), self.shapes))

    def _joined(self, blocks: list[jax.Array], like: jax.Array) -> jax.Array:
        parts = [block.reshape(*like.shape[:-1], -1) for block in blocks]
        return pick(jnp.concatenate([*parts, jnp.ones_like(like[..., :1])], -1), self.places, 1)


class Counterfactual(Transformation):
    algorithm: _AtEachDecision

    @property
    def is_smooth(self) -> bool:
        return getattr(self.algorithm.learner, "is_smooth", True)


def is_cfr_plus(learner: Any) -> bool:
    """Whether it is known to converge in alternation, with later rounds weighing more."""
    local = learner.algorithm.local if isinstance(learner, Counterfactual) else None
    return getattr(local, "is_plus", False)


def counterfactual(optimizer: Any, domain: Treeplex | None = None) -> Counterfactual:
    """Runs a learner at each decision point, on the losses of its actions with all that follows.

    Its regret on the tree is at most the sum of theirs. With `regret_matching(plus=False)` it is
    CFR, with `regret_matching()` CFR+, and with `regret_matching(optimistic=True)` predictive CFR+.

    Args:
        optimizer: Any learner on `simplex()`. Each decision point gets its own state and rate.
        domain: The treeplex. `games.solve` supplies it from `domains`.

    Returns:
        An optax transformation of one array of strategies, in sequence form.

    Examples:
        >>> import omdjax as omd
        >>> game, cfr_plus = omd.games.kuhn_poker(), omd.games.counterfactual(omd.regret_matching())
        >>> found = omd.games.solve(game.payoff, cfr_plus, domains=game.domains, tolerance=1e-3)
        >>> print(round(float(found.value), 3))
        -0.056

    References:
        Zinkevich, Johanson, Bowling and Piccione, Regret minimization in games with incomplete
        information, 2007. Tammelin, Solving large imperfect information games using CFR+, 2014.
    """
    learner = as_learner(optimizer, simplex())
    if not learner.domain.holds_probabilities:
        raise ValueError("counterfactual needs a learner on simplex(), such as regret_matching().")
    algorithm = _AtEachDecision(learner, unconstrained())
    return Counterfactual(algorithm if domain is None else algorithm.on(domain))
