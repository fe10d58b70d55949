"""Lets a submodule of a flax model serve as a potential.

While the model is being initialised, the submodule makes its parameters at its first call. If that
call is traced, the model keeps tracers. So the first call is made outside the trace.
"""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class _InitializingError(Exception):
    """Abandons a trace before a module can make its parameters in it."""


def trace_with_modules(trace: Callable[[], T], call: Callable[[], Any]) -> T:
    """`trace()`, after a plain `call()` of the potential if it has modules to initialise."""
    if (linen := sys.modules.get("flax.linen")) is None:
        return trace()
    ready: set[Any] = set()

    def run(function: Callable[[], Any], meet: Callable[[Any], None]) -> Any:
        def intercept(method: Any, arguments: Any, keywords: Any, context: Any) -> Any:
            if context.module.scope is not None and context.module.is_initializing():
                meet(context.module.path)
            return method(*arguments, **keywords)

        with linen.intercept_methods(intercept):
            return function()

    def require_ready(path: Any) -> None:
        if path not in ready:
            raise _InitializingError

    for is_last_try in (False, True):
        try:
            return run(trace, require_ready)
        except _InitializingError:
            if not is_last_try:
                run(call, ready.add)
    raise ValueError(
        "The potential makes a new flax module each time that it is called. Make the module once,"
        " outside the potential."
    )
