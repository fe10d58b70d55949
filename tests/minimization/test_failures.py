"""What `minimize` says when it has no answer."""

import io
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import omdjax as omd
from tests.minimization.cases import ENTROPY, EUCLIDEAN, SIMPLEX, even
from tests.tiers import slow

TARGET = np.float32([0.5, 0.3, 0.2])


def distance(x):
    return jnp.sum((x - TARGET) ** 2)


@pytest.mark.parametrize(
    ("objective", "start", "options", "cause"),
    [
        (distance, [0.5, 0.7, -0.2], {}, "For start: .*outside the potential's support"),
        (distance, {"a": [np.nan, 1.0]}, {}, r"For start\['a'\]: .*NaN"),
        (distance, {}, {}, "empty"),
        (lambda x: x, even(3), {}, "one real number"),
        (TARGET, even(3), {}, "must be a function"),
        (distance, even(3), {"tolerance": -1}, "tolerance must be"),
        (distance, even(3), {"max_steps": 0}, "max_steps"),
        (distance, even(3), {"l1": -1}, "l1 must be"),
        (distance, even(3), {"l1": np.ones(2)}, "l1 has the shape"),
        (distance, even(3), {"domain": [SIMPLEX] * 2}, "domain must be one for all leaves"),
    ],
)
def test_bad_input_is_refused(objective, start, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        omd.minimize(objective, start, ENTROPY, **options)


def test_running_out_of_steps_keeps_the_point():
    with pytest.raises(omd.NotConverged, match=r"max_steps=2: the gap is") as caught:
        omd.minimize(distance, even(3), ENTROPY, SIMPLEX, max_steps=2)
    reached = caught.value.result
    assert not reached.converged
    assert reached.value == pytest.approx(distance(reached.point))
    assert reached.value < distance(even(3))
    with pytest.raises(omd.NotConverged, match="start lies on the edge"):
        omd.minimize(distance, [1.0, 0.0, 0.0], ENTROPY, SIMPLEX)


@pytest.mark.first_is_quick
@pytest.mark.parametrize(
    ("objective", "regularizer", "cause"),
    [
        (jnp.sum, EUCLIDEAN, "unbounded"),
        (lambda x: -jnp.log(x).sum(), omd.log_barrier(), "unbounded"),
        (lambda x: -jnp.exp(x).sum(), ENTROPY, "unbounded"),
        (lambda x: jnp.log(x - 1).sum(), EUCLIDEAN, "NaN or infinite at the start"),
        (lambda x: jnp.abs(x - TARGET).sum(), EUCLIDEAN, "no kink"),
    ],
)
def test_a_problem_with_no_certified_answer(objective, regularizer, cause):
    with pytest.raises(omd.NotConverged, match=cause):
        omd.minimize(objective, even(3), regularizer)


def test_under_a_trace_a_failure_spoils_no_other_solve():
    def solve(sign):
        return omd.minimize(lambda x: sign * distance(x), even(3), EUCLIDEAN)

    found = jax.jit(jax.vmap(solve))(jnp.array([1.0, -1.0, jnp.nan]))
    assert found.converged.tolist() == [True, False, False]
    np.testing.assert_allclose(found.point[0], TARGET, atol=1e-5)
    assert np.isnan(found.point[1:]).all()


@slow
def test_a_long_solve_shows_its_gap_on_a_terminal(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def lingering(x):
        jax.debug.callback(lambda: time.sleep(0.02))
        return jnp.abs(x - TARGET).sum()

    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with pytest.raises(omd.NotConverged):
        omd.minimize(lingering, even(3), EUCLIDEAN, tolerance=1e-9, max_steps=80)
    assert "gap " in terminal.getvalue()
