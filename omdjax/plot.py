"""Figures of regret, duality gaps and trajectories. They need the `plot` extra: matplotlib."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from omdjax.inputs import as_array
from omdjax.simulation import Result
from omdjax.simulation.result import Measure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["duality_gap", "regret", "simplex_trajectory"]

Bound = Callable[[np.ndarray], ArrayLike] | ArrayLike

_DASHES = ("-", "--", "-.", ":")
_MARKERS = ("", "o", "s", "^", "v", "D")
_MEASURES = {
    Measure.STATIC: "regret to the best fixed point",
    Measure.PSEUDO: "pseudo-regret",
    Measure.DYNAMIC: "dynamic regret",
    Measure.TO_POINT: "regret to the given point",
    Measure.TO_PATH: "regret to the given path",
}
_CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(3) / 2]])


def regret(
    results: Result | Mapping[str, Result],
    *,
    band: float | str | None = 0.8,
    log: bool | str = False,
    sweep: ArrayLike | None = None,
    bound: Bound | Mapping[str, Bound] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draws mean regret against the round, with a band for the spread of the runs.

    Curves differ in dashes as well as in colour, and the axis names the kind of regret.

    Args:
        results: A result of `simulate`, or several by their labels. A `jax.vmap` sweep gives one
            curve for each setting. Failed runs are left out, and counted in the legend.
        band: The share of runs that the band holds, between two quantiles; "stderr" for one
            standard error of the mean to each side; None for no band.
        log: Which axes are logarithmic: "x", "y", or True for both.
        sweep: The values of a sweep's settings, which then label its curves.
        bound: A grey curve, or several by their labels: a function of the rounds, or its values.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> import jax, omdjax as omd
        >>> environment = omd.environments.bernoulli([0.4, 0.6])
        >>> result = omd.simulate(omd.hedge(0.1), environment, rounds=50, key=jax.random.key(0))
        >>> ax = omd.plot.regret({"Hedge": result}, bound=lambda t: 7 + t / 80)
        >>> [line.get_label() for line in ax.lines]
        ['Hedge', 'bound']
    """
    if not (band in (None, "stderr") or (not isinstance(band, str) and 0 <= band <= 1)):
        raise ValueError(
            f'`band` must be a share of the runs in [0, 1], "stderr" or None: got {band!r}.'
        )
    if log not in (False, True, "x", "y", "xy"):
        raise ValueError(f'`log` must be "x", "y", True or False: got {log!r}.')
    ax = _axes(ax)
    played, results = [], _labelled(results, "")
    for name, result in results.items():
        for label, rounds, runs in _sweep(name, result.rounds, result.regret, sweep, ndim=2):
            played.append(rounds)
            _draw_runs(ax, label, rounds, runs, band)
    bounds = {} if bound is None else _labelled(bound, "bound")
    for (label, curve), dashes in zip(bounds.items(), itertools.cycle(_DASHES[1:])):
        rounds = np.unique(np.concatenate(played))
        values = curve(rounds.astype(float)) if callable(curve) else curve
        ax.plot(
            rounds,
            np.broadcast_to(values, rounds.shape),
            dashes,
            color="gray",
            linewidth=1,
            label=label,
        )
    codes = (code for result in results.values() for code in np.ravel(result.measure).tolist())
    kinds = {_MEASURES.get(code, "regret") for code in codes}
    ax.set(xlabel="round", ylabel=kinds.pop() if len(kinds) == 1 else "regret")
    ax.set(**{f"{axis}scale": "log" for axis in ("xy" if log is True else log or "")})
    return _with_legend(ax)


def _draw_runs(
    ax: "Axes", label: str, rounds: np.ndarray, runs: np.ndarray, band: float | str | None
) -> None:
    fine = runs[np.isfinite(runs).all(axis=1)]
    if len(fine) == 0:
        raise ValueError(f"Every run failed {label}. `result.check()` names the cause.")
    if len(fine) < len(runs):
        label = f"{label} ({len(runs) - len(fine)} failed)".strip()
    mean = fine.mean(axis=0)
    (line,) = ax.plot(rounds, mean, label=label, **_next_style(ax))
    if band is None or len(fine) == 1:
        return
    if isinstance(band, str):
        error = fine.std(axis=0, ddof=1) / np.sqrt(len(fine))
        lower, upper = mean - error, mean + error
    else:
        lower, upper = np.quantile(fine, [(1 - band) / 2, (1 + band) / 2], axis=0)
    ax.fill_between(rounds, lower, upper, color=line.get_color(), alpha=0.2, linewidth=0)


def _next_style(ax: "Axes") -> dict[str, Any]:
    """One that no earlier curve has, so that the figure can be read without colour."""
    turn, dashes = divmod(len(ax.lines), len(_DASHES))
    marker = _MARKERS[turn % len(_MARKERS)]
    return {"linestyle": _DASHES[dashes], "marker": marker, "markevery": 0.1, "markersize": 4}


def duality_gap(
    solutions: Any, *, sweep: ArrayLike | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draws the duality gap against the round, on logarithmic axes.

    Args:
        solutions: A result of `games.solve`, or several by their labels. Anything with `rounds`
            and `gaps` serves.
        sweep: The values of a sweep's settings, which then label its curves.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> import omdjax as omd
        >>> solution = omd.games.solve([[2.0, -1.0], [-1.0, 1.0]], rounds=100)
        >>> omd.plot.duality_gap(solution).get_yscale()
        'log'
    """
    ax = _axes(ax)
    for name, solution in _labelled(solutions, "").items():
        for label, rounds, gaps in _sweep(name, solution.rounds, solution.gaps, sweep, ndim=1):
            # A gap that has rounded to zero has no place on this scale.
            ax.plot(rounds, np.where(gaps > 0, gaps, np.nan), label=label, **_next_style(ax))
    ax.set(xlabel="round", ylabel="duality gap", xscale="log", yscale="log")
    return _with_legend(ax)


def simplex_trajectory(
    points: ArrayLike | Mapping[str, ArrayLike],
    *,
    corners: Sequence[str] = ("1", "2", "3"),
    ax: "Axes | None" = None,
) -> "Axes":
    """Draws paths of three weights in their triangle, with a dot where each ends.

    Args:
        points: A path `[steps, 3]`, a batch of them, or several by their labels.
        corners: The names of the three coordinates.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> import omdjax as omd
        >>> ax = omd.plot.simplex_trajectory([[1.0, 0.0, 0.0], [0.5, 0.5, 0.0]])
        >>> ax.lines[-1].get_xydata().tolist()
        [[0.0, 0.0], [0.5, 0.0]]
    """
    paths = {
        label: np.asarray(as_array(path), float) for label, path in _labelled(points, "").items()
    }
    for path in paths.values():
        if path.ndim < 2 or path.shape[-1] != 3:
            raise ValueError(f"A path must have shape [steps, 3], but has {path.shape}.")
    ax = _axes(ax)
    ax.plot(*_CORNERS[[0, 1, 2, 0]].T, color="gray", linewidth=1)
    for name, corner in zip(corners, _CORNERS, strict=True):
        x, y = corner + 0.1 * (corner - _CORNERS.mean(axis=0))
        ax.text(x, y, name, ha="center", va="center")
    for label, batch in paths.items():
        color = None
        for path in batch.reshape(-1, *batch.shape[-2:]):
            planar = path / path.sum(axis=1, keepdims=True) @ _CORNERS
            (line,) = ax.plot(*planar.T, marker="o", markevery=[-1], color=color, label=label)
            color, label = line.get_color(), ""
    ax.set_aspect("equal")
    ax.margins(0.1)
    ax.set_axis_off()
    return _with_legend(ax)


def _axes(ax: "Axes | None") -> "Axes":
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            'omdjax.plot needs matplotlib. In a clone of omdjax, run: pip install ".[plot]"'
        ) from error
    return pyplot.subplots(layout="constrained")[1]


def _labelled(items: Any, default: str) -> Mapping[str, Any]:
    return items if isinstance(items, Mapping) else {default: items}


def _sweep(
    name: str, rounds: ArrayLike, values: ArrayLike, sweep: ArrayLike | None, *, ndim: int
) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """The label, rounds and values of each setting in the axes that `jax.vmap` has added."""
    values = np.asarray(values, float)
    settings = values.shape[:-ndim]
    rounds = np.broadcast_to(rounds, settings + values.shape[-1:])
    indices = list(np.ndindex(settings))
    labels = [f"{name} {list(index) or ''}".strip() for index in indices]
    if sweep is not None and settings:
        if np.shape(sweep)[: len(settings)] != settings:
            raise ValueError(
                f"`sweep` has the shape {np.shape(sweep)}, the settings have {settings}."
            )
        words = (", ".join(map(_short, np.ravel(np.asarray(sweep)[index]))) for index in indices)
        labels = [f"{name} = {value}" if name else value for value in words]
    return [(label, rounds[at], values[at]) for label, at in zip(labels, indices, strict=True)]


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, np.floating) else str(value)


def _with_legend(ax: "Axes") -> "Axes":
    if ax.get_legend_handles_labels()[0]:
        ax.legend()
    return ax
