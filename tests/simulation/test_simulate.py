from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.linalg import expm
from scipy.special import softmax

import omdjax as omd
from omdjax import bandits, environments
from omdjax.records import pytree
from omdjax.rounds import driver
from omdjax.simulation import lanes

KEY = jax.random.key(0)
MEANS = [0.3, 0.5, 0.6]
LOSSES = np.random.default_rng(0).random((50, 4))


def simulate(learner=None, environment=None, **options):
    learner = bandits.tsallis_inf() if learner is None else learner
    environment = environments.bernoulli(MEANS) if environment is None else environment
    return omd.simulate(learner, environment, **{"rounds": 50, "key": KEY, **options})


def hedge_regret(rate, losses):
    totals = np.cumsum(losses, axis=0)
    weights = softmax(-rate * (totals - losses), axis=1)
    return np.cumsum(np.sum(weights * losses, axis=1)) - totals.min(axis=1)


@pytest.mark.first_is_quick
@pytest.mark.parametrize(
    ("records", "rounds"),
    [(1, [50]), (3, [16, 33, 50]), (100, range(1, 51)), ([1, 10], [1, 10, 50])],
)
def test_regret_in_hindsight_at_each_record(records, rounds):
    result = simulate(omd.hedge(0.5), environments.sequence(LOSSES), runs=2, records=records)
    np.testing.assert_array_equal(result.rounds, rounds)
    expected = hedge_regret(0.5, LOSSES)[np.array(rounds) - 1]
    np.testing.assert_allclose(result.regret, [expected, expected], atol=1e-5)


@pytest.mark.slow
def test_float64(x64):
    result = simulate(omd.hedge(0.5), environments.sequence(LOSSES))
    np.testing.assert_allclose(result.regret[0], hedge_regret(0.5, LOSSES), atol=1e-12)
    assert simulate(runs=600).regret.dtype == np.float64


@pytest.mark.slow
def test_pseudo_regret_sums_the_gaps_of_the_points_played():
    result = simulate(omd.hedge(0.5), runs=3, track=lambda state: state.point)
    played = np.concatenate([np.full((3, 1, 3), 1 / 3), result.tracked[:, :-1]], axis=1)
    np.testing.assert_allclose(result.regret, np.cumsum(played @ [0, 0.2, 0.3], axis=1), atol=1e-5)


@pytest.mark.slow
def test_matrix_losses():
    rng = np.random.default_rng(1)
    halves = rng.normal(size=(20, 3, 3)) + 1j * rng.normal(size=(20, 3, 3))
    losses = (halves + halves.conj().mT) / 4
    incurred = 0
    for before, loss in zip(np.cumsum(losses, axis=0) - losses, losses, strict=True):
        weights = expm(-0.3 * before)
        incurred += np.trace(loss @ weights).real / np.trace(weights).real
    learner = omd.matrix_multiplicative_weights(0.3)
    result = simulate(learner, environments.sequence(losses), rounds=20)
    expected = incurred - np.linalg.eigvalsh(losses.sum(axis=0))[0]
    np.testing.assert_allclose(result.regret[0, -1], expected, atol=1e-4)


def test_a_plain_transformation_is_projected_onto_its_domain():
    losses, point, incurred = LOSSES - 0.4, np.zeros(4), 0
    for loss in losses:
        incurred, point = incurred + loss @ point, np.clip(point - 0.5 * loss, -1, 1)
    result = simulate(
        optax.sgd(0.5), environments.sequence(losses), start=np.zeros(4), domain=omd.box(-1, 1)
    )
    np.testing.assert_allclose(result.regret[0, -1], incurred + np.abs(losses.sum(0)).sum(), 1e-5)


@pytest.mark.slow
def test_a_chain_keeps_its_small_weights():
    losses = np.repeat([[1.0, 0.0], [0.0, 1.0]], [40, 60], axis=0)
    chain = optax.chain(optax.clip(5.0), omd.hedge(1.0))
    options = {"start": [0.5, 0.5], "domain": omd.simplex(), "rounds": 100}
    result = simulate(chain, environments.sequence(losses), **options)
    np.testing.assert_allclose(result.regret[0], hedge_regret(1.0, losses), atol=1e-3)


@pytest.mark.slow
def test_an_adaptive_adversary_sees_the_past_actions():
    def losses(key, round, memory):
        return jax.nn.one_hot(memory["last"], 3)

    def remember(memory, arm):
        return {"last": arm, "hits": memory["hits"] + jnp.int32(arm == memory["last"]),
                "totals": memory["totals"] + losses(None, None, memory)}  # fmt: skip

    memory = {"last": 0, "hits": 0, "totals": np.zeros(3)}
    result = simulate(environment=environments.adaptive(losses, remember, memory), runs=5)
    memory = result.state.runs.memory
    expected = np.asarray(memory["hits"]) - np.min(memory["totals"], axis=1).astype(int)
    np.testing.assert_allclose(result.regret[:, -1], expected, atol=1e-5)
    assert len(np.unique(expected)) > 1


def test_a_learner_of_ones_own():
    class RoundRobin(bandits.Learner):
        def init(self, size, dtype=float):
            return jnp.int32(0)

        def act(self, state, key):
            return state % 3, state

        def update(self, state, action, loss):
            return state + 1

    np.testing.assert_allclose(simulate(RoundRobin(), rounds=30).regret[0, -1], 5, 1e-6)


@pytest.mark.slow
def test_a_run_depends_only_on_the_key_and_its_index(monkeypatch):
    few = simulate(runs=3, records=5).regret
    assert len(np.unique(few[:, -1])) == 3
    assert not np.array_equal(simulate(runs=3, records=5, key=jax.random.key(1)).regret, few)
    np.testing.assert_array_equal(
        simulate(runs=3, records=5, key=jax.random.PRNGKey(0)).regret, few
    )
    monkeypatch.setattr(driver, "_SECONDS_PER_CALL", 0)  # one call for each round
    np.testing.assert_array_equal(simulate(runs=601, records=10).regret[:3, 1::2], few)


@pytest.mark.slow
def test_jit_and_vmap_over_q_and_gaps():
    def regret(q, gap):
        environment = environments.stochastically_constrained(3, gap)
        return simulate(bandits.tsallis_inf(q), environment, records=3).regret

    swept = jax.jit(jax.vmap(regret))(jnp.array([0.5, 0.5, 0.7]), jnp.array([0.1, 0.4, 0.4]))
    np.testing.assert_allclose(swept[:2], [regret(0.5, 0.1), regret(0.5, 0.4)], atol=1e-5)
    np.testing.assert_allclose(swept[2], regret(0.7, 0.4), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("records", [7, pytest.param(5, marks=pytest.mark.slow)])
def test_gradients_in_the_rate_and_the_losses(records):
    def regret(rate, scale):
        environment = environments.sequence(scale * jnp.asarray(LOSSES))
        return simulate(omd.hedge(rate), environment, records=records).regret[0, -1]

    def expected(rate, scale):
        return hedge_regret(rate, scale * LOSSES)[-1]

    by_rate = (expected(0.5 + 1e-6, 2) - expected(0.5 - 1e-6, 2)) / 2e-6
    by_scale = (expected(0.5, 2 + 1e-6) - expected(0.5, 2 - 1e-6)) / 2e-6
    np.testing.assert_allclose(jax.grad(regret, (0, 1))(0.5, 2.0), [by_rate, by_scale], 1e-3)


@pytest.mark.slow
def test_a_value_that_only_the_optimizer_closes_over_is_swept():
    environment = environments.sequence(LOSSES)
    swept = jax.vmap(lambda rate: simulate(omd.hedge(rate), environment))(jnp.array([0.1, 2.0]))
    expected = [hedge_regret(0.1, LOSSES), hedge_regret(2.0, LOSSES)]
    np.testing.assert_allclose(swept.regret[:, 0], expected, atol=1e-5)


def test_a_second_call_does_not_compile(caplog):
    def calls(means, key):
        own = environments.custom(lambda key, t: jax.random.uniform(key, (3,)))
        simulate(bandits.exp3(), environments.bernoulli(means), runs=600, key=key)
        simulate(omd.hedge(0.1), own, key=key)

    calls(MEANS, KEY)
    key = jax.random.key(1)
    with jax.log_compiles():
        calls(MEANS[::-1], key)
    assert "Compiling" not in caplog.text


def test_environments_with_the_same_fields_do_not_share_compiled_code():
    learner = omd.hedge(0.5)
    simulate(learner, environments.sequence(LOSSES))
    with pytest.raises(ValueError, match="cannot play"):
        simulate(learner, environments.samples(LOSSES))


@pytest.mark.slow
def test_a_failed_run_is_reported_and_spoils_no_other():
    @pytree
    class Faulty(environments.Environment):
        value: np.ndarray

        def init(self, key):
            return jax.random.uniform(key) < 0.3

        def losses(self, key, round, is_doomed):
            return jnp.where(is_doomed & (round == 20), self.value, jax.random.uniform(key, (3,)))

    for learner, value, cause in [
        (bandits.exp3(), 7.0, "outside the range"),
        (bandits.exp3(), np.nan, "NaN"),
        (omd.hedge(0.1), np.nan, "NaN"),
    ]:
        clean, result = (
            simulate(learner, Faulty(np.array(v)), runs=12, records=5) for v in (0.5, value)
        )
        doomed = np.asarray(clean.state.runs.memory)
        assert 0 < doomed.sum() < 12
        np.testing.assert_array_equal(result.failed, np.flatnonzero(doomed))
        expected = np.where(doomed[:, None] & (np.arange(5) >= 2)[None], np.nan, clean.regret)
        np.testing.assert_array_equal(result.regret, expected)
        with pytest.raises(ValueError, match=rf"Runs \[ ?{result.failed[0]}.*{cause}"):
            result.check()


def test_the_progress_bar_shows_on_a_terminal_only(capsys, monkeypatch):
    simulate()
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    simulate()
    assert "round" in capsys.readouterr().err


MATRICES = environments.sequence(np.zeros((50, 2, 2)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"environment": environments.sequence(2 * LOSSES)}, r"range \[0, 1\]"),
        ({"environment": environments.gaussian(MEANS)}, "clip"),
        ({"environment": environments.custom(lambda key, t: jnp.full(2, 3.0))}, "range"),
        ({"environment": environments.sequence(LOSSES), "rounds": 51}, "shorter than `rounds`"),
        ({"environment": MATRICES}, "cannot play"),
        ({"environment": MATRICES, "learner": omd.hedge(0.1)}, "cannot play"),
        ({"learner": bandits.pca(horizon=10)}, "cannot play"),
        ({"environment": LOSSES}, "`sequence`"),
        ({"learner": bandits.exp3}, "must be a bandit"),
        ({"learner": optax.sgd(0.1)}, "`start=`"),
        ({"learner": omd.hedge(0.1), "start": [0.5, 0.5]}, "`start` has shape"),
        ({"learner": omd.mirror_descent(0.1, omd.euclidean())}, "bounded `domain=`"),
        ({"rounds": 10**7, "records": 10**7, "runs": 10**5}, "too large for memory"),
        ({"rounds": 0}, "`rounds` must be at least 1"),
        ({"rounds": 2**31}, "at most"),
        ({"runs": 1.5}, "`runs` must be a whole number"),
        ({"records": [5, 3]}, "increasing"),
        ({"key": 0}, "jax.random.key"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        simulate(**options)


@pytest.mark.slow
def test_runs_are_split_over_threads_unless_that_could_deadlock(monkeypatch):
    """Batched decompositions from several threads can deadlock on JAX 0.10."""
    threads = []

    def pool(count):
        threads.append(count)
        return ThreadPoolExecutor(1)

    monkeypatch.setattr(driver, "ThreadPoolExecutor", pool)
    monkeypatch.setattr(lanes, "_usable_cores", lambda: 2)
    vectors = omd.hedge(0.1), omd.environments.bernoulli([0.5] * 16)
    matrices = omd.matrix_multiplicative_weights(0.1), omd.environments.spiked(np.ones(4))
    for learner, environment in (vectors, matrices):
        omd.simulate(learner, environment, rounds=2, runs=512, key=jax.random.key(0))
    assert threads == [2, 1 if jax.__version_info__ < (0, 11) else 2]
