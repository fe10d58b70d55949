"""Every kind of state that a release saved opens, whole, and continues as it did there."""

from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import omdjax as omd
from omdjax.simulation import Result
from tests.core.reference import run
from tests.stored import cases_1, cases_2

CASES = {1: cases_1, 2: cases_2}


def over(kind):
    pairs = [(version, name) for version, cases in CASES.items() for name in getattr(cases, kind)]
    return pytest.mark.parametrize(("version", "name"), pairs)


def folder(version):
    return Path(__file__).parent / f"version_{version}"


@pytest.mark.first_is_quick
@over("OPTIMIZERS")
def test_an_optimizer_continues(version, name):
    optimizer, start, grads = CASES[version].OPTIMIZERS[name]
    state = jax.eval_shape(optimizer.init, start)
    state = omd.version_1_layout(state) if version == 1 else state
    template = {"params": start, "state": state, "last": start}
    with np.load(folder(version) / "optimizers.npz") as file:

        def read(path, like):
            array = file[f"{name}/{jax.tree_util.keystr(path, simple=True, separator='/')}"]
            assert array.shape == like.shape
            return array.astype(like.dtype)

        stored = jax.tree.map_with_path(read, template)
        assert len(jax.tree.leaves(stored)) == sum(key.startswith(f"{name}/") for key in file)
    rest = jax.tree.map(lambda rounds: rounds[2:], grads)
    last, _ = run(optimizer, stored["params"], rest, stored["state"])
    for got, wanted in zip(*map(jax.tree.leaves, (last, stored["last"])), strict=True):
        assert_allclose(np.float32(got), np.float32(wanted), rtol=1e-4, atol=1e-6)


@pytest.mark.first_is_quick
@over("SIMULATIONS")
def test_a_simulation_continues(version, name):
    stored = Result.load(folder(version) / f"{name}.npz")
    with jax.numpy_dtype_promotion("standard"):  # Adam needs it.
        match, rounds = CASES[version].SIMULATIONS[name], cases_1.WHOLE - cases_1.SAVED
        rest = cases_1.simulate(*match, rounds=rounds, resume=stored)
    with np.load(folder(version) / "regrets.npz") as regrets:
        assert_allclose(rest.regret[:, -1], regrets[name], rtol=1e-4, atol=1e-5)
