"""Compiling by content: a function is traced at each call, and compiled only if it has changed."""

import dataclasses
import functools
import operator
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from omdjax.compiler.contents import Contents, contents
from omdjax.compiler.jaxprs import interpret, rebind, without_constants
from omdjax.compiler.lapack import turn_of
from omdjax.compiler.meshes import types_for_tracing
from omdjax.compiler.precision import full_precision_off_cpu
from omdjax.compiler.purity import is_pure_tree, pure_key
from omdjax.records import pytree, static


@dataclasses.dataclass(frozen=True)
class Code:
    key: Contents
    structure: Any  # of the results
    jaxpr: core.Jaxpr = dataclasses.field(compare=False, repr=False)


_codes: weakref.WeakKeyDictionary[Any, Code] = weakref.WeakKeyDictionary()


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
    others = [None if i in arrays else leaf for i, leaf in enumerate(leaves)]
    key = pure_key(others) if is_pure_tree(structure) else None
    shell = _Shell(key, structure, others)
    types = types_for_tracing((arrays, *arguments))
    if key is None:  # JAX caches a trace by its function, so a new function gets a new one.
        function = functools.partial(_apply, method, shell)
        closed, results = jax.make_jaxpr(function, return_shape=True)(*types)
    else:
        traced = _apply_once.trace(method, shell, *types)
        closed, results = traced.jaxpr, traced.out_info
    if closed not in _codes:
        jaxpr = without_constants(closed)
        _codes[closed] = Code(contents(jaxpr), jax.tree.structure(results), jaxpr)
    return Program([*closed.consts, *arrays.values()], _codes[closed])


def stage_objective(name: str, function: Callable[..., Any], *arguments: Any) -> Program:
    """A user's real-valued function as a program. What holds that is known without a trace."""
    with full_precision_off_cpu():
        program = stage(operator.call, function, *arguments)
    result = program.results
    if getattr(result, "shape", None) != () or not jax.dtypes.issubdtype(result.dtype, np.floating):
        raise TypeError(
            f"{name} must return one real number, but returns {result}. Sum its terms, and take"
            " the real part of a complex one."
        )
    return program


@dataclasses.dataclass(frozen=True)
class _Shell:
    """A tree without its arrays."""

    key: Hashable
    structure: Any
    others: list[Any] = dataclasses.field(compare=False)


def _apply(method: Any, shell: _Shell, arrays: dict[int, Any], *arguments: Any) -> Any:
    leaves = (arrays.get(i, other) for i, other in enumerate(shell.others))
    return method(shell.structure.unflatten(leaves), *arguments)


_apply_once = jax.jit(_apply, static_argnums=(0, 1))


@jax.jit
def _run(program: Program, *arguments: Any) -> Any:
    return program(*arguments)


_run_unpolished = jax.jit(Program.__call__, compiler_options={"xla_backend_optimization_level": 0})


def run(program: Program, *arguments: Any, is_brief: bool = False) -> Any:
    """Compiles the program unless an equal one has been, and runs it.

    A brief one, which would take longer to optimise than to run, cannot be part of a trace.
    """
    with turn_of(program.code.jaxpr):
        return jax.block_until_ready((_run_unpolished if is_brief else _run)(program, *arguments))


def call(method: Callable[..., Any], owner: Any, *arguments: Any) -> Any:
    """`method(owner, *arguments)`, compiled."""
    return run(stage(method, owner, *arguments), *arguments)
