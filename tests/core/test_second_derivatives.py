"""Second derivatives of a trajectory. Some versions of JAX drop derivative rules in a `scan`."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import omdjax as omd
from tests.core import reference
from tests.core.table import ROWS

pytestmark = pytest.mark.slow

BY_NAME = {row.name: row for row in ROWS}


def twice_in_reverse(function):
    return jax.grad(jax.grad(function))


@pytest.mark.parametrize(
    ("name", "domain", "order"),
    [
        ("lp_barrier", None, jax.hessian),
        ("coupled", None, jax.hessian),
        ("tsallis", omd.simplex(), twice_in_reverse),
    ],
)
def test_a_scan_of_batched_steps(name, domain, order, x64):
    row = BY_NAME[name]
    x = np.stack([row.start(0), row.start(1)]).astype(float)
    grads = row.grads(6).reshape(3, *x.shape).astype(float)

    def loss(rate):
        single = omd.mirror_descent(rate, row.regularizer, domain)
        batched = optax.GradientTransformation(jax.vmap(single.init), jax.vmap(single.update))
        return jnp.sum(jnp.sin(3 * reference.run(batched, x, grads)[0]))

    _, expected = reference.differences(jax.jit(loss), 0.5, h=1e-2)
    assert_allclose(jax.jit(order(loss))(0.5), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "domain"), [("tsallis", omd.simplex()), ("von_neumann", omd.spectrahedron())]
)
def test_the_outer_derivative_alone_passes_through_the_steps(name, domain, x64):
    row = BY_NAME[name]
    x, grads = row.start().astype(float), row.grads(3).astype(float)

    def score(scale, rate):
        optimizer = omd.mirror_descent(rate, row.regularizer, domain)

        def play(carry, grad):
            point, state = optimizer.step(grad, carry[1], carry[0])
            return (point, state), jnp.sin(scale * point[0])

        return jax.lax.scan(play, (x * (1 + rate), optimizer.init(x)), grads)[1].sum()

    slope = jax.jit(lambda rate: jax.grad(score)(3.0, rate))
    assert_allclose(jax.jit(jax.grad(slope))(0.5), reference.differences(slope, 0.5)[0], rtol=1e-6)
