"""Hypentropy's beta and rate beside AdamW: `python -m benchmarks.recipe`.

The data are scikit-learn's copy of Optical Recognition of Handwritten Digits, by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository).
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits

import omdjax as omd

SEEDS, STEPS, BATCH, WIDTH = 8, 600, 64, 64
STEP_SIZES = 1e-3 * 10 ** (np.arange(-3, 4) / 2)  # AdamW's rate, or our rate times beta
BETAS = 0.003, 0.01, 0.03, 0.1, 1.0
DECAY = 1e-3  # The fraction by which weights shrink in the first step.


def task(useless):
    """The training, validation and test sets, with inputs of noise beside the 64 pixels."""
    rng, (pixels, labels) = np.random.default_rng(0), load_digits(return_X_y=True)
    pixels = (pixels - pixels.mean(0)) / pixels.std()
    inputs = np.float32(np.hstack([pixels, rng.normal(size=(len(pixels), useless))]))
    return [
        (inputs[rows], labels[rows]) for rows in np.split(rng.permutation(len(labels)), [900, 1300])
    ]


def first_weights(key, inputs):
    sizes = (inputs, WIDTH), (WIDTH, WIDTH), (WIDTH, 10)
    draw, keys = jax.nn.initializers.lecun_normal(), jax.random.split(key, len(sizes))
    return [(draw(key, size), jnp.zeros(size[1])) for key, size in zip(keys, sizes, strict=True)]


def score(weights, inputs, labels):
    """The loss and the accuracy."""
    for matrix, bias in weights[:-1]:
        inputs = jax.nn.relu(inputs @ matrix + bias)
    logits = inputs @ weights[-1][0] + weights[-1][1]
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return losses.mean(), jnp.mean(logits.argmax(-1) == labels)


def adamw(size):
    return optax.adamw(optax.cosine_decay_schedule(size, STEPS), weight_decay=DECAY / size)


def hypentropic(beta, size):
    rate = optax.cosine_decay_schedule(size / beta, STEPS)
    return omd.mirror_adam(rate, omd.hypentropy(beta), weight_decay=DECAY * beta / size)


@functools.partial(jax.jit, static_argnums=0)
def trained(make, size, sets):
    """The validation loss, the test loss and the test accuracy of each seed."""
    optimizer, (training, validation, test) = make(size), sets

    def step(carry, key):
        rows = jax.random.choice(key, len(training[1]), (BATCH,))
        grads = jax.grad(lambda w: score(w, *(part[rows] for part in training))[0])(carry[0])
        updates, state = optimizer.update(grads, carry[1], carry[0])
        return (optax.apply_updates(carry[0], updates), state), None

    def run(key):
        keys = jax.random.split(key, STEPS + 1)
        weights = first_weights(keys[0], test[0].shape[1])
        (weights, _), _ = jax.lax.scan(step, (weights, optimizer.init(weights)), keys[1:])
        return jnp.stack([score(weights, *validation)[0], *score(weights, *test)])

    return jax.lax.map(run, jax.random.split(jax.random.key(0), SEEDS))


def cells(make, beta, sets):
    """Those of the step size with the least validation loss."""
    results = np.stack([trained(make, size, sets) for size in STEP_SIZES])
    best = np.nanargmin(results[..., 0].mean(1))
    means, errors = results[best].mean(0), results[best].std(0, ddof=1) / SEEDS**0.5
    loss, accuracy = (
        f"{means[1]:.3f} ± {errors[1]:.3f}",
        f"{100 * means[2]:.1f} ± {100 * errors[2]:.1f}",
    )
    return f"{float(f'{STEP_SIZES[best] / beta:.0e}'):g} | {loss} | {accuracy}"


def main():
    tasks = task(0), task(448)
    rows = [("optax.adamw", adamw, 1.0)]
    rows += [(f"beta={beta:g}", functools.partial(hypentropic, beta), beta) for beta in BETAS]
    for name, make, beta in rows:
        print(f"| `{name}` | {' | '.join(cells(make, beta, sets) for sets in tasks)} |", flush=True)


if __name__ == "__main__":
    main()
