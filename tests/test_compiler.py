"""Each compiler trick gives what its plain form does, and is used only where it helps."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

import omdjax as omd
from omdjax.compiler import reductions
from omdjax.compiler.branching import iterate, only_if
from omdjax.compiler.deferred import defer
from omdjax.compiler.lapack import few_at_a_time
from omdjax.compiler.precision import matmul
from omdjax.compiler.spare_rules import with_spare_rule
from omdjax.compiler.stacking import map_stacked


def lowered(function, platform, *arguments):
    return jax.export.export(jax.jit(function), platforms=[platform])(*arguments).mlir_module()


def reduced(x):
    both = reductions.totals(x, x * x)
    ends = reductions.largest(x), reductions.least(x), *reductions.extremes(x)[::-1]
    return reductions.total(x), *both, *ends, reductions.somewhere(x > 2).astype(x.dtype)


@pytest.mark.parametrize("shape", [(3, 1), (3, 7), (3, 70), (3, 67), (500, 70), (3, 1009)])
def test_reductions(shape):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    sums = [np.sum(terms, -1, dtype=float) for terms in (x, x, x * x)]
    expected = [*sums, *[x.max(-1), x.min(-1)] * 2, np.any(x > 2, -1)]
    assert_allclose(np.stack(jax.jit(jax.vmap(reduced))(x))[..., 0], expected, 1e-6, 2e-5)


@pytest.mark.parametrize("length", [5, 5000])
def test_extremes_show_a_nan_of_either_sign(length):
    x = np.ones((2, length), np.float32)
    x[:, 3] = np.nan, -np.nan
    assert np.isnan(np.add(*jax.jit(reductions.extremes)(x))).all()


def test_accelerators_get_plain_reductions():
    x = np.ones((3, 70), np.float32)
    assert "bitcast_convert" in lowered(reduced, "cpu", x)
    assert "bitcast_convert" not in lowered(reduced, "cuda", x)


def advanced(scale, shift, unused, state):
    """Has a reduction, a lookup, a product and a loop."""
    x, count = state
    x = x * scale + jnp.max(x) * x[count % len(x)] - jnp.vdot(x, shift)
    x = iterate(lambda x: jnp.where(abs(x) > 1, x / 2, x), lambda x: abs(x) > 1, x, usual=1)
    return x - reductions.total(x) + jnp.all(x < 0.9), count + 1


@pytest.mark.parametrize(("size", "runs"), [(3, 1), (3, 40), (21, 5), (300, 2)])
def test_runs_on_the_last_axis_match_vmap(size, runs):
    rng = np.random.default_rng(size)
    shift, x = rng.normal(size=size).astype(np.float32), np.float32(rng.random((size, runs)))
    state, axes = (x, np.arange(runs, dtype=np.int32)), (None, None, None, -1)
    with jax.numpy_dtype_promotion("standard"):
        expected = jax.vmap(advanced, axes, -1)(0.5, shift, 0, state)
        found = jax.jit(jax.vmap(partial(defer, advanced), axes, -1))(0.5, shift, 0, state)
    chex.assert_trees_all_close(found, expected, rtol=1e-4, atol=1e-4)


def test_only_small_plain_work_is_one_kernel():
    def is_one_kernel(function, size):
        compiled = jax.jit(lambda x: defer(lambda _, x: function(x), x[:2], x))
        x = np.linspace(0, 1, size, dtype=np.float32)
        assert_allclose(compiled(x), function(x), 1e-5)
        return "xla_cpu_small_call" in compiled.lower(x).as_text()

    is_known = jax.default_backend() == "cpu" and (0, 12, 2) <= jax.__version_info__ < (0, 13)
    assert is_one_kernel(lambda x: x / jnp.sum(x), 100) == is_known
    assert not is_one_kernel(lambda x: x / jnp.sum(x), 10_000)
    assert not is_one_kernel(jnp.sort, 100)


def test_inputs_that_turn_out_to_be_constant_or_unused():
    def doubled(x):
        def step(carry, _):
            x, factor, unused = carry
            return (defer(lambda factor, _, x: factor * x, factor, unused, x), factor, unused), None

        return jax.lax.scan(step, (x, np.float32(2), x), length=3)[0][0]

    assert_array_equal(jax.jit(doubled)(np.float32([1, 2])), [8, 16])


def test_deferred_work_has_derivatives_and_keeps_its_side_effects():
    def cubed(x):
        return defer(lambda factor, x: factor * x * x, x, x)

    assert jax.jit(jax.hessian(cubed))(2.0) == 12
    seen = []
    jax.jit(lambda x: defer(lambda x: jax.debug.callback(seen.append, x) or x, x))(3.0)
    jax.effects_barrier()
    assert seen == [3]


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
    found = jax.jit(lambda flag: map_stacked(lambda tree: tree["x"].sum(), trees, flag))(False)
    assert_array_equal(found, np.arange(5) + 1)


def test_spare_rules_are_kept_only_for_older_jax():
    function = jax.jit(lambda x: with_spare_rule(lambda same: same, x))
    assert function(2.0) == 2
    assert ("cond" in str(function.trace(2.0).jaxpr)) == (jax.__version_info__ < (0, 12))


def test_decomposing_a_few_at_a_time():
    matrices = np.random.default_rng(0).normal(size=(3, 5, 30, 30)).astype(np.float32)
    values = jax.jit(jax.vmap(few_at_a_time(jnp.linalg.svdvals)))(matrices)
    assert_allclose(values, np.linalg.svdvals(matrices), atol=1e-4)


@pytest.mark.parametrize("shape", [(3, 5), (300, 300)])
def test_a_step_can_be_exported(shape):
    hedge, x = omd.hedge(0.5), np.full(shape, 1 / shape[1], np.float32)
    grad = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    exported = jax.export.export(jax.jit(lambda grad: hedge.step(grad, hedge.init(x))[0]))(grad)
    assert_allclose(exported.call(grad), softmax(-0.5 * grad, -1), 1e-5)
