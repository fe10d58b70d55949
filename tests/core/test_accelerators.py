"""What GPUs and TPUs would be asked to do."""

import re

import jax
import jax.numpy as jnp
import numpy as np

import omdjax as omd

MATRIX = np.float32(np.eye(4) + 0.1)


def quadratic(x):
    return jnp.sum(x * (MATRIX @ x))


@jax.custom_jvp
def with_rule(x):
    return quadratic(x)


with_rule.defjvp(lambda at, change: (with_rule(*at), 2 * jnp.sum(change[0] * (MATRIX @ at[0]))))


def lowered(regularizer, platform, dtype=np.float32):
    solve = jax.jit(lambda theta: regularizer.inverse_map(theta, omd.box(0.1, 1)))
    return jax.export.export(solve, platforms=[platform])(np.ones(4, dtype)).mlir_module()


def test_a_potentials_products_ask_for_full_precision_wherever_they_stand():
    def potential(x):
        looped = jax.lax.scan(lambda total, _: (total + quadratic(x), None), 0.0, length=2)[0]
        smoothed = jnp.convolve(x, np.float32([1, 0.5]))
        return jax.checkpoint(quadratic)(x) + looped + with_rule(x) + jnp.sum(smoothed**2)

    text = lowered(omd.Regularizer(potential), "cuda")
    products = re.findall(r"stablehlo\.(dot_general|convolution)(.*)", text)
    assert {kind for kind, _ in products} == {"dot_general", "convolution"}
    assert all("HIGHEST" in line and "DEFAULT" not in line for _, line in products)


def test_a_search_in_float64_reads_no_bits(x64):
    text = lowered(omd.soft_exploration(0.1), "tpu", np.float64)
    assert "stablehlo.while" in text
    assert not re.search(r"bitcast_convert.*f64", text)
