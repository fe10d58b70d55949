import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

from omdjax import plot
from omdjax.simulation import Result

ROUNDS = np.array([10, 20])
REGRET = np.array([[1.0, 2.0], [3.0, 6.0], [5.0, np.nan]])


@pytest.fixture
def ax():
    return Figure().subplots()


def result(regret, rounds=ROUNDS):
    return Result(regret, rounds, None, None, None)


def test_regret_has_its_mean_band_and_bound_without_the_failed_run(ax):
    plot.regret({"Exp3": result(REGRET)}, band=0.5, bound=lambda t: t / 2, ax=ax)
    mean, bound = ax.lines
    np.testing.assert_array_equal(mean.get_xydata(), [[10, 2], [20, 4]])
    np.testing.assert_array_equal(bound.get_ydata(), [5, 10])
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {1.5, 2.5, 3, 5}
    assert [text.get_text() for text in ax.get_legend().texts] == ["Exp3 (1 failed)", "bound"]


def test_a_sweep_has_a_curve_for_each_setting(ax):
    plot.regret({"q": result(np.stack([REGRET[:2], 2 * REGRET[:2]]), [ROUNDS, ROUNDS])}, ax=ax)
    curves = {line.get_label(): list(line.get_ydata()) for line in ax.lines}
    assert curves == {"q [0]": [2, 4], "q [1]": [4, 8]}


def test_a_figure_for_a_paper(ax):
    swept = result(np.stack([REGRET[:2] * k for k in range(1, 6)]))._replace(measure=np.full(5, 3))
    plot.regret(
        {"rate": swept}, band="stderr", log=True, sweep=np.float32([0.1, 1, 2, 3, 4]), ax=ax
    )
    assert [line.get_label() for line in ax.lines][:2] == ["rate = 0.1", "rate = 1"]
    assert len({(line.get_linestyle(), line.get_marker()) for line in ax.lines}) == 5
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {1, 3, 2, 6}
    assert (ax.get_xscale(), ax.get_yscale(), ax.get_ylabel()) == ("log", "log", "dynamic regret")
    with pytest.raises(ValueError, match="`sweep` has the shape"):
        plot.regret(swept, sweep=[1, 2], ax=ax)


def test_duality_gap_skips_zero(ax):
    plot.duality_gap(SimpleNamespace(rounds=[1, 2, 3], gaps=[0.5, 0.1, 0.0]), ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), [0.5, 0.1, np.nan])


def test_a_trajectory_is_drawn_in_barycentric_coordinates(ax):
    plot.simplex_trajectory([[1 / 3, 1 / 3, 1 / 3], [0, 0, 1]], ax=ax)
    np.testing.assert_allclose(ax.lines[-1].get_xydata(), [[0.5, 12**-0.5], [0.5, 0.75**0.5]])
    with pytest.raises(ValueError, match=r"\[steps, 3\]"):
        plot.simplex_trajectory(np.ones((5, 4)), ax=ax)


@pytest.mark.slow
def test_matplotlib_is_optional(monkeypatch):
    check = "import sys, omdjax; omdjax.plot.regret; assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[plot\]"'):
        plot.regret(result(REGRET))
