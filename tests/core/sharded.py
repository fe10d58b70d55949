"""Steps on four devices, under each kind of sharding, must match those on one."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import omdjax as omd


def compare(optimizer, x, grad, specs):
    def step(x, grad):
        return optimizer.update(grad, optimizer.init(x), x)

    expected, _ = step(x, grad)
    for axis_type in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((4,), ("d",), (axis_type,))
        for spec in specs:
            sharding = NamedSharding(mesh, spec)
            with jax.set_mesh(mesh):
                params, gradient = jax.device_put((x, grad), sharding)
                state = optimizer.init(params)
                updates, after = jax.jit(optimizer.update)(gradient, state, params)
            np.testing.assert_allclose(updates, expected, atol=1e-5)
            for array in (updates, state.dual, after.dual, after.point):
                assert array.sharding.is_equivalent_to(sharding, x.ndim), (axis_type, spec)
    with jax.set_mesh(mesh):
        mapped = jax.jit(jax.shard_map(lambda *arguments: step(*arguments)[0], out_specs=P("d")))
        updates = mapped(*jax.device_put((x, grad), P("d")))
    np.testing.assert_allclose(updates, expected, atol=1e-5)


def first_use_under_a_mesh(x, grad):
    """Nothing about this potential has been traced before."""
    with jax.set_mesh(jax.make_mesh((4,), ("d",))):
        weights = jnp.arange(1.0, 9.0)
        weighted = omd.Regularizer(lambda x: jnp.sum(weights * x * jnp.log(x)))
        point = omd.mirror_step(*jax.device_put((x, grad), P("d")), 1.0, weighted)
    np.testing.assert_allclose(point, x * np.exp(-grad / np.arange(1, 9)), rtol=1e-5)


def main():
    jax.config.update("jax_num_cpu_devices", 4)
    rng = np.random.default_rng(0)
    x, grad = np.full((4, 8), 0.125, np.float32), rng.standard_normal((4, 8), np.float32)
    either = [P("d"), P(None, "d")]
    first_use_under_a_mesh(x, grad)
    compare(omd.hedge(0.5), x, grad, either)
    compare(omd.hedge(0.5), np.tile(x, 10), np.tile(grad, 10), either[1:])
    compare(omd.ftrl(0.5, omd.soft_exploration(0.1), omd.simplex(cap=0.3)), x, grad, either[1:])
    compare(omd.mirror_descent(0.5, omd.p_norm(1.5)), x, grad, [])
    coupled = omd.Regularizer(lambda x: x @ x + jnp.sum(jnp.diff(x) ** 2))
    compare(omd.mirror_descent(0.5, coupled), x, grad, either[:1])
    identity = np.stack([np.eye(4, dtype=np.float32) / 4] * 4)
    loss = rng.standard_normal((4, 4, 4), np.float32)
    compare(omd.matrix_multiplicative_weights(0.5), identity, loss, either[:1])


if __name__ == "__main__":
    main()
