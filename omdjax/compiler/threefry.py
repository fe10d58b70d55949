"""One uniform number in one kernel."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike

from omdjax.compiler.fusion import stored


def draw_uniform(key: jax.Array, dtype: DTypeLike) -> jax.Array:
    """`jax.random.uniform(key, (), dtype)`, bit for bit, as a single kernel.

    On CPU, JAX runs Threefry as a loop of small kernels, which costs as much as the rest of a
    bandit's round. This is the same cipher (Salmon et al., 2011) on the counter 0, unrolled.
    """
    if dtype != jnp.float32 or key.dtype != jax.random.key_dtype("threefry2x32"):
        return jax.random.uniform(key, (), dtype)
    left, right = jax.random.key_data(key)
    schedule = left, right, left ^ right ^ 0x1BD11BDA
    for group in range(1, 6):
        for distance in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            left = left + right
            right = left ^ (right << distance | right >> 32 - distance)
        left, right = left + schedule[group % 3], right + schedule[(group + 1) % 3] + group
    count = ((left ^ right) >> 9).astype(jnp.int32)
    count = lax.platform_dependent(count, cpu=stored, default=lambda same: same)
    return count.astype(dtype) * 2.0**-23
