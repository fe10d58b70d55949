"""`minimize` finds the answer that an independent solver finds, and its gap bounds its error."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import omdjax as omd
from tests.minimization.cases import CASES, ENTROPY, EUCLIDEAN, SIMPLEX, design, even, slsqp
from tests.tiers import slow, tiers


@pytest.mark.parametrize("is_x64", tiers([False, True], quick={"False"}))
@pytest.mark.parametrize("make", tiers(CASES, {"design", "lasso"}, lambda make: make.__name__))
def test_a_certified_answer(make, is_x64):
    objective, answer, start, geometry, l1 = make()
    with jax.enable_x64(is_x64):
        found = omd.minimize(functools.partial(objective, jnp), start, *geometry, l1=l1)
    point = np.asarray(found.point, answer.dtype)
    ours, best, first = (
        objective(np, x) + (l1 or 0) * abs(x).sum() for x in (point, answer, start)
    )
    rounding = 1e-11 if is_x64 else 1e-6
    assert found.converged
    assert float(found.value) == pytest.approx(ours, rel=rounding, abs=rounding)
    assert ours - best <= float(found.gap) + rounding * abs(best)
    assert float(found.gap) <= (2e-5 if is_x64 else 1e-3) * (first - best)
    assert_allclose(point, answer, atol=(1e-3 if is_x64 else 1e-2) * abs(answer).max())


TABLE = np.random.default_rng(0).normal(size=(9, 6))
TARGET = np.array([1.0, 0.6, 0.3, -0.5, 0.1, 0.9])
GROUPS, MOMENTS = np.arange(6) % 2, np.stack([np.ones(6), np.arange(6.0)])
FREE, POSITIVE, UNIT = (None, None), (0, None), (0, 1)


def misfit(x):
    return ((TABLE @ (x.ravel() - TARGET)) ** 2).sum()


def sums_to(total):
    return "eq", lambda x: x.sum() - total


def within(p):
    return "ineq", lambda x: 1 - (abs(x) ** p).sum()


def marginals(x):
    return np.append(x.reshape(2, 3).sum(1) - 1 / 2, x.reshape(2, 3).sum(0)[:2] - 1 / 3)


GEOMETRIES = {  # the regularizer and the domain, and the same in SciPy's terms
    "box": (ENTROPY, omd.box(-1, 0.5), (0, 0.5), None),
    "orthant": (omd.tsallis(0.5), None, POSITIVE, None),
    "p_norm": (omd.p_norm(1.5), None, FREE, None),
    "rim": (omd.lp_barrier(1.5), None, FREE, within(1.5)),
    "l2_ball": (EUCLIDEAN, omd.l2_ball(), FREE, within(2)),
    "half_ball": (ENTROPY, omd.l1_ball(), POSITIVE, within(1)),
    "bounded_support": (omd.fermi_dirac(), omd.simplex(4), UNIT, sums_to(4)),
    "coupled": (
        omd.Regularizer(lambda x: x @ x + x.sum() ** 4 + x[0] * x[1]),
        SIMPLEX,
        UNIT,
        sums_to(1),
    ),
    "segments": (
        ENTROPY,
        omd.simplex(segments=GROUPS),
        UNIT,
        ("eq", lambda x: np.bincount(GROUPS, x) - 1),
    ),
    "affine": (ENTROPY, omd.affine(MOMENTS, [1, 2]), UNIT, ("eq", lambda x: MOMENTS @ x - [1, 2])),
    "transport": (ENTROPY, omd.transport(even(2), even(3)), UNIT, ("eq", marginals)),
}


@pytest.mark.parametrize("name", tiers(GEOMETRIES, quick={"box"}))
def test_each_kind_of_region(name):
    regularizer, domain, bounds, constraint = GEOMETRIES[name]
    start = even(6).reshape(2, 3) if name == "transport" else even(6)
    constraint = dict(zip(("type", "fun"), constraint or (), strict=False))
    answer = slsqp(misfit, even(6), [bounds] * 6, **constraint)
    found = omd.minimize(misfit, start, regularizer, domain)
    assert found.value - misfit(answer) <= found.gap + 1e-5
    assert found.gap <= 1e-4 * misfit(start)
    assert_allclose(found.point.ravel(), answer, atol=3e-3)


def test_the_gap_is_frank_and_wolfes_at_the_returned_point():
    capped = omd.simplex(cap=0.4)
    solve = jax.jit(
        lambda t: omd.minimize(misfit, even(6), ENTROPY, capped, tolerance=t, max_steps=3)
    )
    found = solve(1e-3)
    grad = 2 * TABLE.T @ TABLE @ ((point := np.asarray(found.point, float)) - TARGET)
    least = linprog(grad, A_eq=np.ones((1, 6)), b_eq=[1], bounds=(0, 0.4)).fun
    assert float(found.gap) == pytest.approx(grad @ point - least, rel=1e-4)
    assert (found.steps, found.converged) == (3, False)
    assert solve(float(found.gap)).converged


def test_scale_and_offset_change_neither_the_answer_nor_the_work():
    case = design()

    def solve(scale, offset):
        def objective(x):
            return scale * case.objective(jnp, x) + offset

        return omd.minimize(objective, case.start, *case.geometry)

    scales, offsets = jnp.array([[1, 0], [2**20, 0], [2**-20, 0], [1, 1e6], [1e6, 0], [1e-6, 0]]).T
    found = jax.vmap(solve)(scales, offsets)
    assert found.converged.all()
    assert len(set(found.steps[:4].tolist())) == 1  # Only other factors change the rounding.
    assert found.steps.max() <= 2 * found.steps.min()
    assert_allclose(found.point, np.tile(case.answer, (6, 1)), atol=1e-4)


@pytest.mark.first_is_quick
@pytest.mark.parametrize(
    ("objective", "start", "answer"),
    [
        (lambda x: jnp.sum(100 * x - jnp.log(x)), [1.0, 2.0], 0.01),  # NaN past the answer
        (lambda x: jnp.sum(jnp.abs(x - 3) ** 1.5), [0.0, 1.0], 3.0),
        (lambda x: jnp.sum(jnp.exp(x) - jnp.e * x), [40.0, 0.0], 1.0),
        (lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2, [-1.2, 1.0], 1.0),
    ],
)
def test_no_lipschitz_gradient(objective, start, answer):
    assert_allclose(omd.minimize(objective, start, EUCLIDEAN).point, answer, rtol=1e-2)


def test_answers_of_any_size():
    def solve(size):
        return omd.minimize(
            lambda x: ((TABLE @ (x - size * TARGET)) ** 2).sum(), even(6), EUCLIDEAN
        )

    for size in (1e-6, 1.0, 1e6, 0.0):
        found = solve(jnp.float32(size))
        assert_allclose(found.point, size * TARGET, atol=1e-3 * size + 1e-9)


@slow
def test_a_tree_with_a_geometry_for_each_leaf_and_a_warm_start():
    def objective(parts):
        return misfit(jnp.append(parts["weights"], parts["bias"]))

    start = {"weights": jnp.full(5, 0.2, jnp.bfloat16), "bias": 0}
    geometry = {"weights": ENTROPY, "bias": EUCLIDEAN}, {"weights": SIMPLEX, "bias": None}
    found = omd.minimize(objective, start, *geometry, l1={"weights": np.arange(5.0), "bias": 0})
    answer = slsqp(
        lambda x: misfit(x) + np.arange(5) @ x[:5],
        even(6),
        [UNIT] * 5 + [FREE],
        type="eq",
        fun=lambda x: x[:5].sum() - 1,
    )
    assert_allclose(np.append(found.point["weights"], found.point["bias"]), answer, atol=1e-4)
    l1 = {"weights": np.arange(5.0), "bias": 0}
    assert omd.minimize(objective, found.point, *geometry, l1=l1).steps < 8 < found.steps


@slow
def test_momentum_saves_steps_on_a_stiff_problem():
    stiffness = np.geomspace(1e-3, 1, 50)

    def solve(**options):
        def objective(x):
            return stiffness @ (x - 1) ** 2

        return omd.minimize(objective, np.zeros(50), EUCLIDEAN, tolerance=1e-4, **options)

    fast, plain = solve(), solve(accelerated=False)
    assert_allclose([fast.point, plain.point], 1, atol=0.05)
    assert fast.steps < plain.steps
