"""Each compiler trick gives what its plain form does, and is used only where it helps."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from omdjax.compiler import reductions
from omdjax.compiler.branching import only_if
from omdjax.compiler.lapack import few_at_a_time
from omdjax.compiler.precision import matmul
from omdjax.compiler.spare_rules import with_spare_rule
from omdjax.compiler.stacking import map_stacked


def lowered(function, platform, *arguments):
    return jax.export.export(jax.jit(function), platforms=[platform])(*arguments).mlir_module()


def reduced(x):
    return reductions.total(x), reductions.largest(x), reductions.least(x)


@pytest.mark.parametrize("shape", [(3, 1), (3, 7), (3, 70), (80, 70)])
def test_reductions(shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    expected = [plain(x, -1, keepdims=True) for plain in (np.sum, np.max, np.min)]
    assert_allclose(jax.jit(jax.vmap(reduced))(x), expected, atol=1e-5)


def test_accelerators_get_plain_reductions():
    short, longer = np.ones((3, 7), np.float32), np.ones((3, 70), np.float32)
    assert "reduce_window" in lowered(reduced, "cpu", longer)
    assert "reduce_window" not in lowered(reduced, "cuda", longer)
    assert lowered(reduced, "cuda", short).count("applies stablehlo.") == 3  # as lone reductions


def test_rare_work_is_done_for_all_or_none():
    repair = jax.jit(jax.vmap(lambda x: only_if(x < 0, jnp.square, x)))
    assert_array_equal(repair(np.float32([2, 3])), [2, 3])
    assert_array_equal(repair(np.float32([2, -3])), [4, 9])


def test_products_ask_only_accelerators_for_precision():
    a = np.arange(4, dtype=np.float32).reshape(2, 2)
    assert_array_equal(matmul(a, a), a @ a)
    assert ["HIGHEST" in lowered(matmul, name, a, a) for name in ("cpu", "tpu")] == [False, True]


def test_stacked_trees():
    trees = [{"x": np.float32([index, 1])} for index in range(5)]
    found = jax.jit(lambda count: map_stacked(lambda tree: tree["x"].sum(), trees, count))(0)
    assert_array_equal(found, np.arange(5) + 1)


def test_spare_rules_are_kept_only_for_older_jax():
    function = jax.jit(lambda x: with_spare_rule(lambda same: same, x))
    assert function(2.0) == 2
    assert ("cond" in str(function.trace(2.0).jaxpr)) == (jax.__version_info__ < (0, 12))


def test_decomposing_a_few_at_a_time():
    matrices = np.random.default_rng(0).normal(size=(3, 5, 30, 30)).astype(np.float32)
    values = jax.jit(jax.vmap(few_at_a_time(jnp.linalg.svdvals)))(matrices)
    assert_allclose(values, np.linalg.svdvals(matrices), atol=1e-4)
