"""Valid problems that are badly scaled, start at a cusp, or cancel."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import omdjax as omd
from tests.core import reference
from tests.core.reference import f32, softmax

ENTROPY = omd.negative_entropy()
slow = pytest.mark.slow


def marginals(n):
    return np.vstack([np.kron(np.eye(n), np.ones(n)), np.kron(np.ones(n), np.eye(n))])


def test_a_huge_cost_on_equations_leaves_the_other_weights_right():
    costs = f32([[huge, 1, 0, 0.5] for huge in (1e4, 1e9, 1e20, 1e30, np.inf)])
    points = omd.mirror_step(np.full_like(costs, 0.25), costs, 1.0, ENTROPY, omd.affine([1] * 4, 1))
    assert_allclose(points, softmax(-costs.astype(float)), atol=1e-6)


@pytest.mark.parametrize("n", [6, pytest.param(24, marks=slow)])
def test_cold_transport_at_any_temperature_finds_the_best_assignment(n):
    scales = np.repeat([1e3, 1e4, 1e6, 1e9], 4)[:, None]
    scores = f32(scales * np.random.default_rng(0).normal(size=(16, n * n)))
    plans = np.asarray(ENTROPY.inverse_map(scores, omd.affine(marginals(n), np.ones(2 * n))))
    assert_allclose(plans @ marginals(n).T, 1, atol=1e-4)
    for plan, table, scale in zip(plans, scores.reshape(-1, n, n), scales[:, 0], strict=True):
        best = table[scipy.optimize.linear_sum_assignment(table, maximize=True)].sum(dtype=float)
        assert_allclose(
            plan @ table.ravel().astype(float), best, atol=n * np.log(n) + 1e-5 * n * scale
        )


@slow
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_the_units_of_an_equation_change_nothing(form):
    rows, units = np.kron(np.eye(8), np.ones(2)), np.logspace(-30, 30, 8)
    totals = np.linspace(1, 1000, 8)
    point = ENTROPY.project(
        np.tile([1.0, 3.0], 8), omd.affine(form(units[:, None] * rows), units * totals)
    )
    assert_allclose(point, np.outer(totals, [0.25, 0.75]).ravel(), rtol=1e-5)
    with pytest.raises(ValueError, match="empty"):
        ENTROPY.project(np.ones(16), omd.affine(form(units[:, None] * rows), -1e-12 * units))


@pytest.mark.parametrize(
    ("p", "domain"),
    [
        (1.5, None),
        *(
            pytest.param(*case, marks=slow)
            for case in itertools.product(
                (1.1, 4.0), (None, omd.box(-1, 1), omd.l1_ball(), omd.l2_ball())
            )
        ),
    ],
)
def test_a_p_norm_rests_at_the_origin_and_leaves_it(p, domain):
    optimizer, q = omd.mirror_descent(1.0, omd.p_norm(p), domain), p / (p - 1)
    theta = f32([0.1, -0.2, 0])
    grads = np.stack([np.zeros((2, 3), np.float32), np.stack([0 * theta, -theta])])
    (resting, moved), state = reference.run(optimizer, grads[0], grads)
    omd.check(state)
    assert_array_equal(resting, 0)
    expected = np.sign(theta) * abs(theta) ** (q - 1) * np.linalg.norm(theta, q) ** (2 - q)
    assert_allclose(moved, expected, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("p", "is_squared"),
    [
        (1.5, False),
        *(pytest.param(*c, marks=slow) for c in [(1.2, False), (1.5, True), (3.0, True)]),
    ],
)
def test_a_group_norm_starts_at_zero_and_keeps_idle_groups_there(p, is_squared):
    def potential(x):
        total = jnp.sum(jnp.linalg.norm(x.reshape(3, 2), axis=1) ** p)
        return total ** (2 / p) / 2 if is_squared else total / p

    q, rng = p / (p - 1), np.random.default_rng(0)
    active = np.array([[[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 0, 0], [0, 0, 0], [1, 0, 0]]])
    grads = f32(rng.normal(size=(2, 3, 3, 2)) * active[..., None])
    last, state = reference.run(
        omd.mirror_descent(1.0, omd.Regularizer(potential)),
        np.zeros((3, 6), "f"),
        grads.reshape(2, 3, 6),
    )
    omd.check(state)
    theta = -grads.sum(0, float)
    lengths = np.linalg.norm(theta, axis=-1, keepdims=True) + 1e-30
    gain = np.sum(lengths**q, 1, keepdims=True) ** (2 / q - 1) if is_squared else 1
    assert_allclose(last, (gain * lengths ** (q - 2) * theta).reshape(3, 6), rtol=1e-3, atol=1e-6)


KINKS = {
    "reduce_max": lambda x: jnp.max(x),
    "abs": lambda x: 0.1 * jnp.sum(jnp.abs(jnp.diff(x))),
    "max": lambda x: jax.nn.relu(x.sum() - 1),
    "sort": lambda x: jnp.sort(x)[-2:].sum(),
    "origin": lambda x: jnp.linalg.norm(x[:2]),
}


@pytest.mark.parametrize("name", KINKS)
def test_a_kink_in_a_coupled_potential_is_refused_by_name(name):
    with pytest.raises(ValueError, match=f"kink.*{name}"):
        omd.Regularizer(lambda x: x @ x / 2 + KINKS[name](x)).route(np.ones(4))


@slow
def test_branches_that_join_smoothly_are_no_kink():
    def potential(x):
        rises = jnp.diff(x)
        hinges = jax.nn.relu(rises) ** 2 + jnp.abs(rises) ** 1.5
        return x @ x + jax.nn.logsumexp(x) + jnp.sum(hinges)

    assert omd.Regularizer(potential).route(np.ones(4)) == 3


@slow
def test_a_traced_kink_gives_the_right_point_or_nan():
    thetas = f32(np.random.default_rng(0).normal(size=(300, 4)))
    thetas[:100, 1] = thetas[:100, 0] + np.linspace(0.9, 1.1, 100)
    solve = jax.jit(
        lambda h: omd.Regularizer(lambda x: x @ x / 2 + h * x.max()).inverse_map(thetas)
    )
    points = np.asarray(solve(1.0))
    expected = thetas - [reference.on_simplex(lambda x: x, theta.astype(float)) for theta in thetas]
    solved = ~np.isnan(points).any(1)
    assert solved.any()
    assert_allclose(points[solved], expected[solved], atol=1e-3)


def entropy_of(values):
    return jnp.sum(values * jnp.log(values))


@pytest.mark.parametrize(
    ("potential", "route"),
    [
        (lambda x: entropy_of(jnp.linalg.eigvalsh(x)), 1),
        (lambda x: -jnp.sqrt(jnp.linalg.eigh((x + x.T) * 0.5)[0]).sum(), 1),
        (lambda x: jnp.linalg.eigvalsh(x) @ jnp.log(jnp.linalg.eigvalsh(x)), 1),
        (lambda x: jnp.sum(jnp.linalg.svdvals(x) ** 1.5), 1),
        (lambda x: entropy_of(jnp.linalg.eigvalsh(x)) + x[0, 1] ** 2, 3),
    ],
)
def test_a_function_of_the_spectrum_is_seen_as_one(potential, route):
    assert omd.Regularizer(potential, ndim=2).route(np.eye(2)) == route


@pytest.mark.parametrize(
    ("potential", "curvature"),
    [
        (lambda x: entropy_of(jnp.linalg.eigvalsh(x)), 3),
        pytest.param(lambda x: entropy_of(jnp.linalg.eigvalsh(x)) + jnp.sum(x * x), 5, marks=slow),
        pytest.param(
            lambda x: (
                jnp.linalg.eigvalsh(x) @ jnp.log(jnp.linalg.eigvalsh(x))
                + jax.nn.logsumexp(jnp.linalg.eigvalsh(x))
            ),
            3 + 1 / 3,
            marks=slow,
        ),
    ],
)
def test_own_eigenvalues_have_derivatives_where_they_tie(potential, curvature):
    own, direction = omd.Regularizer(potential, ndim=2), f32([[1, 2, 0], [2, 0, -1], [0, -1, -1]])

    def step(rate):
        return omd.mirror_step(np.eye(3) / 3, direction, rate, own, omd.spectrahedron())

    assert_allclose(jax.jit(jax.jacfwd(step))(0.0), -direction / curvature, atol=1e-4)


@pytest.mark.parametrize(
    ("regularizer", "terms"),
    [
        (ENTROPY, lambda x, y: x * np.log(x / y) - x + y),
        pytest.param(omd.log_barrier(), lambda x, y: x / y - 1 - np.log(x / y), marks=slow),
        pytest.param(omd.tsallis(), lambda x, y: (x**0.5 - y**0.5) ** 2 / y**0.5, marks=slow),
        pytest.param(omd.hypentropy(1e4), lambda x, y: (x - y) ** 2 / 2e4, marks=slow),
        pytest.param(
            omd.Regularizer(lambda x: x @ x + jnp.sum(jnp.diff(x) ** 2)),
            lambda x, y: np.hstack([x - y, np.diff(x - y)]) ** 2,
            marks=slow,
        ),
    ],
)
def test_a_divergence_has_relative_accuracy_at_any_distance(regularizer, terms):
    rng = np.random.default_rng(0)
    y = f32(rng.dirichlet(np.ones(50))).astype(float)
    x = y * np.exp(np.logspace(-5, 0.5, 12)[:, None] * rng.normal(size=(12, 50)))
    for rounded in (x, f32(x)):
        expected = terms(rounded.astype(float), y).sum(-1)
        assert_allclose(regularizer.divergence(rounded, f32(y)), expected, rtol=1e-3)


@slow
def test_close_matrices():
    y, step = np.array([[0.6, 0.2], [0.2, 0.4]]), 1e-4 * np.array([[1, -2], [-2, -1]])
    expected = np.trace((y + step) @ (scipy.linalg.logm(y + step) - scipy.linalg.logm(y)))
    assert_allclose(omd.von_neumann().divergence(y + step, y), expected, rtol=1e-3)


def test_a_divergence_is_infinite_just_where_supports_differ():
    turn = np.array([[0.8, 0.6], [-0.6, 0.8]])
    pure, mixed = turn @ np.diag([1.0, 0]) @ turn.T, np.eye(2) / 2
    x, y = np.stack([mixed, pure, pure, mixed]), np.stack([pure, mixed, pure, np.diag([1, 1e-20])])
    expected = [np.inf, np.log(2), 0, np.log(0.5) - np.log(1e-20) / 2]
    assert_allclose(omd.von_neumann().divergence(x, y), expected, rtol=1e-5)


@slow
def test_a_barrier_is_infinite_from_either_side():
    edge, inside = np.array([1.0, 0]), np.array([0.5, 0.5])
    assert_array_equal(omd.log_barrier().divergence([edge, inside], [inside, edge]), np.inf)
    edge, inside = np.diag(edge), np.diag(inside)
    assert_array_equal(omd.log_det().divergence([edge, inside], [inside, edge]), np.inf)
