"""The call that users make, and the checks on its arguments."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.compiler.precision import full_precision
from omdjax.compiler.staging import stage_objective
from omdjax.domains import Domain
from omdjax.inputs import (
    as_count,
    as_inexact,
    as_tolerance,
    is_concrete,
    naming,
    nonnegative,
    working_dtype,
)
from omdjax.methods import Descent
from omdjax.methods.l1 import L1
from omdjax.minimization.derivatives import differentiable
from omdjax.minimization.descent import first_state
from omdjax.minimization.problem import Problem
from omdjax.minimization.regions import region_of
from omdjax.minimization.result import Minimum, NotConverged, Verdict
from omdjax.minimization.search import search
from omdjax.optimizers import trees
from omdjax.optimizers.arguments import is_list_of_numbers
from omdjax.regularizers import Regularizer
from omdjax.regularizers.regularizer import as_domain, as_regularizer


def minimize(
    objective: Callable[[Any], Any],
    start: Any,
    regularizer: Regularizer | Any,
    domain: Domain | Any = None,
    *,
    tolerance: Any = None,
    max_steps: int = 10_000,
    l1: Any = None,
    accelerated: bool = True,
) -> Minimum:
    """Minimises `objective(x) + l1 * sum(abs(x))` over the domain, to a certified gap.

    It takes mirror steps whose rate follows the objective's curvature relative to the regularizer,
    so there is nothing to tune. It works under `jit` and `vmap`. The `point` and `value` have
    implicit derivatives in all that the objective, the domain and `l1` depend on.

    Args:
        objective: Maps a point to a real number. It is smooth, and convex if the gap is to bound
            the error. Where it is NaN or infinite, a step is shortened.
        start: An array or a tree of arrays, inside the potential's support. It is projected onto
            the domain. Half precision is widened to float32.
        regularizer: The geometry of the steps, whose support also confines the answer. One for all
            leaves, or a tree of them.
        domain: The domain; None for the whole support. One for all leaves, or a tree of them.
        tolerance: The gap at which to stop. None for a small part of how much the objective varies
            around the answer: at most 1e-4 in float32, and 1e-6 in float64.
        max_steps: The most steps to try.
        l1: The strength of an exact l1 penalty: a number, an array, or a tree of them.
        accelerated: Whether to use momentum, with restarts.

    Returns:
        A `Minimum`. Under a trace, a failure shows as `converged` being false.

    Raises:
        NotConverged: If the start is bad, the problem is unbounded, or the steps run out.

    Examples:
        >>> import jax.numpy as jnp, omdjax as omd
        >>> target = jnp.array([0.9, 0.5, -1.0])
        >>> found = omd.minimize(
        ...     lambda x: jnp.sum((x - target) ** 2), jnp.full(3, 1 / 3),
        ...     omd.negative_entropy(), omd.simplex())
        >>> print(found.point.round(3), found.converged)
        [0.7 0.3 0. ] True

    References:
        Lu, Freund and Nesterov, Relatively smooth convex optimization by first-order methods, 2018.
        O'Donoghue and Candes, Adaptive restart for accelerated gradient schemes, 2015.
    """
    max_steps = as_count("max_steps", max_steps)
    tolerance = as_tolerance(tolerance)
    start = jax.tree.map(_as_start, start, is_leaf=is_list_of_numbers)
    with full_precision():
        problem = _posed(objective, start, regularizer, domain, l1)
        fixed = (problem, tolerance)
        fixed = fixed if is_concrete(fixed) else lax.stop_gradient(fixed)
        verdict = search(*fixed, max_steps, bool(accelerated))
        point, value, *rest = verdict.found
        if not is_concrete(problem):
            point, value = differentiable(problem, point, value)
    result = Minimum(jax.tree.unflatten(jax.tree.structure(start), point), value, *rest)
    if is_concrete(verdict) and not result.converged:
        raise _failure(fixed[0], verdict, result)
    return result


def _as_start(leaf: Any) -> Any:
    array = as_inexact(leaf, "start")
    return array if array.dtype.itemsize >= 4 else array.astype(working_dtype(array.dtype))


def _posed(objective: Any, start: Any, regularizers: Any, domains: Any, l1: Any) -> Problem:
    paths, leaves = zip(*jax.tree.leaves_with_path(start) or [((), None)], strict=True)
    if not all(leaf is not None and leaf.size for leaf in leaves):
        raise ValueError("start is empty, or has a leaf with no entries. Leave that one out.")
    strengths = [None] * len(leaves) if l1 is None else trees.spread("l1", l1, start)
    settings, regions = [], []
    for path, leaf, regularizer, domain, strength in zip(
        *(paths, leaves, trees.for_each_leaf("regularizer", regularizers, start)),
        *(trees.for_each_leaf("domain", domains, start), strengths),
        strict=True,
    ):
        with naming("start" + jax.tree_util.keystr(path)):
            regularizer, domain = as_regularizer(regularizer), as_domain(domain)
            setting = regularizer.bind(leaf, domain)
            setting.check_start(leaf)
            strength = _as_strength(strength, regularizer, domain, setting)
            settings.append(setting)
            regions.append(region_of(setting, domain, leaf, strength))
    if not callable(objective):
        raise TypeError(f"objective must be a function of the point, not {objective!r}.")
    return Problem(stage_objective("objective", objective, start), settings, regions, list(leaves))


def _as_strength(strength: Any, regularizer: Regularizer, domain: Domain, setting: Any) -> Any:
    """None for a leaf with no penalty, which may then have any geometry."""
    if strength is None:
        return None
    strength = nonnegative("l1", strength)
    if is_concrete(strength) and not strength.any():
        return None
    L1(Descent(), strength).check(regularizer, domain)
    if not setting.potential.is_separable:
        raise ValueError("l1 is exact only for a separable potential. Use l1_ball, or drop it.")
    setting.layout.per_entry("l1", strength)
    return strength


def _failure(problem: Problem, verdict: Verdict, result: Minimum) -> NotConverged:
    is_stuck = (
        jnp.isinf(setting.domain.on_present(place.dual, 0.0)).any()
        for setting, place in zip(problem.settings, first_state(problem).places, strict=True)
    )
    error = NotConverged(verdict.cause(starts_on_edge=any(is_stuck)))
    error.result = result
    return error
