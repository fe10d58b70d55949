"""Compiles for an H100, which need not be there, and counts the kernels and the waits.

    pip install "jax[cuda13]" && JAX_PLATFORMS=cpu pytest -m slow tests/test_gpu_compilation.py

A wait is a loop or a branch whose test the host must fetch. Nothing here is timed.
"""

import functools
import re
from importlib.util import find_spec
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.experimental import sparse
from jax.experimental.topologies import get_topology_desc

import omdjax as omd
from omdjax import bandits, environments
from omdjax.rounds.stretches import STRETCH
from tests.core.table import ROWS

has_cuda = any(find_spec(f"jax_cuda{version}_plugin") for version in (12, 13))
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not has_cuda, reason="needs jax[cuda]")]

HARDWARE = {  # of an H100 SXM
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3350 * 10**9,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
}
KEY, SIMPLEX = jax.random.key(0), omd.simplex()


class Cost(NamedTuple):
    kernels: int
    waits: int


@functools.cache
def h100():
    fields = " ".join(f"{name}: {value}" for name, value in HARDWARE.items())
    target = f'platform_name: "CUDA" dnn_version_info {{ major: 9 }} gpu_device_info {{ {fields} }}'
    (device,) = get_topology_desc("", "cuda", target_config=target, topology="1x1x1").devices
    return jax.sharding.SingleDeviceSharding(device)


def compiled(function, *arguments, **options):
    """The lines of each computation by its name, which is "" for the whole."""
    types = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=h100()), arguments
    )
    computations, lines = {}, []
    for line in jax.jit(function, **options).lower(*types).compile().as_text().splitlines():
        if line.endswith("{") and not line.startswith(" "):
            lines = computations["" if line.startswith("ENTRY") else line.split()[0]] = []
        lines.append(line)
    return computations


def body_of(loop):
    return re.search(r"body=([^,\s]+)", loop)[1]


def cost(computations, name=""):
    """Of the common path, on which a loop of known length counts once and no other is entered."""
    kernels = waits = 0
    for line in computations[name]:
        if " while(" in line and "known_trip_count" in line:
            kernels, waits = np.add((kernels, waits), cost(computations, body_of(line)))
        else:
            waits += " while(" in line or " conditional(" in line
            kernels += any(
                f" {kind}(" in line for kind in ("fusion", "copy", "custom-call", "sort")
            )
    return Cost(kernels, waits)


def cost_of_a_step(optimizer, params):
    def step(params, state, grads):
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    state = jax.eval_shape(optimizer.init, params)
    return cost(compiled(step, params, state, params, donate_argnums=(0, 1)))


def cost_of_a_round(function, *arguments):
    """That of the attempt, which has the fewest waits of the loops as long as a stretch."""
    computations = compiled(function, *arguments)
    length = f'"known_trip_count":{{"n":"{STRETCH}"}}'
    loops = [line for lines in computations.values() for line in lines if length in line]
    return min(
        (cost(computations, body_of(loop)) for loop in loops), key=lambda c: (c.waits, -c.kernels)
    )


def floats(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def playing(learner, environment, runs=256, **options):
    options |= {"rounds": 5000, "runs": runs}
    return lambda key: omd.simulate(learner, environment, key=key, **options).regret


@pytest.mark.parametrize(
    ("regularizer", "domain", "leaves", "most"),
    [
        (omd.hypentropy(0.1), None, 1, Cost(6, 0)),
        (omd.hypentropy(0.1), None, 12, Cost(73, 0)),
        (omd.negative_entropy(), SIMPLEX, 1, Cost(12, 0)),
        (omd.tsallis(0.5), SIMPLEX, 1, Cost(14, 1)),
        (omd.tsallis(0.5), SIMPLEX, 12, Cost(168, 1)),
        (omd.euclidean(), SIMPLEX, 1, Cost(14, 1)),
        (omd.soft_exploration(0.1), SIMPLEX, 1, Cost(20, 1)),
    ],
)
def test_steps(regularizer, domain, leaves, most):
    optimizer = omd.mirror_descent(0.1, regularizer, domain)
    found = cost_of_a_step(optimizer, [floats(4096, 4096)] * leaves)
    assert found.kernels <= most.kernels
    assert found.waits == most.waits


def test_a_cold_solve():
    found = cost(compiled(lambda x: omd.euclidean().inverse_map(x, SIMPLEX), floats(8192, 1024)))
    assert found.kernels <= 10
    assert found.waits == 1


EVEN = np.full(1024, 1 / 1024)
STRUCTURED = {
    "mask": omd.simplex(where=np.arange(1024) % 3 > 0),
    "segments": omd.simplex(segments=np.arange(1024) // 8),
    "transport": omd.transport(EVEN, EVEN),
    "capped": omd.simplex(8, cap=1),
}


@pytest.mark.parametrize("name", STRUCTURED)
@pytest.mark.parametrize("regularizer", [omd.negative_entropy(), omd.tsallis(1.5)])
def test_a_structured_domain_waits_once_at_most(name, regularizer):
    domain, scores = STRUCTURED[name], floats(1024, 1024)
    assert cost(compiled(lambda x: regularizer.inverse_map(x, domain), scores)).waits <= 1
    assert cost_of_a_step(omd.mirror_descent(0.1, regularizer, domain), scores).waits <= 1


@pytest.mark.parametrize("layer", [omd.layers.entmax, omd.layers.soft_top_k])
def test_a_layer_with_a_traced_setting_waits_once(layer):
    assert cost(compiled(layer, floats(1024, 1024), floats(1024))).waits == 1


@pytest.mark.parametrize(("learner", "most"), [(bandits.exp3(), 10), (bandits.tsallis_inf(), 14)])
def test_bandit_rounds(learner, most):
    found = cost_of_a_round(playing(learner, environments.bernoulli([0.5] * 8), 2**16), KEY)
    assert found.kernels <= most
    assert found.waits == 0


def test_game_rounds():
    found = cost_of_a_round(lambda a: omd.games.solve(a, rounds=64_000).gap, floats(1000, 1000))
    assert found.kernels <= 10
    assert found.waits == 0


@pytest.mark.parametrize(
    ("regularizer", "most"),
    [(None, Cost(64, 0)), (omd.negative_entropy(), Cost(101, 0)), (omd.tsallis(0.5), Cost(165, 2))],
)
def test_rounds_on_trees(regularizer, most):
    """A pass over a tree is a loop, whose body counts once here."""
    game = omd.games.leduc_poker()
    optimizer = regularizer and omd.mirror_descent(0.1, omd.dilated(regularizer), magnet=0.1)

    def gap(data):
        payoff = sparse.BCOO((data, np.stack(game.payoff.tocoo().coords, 1)), shape=(1093, 1093))
        return omd.games.solve(payoff, optimizer, domains=game.domains, rounds=64_000).gap

    found = cost_of_a_round(gap, floats(game.payoff.nnz))
    assert found.kernels <= most.kernels
    assert found.waits <= most.waits


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_every_regularizer_compiles(row):
    domain = {"vector": SIMPLEX, "hermitian": omd.spectrahedron(), "singular": omd.nuclear_ball(1)}
    optimizer = omd.mirror_descent(0.1, row.regularizer, domain[row.kind])
    assert cost_of_a_step(optimizer, floats(64, *row.start().shape)).kernels > 0


ARMS, SPIKED = environments.bernoulli([0.4, 0.5, 0.6]), environments.spiked(np.ones(8))
ENTROPY, TABLE = omd.negative_entropy(), np.random.default_rng(0).random((5000, 3))
ADVICE = np.broadcast_to(np.eye(3), (len(TABLE), 3, 3))
MATCHES = {
    "log_barrier": (bandits.log_barrier(0.1), ARMS),
    "broad_omd": (bandits.broad_omd(horizon=5000), ARMS),
    "corral": (bandits.corral([bandits.exp3(), bandits.tsallis_inf()], horizon=5000), ARMS),
    "soft_exploration": (bandits.soft_exploration(horizon=5000), ARMS),
    "small_variation": (bandits.small_variation(horizon=5000), ARMS),
    "from_optimizer": (bandits.from_optimizer(omd.hedge(omd.rates.adahedge())), ARMS),
    "ucb": (bandits.ucb(), ARMS),
    "thompson": (bandits.thompson(), ARMS),
    "semi": (bandits.semi(omd.mirror_descent(0.1, ENTROPY, omd.simplex(2, cap=1))), ARMS),
    "exp4": (bandits.exp4(lambda advice: advice), environments.contextual(ADVICE, TABLE)),
    "sleeping": (omd.hedge(0.1), environments.sequence(TABLE, TABLE < 0.8)),
    "sleeping_bandit": (bandits.exp3(), environments.sequence(TABLE, TABLE < 0.8)),
    "ensemble": (omd.ensemble(omd.hedge, [0.1, 1.0]), ARMS),
    "lp_ball": (bandits.lp_ball(1.5, horizon=5000), environments.linear([0.2] * 4, p=1.5)),
    "sparse_pca": (bandits.pca(horizon=5000), SPIKED),
    "dense_pca": (bandits.pca(sampling="dense", horizon=5000), SPIKED),
    "online_pca": (omd.online_pca(8, 2, horizon=5000), SPIKED),
}
WITHOUT_WAITS = list(MATCHES)[:-3]


@pytest.mark.parametrize("name", MATCHES)
def test_every_learner_compiles(name):
    found = cost_of_a_round(playing(*MATCHES[name]), KEY)
    assert found.kernels > 0
    assert found.waits == 0 or name not in WITHOUT_WAITS


def test_convex_rounds_under_a_delay():
    losses = environments.convex(lambda x, row: jnp.logaddexp(0, row @ x), TABLE, shape=3)
    options = {"comparator": np.zeros(3), "delay": np.arange(len(TABLE)) % 7}
    assert cost_of_a_round(playing(omd.hedge(0.1), losses, **options), KEY).waits == 0


def saddle_point(a):
    def operator(z):
        return -a @ z[1], a.T @ z[0]

    start = (jnp.full(len(a), 1 / len(a)),) * 2
    return omd.mirror_prox(
        operator, start, 0.1, omd.negative_entropy(), SIMPLEX, rounds=100
    ).average


APPLICATIONS = {
    "self_play": lambda a: omd.games.self_play(jnp.stack([a, a.T]), omd.hedge(0.1), rounds=100),
    "mirror_prox": saddle_point,
    "gradient": lambda a: omd.portfolios.backtest(omd.portfolios.exponentiated_gradient(), a),
    "newton": lambda a: omd.portfolios.backtest(omd.portfolios.online_newton_step(), a),
    "best_rebalanced": omd.portfolios.best_rebalanced,
    "minimize": jax.grad(lambda a: omd.portfolios.best_rebalanced(a).portfolio[0]),
    "sdp": lambda a: omd.sdp_feasibility(jnp.stack([a + a.T] * 3), 0.1),
}


@pytest.mark.parametrize("name", APPLICATIONS)
def test_every_application_compiles(name):
    assert cost(compiled(APPLICATIONS[name], floats(32, 32))).kernels > 0
