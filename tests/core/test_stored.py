"""Optimizer states that a released version saved still load and continue."""

from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import omdjax as omd
from tests.core.reference import f32, run, softmax

STORED = Path(__file__).parents[1] / "stored" / "optimizers.npz"
START = f32([0.2, 0.3, 0.5])
BEFORE, AFTER = f32([[1, 0, 300], [0, 2, 0]]), f32([[300, 300, 0], [0, 1, 1]])
LOSS = (BEFORE + AFTER).sum(0)
ENTROPY, SIMPLEX = omd.negative_entropy(), omd.simplex()

# Each optimizer was saved after BEFORE. Beside it is its rate at the end of AFTER.
OPTIMIZERS = {
    "hedge": (omd.hedge(1.0), 1.0),
    "ftrl": (omd.ftrl(1.0, ENTROPY, SIMPLEX, l1=0.1), 1.0),
    "scale_free": (omd.hedge(omd.rates.scale_free()), 2 / np.linalg.norm([300, 2, 300, 1])),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_checkpoint_continues(name):
    optimizer, rate = OPTIMIZERS[name]
    with np.load(STORED) as stored:
        state = jax.tree.map_with_path(
            lambda path, _: stored[name + jax.tree_util.keystr(path)], optimizer.init(START)
        )
        assert len(jax.tree.leaves(state)) == sum(key.startswith(name) for key in stored)
    last, _ = run(optimizer, state.point, AFTER, state)
    assert_allclose(last, softmax(np.log(START) - rate * LOSS), rtol=1e-4)


def test_a_checkpoint_of_adam_continues():
    """It was saved after BEFORE."""
    optimizer, x = omd.mirror_adam(0.1, ENTROPY, SIMPLEX, b1=0.5, b2=0.75), START.astype(float)
    with np.load(STORED.with_name("adam.npz")) as stored:
        state = jax.tree.map_with_path(
            lambda path, _: stored[jax.tree_util.keystr(path)], optimizer.init(START)
        )
    mean = square = 0.0
    for count, grad in enumerate([*BEFORE, *AFTER], 1):
        grad = grad - grad @ x
        mean, square = (mean + grad) / 2, (3 * square + grad**2) / 4
        x = softmax(np.log(x) - 0.1 * mean / (1 - 0.5**count) / np.sqrt(square / (1 - 0.75**count)))
    assert_allclose(run(optimizer, state.point, AFTER, state)[0], x, rtol=1e-5)
