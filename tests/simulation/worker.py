"""Runs some simulations and saves their regret. `test_devices.py` starts it as a process."""

import sys

import jax
import jax.numpy as jnp
import numpy as np

import omdjax as omd


def regrets():
    key, learner = jax.random.key(0), omd.bandits.tsallis_inf()
    environment = omd.environments.stochastically_constrained(3, 0.2)

    def bandit(**options):
        return omd.simulate(learner, environment, key=key, runs=7, records=2, **options)

    def hedge(rate):
        return omd.simulate(omd.hedge(rate), environment, rounds=20, key=key, runs=5).regret.sum()

    first = bandit(rounds=200)
    return {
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
        jax.distributed.initialize(
            address,
            num_processes=2,
            process_id=int(process),
            coordinator_bind_address=address,
            cluster_detection_method="deactivate",
        )
    np.savez(path, **regrets())
