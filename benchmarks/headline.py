"""One optax step, `update` and `apply_updates`, against the step derived by hand."""

from functools import partial

import jax.numpy as jnp

import omdjax as omd
from benchmarks import textbook
from benchmarks.workloads import (
    RATE,
    density,
    gradients,
    normal,
    optax_loop,
    race,
    step_row,
    weights,
)

LARGE = (1000, 1000)
SECONDS = 6  # A shared cache can stay slow for several.

# The work, its regularizer, domain and start, the baseline's name and step, the floor and the goal.
TABLE = [
    ("Hypentropy", omd.hypentropy(0.1), None, partial(normal, LARGE),
     "`sinh(asinh(.))`", partial(textbook.hypentropy, beta=0.1), 1.5, 3),
    ("Hedge", omd.negative_entropy(), omd.simplex(), partial(weights, LARGE),
     "`softmax(log(.))`", textbook.hedge, 0.8, 1.2),
    ("Tsallis 1/2", omd.tsallis(0.5), omd.simplex(), partial(weights, LARGE),
     "Newton", partial(textbook.tsallis, q=0.5), 8, 20),
    ("Euclidean on the simplex", omd.euclidean(), omd.simplex(), partial(weights, LARGE),
     "`optax.projections`", textbook.euclidean_simplex, 15, 40),
    ("Soft exploration", omd.soft_exploration(0.05), omd.simplex(), partial(weights, (1024, 64)),
     "nested bisection", partial(textbook.soft_exploration, gamma=0.05), 40, 100),
    ("Von Neumann", omd.von_neumann(), omd.spectrahedron(), partial(density, (1024, 16, 16)),
     "two `eigh`", textbook.von_neumann, 2, 10),
    ("Log-det", omd.log_det(), omd.spectrahedron(), partial(density, (256, 256)),
     "two `eigh`", textbook.log_det, 1.8, 3),
]  # fmt: skip


def rows():
    for entry in TABLE:
        yield step_row(*entry, seconds=SECONDS)

    x = weights(LARGE)
    spelled = omd.Regularizer(lambda x: jnp.sum(x * jnp.log(x)))
    ours, theirs = (
        optax_loop(omd.mirror_descent(RATE, regularizer, omd.simplex()), x, gradients(x))
        for regularizer in (spelled, omd.negative_entropy())
    )
    work = "A user's entropy, 1000 x 1000"
    yield race(work, "the built-in", ours, theirs, floor=0.9, goal=1, seconds=SECONDS)
