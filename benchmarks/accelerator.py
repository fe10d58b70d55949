"""The main steps at sizes that fill a GPU. On a CPU they are small, and only show that it runs."""

from functools import partial

import jax

import omdjax as omd
from benchmarks import headline, simulation, sizes, textbook
from benchmarks import simulation_baselines as baselines
from benchmarks.workloads import density, step_row, weights

ENTRIES = 2**18 if jax.default_backend() == "cpu" else 2**27


def rows():
    yield from sizes.memory_rows([(ENTRIES // 1024, 1024)])
    for name, regularizer, domain, start, baseline, step, *_ in headline.TABLE:
        if start.func is weights and name != "Hedge":
            n = start.args[0][-1]
            batch = partial(weights, (ENTRIES // 4 // n, n))
            yield step_row(name, regularizer, domain, batch, baseline, step, goal=2)
    for n in 16, 32, 64:  # Batched `eigh` may change its method above 32.
        batch = partial(density, (ENTRIES // 32 // n**2, n, n))
        for name, regularizer, step in [
            ("Von Neumann", omd.von_neumann(), textbook.von_neumann),
            ("Log-det", omd.log_det(), textbook.log_det),
        ]:
            yield step_row(
                name, regularizer, omd.spectrahedron(), batch, "two `eigh`", step, goal=2
            )

    runs, newton = ENTRIES // 128, simulation.textbook(baselines.tsallis_weights)
    learner = omd.bandits.tsallis_inf()
    row = simulation.bandit_row("Tsallis-INF", learner, "textbook", newton, runs, 8, (2000, 200))
    yield row._replace(goal=2)
    yield row._replace(baseline="1e9 rounds a second", theirs=runs / 1e9, goal=1)
