"""Every kind of state that the first release saved opens, whole, and continues as it did there."""

from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import omdjax as omd
from omdjax.simulation import Result
from tests.core.reference import run
from tests.stored import cases

FOLDER = Path(__file__).parent / "version_1"


@pytest.mark.first_is_quick
@pytest.mark.parametrize("name", cases.OPTIMIZERS)
def test_an_optimizer_continues(name):
    optimizer, start, grads = cases.OPTIMIZERS[name]
    state = omd.version_1_layout(jax.eval_shape(optimizer.init, start))
    template = {"params": start, "state": state, "last": start}
    with np.load(FOLDER / "optimizers.npz") as file:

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
@pytest.mark.parametrize("name", cases.SIMULATIONS)
def test_a_simulation_continues(name):
    stored = Result.load(FOLDER / f"{name}.npz")
    with jax.numpy_dtype_promotion("standard"):  # Adam needs it.
        rest = cases.simulate(name, rounds=cases.WHOLE - cases.SAVED, resume=stored)
    with np.load(FOLDER / "regrets.npz") as regrets:
        assert_allclose(rest.regret[:, -1], regrets[name], rtol=1e-4, atol=1e-5)
