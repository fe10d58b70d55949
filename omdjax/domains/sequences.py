"""A player's strategies on a game tree, in sequence form."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.domains.base import Domain
from omdjax.domains.layout import Layout
from omdjax.inputs import as_array, is_concrete
from omdjax.solvers import floats
from omdjax.solvers.affine import on_affine
from omdjax.solvers.box import Problem, Solution
from omdjax.solvers.curves import Bounds
from omdjax.solvers.flows import Flows
from omdjax.solvers.interior import search_tree
from omdjax.solvers.levels import Slice
from omdjax.solvers.tree import Tree, pick

MOST_SEQUENCES = 2**24  # float32 can number them.


class Treeplex(Domain):
    tree: Tree

    is_flat = takes_coupled = True

    @property
    def size(self) -> int:
        return len(self.tree.infosets)

    def __repr__(self) -> str:
        return f"Treeplex({self.size} sequences, {len(self.tree.firsts) - 1} decision points)"

    def fit(self, layout: Layout) -> Self:
        if layout.size != self.size:
            raise ValueError(
                f"The treeplex has {self.size} sequences, with the empty one, but the last axis of"
                f" the shape {layout.shape} differs from that."
            )
        return self

    def batch_axes(self) -> Any:
        return None

    def bounds(self) -> Bounds:
        return np.zeros(()), None  # type: ignore[return-value]

    def maximize(self, problem: Problem) -> Solution:
        rates = problem.weigh(jnp.ones_like(problem.theta))
        level = self.ignored_level(jax.lax.stop_gradient(-problem.theta / rates))
        problem = problem._replace(theta=problem.theta + rates * level).nonnegative()
        return on_affine(problem, Flows(self.tree), self._source(level), search_tree)

    def equations(self, x: jax.Array) -> jax.Array:
        return Flows(self.tree).times(x) - self._source(x)

    def _source(self, like: jax.Array) -> jax.Array:
        """Only the empty sequence has weight from nowhere."""
        return floats.lift(self.tree.firsts == 0, like)

    def start_near(self, x: jax.Array) -> jax.Array:
        return self.tree.strategy(self.tree.behaviour(floats.clamp(x, 0.0, None)))

    @jax.jit
    def least(self, loss: jax.Array) -> jax.Array:
        def best_action(at: Slice, losses: jax.Array) -> tuple[jax.Array, None]:
            groups, places = self.tree.segments(at.labels), floats.lift(at.places, losses)
            first = groups.least(jnp.where(losses > groups.least(losses), jnp.inf, places))
            return jnp.where((places == first) | jnp.isnan(losses), losses, 0.0), None

        return self.tree.up(best_action, loss)[0][..., :1]

    def ignored_level(self, loss: jax.Array, within: Any = 0.0) -> jax.Array:
        """Without it, the best action at each decision point has a loss of 0."""

        def best_action(at: Slice, later: jax.Array) -> tuple[jax.Array, jax.Array]:
            least = self.tree.segments(at.labels).least(pick(loss, at.sequences) + later)
            least = jnp.where(jnp.isfinite(least), least, 0.0)
            return at.once(least), least

        later, least = self.tree.up(best_action, jnp.zeros_like(loss))
        first = jnp.where(jnp.isfinite(loss[..., :1]), loss[..., :1], 0.0)
        return jnp.concatenate([first, (least - later)[..., 1:]], -1)

    def ignored_part(self, grad: jax.Array, weights: jax.Array) -> jax.Array:
        flows = Flows(self.tree)
        return flows.transposed_times(flows.solver(weights)(flows.times(weights * grad)))

    def dual_norm(self, grad: jax.Array, is_euclidean: bool) -> jax.Array:
        """As on a simplex, half the range of the losses that strategies can have."""
        if is_euclidean:
            return floats.norm(grad - self.ignored_part(grad, jnp.ones_like(grad)))
        return jnp.maximum(-self.least(jnp.stack([grad, -grad]) / 2).sum(0), 0.0)


def treeplex(infosets: Any, parents: Any) -> Treeplex:
    """A player's strategies in sequence form, on the last axis.

    `x[s]` is the product of the player's probabilities for the actions in sequence s. So
    `x[0] == 1`, and the sequences of a decision point add up to that of its parent. Use it with
    `dilated`; any other regularizer takes a general solver.

    Args:
        infosets: For each sequence, the decision point of its last action, from 0 on. The first
            entry is -1, for the empty sequence.
        parents: For each decision point, the sequence that leads to it.

    Raises:
        ValueError: If they describe no tree, or more than 2**24 sequences.

    Examples:
        >>> import omdjax as omd
        >>> tree = omd.treeplex([-1, 0, 0, 1, 1], [0, 2])  # Sequence 2 leads to a second choice.
        >>> print(tree.linear_minimum([0.0, 2.0, 1.0, 3.0, 0.5]))
        1.5

    References:
        Von Stengel, Efficient computation of behavior strategies, 1996.
    """
    infosets, parents = _as_indices("infosets", infosets), _as_indices("parents", parents)
    _check_links(infosets, parents)
    return Treeplex(Tree.of(infosets, parents, _depths(infosets[parents])))


def _as_indices(name: str, value: Any) -> np.ndarray:
    array = as_array(value, name)
    if not is_concrete(array):
        raise TypeError(f"{name} is traced, but a tree must be known. Make it outside jit.")
    if array.ndim != 1:
        raise ValueError(f"{name} must be a vector, but has the shape {array.shape}.")
    if len(array) > MOST_SEQUENCES:
        raise ValueError(
            f"The tree is too large: {name} has {len(array)} entries, and the limit is"
            f" {MOST_SEQUENCES}."
        )
    array = np.asarray(array)
    if array.dtype.kind not in "iuf" or not np.all((array == array.round()) & (abs(array) < 2**62)):
        raise TypeError(f"{name} must hold whole numbers, but holds {array}.")
    return array.astype(np.int64)


def _check_links(infosets: np.ndarray, parents: np.ndarray) -> None:
    if not len(infosets) or infosets[0] != -1:
        raise ValueError("infosets must begin with -1, for the empty sequence.")
    for s in 1 + np.flatnonzero((infosets[1:] < 0) | (infosets[1:] >= len(parents))):
        raise ValueError(
            f"Sequence {s} acts at decision point {infosets[s]}, whose parent is missing: parents"
            f" has {len(parents)} entries. Only the empty sequence, 0, has the decision point -1."
        )
    for j in np.flatnonzero((parents < 0) | (parents >= len(infosets))):
        raise ValueError(
            f"The parent of decision point {j} is missing: there is no sequence {parents[j]}, of"
            f" {len(infosets)}. A first decision has the parent 0."
        )
    for j in np.flatnonzero(np.bincount(infosets[1:], minlength=len(parents)) == 0):
        raise ValueError(f"Decision point {j} has no action: it is missing from infosets.")


def _depths(earlier: np.ndarray) -> np.ndarray:
    """The decisions up to each decision point, given the one before each, by doubling strides."""
    earlier, depths = np.append(earlier, -1), np.append(np.ones_like(earlier), 0)
    for _ in range(len(earlier).bit_length()):
        earlier, depths = earlier[earlier], depths + depths[earlier]
    for j in earlier[earlier >= 0]:
        raise ValueError(
            f"The tree has a cycle: decision point {j} follows one of its own sequences. Every"
            " chain of parents must end at the empty sequence, 0."
        )
    return depths[:-1]
