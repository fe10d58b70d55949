"""Online mirror descent in JAX."""
