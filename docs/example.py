"""Finds the weights of a mixture from its samples, with a regularizer written as a potential."""

import jax
import jax.numpy as jnp
import optax

import omdjax as omd

truth, centres = jnp.array([0.5, 0.3, 0.2, 0.0]), jnp.array([-3.0, 0.0, 3.0, 6.0])
choice_key, noise_key = jax.random.split(jax.random.key(0))
samples = jax.random.choice(choice_key, centres, (10_000,), p=truth)
samples += jax.random.normal(noise_key, samples.shape)
densities = jax.scipy.stats.norm.pdf(samples[:, None], centres[None, :])

entropy = omd.Regularizer(lambda x: jnp.sum(x * jnp.log(x)))
optimizer = omd.mirror_descent(0.5, entropy, omd.simplex())


@jax.jit
def step(weights, state):
    grads = jax.grad(lambda w: -jnp.mean(jnp.log(densities @ w)))(weights)
    updates, state = optimizer.update(grads, state, weights)
    return optax.apply_updates(weights, updates), state


weights = jnp.full(4, 0.25)
state = optimizer.init(weights)
for _ in range(200):
    weights, state = step(weights, state)
omd.check(state)

with jnp.printoptions(precision=3, suppress=True):
    print("true weights: ", truth)
    print("found weights:", weights)
