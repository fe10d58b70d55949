"""Bad input gets an error that names its cause."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import omdjax as omd

X = np.array([0.2, 0.3, 0.5], np.float32)
EYE = np.eye(3, dtype=np.float32) / 3
ENTROPY, SIMPLEX = omd.negative_entropy(), omd.simplex()
COUPLED = omd.Regularizer(lambda x: jnp.sum(x * x) + jnp.sum(jnp.diff(x) ** 2))
SQUARE = omd.Regularizer(lambda x: jnp.sum((x @ x) * EYE) + jnp.sum(x * x), ndim=2)


def start(x, regularizer=ENTROPY, domain=None, rate=0.1, **options):
    return omd.mirror_descent(rate, regularizer, domain, **options).init(x)


CASES = {
    "q must be positive, finite and not 1": lambda: omd.tsallis(1.0),
    "beta must be positive": lambda: omd.hypentropy(0),
    "gamma must be positive": lambda: omd.soft_exploration(-1),
    "p must be between 1 and 2": lambda: omd.lp_barrier(2.5),
    "p must be finite and greater": lambda: omd.p_norm(1),
    "factor must be positive": lambda: -1 * ENTROPY,
    "learning_rate must be finite and not negative": lambda: omd.hedge(-0.1),
    "learning_rate must be a real number": lambda: omd.hedge(None),
    "radius must be positive": lambda: omd.l2_ball(-1),
    "box is empty": lambda: omd.box(1, 0),
    "empty: 3 weights": lambda: start(X, domain=omd.simplex(cap=0.2)),
    "empty: the box lies outside": lambda: start(X, domain=omd.box(-2, -1)),
    "infeasible: its equations contradict": lambda: omd.affine([[1, 1], [2, 2]], [1, 3]),
    "infeasible within the support": lambda: start(X, domain=omd.affine([[1, 1, 1]], [-1])),
    "a column for each coordinate": lambda: start(X, domain=omd.affine([[1, 1]], [1])),
    "cap has the shape": lambda: start(X, domain=omd.simplex(cap=[1, 1])),
    r"params\['w'\].*floating point": lambda: start({"w": np.arange(3)}),
    r"gradient has the shape \(2,\)": lambda: omd.mirror_step(X, X[:2], 0.1, ENTROPY),
    "structure of the parameters": lambda: omd.hedge(1).update({"v": X}, start({"w": X}), {"w": X}),
    "needs the parameters": lambda: omd.hedge(1).update(X, start(X)),
    r"params\['w'\]: The point lies outside the potential's support": lambda: start({"w": -X}),
    "x: The point lies outside": lambda: omd.mirror_step(3 * X, X, 0.1, omd.lp_barrier(2)),
    "NaN or infinite": lambda: start(X * np.nan),
    "not on support": lambda: start(
        X, omd.Regularizer(lambda x: -jnp.log(x).sum(), support=(-1, 1))
    ),
    "static_args": lambda: optax.inject_hyperparams(omd.mirror_descent)(0.1, jnp.sum).init(X),
    r"omdjax.simplex\(\)": lambda: omd.mirror_descent(0.1, ENTROPY, omd.simplex),
    "square matrix": lambda: start(EYE[:2], omd.von_neumann()),
    "two axes": lambda: start(X, omd.log_det()),
    "not positive definite": lambda: start(np.diag(X - X[0]), omd.log_det()),
    "needs a matrix domain": lambda: start(EYE, omd.von_neumann(), SIMPLEX),
    "must be even": lambda: start(EYE, omd.singular(ENTROPY)),
    "sum of equal terms": lambda: start(EYE, omd.spectral(COUPLED)),
    "not supported on L1Ball": lambda: start(X, COUPLED, omd.l1_ball()),
    "is a barrier": lambda: start(EYE, SQUARE, omd.spectrahedron()),
    "cannot be added": lambda: ENTROPY + omd.log_det(),
    "Complex parameters": lambda: start(X.astype(np.complex64), omd.euclidean()),
    "per-coordinate learning_rate": lambda: omd.mirror_step(X, X, X, COUPLED),
    "ftrl takes neither": lambda: omd.ftrl(0.1, ENTROPY, SIMPLEX, magnet=1.0),
    "must be a simplex": lambda: omd.mirror_descent(0.1, ENTROPY, share=0.1),
    "share cannot be combined": lambda: omd.hedge(0.1, share=0.1, optimistic=True),
    "without magnet": lambda: omd.hedge(0.1, magnet_point=X),
    "l1 needs a separable": lambda: omd.matrix_multiplicative_weights(0.1, l1=0.1),
    "l1 is exact only": lambda: start(X, COUPLED, l1=0.1),
    "cannot bound the divergence": lambda: start(X, rate=omd.rates.adahedge()),
    "is unbounded": lambda: start(X, omd.log_barrier(), SIMPLEX, omd.rates.adahedge()),
    "holds none": lambda: omd.check(optax.sgd(0.1).init(X)),
}


@pytest.mark.parametrize("message", CASES)
def test_error(message):
    with pytest.raises((ValueError, TypeError), match=message):
        CASES[message]()


def test_a_bad_start_under_jit_is_reported():
    optimizer = omd.hedge(0.1)
    for params in (-X, None):
        point, state = optimizer.step(X, jax.jit(optimizer.init)(-X), params)
        assert np.isnan(point).all()
        with pytest.raises(ValueError, match="outside the potential's support"):
            omd.check(state)


@pytest.mark.slow
def test_traced_values_out_of_range_give_nan():
    def step(beta, cap):
        return omd.mirror_step(X, X, 0.1, omd.hypentropy(beta), omd.simplex(cap=cap))

    points = jax.vmap(step)(jnp.array([1.0, -1.0, 1.0]), jnp.array([1.0, 1.0, 0.2]))
    assert np.isnan(points).all(-1).tolist() == [False, True, True]
