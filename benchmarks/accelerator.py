"""The main steps at sizes that fill a GPU. On a CPU they are small, and only show that it runs."""

import jax

import omdjax as omd
from benchmarks import models, simulation, steps
from benchmarks import simulation_baselines as baselines
from benchmarks.harness import compare, finite
from benchmarks.workloads import drifting, sized, training, weights, with_optimizer

ENTRIES = 2**18 if jax.default_backend() == "cpu" else 2**26


def bandwidth_rows(shape):
    """The reference reads four arrays and writes three, as a safe step must, and nothing else."""
    x = weights(shape)
    grads = drifting(x)
    moving = training(lambda held, grad: tuple(a + grad for a in held), (x,) * 3, grads, "copying")
    for name, optimizer in (
        ("Hypentropy", omd.hypentropy_update(0.1, 0.1)),
        ("Hedge", omd.hedge(0.1)),
    ):
        yield compare(sized(name, shape), with_optimizer(optimizer, x, grads), moving, agree=finite)


def rows():
    shape = ENTRIES // 1024, 1024
    yield from bandwidth_rows(shape)
    yield from steps.large_rows(shape)
    yield from steps.matrix_rows((ENTRIES // 1024, 16, 16), (512, 512))
    yield from models.tree_rows(int(ENTRIES**0.5) // 8, 3)
    newton = "`scan` of Newton", simulation.in_jax(baselines.tsallis_weights)
    learner = omd.bandits.tsallis_inf()
    yield simulation.bandit_row("Tsallis-INF", learner, ENTRIES // 1024, 8, 3200, newton)
