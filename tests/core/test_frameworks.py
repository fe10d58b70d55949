"""Sharding annotations, partitions and modules of optax and flax."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import linen
from jax.sharding import PartitionSpec
from numpy.testing import assert_allclose

import omdjax as omd
from tests.core.reference import f32, run, softmax

X, GRAD = f32([0.2, 0.3, 0.5]), f32([1.0, -0.5, 0.2])


@pytest.mark.parametrize(
    "optimizer",
    [
        omd.hedge(0.1),
        omd.hedge(omd.rates.adahedge()),
        omd.hypentropy_update(0.1, 0.1, optimistic=True, magnet=0.1),
        omd.ftrl(0.1, omd.hypentropy(0.1), l1=0.1),
    ],
)
def test_only_whole_points_take_the_parameters_sharding(optimizer):
    params = {"w": jax.ShapeDtypeStruct((4, 8), jnp.float32)}
    state = jax.eval_shape(optimizer.init, params)
    mapped = optax.tree_map_params(optimizer, lambda _, mark: mark, state, {"w": "sharded"})
    shapes = {True: set(), False: set()}
    for leaf, mark in zip(*map(jax.tree.leaves, (state, mapped)), strict=True):
        shapes[mark == "sharded"].add(leaf.shape)
    assert shapes == {True: {(4, 8)}, False: {(4, 1), ()}}


def test_flax_labels_fit_every_array_and_last():
    params = {"w": linen.Partitioned(jnp.ones((4, 8)), ("rows", "columns"))}
    optimizer = omd.mirror_descent(0.1, omd.euclidean())
    state = jax.eval_shape(optimizer.init, params)
    specs = linen.get_partition_spec(state)
    assert specs.dual["w"] == PartitionSpec("rows", "columns")
    assert specs.offset["w"] == specs.failure["w"] == PartitionSpec("rows", None)
    assert specs.signature["w"] == PartitionSpec()
    _, after = jax.eval_shape(optimizer.update, params, state, params)
    assert jax.tree.structure(after) == jax.tree.structure(state)


def test_whole_tree_settings_under_partition():
    params, grads = ({"a": own, "b": {"c": own}} for own in (X, GRAD))
    ours = omd.hedge(
        {"a": 2.0, "b": {"c": 9.0}},
        magnet=0.5,
        magnet_point={"a": X, "b": {"c": 0 * X}},
        optimistic=True,
    )
    both = optax.partition({"ours": ours, "sgd": optax.sgd(0.1)}, {"a": "ours", "b": "sgd"})
    updates, _ = both.update(grads, both.init(params), params, hint={"a": 0 * X, "b": {"c": X}})
    # Each of the two steps halves the dual's distance from the magnet's.
    assert_allclose(X + updates["a"], softmax(np.log(X) - 2 * GRAD / 4), rtol=1e-5)


class Quadratic(linen.Module):
    @linen.compact
    def __call__(self, x):
        return jnp.sum(jnp.exp(self.param("w", linen.initializers.normal(1.0), x.shape)) * x**2) / 2


def test_a_flax_submodule_is_a_potential():
    class Layer(linen.Module):
        @linen.compact
        def __call__(self, theta):
            return (2.0 * omd.Regularizer(Quadratic(name="own"), support=(-9, 9))).inverse_map(
                theta
            )

    output, variables = jax.jit(Layer().init_with_output)(jax.random.key(0), GRAD)
    assert_allclose(output, GRAD / np.exp(variables["params"]["own"]["w"]) / 2, rtol=1e-5)


def test_a_module_made_inside_the_potential_is_refused():
    class Layer(linen.Module):
        @linen.compact
        def __call__(self, theta):
            return omd.Regularizer(lambda x: Quadratic()(x)).inverse_map(theta)

    with pytest.raises(ValueError, match="Make the module once"):
        jax.eval_shape(Layer().init, jax.random.key(0), GRAD)


@pytest.mark.slow
def test_a_checkpoint_of_version_1_restores_through_orbax(tmp_path):
    optimizer = optax.chain(optax.identity(), omd.ftrl(0.5, omd.hypentropy(0.1)))
    template = omd.version_1_layout(optimizer.init({"w": X}))
    params, state = run(optimizer, {"w": X}, {"w": GRAD[None]}, template)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", state)
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "state", template)
    last, _ = run(optimizer, params, {"w": GRAD[None]}, restored)
    assert_allclose(last["w"], 0.1 * np.sinh(np.arcsinh(X / 0.1) - GRAD), rtol=1e-5)
