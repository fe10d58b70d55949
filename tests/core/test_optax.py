"""The contract with optax and the libraries around it."""

import subprocess
import sys
from pathlib import Path

import chex
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax.training.train_state import TrainState
from numpy.testing import assert_allclose, assert_array_equal

import omdjax as omd
from tests.core.reference import f32, run, softmax

X = f32([0.2, 0.3, 0.5])
GRADS = f32([[1.0, -0.5, 0.2], [0.3, 0.8, -1.0], [-0.4, 0.1, 0.6], [0.9, 0.0, 0.2]])
ENTROPY = omd.negative_entropy()
both = pytest.mark.parametrize("method", [omd.mirror_descent, omd.ftrl])


def hedged(x, loss):
    return softmax(np.log(np.asarray(x, float)) - loss)


def test_schedules_differ_between_the_two_methods():
    rates = 1 / np.sqrt(np.arange(1, 5))

    def schedule(count):
        return 1 / jnp.sqrt(count.astype(float) + 1)

    greedy, state = run(omd.hedge(schedule), X, GRADS)
    lazy, _ = run(omd.ftrl(schedule, ENTROPY, omd.simplex()), X, GRADS)
    assert_allclose(greedy, hedged(X, rates @ GRADS), rtol=1e-5)
    assert_allclose(lazy, hedged(X, rates[-1] * GRADS.sum(0)), rtol=1e-5)
    assert (state.count, state.count.dtype) == (4, jnp.int32)


@pytest.mark.first_is_quick
@both
def test_wrappers(method):
    inner = method(0.5, ENTROPY, omd.simplex())
    wrapped = {
        "chain": (optax.chain(optax.clip(0.5), inner), GRADS.clip(-0.5, 0.5).sum(0)),
        "multi": (optax.MultiSteps(inner, 2), GRADS.sum(0) / 2),
        "finite": (optax.apply_if_finite(inner, 1), GRADS.sum(0)),
        "inject": (optax.inject_hyperparams(method)(0.5, ENTROPY, omd.simplex()), GRADS.sum(0)),
    }
    for name, (optimizer, loss) in wrapped.items():
        with jax.numpy_dtype_promotion("standard"):
            last, state = run(optimizer, X, GRADS)
        assert_allclose(last, hedged(X, 0.5 * loss), rtol=1e-5, err_msg=name)
        omd.check(state)


def test_partition_and_flatten():
    params = {"mix": X, "weights": X, "frozen": None}
    labels = {"mix": "hedge", "weights": "sgd", "frozen": None}
    choices = {"hedge": omd.hedge(1.0), "sgd": optax.sgd(1.0), "unused": omd.hedge(1.0)}
    grads = {"mix": GRADS, "weights": GRADS, "frozen": None}
    last, _ = run(optax.partition(choices, labels), params, grads)
    assert_allclose(last["mix"], hedged(X, GRADS.sum(0)), rtol=1e-5)
    assert_allclose(last["weights"], X - GRADS.sum(0), atol=1e-6)
    last, _ = run(optax.flatten(omd.hedge(1.0)), [X[0], X[1:]], [GRADS[:, 0], GRADS[:, 1:]])
    assert_allclose(np.hstack(last), hedged(X, GRADS.sum(0)), rtol=1e-5)


def test_a_scheduled_hyperparameter_steps_from_the_last_point():
    make = optax.inject_hyperparams(omd.hypentropy_update)
    last, _ = run(make(0.5, beta=lambda count: 0.1 * (1 + count.astype(float))), X, GRADS)
    expected = X.astype(float)
    for beta, grad in zip([0.1, 0.2, 0.3, 0.4], GRADS, strict=True):
        expected = beta * np.sinh(np.arcsinh(expected / beta) - 0.5 * grad)
    assert_allclose(last, expected, rtol=1e-5)


@both
def test_outside_edits_are_honoured(method):
    optimizer = method(1.0, ENTROPY, omd.simplex())
    last, state = run(optimizer, X, f32([[0, 0, 300]]))
    back = f32([[300, 300, 0]])
    overwritten = run(optimizer, X[::-1], GRADS[:1], state)[0]
    assert_allclose(overwritten, hedged(X[::-1], GRADS[0]), rtol=1e-5)
    assert_allclose(run(optimizer, last * f32(1 + 2e-7), back, state)[0], X, rtol=1e-4)
    # Editing one weight leaves the history of another.
    doubled = run(optimizer, last * f32([2, 1, 1]), back, state)[0]
    assert_allclose(doubled, X * [2, 1, 1] / 1.2, rtol=1e-4)


def test_ftrl_takes_its_first_point_at_the_first_update():
    optimizer = omd.ftrl(1.0, omd.euclidean(), omd.box(0, 1))
    state = optimizer.init(jax.ShapeDtypeStruct((3,), jnp.float32))
    assert_allclose(run(optimizer, X, GRADS, state)[0], np.clip(X - GRADS.sum(0), 0, 1), atol=1e-6)


def test_lookahead():
    with jax.numpy_dtype_promotion("standard"):
        optimizer = optax.lookahead(omd.hedge(1.0), 2, 0.5)
        params = optax.LookaheadParams.init_synced(X)
        last, _ = run(optimizer, params, GRADS)
    slow = X
    for loss in (GRADS[:2].sum(0), GRADS[2:].sum(0)):
        slow = (slow + hedged(slow, loss)) / 2
    assert_allclose(last.slow, slow, rtol=1e-5)


@pytest.mark.slow
@both
def test_derivative_in_the_parameters_of_a_later_step(method):
    optimizer = method(1.0, ENTROPY, omd.simplex())
    last, state = run(optimizer, X, GRADS[:2])

    def explore(mix):
        return run(optimizer, last + mix * (1 / 3 - last), GRADS[2:3], state)[0][0]

    def by_hand(mix):
        return jax.nn.softmax(jnp.log(last + mix * (1 / 3 - last)) - GRADS[2])[0]

    for order in (jax.grad, jax.hessian):
        assert_allclose(jax.jit(order(explore))(0.0), order(by_hand)(0.0), rtol=1e-4)


def test_derivative_through_a_weight_that_underflows():
    grads = f32([[0, 14, 200], [14, 0, 0], [1, 0.5, -200]])
    derivative = jax.grad(lambda rate: run(omd.hedge(rate), X, grads)[0][0])(1.0)
    expected = jax.grad(lambda rate: jax.nn.softmax(jnp.log(X) - rate * grads.sum(0))[0])(1.0)
    assert_allclose(derivative, expected, rtol=1e-3)


@pytest.mark.first_is_quick
@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_half_precision_accumulates_small_steps_and_stays_positive(dtype):
    grads = jnp.full((1000, 2), -1.0, dtype)
    last, _ = run(omd.mirror_descent(1e-3, ENTROPY), jnp.full(2, 0.5, dtype), grads)
    assert_allclose(np.asarray(last, float), 0.5 * np.e, rtol=float(jnp.finfo(dtype).eps))
    optimizer, x = omd.hedge(1.0), jnp.full((50, 4), 0.25, dtype)
    violent = jnp.asarray(np.random.default_rng(0).normal(size=(40, 50, 4)) * 10, dtype)
    state = optimizer.init(x)
    for grad in violent:
        updates, state = optimizer.update(grad, state, x)
        x = optax.apply_updates(x, updates)
        assert (x > 0).all()
    assert_allclose(np.asarray(x, float), softmax(-np.asarray(violent, float).sum(0)), atol=0.01)


def test_updates_land_within_the_bounds():
    rng = np.random.default_rng(0)
    x, grads = f32(rng.uniform(0.1, 700, 5000)), f32(rng.normal(size=(1, 5000)) * 1e4)
    last, _ = run(omd.mirror_descent(1.0, omd.euclidean(), omd.box(0.1, 700.3)), x, grads)
    assert f32(0.1) <= last.min() and last.max() <= f32(700.3)
    two_sided = omd.Regularizer(lambda x: jnp.sum(x * jnp.log(x) + (1 - x) * jnp.log1p(-x)))
    last, _ = run(omd.mirror_descent(1.0, two_sided), x / 701, grads)
    assert last.min() > 0 and last.max() < 1


@pytest.mark.first_is_quick
@pytest.mark.parametrize(("method", "buffers"), [(omd.mirror_descent, 2), (omd.ftrl, 5)])
def test_state_is_small_stable_and_donatable(method, buffers):
    optimizer = method(0.1, omd.hypentropy(0.1))
    params = {"w": jnp.ones((20, 50)), "scalar": jnp.float32(1), "empty": jnp.ones((0, 3))}
    state = optimizer.init(params)
    assert sum(leaf.size for leaf in jax.tree.leaves(state)) // 1000 == buffers
    optax.tree_map_params(optimizer, jnp.zeros_like, state)

    def step(params, state):
        updates, state = optimizer.update(params, state, params, value=3.0)
        return optax.apply_updates(params, updates), state

    chex.clear_trace_counter()
    step = jax.jit(chex.assert_max_traces(step, 1), donate_argnums=(0, 1))
    params, state = step(*step(params, state))
    expected = 1.0
    for _ in range(2):
        expected = 0.1 * np.sinh(np.arcsinh(expected / 0.1) - 0.1 * expected)
    assert_allclose(params["scalar"], expected, rtol=1e-5)
    assert optimizer.update({}, optimizer.init({}), {})[0] == {}


def test_many_leaves_step_as_each_would_alone():
    rng = np.random.default_rng(0)
    shapes = [(3,), (2, 3), (3,), (), (3,), (3,), ()]
    params = [f32(rng.uniform(0.1, 1, shape)) for shape in shapes]
    grads = [f32(rng.normal(size=(2, *shape))) for shape in shapes]
    grads[2][1, 0] = np.nan
    last, state = run(omd.mirror_descent(0.5, ENTROPY), params, grads)
    for index in (0, 1, 3, 4, 5, 6):
        assert_allclose(last[index], params[index] * np.exp(-0.5 * grads[index].sum(0)), rtol=1e-5)
    with pytest.raises(ValueError, match=r"params\[2\]"):
        omd.check(state)


@pytest.mark.slow
def test_flax_and_equinox():
    state = TrainState.create(apply_fn=None, params={"mix": X}, tx=omd.hedge(1.0))
    state = jax.jit(lambda state: state.apply_gradients(grads={"mix": GRADS[0]}))(state)
    assert_allclose(state.params["mix"], hedged(X, GRADS[0]), rtol=1e-5)

    model = eqx.nn.MLP(2, 1, 3, 1, key=jax.random.key(0))
    optimizer, params = omd.mirror_descent(0.1, omd.euclidean()), eqx.filter(model, eqx.is_array)
    grads = eqx.filter_grad(lambda model: model(jnp.ones(2)).sum())(model)
    update = eqx.filter_jit(lambda tx, *arguments: (tx.update(*arguments)[0], tx.regularizer.ndim))
    updates, _ = update(optimizer, grads, optimizer.init(params), params)
    chex.assert_trees_all_close(updates, optax.tree.scale(-0.1, grads), atol=1e-7)


@pytest.mark.first_is_quick
@both
def test_orbax_round_trip(method, tmp_path):
    optimizer = method(1.0, ENTROPY, omd.simplex())
    last, state = run(optimizer, X, f32([[0, 0, 300]]))
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "state", state)
        checkpointer.wait_until_finished()
        restored = checkpointer.restore(tmp_path / "state", optimizer.init(X))
    assert_allclose(run(optimizer, last, f32([[300, 300, 0]]), restored)[0], X, rtol=1e-4)


def test_debug_nans_is_quiet_on_valid_input():
    x, grad = f32([0, 0.5, 0.5]), f32([1, 200, 0])
    with jax.debug_nans():
        optimizer = omd.hedge(1.0)
        point, _ = optimizer.step(grad, optimizer.init(x), x)
        slope = jax.jit(jax.grad(lambda rate: omd.hedge(rate).step(grad, optimizer.init(x))[0][2]))
        assert_allclose(slope(1.0), 0, atol=1e-30)
    assert_array_equal(point, [0, np.finfo(np.float32).tiny, 1])


@pytest.mark.slow
def test_sharding_is_kept():
    """In a process of its own, since the number of devices is fixed at start-up."""
    command = [sys.executable, "-m", "tests.core.sharded"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2], timeout=300)
