"""Tells whether a tabulated mirror map is one of the families with a closed-form inverse."""

import dataclasses
import math
from collections.abc import Callable, Iterator

import numpy as np

from omdjax.solvers.families import Arcsinh, Family, Logarithm, Power, SignedPower
from omdjax.solvers.saturating import SATURATING, Saturating

Map = Callable[[np.ndarray], np.ndarray]
_Candidate = tuple[Family, np.ndarray, np.ndarray]  # The family, its shape, and x times its slope.


def recognize(
    gradient: Map, grid: np.ndarray, support: tuple[float, float], tolerance: float
) -> Family | None:
    """The family that matches `gradient` on all of `grid`, to a relative `tolerance` in x."""
    values = gradient(grid)
    for family, shape, reach in _candidates(gradient, grid, support):
        expected = family.scale * shape + family.constant
        allowed = tolerance * np.abs(family.scale * reach)
        allowed += 1e-12 * (np.abs(family.scale * shape) + abs(family.constant)) + 1e-300
        matches = np.abs(values - expected) <= allowed
        overflows = (np.abs(expected) > 1e150) & ~(np.abs(values) < 1e150)
        if 0 < abs(family.scale) < math.inf and np.all(matches | overflows):
            return family
    return None


def _candidates(
    gradient: Map, grid: np.ndarray, support: tuple[float, float]
) -> Iterator[_Candidate]:
    """Each family, fitted at a few points."""
    if math.isfinite(support[1] - support[0]):
        yield from (_fitted(kind(support=support), gradient, grid) for kind in SATURATING)
    if support[1] <= 0:
        return
    unit = min(1.0, support[1] / 16) if support[0] <= 0 else support[0] * 1.25
    ratio = 16.0 if support[0] <= 0 else min(16.0, (support[1] / unit) ** 0.25)
    points = unit * ratio ** (np.arange(3.0) - 1.25 * (support[0] <= 0))
    low, middle, high = gradient(points)
    exponent = _tidy(np.log((high - middle) / (middle - low)) / np.log(ratio))

    if support[0] >= 0 and exponent == 0:
        scale = float((high - low) / (2 * np.log(ratio)))
        constant = float(middle - scale * np.log(points[1]))
        yield Logarithm(scale=scale, constant=constant, support=support), np.log(grid), grid**0
    elif math.isfinite(exponent) and exponent != 0:
        scale = float((high - low) / (points[2] ** exponent - points[0] ** exponent))
        constant = float(middle - scale * points[1] ** exponent)
        constant *= bool(abs(constant) > 1e-11 * max(abs(low), abs(high)))
        shape = np.sign(grid) * np.abs(grid) ** exponent
        kind = Power if support[0] >= 0 else SignedPower
        if scale * exponent > 0 and (kind is Power or exponent > 0):
            family = kind(scale=scale, constant=constant, exponent=exponent, support=support)
            yield family, shape, exponent * shape
    if support == (-math.inf, math.inf):
        if high == low > 0:
            yield SignedPower(scale=float(high)), np.sign(grid), grid * 0
        far, farther = gradient(np.array([1e20, 1e30]))
        scale = float((farther - far) / np.log(1e10))
        width = float(scale * 1e-60 / gradient(np.array([1e-60]))[0])
        if width > 0 and scale > 0:
            shape = np.arcsinh(grid / width)
            yield Arcsinh(scale=scale, width=width), shape, grid / np.hypot(grid, width)


def _fitted(family: Saturating, gradient: Map, grid: np.ndarray) -> _Candidate:
    lower, upper = family.support
    quarters = lower + (upper - lower) * np.array([0.25, 0.75])
    low, high = gradient(quarters)
    scale = float((high - low) / np.ptp(family.shape(np, *family.parts(quarters))))
    constant = float(high + low) / 2 * bool(abs(high + low) > 1e-11 * abs(high - low))
    parts = family.parts(grid)
    size = np.maximum(np.abs(grid), min(abs(lower), abs(upper))) / (upper - lower)
    family = dataclasses.replace(family, scale=scale, constant=constant)
    return family, family.shape(np, *parts), size / family.compliance(np, *parts[:2])


def _tidy(exponent: float) -> float:
    """Removes the fit's rounding, so that halves and integers get their quick formulas."""
    nearest = np.round(2 * exponent) / 2
    return float(nearest if abs(exponent - nearest) < 1e-10 else exponent)
