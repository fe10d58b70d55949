"""What an optimizer remembers, and the check for failed steps."""

import collections
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from omdjax.inputs import is_concrete, known
from omdjax.solvers.failure import explain, first_failure


class MirrorState(NamedTuple):
    """The state of every optimizer. All but `count` are trees like the parameters, or None.

    Checkpoints hold these fields, so their names and meanings are fixed. A "per point" leaf has
    the parameter's shape, with length 1 on the axes of a point.

    Attributes:
        count: The number of steps, an int32 scalar.
        point: The last good point, as the parameters should now hold it.
        dual: The potential's gradient there, less `offset`; for FTRL, at its first point. It is
            at least float32, with the largest float in place of infinity.
        offset: Per point: a constant that keeps `dual` small.
        signature: A scalar that tells whether the potential has changed.
        failure: Per point: 0, or the code of the first failure.
        rate: The last learning rate, if FTRL, stabilisation or adaptation needs it.
        losses: FTRL's sum of gradients. For optimistic mirror descent under a potential that may
            change, `dual` less the dual of `point`.
        losses_error: What rounding has left out of `losses`.
        penalty: Per point, or per entry if `l1` is: FTRL's sum of l1 strengths.
        origin: The first point, for a magnet, stabilisation, or FTRL under a potential that may
            change.
        tally: What an adaptive rate has added up.
        tally_error: What rounding has left out of `tally`.
        diameter: The adaptive rate's bound on the divergence.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> print(omd.hedge(0.1).init(jnp.full((3, 4), 0.25)).failure.shape)
        (3, 1)
    """

    count: Any
    point: Any
    dual: Any
    offset: Any
    signature: Any
    failure: Any
    rate: Any = None
    losses: Any = None
    losses_error: Any = None
    penalty: Any = None
    origin: Any = None
    tally: Any = None
    tally_error: Any = None
    diameter: Any = None


_FIELDS = (*MirrorState._fields, "extra")
ExtendedState: Any = cast(Any, collections.namedtuple)("ExtendedState", _FIELDS)
ExtendedState.__doc__ = "A `MirrorState`, with Adam's moments or a user's own trees in `extra`."


def version_1_layout(state: Any) -> Any:
    """The template into which a checkpoint of format version 1 restores.

    Such a checkpoint lacks `origin` for FTRL and `losses` for optimistic mirror descent. Other
    states, and those of regularizers with no parameters, are laid out as they were. The restored
    state continues as it did in that format: if its potential changes, it starts again there.

    Args:
        state: An optimizer's state from `init`, or anything that contains some.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> state = omd.ftrl(0.1, omd.hypentropy(0.1)).init(jnp.zeros(2))
        >>> print(state.origin, omd.version_1_layout(state).origin)
        [0. 0.] None
    """

    def older(node: Any) -> Any:
        if not isinstance(node, MirrorState) or not jax.tree.leaves(node.point):
            return node
        return node._replace(**{"losses" if node.losses_error is None else "origin": None})

    return jax.tree.map(older, state, is_leaf=lambda node: isinstance(node, MirrorState))


def leaf_name(path: jax.tree_util.KeyPath) -> str:
    return "params" + jax.tree_util.keystr(path)


def _records_failure(node: Any) -> bool:
    return "failure" in getattr(node, "_fields", ())


def states_with_codes(tree: Any) -> list[Any]:
    """The states of our optimizers, wherever they lie in it."""
    return list(filter(_records_failure, jax.tree.leaves(tree, is_leaf=_records_failure)))


def check(state: Any) -> None:
    """Raises if any step has failed. Call it outside `jit`.

    Compiled code cannot raise, so a failed step makes that point NaN and leaves a code.

    Args:
        state: An optimizer's state, or anything that contains some, such as an optax chain's.

    Raises:
        ValueError: Naming the leaf, the point, the cause and the remedy.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> optimizer, weights = omd.hedge(0.1), jnp.full(2, 0.5)
        >>> _, state = optimizer.update(jnp.array([jnp.nan, 0]), optimizer.init(weights), weights)
        >>> omd.check(state)  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        ValueError: A step failed for params: the gradient was NaN...
    """
    states = states_with_codes(state)
    if not states:
        raise TypeError(
            "check needs the state of an omdjax optimizer, but this holds none. For a layer, use"
            " layers.explain."
        )
    if not is_concrete([found.failure for found in states]):
        raise TypeError("check needs concrete values. Call it outside jit, vmap and scan.")
    for found in states:
        for path, codes in jax.tree.leaves_with_path(found.failure):
            codes = np.asarray(known(codes))
            if codes.any():
                where, code = first_failure(codes)
                raise ValueError(f"A step failed for {leaf_name(path)}{where}: {explain(code)}.")
