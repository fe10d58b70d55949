"""From trees like the parameters to lists of leaves, and from leaves' states to one of trees."""

from typing import Any

import jax
import numpy as np
import optax

from omdjax.inputs import as_inexact
from omdjax.methods import LeafState
from omdjax.optimizers.state import ExtendedState, MirrorState

_LIKE_PARAMETERS = ("point", "dual", "losses", "losses_error", "origin")


def _is_masked(node: Any) -> bool:
    return isinstance(node, optax.MaskedNode)


def _structure(params: Any) -> Any:
    return jax.tree.structure(params, is_leaf=_is_masked)


def leaves_of(name: str, tree: Any, params: Any) -> list[Any]:
    """The part of `tree` at each leaf of `params`. It may cover what `partition` has masked."""
    nodes, structure = jax.tree.leaves(params, is_leaf=_is_masked), _structure(params)
    try:
        parts = [None] * len(nodes) if tree is None else structure.flatten_up_to(tree)
    except ValueError as error:
        raise ValueError(
            f"{name} must have the structure of the parameters given to init, {structure}."
        ) from error
    return [part for part, node in zip(parts, nodes, strict=True) if not _is_masked(node)]


def spread(value: Any, params: Any) -> list[Any]:
    """One array for each leaf, from a tree like the parameters or from one array for all."""
    structure = _structure(params)
    if isinstance(value, list | tuple) and structure != jax.tree.structure(value):
        is_array = jax.tree.all(jax.tree.map(lambda part: np.ndim(part) == 0, value))
        value = as_inexact(value) if is_array else value
    if not (count := len(jax.tree.leaves(params))):
        return []
    if jax.tree_util.all_leaves([value]):
        return [as_inexact(value)] * count
    return [as_inexact(part) for part in leaves_of("A per-leaf setting", value, params)]


def first_state(count: jax.Array, params: Any, states: list[LeafState], is_extended: bool) -> Any:
    """One state of trees, from a state for each leaf. An unused field is None."""
    structure = jax.tree.structure(params)

    def tree(name: str) -> Any:
        parts = [vars(state).get(name) for state in states]
        if parts and all(part is None for part in parts):
            return None
        whole = jax.tree.unflatten(structure, parts)
        return whole if name in _LIKE_PARAMETERS else _with_fitting_labels(whole)

    fields = {name: tree(name) for name in MirrorState._fields[1:]}
    if not is_extended:
        return MirrorState(count, **fields)
    others = {name for state in states for name in vars(state)} - fields.keys()
    return ExtendedState(count, **fields, extra={name: tree(name) for name in sorted(others)})


def outline(count: jax.Array, placeholder: Any, shaped: set[str], is_extended: bool) -> Any:
    """Tells `optax.tree_map_params` which fields have the shapes of the parameters."""
    kind = ExtendedState if is_extended else MirrorState
    return kind(*(placeholder if name in shaped else count for name in kind._fields))


def split(state: Any) -> list[LeafState]:
    """The state of each leaf."""
    fields = {n: dict(jax.tree.leaves_with_path(tree)) for n, tree in _fields(state).items()}
    return [
        LeafState(**{name: arrays.get(path) for name, arrays in fields.items()})
        for path in fields["point"]
    ]


def joined(old: Any, count: jax.Array, states: list[LeafState]) -> Any:
    """The inverse of `split`, in the very structure of the state `old`."""
    paths = (path for path, _ in jax.tree.leaves_with_path(old.point))
    by_path = dict(zip(paths, states, strict=True))
    fields = {
        name: jax.tree.map_with_path(lambda path, _, name=name: getattr(by_path[path], name), tree)
        for name, tree in _fields(old).items()
    }
    extra = {name: fields.pop(name) for name in getattr(old, "extra", {})}
    return old._replace(count=count, **fields, **{"extra": extra} if extra else {})


def _fields(state: Any) -> dict[str, Any]:
    fields = {name: getattr(state, name) for name in MirrorState._fields[1:]}
    return fields | getattr(state, "extra", {})


def _with_fitting_labels(tree: Any) -> Any:
    """Drops flax's sharding labels from the axes that an array of one number per point lacks."""

    def is_labelled(node: Any) -> bool:
        return hasattr(node, "replace_boxed") or hasattr(node, "set_metadata")

    def fitting(labels: Any, box: Any) -> tuple[Any, ...]:
        shape = max(map(np.shape, jax.tree.leaves(box)), default=())
        return tuple(label if n > 1 else None for label, n in zip(labels, shape, strict=False))

    def relabel(node: Any) -> Any:
        if hasattr(node, "replace_boxed") and hasattr(node, "names"):  # linen
            return node.replace(names=fitting(node.names, node))
        if is_labelled(node) and (labels := getattr(node, "out_sharding", None)):  # nnx
            node.set_metadata(out_sharding=fitting(labels, node))
        return node

    return jax.tree.map(relabel, tree, is_leaf=is_labelled)
