"""Compiling by content: a function is traced at each call, and compiled only if it has changed."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from omdjax.compiler.contents import Contents, contents
from omdjax.compiler.jaxprs import interpret, rebind, without_constants
from omdjax.compiler.lapack import turn_of
from omdjax.compiler.meshes import types_for_tracing
from omdjax.records import pytree, static


@dataclasses.dataclass(frozen=True)
class Code:
    key: Contents
    structure: Any  # of the results
    jaxpr: core.Jaxpr = dataclasses.field(compare=False, repr=False)


@pytree
class Program:
    """A function as it was when it was traced. As an argument of `jit`, it is keyed by content.

    Attributes:
        arrays: The arrays and tracers that it reads besides its arguments.
    """

    arrays: list[Any]
    code: Code = static()

    @property
    def results(self) -> Any:
        """Their shapes and dtypes."""
        types: Any = (atom.aval for atom in self.code.jaxpr.outvars)
        return self.code.structure.unflatten(jax.ShapeDtypeStruct(t.shape, t.dtype) for t in types)

    def __call__(self, *arguments: Any) -> Any:
        inputs = [*self.arrays, *jax.tree.leaves(arguments)]
        results = interpret(self.code.jaxpr, inputs, rebind)
        return self.code.structure.unflatten(map(jax.numpy.asarray, results))


def stage(method: Callable[..., Any], owner: Any, *arguments: Any) -> Program:
    """Traces `method(owner, *arguments)`, and returns it as a function of such arguments.

    `owner` is a tree of anything. Its arrays are traced, so they may change without a compilation.
    `method` itself must read nothing but its arguments.
    """
    leaves, structure = jax.tree.flatten(owner)
    arrays = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array | np.ndarray)}
    others = tuple(None if i in arrays else (type(leaf), leaf) for i, leaf in enumerate(leaves))
    apply = _apply_cached if _hides_nothing(structure, others) else _apply
    closed, results = jax.make_jaxpr(
        functools.partial(apply, method, structure, others), return_shape=True
    )(*types_for_tracing((arrays, *arguments)))
    jaxpr = without_constants(closed)
    code = Code(contents(jaxpr), jax.tree.structure(results), jaxpr)
    return Program([*closed.consts, *arrays.values()], code)


def _apply(method: Any, structure: Any, others: Any, arrays: Any, *arguments: Any) -> Any:
    leaves = (arrays[i] if other is None else other[1] for i, other in enumerate(others))
    return method(structure.unflatten(leaves), *arguments)


_apply_cached = jax.jit(_apply, static_argnums=(0, 1, 2))


def _hides_nothing(structure: Any, others: tuple[Any, ...]) -> bool:
    """Whether a tree is plain values in this library's own classes, and so is its own cache key."""
    if not all(other is None or other[0] in (bool, int, float, str) for other in others):
        return False
    node = structure.node_data()
    is_own = node is None or node[0].__module__.partition(".")[0] in ("omdjax", "builtins")
    return is_own and all(_hides_nothing(child, ()) for child in structure.children())


@jax.jit
def _run(program: Program, *arguments: Any) -> Any:
    return program(*arguments)


def run(program: Program, *arguments: Any) -> Any:
    """Compiles the program unless an equal one has been, and runs it."""
    with turn_of(program.code.jaxpr):
        return jax.block_until_ready(_run(program, *arguments))


def call(method: Callable[..., Any], owner: Any, *arguments: Any) -> Any:
    """`method(owner, *arguments)`, compiled."""
    return run(stage(method, owner, *arguments), *arguments)
