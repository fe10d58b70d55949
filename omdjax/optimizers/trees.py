"""From trees like the parameters to lists of leaves, and from leaves' states to one of trees."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

from omdjax.domains import Domain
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


def spread(
    name: str, value: Any, params: Any, convert: Callable[[Any], Any] = as_inexact
) -> list[Any]:
    """One array for each leaf, from a tree like the parameters or a prefix of it."""
    if isinstance(value, list | tuple) and _structure(params) != jax.tree.structure(value):
        is_array = jax.tree.all(jax.tree.map(lambda part: np.ndim(part) == 0, value))
        value = convert(value) if is_array and not _covered_by(value, params) else value
    if not jax.tree.leaves(params):
        return []
    if subtrees := _covered_by(value, params):
        parts, counts = jax.tree.leaves(value), [len(jax.tree.leaves(tree)) for tree in subtrees]
    else:
        parts = leaves_of(name, value, params)
        counts = [1] * len(parts)
    numbers: dict[Any, Any] = {}

    def shared(array: Any) -> Any:
        """Leaves that get the same object step together."""
        is_number = isinstance(array, np.ndarray) and array.ndim == 0
        return numbers.setdefault(array.item(), array) if is_number else array

    arrays = (shared(convert(part)) for part in parts)
    return [array for array, count in zip(arrays, counts, strict=True) for _ in range(count)]


def for_each_leaf(name: str, prefix: Any, start: Any) -> list[Any]:
    """A regularizer or a domain for each leaf, from a prefix of the tree `start`."""
    parts, structure = jax.tree.flatten(prefix, lambda n: n is None or isinstance(n, Domain))
    if not (subtrees := _covered_by(jax.tree.unflatten(structure, [0] * len(parts)), start)):
        raise ValueError(
            f"{name} must be one for all leaves, or a tree with the structure of start,"
            f" {jax.tree.structure(start)}."
        )
    return [part for part, tree in zip(parts, subtrees, strict=True) for _ in jax.tree.leaves(tree)]


def _covered_by(prefix: Any, params: Any) -> list[Any]:
    """The part of `params` under each leaf of `prefix`; nothing if it is not a prefix."""
    structure: Any = jax.tree.structure(prefix)
    try:
        return structure.flatten_up_to(params)
    except ValueError:
        return []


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


def outline(
    count: jax.Array, placeholder: Any, shaped: set[str], own: dict[str, bool], is_extended: bool
) -> Any:
    """Tells `optax.tree_map_params` which fields have the shapes of the parameters."""
    fields = (placeholder if name in shaped else count for name in MirrorState._fields)
    extra = {name: placeholder if is_shaped else count for name, is_shaped in own.items()}
    return ExtendedState(*fields, extra or count) if is_extended else MirrorState(*fields)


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
