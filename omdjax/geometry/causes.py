"""Why a stateless solve has failed.

Such a solve has no state in which to keep a code. It marks the code in the traced program, where
nothing reads it and the compiler drops it. `explanation` runs a program for its marks.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.extend import core

from omdjax.compiler.jaxprs import enter, interpret, primitives, rebind
from omdjax.compiler.operations import CALLS
from omdjax.geometry.base import Geometry
from omdjax.solvers.failure import Failure, explain, first_failure, flag

_MARK = "omdjax: failure"
_CAUSES: dict[int, str] = {
    Failure.BAD_GRADIENT: "a score was NaN or +inf; check its source, or mask it with where=",
    Failure.NO_SOLUTION: (
        "there is no answer; a mask or scores of -inf may have left too few entries for the total,"
        " or a score lies beyond the range of the mirror map"
    ),
    Failure.NOT_CONVERGED: (
        "the solver did not converge; check that forbidden pairs leave a plan with these marginals,"
        " scale the scores down, or use float64"
    ),
    Failure.BAD_SETTING: (
        "a traced setting was NaN or out of range, such as alpha below 1, k below 0, or marginals"
        " whose sums differ"
    ),
}


def note_failure(geometry: Geometry, settings: Any, theta: jax.Array, failure: jax.Array) -> None:
    """Marks each point's code. The solvers see only that there is no answer."""
    failure = geometry.reduce(failure, jnp.max)
    has_failed = failure != 0
    is_unusable = geometry.somewhere(jnp.isnan(theta) | (theta.real == jnp.inf))
    failure = flag(has_failed & is_unusable, Failure.BAD_GRADIENT, failure)
    for setting in jax.tree.leaves(settings):
        if jnp.issubdtype(setting.dtype, jnp.floating):
            failure = flag(has_failed & jnp.isnan(setting).any(), Failure.BAD_SETTING, failure)
    checkpoint_name(failure.reshape(failure.shape[: -geometry.ndim]), _MARK)


def explanation(function: Callable[[], Any]) -> str:
    """Names the first solve in `function` that fails, with the cause and the remedy."""
    solves = [np.asarray(codes) for codes in _marks_in(function)]
    for number, codes in enumerate(solves, 1):
        if codes.any():
            where, code = first_failure(codes)
            cause = _CAUSES.get(code) or explain(code)
            return f"Solve {number} of {len(solves)} failed{where}: {cause}."
    return f"No solve failed, of {len(solves)}."


def _marks_in(function: Callable[[], Any]) -> list[jax.Array]:
    """The codes of each solve that `function` makes, in order."""
    found: list[jax.Array] = []

    def apply(eqn: core.JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
        if eqn.primitive.name == "name" and eqn.params["name"] == _MARK:
            found.append(inputs[0])
        if eqn.primitive.name == "deferred":
            return run(lambda: eqn.primitive.impl(*inputs, **eqn.params))
        bodies = core.jaxprs_in_params(eqn.params) if eqn.primitive.name in CALLS else ()
        if any("name" in primitives(body) for body in bodies):
            return enter(eqn, inputs, apply)
        return rebind(eqn, inputs)

    def run(function: Callable[[], Any]) -> list[Any]:
        closed = jax.make_jaxpr(function)()
        return interpret(closed.jaxpr, closed.consts, apply)

    @jax.jit
    def marks() -> list[jax.Array]:
        with jax.disable_jit():  # A `scan` is then traced one round after another.
            run(function)
        return found

    return marks()
