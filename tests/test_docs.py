"""The manual's examples run, and the reference covers every public name."""

import inspect
import re
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest

import omdjax as omd

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        exec(compile(examples(page), page.name, "exec"), {})
    assert capsys.readouterr().out.count("nan") == 2 * (page.name == "limits.md")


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
