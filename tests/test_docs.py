"""The manual's examples run, and the reference covers every public name."""

import collections
import inspect
import re
import runpy
import traceback
from pathlib import Path

import jax
import numpy as np
import pytest

import omdjax as omd
from omdjax.solvers import simplex
from tests.tiers import tiers

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
QUICK_PAGES = {"index.md", "choosing.md", "methods.md", "limits.md"}


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


NUMBER = r"-?\d+\.?\d*(?:e-?\d+)?|nan|True|False"


def promises(code):
    """For each line that prints, the values that the comment beside or below it starts with."""
    lines = code.splitlines()
    for number, (line, below) in enumerate(zip(lines, [*lines[1:], ""], strict=True), 1):
        comment = line.partition("  # ")[2] or (below[2:] if below.startswith("# ") else "")
        shown = re.match(rf"(?:[^\[]*: )?((?:{NUMBER}|[\[\], ])+)", comment)
        if shown and (values := re.findall(NUMBER, shown[1])):
            yield number, values


def agrees(printed, promised):
    """To the last digit that is promised."""
    if not promised[-1].isdigit() and not promised.endswith("."):
        return printed == promised
    return abs(float(printed) - float(promised)) <= 0.6 * 10 ** -len(promised.partition(".")[2])


@pytest.mark.parametrize(
    "page", tiers(filter(examples, PAGES), quick=QUICK_PAGES, name=lambda page: page.name)
)
def test_examples_print_what_they_say(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, printed = examples(page), collections.defaultdict(list)

    def record(*values):
        (*_, line) = (f.lineno for f in traceback.extract_stack()[::-1] if f.filename == page.name)
        printed[line].append(re.findall(NUMBER, " ".join(map(str, values))))

    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        exec(compile(code, page.name, "exec"), {"print": record})
    promised = dict(promises(code))
    assert promised.keys() & printed.keys()
    for line, outputs in printed.items():
        for values in outputs:
            if line in promised:
                assert len(values) == len(promised[line]), (line, values)
                assert all(map(agrees, values, promised[line])), (line, values)
            else:
                assert "nan" not in values, line


def test_the_first_example_finds_the_weights():
    names = runpy.run_path(str(ROOT / "docs" / "example.py"))
    np.testing.assert_allclose(names["weights"], names["truth"], atol=0.02)


@pytest.mark.parametrize("name", omd.__all__)
def test_a_public_name_is_documented(name):
    assert f"::: omdjax.{name}\n" in (ROOT / "docs" / "api.md").read_text()
    value = getattr(omd, name)
    members = [getattr(value, n) for n in value.__all__] if inspect.ismodule(value) else [value]
    for member in members:
        assert member.__doc__
        assert inspect.isclass(member) or ">>>" in member.__doc__, member


def test_the_hedge_step_takes_the_documented_way(monkeypatch):
    page = (ROOT / "docs" / "internals.md").read_text()
    documented = re.findall(r"^\| `(\S+\.py)` \| `(\S+)` \|", page, re.M)
    package, calls = Path(omd.__file__).parent, []
    find_multiplier = simplex.find_multiplier

    def watched(*arguments):
        for code in [
            *(info.frame.f_code for info in inspect.stack(0)[::-1]),
            find_multiplier.__code__,
        ]:
            if (path := Path(code.co_filename)).is_relative_to(package) and "<" not in code.co_name:
                calls.append((path.relative_to(package).as_posix(), code.co_qualname))
        return find_multiplier(*arguments)

    monkeypatch.setattr(simplex, "find_multiplier", watched)
    hedge, x = omd.hedge(0.1), np.full(123, 1 / 123, np.float32)  # A new size, so it is traced.
    jax.eval_shape(hedge.update, x, jax.eval_shape(hedge.init, x), x)
    assert calls == documented


def test_each_extension_is_short_and_uses_public_names():
    for code in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / "extending.md").read_text(), re.S
    ):
        assert len(code.splitlines()) < 30
        assert set(re.findall(r"omd\.(\w+)", code)) <= set(omd.__all__)
        assert not re.search(r"\._|from omdjax", code)
