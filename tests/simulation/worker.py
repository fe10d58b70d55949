"""Runs some simulations and saves their regret. `test_devices.py` starts it as a process."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import omdjax as omd
from omdjax.rounds import driver


def failure_on_the_last_device(mesh):
    """What `check` says on each host, of a point that only one of them holds."""
    rows, hedge = NamedSharding(mesh, PartitionSpec("rows")), omd.hedge(0.1)
    x, grad = (
        jax.make_array_from_callback((4, 2), rows, table.__getitem__)
        for table in (np.full((4, 2), 0.5, "f"), np.float32([[0, 0]] * 3 + [[0, np.nan]]))
    )
    with jax.set_mesh(mesh):
        _, state = hedge.update(grad, hedge.init(x), x)
    with pytest.raises(ValueError, match="step failed") as raised:
        omd.check(state)
    return str(raised.value)


def regrets():
    key, learner = jax.random.key(0), omd.bandits.tsallis_inf()
    environment = omd.environments.stochastically_constrained(3, 0.2)

    def bandit(**options):
        return omd.simulate(learner, environment, key=key, runs=7, records=2, **options)

    def hedge(rate):
        return omd.simulate(omd.hedge(rate), environment, rounds=20, key=key, runs=5).regret.sum()

    first = bandit(rounds=200)
    with jax.set_mesh(mesh := jax.make_mesh((jax.device_count(),), ("rows",))):
        under_a_mesh = np.asarray(bandit(rounds=200).regret)
    return {
        "under_a_mesh": under_a_mesh,
        "message": failure_on_the_last_device(mesh),
        "first": np.asarray(first.regret),
        "resumed": np.asarray(bandit(rounds=100, resume=first).regret),
        "gradient": np.asarray(jax.jit(jax.grad(hedge))(jnp.float32(0.3))),
        "devices": len(first.regret.sharding.device_set),
    }


if __name__ == "__main__":
    path, devices, *cluster = sys.argv[1:]
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", int(devices))
    if cluster:
        address, process = cluster
        driver._SECONDS_PER_CALL = (1e3, 1e-9)[int(process)]  # as if the hosts' speeds differed
        jax.distributed.initialize(
            address,
            num_processes=2,
            process_id=int(process),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
    np.savez(path, **regrets())
