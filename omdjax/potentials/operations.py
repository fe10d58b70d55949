"""The elementwise primitives that a separable potential may use, in NumPy and in JAX."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special

from omdjax.solvers import floats

Operations = dict[str, Callable[..., Any]]

_SAME_NAME = [
    "sqrt",
    "cbrt",
    "square",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log2",
    "log1p",
    "sign",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
]
_SAME_NAME += ["asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh"]
_OPERATORS = ["add", "sub", "mul", "neg", "eq", "ne", "lt", "le", "gt", "ge"]
_SPECIAL = {
    "logistic": "expit",
    "erf": "erf",
    "erfc": "erfc",
    "erf_inv": "erfinv",
    "lgamma": "gammaln",
    "digamma": "digamma",
}

SWITCHES = frozenset(["abs", "sign", "max", "min", "clamp", "select_n"])


def _operations(xp: Any, special: Any) -> Operations:
    # At a tie all of these take one side, so that sums of them differentiate as a whole would.
    return {
        **{name: getattr(xp, name) for name in _SAME_NAME},
        **{name: getattr(operator, name) for name in _OPERATORS},
        **{name: getattr(special, function) for name, function in _SPECIAL.items()},
        "add_any": operator.add,
        "div": xp.divide,
        "pow": xp.power,
        "integer_pow": xp.power,
        "rsqrt": lambda x: 1 / xp.sqrt(x),
        "one_minus_square": lambda x: (1 - x) * (1 + x),
        "abs": lambda x: xp.where(x >= 0, x, -x),
        "max": lambda a, b: xp.where(a < b, b, a),
        "min": lambda a, b: xp.where(a < b, a, b),
        "clamp": lambda low, x, high: xp.where(x < low, low, xp.where(x > high, high, x)),
        "select_n": lambda test, no, yes: xp.where(test, yes, no),
        "and": xp.logical_and,
        "or": xp.logical_or,
        "not": xp.logical_not,
        "is_finite": xp.isfinite,
        "indicator": lambda test: xp.where(test, 1.0, 0.0),
        "stop_gradient": lambda x: x,
    }


def _divide(a: Any, b: Any) -> jax.Array:
    if not isinstance(b, jax.Array):
        return jnp.divide(a, b)
    return floats.divide(jnp.asarray(a, b.dtype), b)


def _power(x: Any, p: Any) -> jax.Array:
    if not isinstance(x, jax.Array):
        return jnp.power(x, p)
    if isinstance(p, jax.Array):
        size = jnp.exp(p * floats.log(jnp.where(x == 0, 1.0, jnp.abs(x))))
        at_zero, sign = (jnp.power(base, jax.lax.stop_gradient(p)) for base in (0.0, -1.0))
        return jnp.where(x == 0, at_zero, size * jnp.where(x < 0, sign, 1.0))
    if p < 0 and float(p).is_integer():
        return _divide(1.0, x) ** int(-p)
    return floats.power(x, float(p))


NUMPY: Operations = _operations(np, scipy.special)
JAX: Operations = _operations(jnp, jax.scipy.special) | {
    "div": _divide,
    "log": floats.log,
    "pow": _power,
    "integer_pow": _power,
    "rsqrt": lambda x: _divide(1.0, jnp.sqrt(x)),
    "stop_gradient": jax.lax.stop_gradient,
}
