"""Compiled code is reused just when it computes the same."""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import omdjax as omd
from omdjax.compiler.reads import values_read_by
from omdjax.compiler.staging import stage
from tests.simulation.learners import Always

KEY = jax.random.key(0)


def code(function):
    return stage(lambda own, x: own(x), function, np.ones(2, np.float32)).code


def with_jvp(slope):
    term = jax.custom_jvp(lambda x: x * x / 2)
    term.defjvp(lambda at, change: (term(*at), slope * at[0] * change[0]))
    return term


def with_vjp(slope):
    term = jax.custom_vjp(lambda x: x * x / 2)
    term.defvjp(lambda x: (term(x), x), lambda x, back: (slope * x * back,))
    return term


def with_second_rule(slope):
    term = jax.custom_jvp(lambda x: x**3 / 6)
    term.defjvp(lambda at, change: (term(*at), with_jvp(slope)(*at) * change[0]))
    return term


def with_gradient(slope):
    return jax.custom_gradient(lambda x: (x * x / 2, lambda back: slope * x * back))


def with_callback(slope):
    return lambda x: jax.pure_callback(lambda value: slope * value, x, x)


@pytest.mark.parametrize(
    "make",
    [
        lambda slope: lambda x: slope * x,
        lambda slope: lambda x: jax.lax.fori_loop(0, 2, lambda _, y: slope * y, x),
        lambda slope: jax.jit(jax.checkpoint(with_jvp(slope))),
        with_jvp,
        with_vjp,
        with_second_rule,
        with_gradient,
        with_callback,
    ],
)
def test_functions_are_known_by_what_they_compute(make):
    assert code(make(2.0)) == code(make(2.0))
    assert code(make(2.0)) != code(make(3.0))


def test_a_changed_derivative_rule_changes_the_step():
    for slope in (2.0, 1.0):
        own = omd.Regularizer(lambda x, slope=slope: with_vjp(slope)(x).sum())
        assert_allclose(omd.mirror_step([0.0, 0.0], [1.0, 1.0], 1.0, own), -1 / slope, rtol=1e-6)


def test_a_simulation_sees_a_changed_attribute_and_a_changed_array(caplog):
    learner, losses = Always(0), np.array([0.5, 0.25, 0.0], np.float32)
    environment = omd.environments.custom(lambda key, t: jnp.asarray(losses))

    def regret():
        return omd.simulate(learner, environment, rounds=8, key=KEY).regret[0, -1]

    assert regret() == 4
    learner.arm = 1
    assert regret() == 2
    losses[1] = 1.0
    with jax.log_compiles():
        assert regret() == 8
    assert "Compiling" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    "use",
    [
        lambda hedge: omd.games.solve([[2, -1], [-1, 1]], hedge, rounds=9).gap,
        lambda hedge: omd.games.self_play([np.eye(2), np.tri(2)], hedge, rounds=9).regret[1],
        lambda hedge: omd.portfolios.backtest(hedge, [[1, 2], [1, 0.5]]).wealth,
        lambda hedge: omd.portfolios.backtest(optax.chain(hedge), [[1, 2], [1, 0.5]]).wealth,
    ],
)
def test_games_and_backtests_see_a_changed_schedule(use, caplog):
    rate = [0.1]
    hedge = omd.hedge(lambda count: rate[0])
    before, rate[0] = use(hedge), 1.0
    assert abs(use(hedge) - before) > 1e-3
    with jax.log_compiles():
        assert float(use(omd.hedge(lambda count: 1.0))) == float(use(hedge))
    assert "Compiling" not in caplog.text


SETTINGS = {"scale": 1.0}


def scale():
    return SETTINGS["scale"]


class GlobalRate(omd.rates.Rate):
    def update(self, geometry, state, grad, theta):
        return jnp.full_like(state.offset, scale()), state


class GlobalMethod(omd.Method):
    def aim(self, geometry, state, grad, rate):
        return omd.Aim(state.dual - jnp.multiply(scale(), grad), rate, state)


class GlobalBox(omd.Domain):
    def maximize(self, problem):
        return omd.box(-scale(), 1.0).solve(problem)


@pytest.mark.first_is_quick
@pytest.mark.parametrize(
    "optimizer",
    [
        omd.mirror_descent(1.0, omd.euclidean(), method=GlobalMethod()),
        omd.ftrl(GlobalRate(), omd.euclidean()),
        omd.mirror_descent(9.0, omd.euclidean(), GlobalBox()),
    ],
)
def test_a_users_class_sees_a_changed_global(optimizer, monkeypatch, caplog):
    def first_point():
        return optimizer.step(jnp.ones(2), optimizer.init(jnp.zeros(2)))[0]

    assert_allclose(first_point(), -1.0)
    monkeypatch.setitem(SETTINGS, "scale", 3.0)
    assert_allclose(first_point(), -3.0)
    with jax.log_compiles():
        first_point()
    assert "Compiling" not in caplog.text


def test_what_a_class_reads_is_followed_through_objects_and_wrappers():
    config, table, module = types.SimpleNamespace(size=1), np.ones(2), types.ModuleType("own")
    module.level = 1
    helper = jax.jit(functools.partial(lambda x, by: x * by.sum(), by=table))

    class Reader(omd.Method):
        constant = 1

        @property
        def value(self):
            return [helper(config.size) + module.level for _ in jax.nn.relu(np.exp(table))]

    keys = [values_read_by(Reader())]
    for change in (
        lambda: setattr(config, "size", 2),
        lambda: setattr(module, "level", 2),
        lambda: setattr(Reader, "constant", 2),
        lambda: table.fill(2),
    ):
        change()
        keys.append(values_read_by(Reader()))
        assert keys[-1] == values_read_by(Reader())
    assert len(set(keys)) == 5
