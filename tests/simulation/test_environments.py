import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

from omdjax import environments
from omdjax.compiler.threefry import draw_uniform
from omdjax.environments.base import dense
from omdjax.environments.sampling import draw_subset, index_at

KEYS = jax.random.split(jax.random.key(0), 20_000)

WITH_MEANS = {
    "bernoulli": lambda: environments.bernoulli([0.0, 0.3, 1.0]),
    "gaussian": lambda: environments.gaussian([-1.0, 2.0], [0.5, 0.0]),
    "clipped": lambda: environments.gaussian([0.1, 0.6, 1.5], 0.4, clip=(0, 1)),
    "constrained": lambda: environments.stochastically_constrained(4, 0.2, best_arm=2),
    "sparse": lambda: environments.sparse([0.9, -0.4, 0.0, 0.7], 2),
    "linear": lambda: environments.linear([0.3, -0.2, 0.0], p=1.5),
    "spiked": lambda: environments.spiked([[1.0, 1.0, 0.0], [0.0, 1.0, 2.0]], [0.4, 0.2]),
}


def draws(environment):
    return np.asarray(jax.vmap(lambda key: dense(environment.losses(key, 2, None)))(KEYS), float)


def assert_mean(samples, expected):
    error = samples.std(axis=0) / len(samples) ** 0.5
    assert np.all(np.abs(samples.mean(axis=0) - expected) <= 4.5 * error + 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_MEANS)
def test_losses_have_the_stated_means_and_extremes(name):
    environment = WITH_MEANS[name]()
    losses, means = draws(environment), np.asarray(dense(environment.means(2, None)))
    assert_mean(losses, means)
    if means.ndim == 1:
        pulls = jax.vmap(lambda key: environment.pull(key, 2, None, jnp.int32(1)))(KEYS)
        assert_mean(np.asarray(pulls, float), means[1])
    if (extremes := environment.extremes()) is not None:
        assert extremes.min() - 1e-6 <= losses.min() <= losses.max() <= extremes.max() + 1e-6


def test_bernoulli_arms_are_independent():
    assert abs(np.corrcoef(draws(environments.bernoulli([0.5, 0.5])).T)[0, 1]) < 0.03


def test_clipped_gaussian_mean_is_exact():
    expected, _ = integrate.quad(
        lambda z: np.clip(0.1 + 0.4 * z, 0, 1) * stats.norm.pdf(z), -9, 9, points=[-0.25, 2.25]
    )
    means = environments.gaussian([0.1], 0.4, clip=(0, 1)).means(0, None)
    np.testing.assert_allclose(means, expected, atol=1e-6)


def test_constrained_phases_grow():
    environment = environments.stochastically_constrained(3, 0.25)
    means = jax.vmap(lambda t: environment.means(t, None))(jnp.arange(46))
    is_high = np.repeat([0, 1, 0, 1, 0, 1], [1, 2, 4, 7, 12, 20])
    np.testing.assert_array_equal(means, 0.75 * is_high[:, None] + [[0, 0.25, 0.25]])


def test_losses_keep_their_promised_size():
    assert np.count_nonzero(draws(WITH_MEANS["sparse"]()), axis=1).max() == 2
    assert np.linalg.norm(draws(WITH_MEANS["linear"]()), 3, axis=1).max() <= 1
    np.testing.assert_allclose(np.trace(draws(WITH_MEANS["spiked"]()), axis1=1, axis2=2), -1, 1e-6)


def test_the_unrolled_uniform_is_the_one_of_jax():
    ours = jax.vmap(lambda key: draw_uniform(key, jnp.float32))(KEYS)
    np.testing.assert_array_equal(ours, jax.vmap(jax.random.uniform)(KEYS))
    for key in jax.random.PRNGKey(1), jax.random.key(1, impl="rbg"):
        assert draw_uniform(key, jnp.float32) == jax.random.uniform(key)


@pytest.mark.parametrize("size", [1, 5, 16, 17, 200])
def test_an_index_is_drawn_with_its_probability_and_never_with_none(size):
    rng = np.random.default_rng(size)
    weights = rng.exponential(size=size) * (rng.random(size) < 0.5)
    weights[[0, -1]], weights[size // 2] = 0, 1
    probabilities = jnp.asarray(weights / weights.sum())
    edges = np.cumsum(np.asarray(probabilities))
    near_edges = np.clip(edges[:, None] + np.arange(-4, 5) * 6e-8, 0, 1 - 2.0**-23).ravel()
    grid = np.arange(100_000) / 100_000
    search = jax.jit(jax.vmap(index_at, (0, None)))
    drawn = np.asarray(search(jnp.asarray(np.concatenate([grid, near_edges])), probabilities))
    assert np.all(weights[drawn] > 0)
    counts = np.bincount(drawn[: len(grid)], minlength=size)
    np.testing.assert_allclose(counts / len(grid), probabilities, atol=2e-5)


def test_the_ends_of_the_grid_miss_negligible_arms():
    probabilities = jnp.array([1e-30, 0.5, 0.5, 1e-30])
    assert [index_at(jnp.float32(u), probabilities) for u in (0, 1 - 2.0**-23)] == [1, 2]


def test_a_subset_has_its_size_and_inclusion_probabilities():
    inclusion = jnp.array([0.5, 1.0, 0.0, 0.25, 0.25])
    masks = np.asarray(jax.vmap(lambda key: draw_subset(key, inclusion, 2))(KEYS))
    assert np.all(masks.sum(axis=1) == 2)
    assert_mean(masks.astype(float), np.asarray(inclusion))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: environments.bernoulli([0.5, 1.5]), r"mean_losses.*\[0, 1\]"),
        (lambda: environments.bernoulli(0.5), "ndim 1"),
        (lambda: environments.sequence([[0.0, np.nan]]), r"not finite at index \[0, 1\]"),
        (lambda: environments.gaussian([0.0], -1.0), "std"),
        (lambda: environments.gaussian([0.0], clip=(1, 0)), "clip"),
        (lambda: environments.stochastically_constrained(3, 2.0), "gap"),
        (lambda: environments.sparse([0.9, 0.9], 1), "Raise `sparsity`"),
        (lambda: environments.linear([0.9, 0.9], p=2), "q-norm"),
        (lambda: environments.linear([0.1], p=1), "1 < p <= 2"),
        (lambda: environments.spiked([0.0, 0.0]), "zero vector"),
        (lambda: environments.custom(np.zeros(3)), "must be a function"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
