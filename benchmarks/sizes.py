"""Steps on one point of 10 to 1e7 coordinates, and closed forms beside the memory limit."""

from functools import partial

import omdjax as omd
from benchmarks import textbook
from benchmarks.harness import finite
from benchmarks.workloads import (
    RATE,
    Loop,
    donating,
    gradients,
    optax_loop,
    race,
    step_row,
    weights,
)

STEPS = {
    "Tsallis 1/2": (omd.tsallis(0.5), omd.simplex(), "Newton", partial(textbook.tsallis, q=0.5), 2),
    "Hedge": (omd.negative_entropy(), omd.simplex(), "closed form", textbook.hedge, None),
}
CLOSED_FORMS = {
    "Euclidean, box": (omd.euclidean(), omd.box(-1, 1)),
    "Hypentropy": (omd.hypentropy(0.1), None),
    "Hedge": (omd.negative_entropy(), omd.simplex()),
}


def seven_arrays(x):
    """Reads four arrays and writes three, as a safe step must, and does nothing else."""
    return Loop(donating(lambda held, grad: tuple(a + grad for a in held)), (x,) * 3, gradients(x))


def memory_rows(shapes):
    for name, (regularizer, domain) in CLOSED_FORMS.items():
        for shape in shapes:
            x = weights(shape)
            ours = optax_loop(omd.mirror_descent(RATE, regularizer, domain), x, gradients(x))
            work = f"{name}, {shape[0]} x {shape[1]}"
            yield race(work, "moving seven arrays", ours, seven_arrays(x), agree=finite, goal=0.7)


def rows():
    for name, (regularizer, domain, baseline, step, goal) in STEPS.items():
        for digits in range(1, 8):
            start = partial(weights, (10**digits,))
            yield step_row(name, regularizer, domain, start, baseline, step, goal=goal)
    yield from memory_rows([(1000, 1000), (10_000, 1000)])
