"""What the files of format version 1 were made with, by the first release.

`version_1/optimizers.npz` holds each optimizer's state after the first half of its gradients, and
the point that the release reached after the second. `version_1/<name>.npz` is a simulation saved
after `SAVED` rounds, and `version_1/regrets.npz` has the regret that it reached after `WHOLE`.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import omdjax as omd
from omdjax import bandits, environments, rates

ENTROPY, EUCLIDEAN, SIMPLEX = omd.negative_entropy(), omd.euclidean(), omd.simplex()
WEIGHTS, SIGNED = np.float32([0.2, 0.3, 0.5]), np.float32([0.4, -0.2, 0.1])
DENSITY = np.float32([[0.5, 0.1, 0.0], [0.1, 0.3, 0.05], [0.0, 0.05, 0.2]])

# The last weight underflows in the first half, so only its dual can bring it back.
DEEP = np.float32([[1, 0, 300], [0, 2, 0], [300, 300, 0], [0, 1, 1]])
MILD = np.float32([[1, 0, -0.5], [0.2, 0.7, 0], [-0.6, 0.3, 0.1], [0, -0.4, 0.9]])
MATRICES = MILD[:, :, None] * MILD[::-1, None, :] + MILD[::-1, :, None] * MILD[:, None, :]
DEEP_MATRICES = DEEP[:, None] * np.eye(3, dtype=np.float32)


def falling(count):
    return 1 / (count.astype(float) + 1)


def coupled(x):
    return jnp.sum(x * x) / 2 + jax.nn.logsumexp(x)


def injected():
    make = optax.inject_hyperparams(lambda scale: omd.ftrl(1.0, scale * ENTROPY, SIMPLEX))
    return make(scale=np.float32(1.5))


OPTIMIZERS = {  # name: the optimizer, its start and its gradients
    "plain": (omd.hedge(1.0), WEIGHTS, DEEP),
    "optimistic": (omd.hedge(0.5, optimistic=True), WEIGHTS, DEEP),
    "magnet": (omd.hedge(1.0, magnet=0.001), WEIGHTS, DEEP),
    "magnet_point": (omd.hedge(0.5, magnet=0.5, magnet_point=WEIGHTS[::-1]), WEIGHTS, MILD),
    "l1": (omd.hypentropy_update(0.5, 0.1, l1=0.2), SIGNED, MILD),
    "share": (omd.hedge(1.0, share=0.1), WEIGHTS, MILD),
    "stabilized": (omd.hedge(falling, stabilized=True), WEIGHTS, DEEP),
    "linear": (omd.multiplicative_weights(0.5), WEIGHTS, MILD),
    "per_coordinate": (omd.mirror_descent(WEIGHTS, omd.log_barrier(), SIMPLEX), WEIGHTS, MILD),
    "adagrad": (omd.mirror_descent(rates.adagrad(), EUCLIDEAN, omd.box(-1, 1)), SIGNED, MILD),
    "scale_free": (omd.hedge(rates.scale_free()), WEIGHTS, MILD),
    "ftrl": (omd.ftrl(falling, ENTROPY, SIMPLEX), WEIGHTS, DEEP),
    "ftrl_optimistic": (omd.ftrl(0.5, omd.tsallis(), SIMPLEX, optimistic=True), WEIGHTS, MILD),
    "ftrl_l1": (omd.ftrl(1.0, EUCLIDEAN, omd.box(-0.5, 0.5), l1=0.05), SIGNED, MILD),
    "ftrl_adahedge": (omd.ftrl(rates.adahedge(), ENTROPY, SIMPLEX), WEIGHTS, MILD),
    "injected": (injected(), WEIGHTS, DEEP),
    "searched": (omd.mirror_descent(1.0, omd.soft_exploration(0.1), SIMPLEX), WEIGHTS, MILD),
    "one_sum": (omd.ftrl(0.5, omd.p_norm(1.5)), SIGNED, MILD),
    "coupled": (omd.mirror_descent(0.5, omd.Regularizer(coupled)), SIGNED, MILD),
    "spectral": (omd.matrix_multiplicative_weights(1.0), np.diag(WEIGHTS), DEEP_MATRICES),
    "log_det": (omd.ftrl(0.5, omd.log_det(), omd.spectrahedron()), DENSITY, MATRICES),
    "singular": (omd.spectral_hypentropy_update(0.5, 0.1), DENSITY[:2], MATRICES[:, :2]),
    "tree": (omd.hedge(1.0), {"a": WEIGHTS, "b": DENSITY + 0.1}, {"a": DEEP, "b": MATRICES}),
    "bfloat16": (omd.hedge(1.0), WEIGHTS.astype(jnp.bfloat16), DEEP.astype(jnp.bfloat16)),
    "newton": (omd.portfolios.online_newton_step(), WEIGHTS, MILD / 10 - 1),
}

SAVED, WHOLE = 12, 24
TABLE = np.random.default_rng(0).random((WHOLE, 3))
ARMS, RECORDED = environments.bernoulli([0.3, 0.5, 0.6]), environments.sequence(TABLE)
PHASES = environments.stochastically_constrained(3, 0.2)
DRAWN = environments.custom(lambda key, t: jax.random.uniform(key, (3,)))
REACTIVE = environments.adaptive(lambda key, t, arm: jax.nn.one_hot(arm, 3), lambda _, arm: arm, 0)
SAMPLES, PLANTED = environments.samples(TABLE / 2), environments.spiked([1.0, 2.0, 0.0], 0.8)

SIMULATIONS = {  # name: the learner, the environment and further options
    "exp3": (bandits.exp3(implicit_exploration=True), REACTIVE, {}),
    "tsallis_inf": (bandits.tsallis_inf(reduced_variance=True), PHASES, {}),
    "log_barrier": (bandits.log_barrier(horizon=WHOLE), DRAWN, {}),
    "broad_omd": (bandits.broad_omd(0.1, horizon=WHOLE, increasing=True), RECORDED, {}),
    "corral": (bandits.corral([bandits.exp3(), bandits.exp3(0.5)], horizon=WHOLE), ARMS, {}),
    "soft_exploration": (bandits.soft_exploration(0.2), environments.sparse([-0.5, 0, 0.2], 1), {}),
    "small_variation": (bandits.small_variation(0.2, horizon=3), ARMS, {}),
    "lp_ball": (bandits.lp_ball(1.5, 0.1), environments.linear([0.5, 0, -0.2], p=1.5), {}),
    "dense_pca": (bandits.pca(horizon=WHOLE, sampling="dense"), PLANTED, {}),
    "sparse_pca": (bandits.pca(horizon=WHOLE), SAMPLES, {}),
    "from_optimizer": (bandits.from_optimizer(omd.hedge(0.3), exploration=0.1), ARMS, {}),
    "hedge": (omd.hedge(0.5), DRAWN, {"track": lambda state: state.point}),
    "ball": (omd.ftrl(0.1, EUCLIDEAN, omd.l2_ball()), RECORDED, {}),
    "online_pca": (omd.online_pca(3, 2), SAMPLES, {}),
    "adam": (optax.adam(0.1), RECORDED, {"start": WEIGHTS, "domain": SIMPLEX}),
}


def simulate(learner, environment, own, **options):
    return omd.simulate(
        learner, environment, key=jax.random.key(0), runs=2, records=2, **own, **options
    )
