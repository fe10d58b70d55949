"""One number that tells whether the potential has changed, and whether by much.

Its leading bits are the size of the gradient at a few fixed points, which is the same on every
route and version. Its last bits are a checksum of all that the potential computes and captures,
which notices the least change. It is negative; format version 1 stored the size alone.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from omdjax.geometry.base import Geometry
from omdjax.potentials.potential import Potential

_CHECKSUM_BITS = 13
_LARGE_CHANGE = 3 * 2.0 ** (_CHECKSUM_BITS - 23)  # three units of the bits that are left


@jax.jit
def signature_of(potential: Potential, geometry: Geometry, like: jax.Array) -> jax.Array:
    potential, geometry, like = lax.stop_gradient((potential, geometry, like))
    size = jnp.nan_to_num(geometry.probe(like))
    bits = _bits(jnp.clip(size.astype(jnp.float32), 1e-37, 1e38))
    checksum = jnp.uint32(potential.trace.key.checksum)
    # The barrier keeps the compiler from summing a large constant itself, which it does slowly.
    for array in lax.optimization_barrier(potential.captured):
        checksum = _mix(checksum + _checksum(array))
    bits = bits >> _CHECKSUM_BITS << _CHECKSUM_BITS | checksum >> 32 - _CHECKSUM_BITS
    return -lax.bitcast_convert_type(bits, jnp.float32).astype(size.dtype)


def compare(stored: jax.Array, present: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Whether the potential may have changed, and whether it has changed by much."""
    is_large = jnp.abs(jnp.abs(stored) + present) > _LARGE_CHANGE * -present
    return is_large | ((stored < 0) & (stored != present)), is_large


def _checksum(array: Any) -> jax.Array:
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    if jnp.iscomplexobj(array):
        array = jnp.stack([array.real, array.imag])
    words = _bits(high := array.astype(jnp.float32))
    if array.dtype.itemsize > 4 or jnp.issubdtype(array.dtype, jnp.integer):
        words = _mix(words) + _bits((array - high.astype(array.dtype)).astype(jnp.float32))
    places = sum(
        _mix(lax.broadcasted_iota(jnp.uint32, array.shape, axis) * (2 * axis + 3))
        for axis in range(array.ndim)
    )
    return jnp.sum(_mix(words + places), dtype=jnp.uint32)


def _bits(x: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(x, jnp.uint32)


def _mix(word: jax.Array) -> jax.Array:
    """Spreads a change of any bit over all of them."""
    for _ in range(2):
        word = (word ^ word >> 15) * jnp.uint32(0x9E3779B1)
    return word ^ word >> 16
