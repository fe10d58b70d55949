"""Tabulates a separable potential in float64, to find its support and refuse a bad one."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from omdjax.potentials.formula import Formula
from omdjax.potentials.operations import NUMPY
from omdjax.potentials.recognition import recognize
from omdjax.solvers.families import Family

Interval = tuple[float, float]

REAL_LINE: Interval = (-math.inf, math.inf)
_NEIGHBOUR = 1e-9


class Survey(NamedTuple):
    """What the table shows.

    Attributes:
        support: None if it takes the current point, or a finer search, to tell.
        family: The closed form, if there is one.
        fault: Why the potential cannot be used, if so.
    """

    support: Interval | None = None
    family: Family | None = None
    fault: str | None = None


NOT_CONVEX = (
    "The potential is concave or linear, where a strictly convex one is needed. Check its sign:"
    " the negative entropy is jnp.sum(x * jnp.log(x))."
)
FLAT = (
    "The potential is not strictly convex: its gradient is flat {where}, so a step has no unique"
    " answer. If a clip, maximum or where protects it there, remove the guard: steps stay"
    " inside the support by themselves."
)


@functools.lru_cache(maxsize=1024)
@np.errstate(all="ignore")
def survey(
    gradient: tuple[Formula, tuple[float, ...]],
    value: tuple[Formula, tuple[float, ...]] | None,
    bounds: Interval,
    stated: bool,
    tolerance: float,
) -> Survey:
    """Surveys one coordinate.

    Args:
        gradient: The gradient's formula and its coefficients.
        value: The same for the potential, if it has one.
        bounds: An interval that contains the support.
        stated: Whether `bounds` is the support.
        tolerance: The relative error in x within which a family matches.
    """
    landmarks = _landmarks([gradient] + [value] * (value is not None), bounds)
    grid = _grid(landmarks, bounds)
    slopes = _evaluate(*gradient, grid)
    values = slopes if value is None else _evaluate(*value, grid)
    finite = np.isfinite(values) & ~np.isnan(slopes)
    flat = finite & ~_depends_on_x(*gradient, grid)

    def match(support: Interval) -> Family | None:
        inside = grid[(support[0] < grid) & (grid < support[1])]
        if _is_piecewise(*gradient, inside):  # The grid could miss a narrow piece.
            return None
        return recognize(functools.partial(_evaluate, *gradient), inside, support, tolerance)

    runs = _rising_runs(grid, slopes, finite & ~flat)
    for first, last in runs:
        for end, beyond in ((first, first - 1), (last, last + 1)):
            if 0 <= beyond < len(grid) and flat[beyond]:
                # A guard that only fills in beyond a pole at zero is harmless.
                falls = (slopes[end] - slopes[beyond]) * (end - beyond) < 0
                if not (falls and grid[end] * grid[beyond] < 0):
                    side = "below" if beyond < end else "above"
                    return Survey(fault=FLAT.format(where=f"{side} {grid[end]:.3g}"))
    if not runs and finite.any():
        return Survey(family=match(bounds), fault=NOT_CONVEX)
    support = _support(runs, grid, np.maximum(np.abs(slopes), np.abs(values)), landmarks, bounds)
    if stated and support not in (None, bounds):
        fault = f"The potential is finite and convex on {support}, not on support={bounds}."
        return Survey(fault=fault + " Correct the potential or that argument.")
    support = bounds if stated else support
    return Survey(support, None if support is None else match(support))


@np.errstate(all="ignore")
def power_law(formula: Formula) -> float | None:
    """The p for which the formula is a multiple of `x**p` on x > 0, if there is one."""
    logs = np.linspace(-80.0, 80.0, 321)
    slopes = np.diff(np.log(_evaluate(formula, (), np.exp(logs)))) / np.diff(logs)
    return float(slopes.mean()) if np.ptp(slopes) < 1e-9 else None


def _evaluate(formula: Formula, coefficients: tuple[float, ...], x: np.ndarray) -> np.ndarray:
    return formula.run(NUMPY, x, np.array(coefficients))[-1] + np.zeros_like(x)


def _landmarks(formulas: list[Any], bounds: Interval) -> np.ndarray:
    """Where edges and kinks are likely: at the potential's numbers, and their reciprocals."""
    numbers = [1.0, *bounds]
    for formula, coefficients in formulas:
        numbers += [*formula.numbers, *coefficients]
    sizes = np.abs(numbers)
    sizes = sizes[(sizes > 1e-38) & (sizes < 1e38)]
    apart = np.abs(np.outer(sizes, sizes) - 1).min(axis=0) > 1e-6
    sizes = np.append(sizes, 1 / sizes[apart])
    return np.unique([*-sizes, 0.0, *sizes])


def _grid(landmarks: np.ndarray, bounds: Interval) -> np.ndarray:
    sizes = np.concatenate([np.logspace(-37.9, 37.9, 1200), np.linspace(0.00123, 8.00123, 1000)])
    near = np.outer(landmarks, [1 - _NEIGHBOUR, 1 + _NEIGHBOUR]).ravel()
    between = landmarks[:-1, None] + np.outer(np.diff(landmarks), np.linspace(0.07, 0.93, 8))
    grid = np.unique(np.concatenate([-sizes, sizes, near, between.ravel()]))
    return grid[(np.abs(grid) > 1e-38) & (bounds[0] < grid) & (grid < bounds[1])]


def _is_piecewise(formula: Formula, coefficients: tuple[float, ...], x: np.ndarray) -> bool:
    """Whether a switch flips anywhere but at 0. One that only rescales, as a constant, may."""
    values = formula.run(NUMPY, x, np.array(coefficients))
    matters = {len(values) - 1}
    for index, (name, operands, _) in reversed(list(enumerate(formula.steps))):
        if index not in matters or name == "stop_gradient":
            continue
        matters.update(operands)
        if name in ("abs", "sign"):
            sides = [values[operands[0]] < 0]
        elif name in ("max", "min", "clamp", "lt", "le", "gt", "ge"):
            sides = [values[a] < values[b] for a, b in itertools.pairwise(operands)]
        else:
            continue
        for side in sides:
            if np.any(np.diff(np.broadcast_to(side, x.shape)) & (x[1:] * x[:-1] > 0)):
                return True
    return False


def _depends_on_x(formula: Formula, coefficients: tuple[float, ...], x: np.ndarray) -> np.ndarray:
    """Follows x through the formula, which tells a flat stretch from one that only rounds flat."""
    values = formula.run(NUMPY, x, np.array(coefficients))
    live: list[Any] = []
    for name, operands, _ in formula.steps:
        own, flows = [values[i] for i in operands], [live[i] for i in operands]
        if name == "select_n":
            flow = np.where(own[0], flows[2], flows[1])
        elif name in ("max", "min", "clamp"):
            chosen = values[len(live)]
            flow = sum(f & (v == chosen) for v, f in zip(own, flows, strict=True)) > 0
        elif name in ("sign", "indicator"):
            flow = False
        else:
            flow = (sum(flows) > 0) | (name == "x")
            factors = {"mul": 2, "div": 1}.get(name, 0)
            for factor, varies in zip(own[:factors], flows, strict=False):
                flow = flow & (varies | (factor != 0))
        live.append(np.broadcast_to(flow, x.shape))
    return live[-1]


def _rising_runs(grid: np.ndarray, slopes: np.ndarray, usable: np.ndarray) -> list[tuple[int, int]]:
    """The first and last index of each stretch on which the gradient rises."""
    noise = 1e-9 * np.maximum(np.abs(slopes[1:]), np.abs(slopes[:-1]))
    noise += 1e-14 * np.median(np.abs(slopes[usable])) if usable.any() else 0.0
    rise = np.diff(slopes)
    linked = usable[1:] & usable[:-1] & ~(rise < -np.where(np.isinf(noise), 0.0, noise))
    for zero in np.flatnonzero((grid[:-1] < 0) & (grid[1:] > 0)):
        linked[zero] &= linked[zero - 1] & linked[zero + 1]  # As for 1 / x, one side may fall.
    ends = np.flatnonzero(np.diff(np.concatenate([[False], linked, [False]]))).reshape(-1, 2)
    return [(int(a), int(b)) for a, b in ends if np.sum(rise[a:b] > noise[a:b]) > 3]


def _support(
    runs: list[tuple[int, int]],
    grid: np.ndarray,
    sizes: np.ndarray,
    landmarks: np.ndarray,
    bounds: Interval,
) -> Interval | None:
    if len(runs) != 1:
        return None
    edges = []
    for end, outwards, bound in zip(runs[0], (-1, 1), bounds, strict=True):
        if not 0 <= end + outwards < len(grid) or (sizes[end] > 1e100 and outwards * grid[end] > 1):
            edges.append(bound)
            continue
        low, high = sorted(grid[[end, end + outwards]])
        between = landmarks[(low < landmarks) & (landmarks < high)]
        if len(between) != 1 or high - low > max(4 * _NEIGHBOUR * abs(high), 1e-37):
            return None
        edges.append(float(between[0]))
    return edges[0], edges[1]
