"""The guarantee of the sparsifiers, checked in other coordinates than they use."""

import decimal
import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

from omdjax.applications.sparsification import greedy, sparsify, sparsify_rank_one


def symmetric(weights):
    upper = np.triu(weights, 1)
    return upper + upper.T


def random_graph(vertices, density, decades=0, seed=0):
    rng = np.random.default_rng(seed)
    weights = 10 ** rng.uniform(-decades / 2, decades / 2, (vertices, vertices))
    return symmetric(weights * (rng.random((vertices, vertices)) < density))


def laplacian(adjacency):
    return np.diag(adjacency.sum(axis=1)) - adjacency


def edge_count(adjacency):
    return np.count_nonzero(np.triu(adjacency, 1))


def assert_sandwiched(matrix, approximation, eps):
    span = scipy.linalg.orth(matrix)
    ratios = scipy.linalg.eigvalsh(*(span.conj().T @ m @ span for m in (approximation, matrix)))
    assert 1 <= ratios[0] <= ratios[-1] <= 1 + eps


def assert_sparsifier(graph, subgraph, eps):
    graph, subgraph = np.asarray(graph, np.float64), np.asarray(subgraph, np.float64)
    np.testing.assert_array_equal(subgraph, subgraph.T)
    assert np.all(subgraph >= 0) and np.all(subgraph[graph == 0] == 0)
    assert_sandwiched(laplacian(graph), laplacian(subgraph), eps)


def is_positive_definite(matrix):
    """Gaussian elimination, in the arithmetic of the entries."""
    while len(matrix):
        if matrix[0, 0] <= 0:
            return False
        matrix = matrix[1:, 1:] - np.outer(matrix[1:, 0], matrix[0, 1:]) / matrix[0, 0]
    return True


@pytest.mark.parametrize("eps", [0.5, 1, 3.0, 1e30])
def test_keeps_fewer_edges_than_batson_spielman_srivastava_promise(eps):
    graph = 1 - np.eye(60)
    subgraph = sparsify(graph, eps)
    assert_sparsifier(graph, subgraph, eps)
    root = np.sqrt(1 + min(eps, 10))
    assert edge_count(subgraph) <= min(59 * ((root + 1) / (root - 1)) ** 2, 0.55 * 1770)


@pytest.mark.parametrize("decades", [0, 6])
def test_random_graphs(decades):
    graph = random_graph(60, 0.6, decades)
    subgraph = sparsify(graph, 1.0)
    assert_sparsifier(graph, subgraph, 1.0)
    assert edge_count(subgraph) < 8 * 60


@pytest.mark.parametrize("shape", ["scattered", "clusters"])
def test_weights_over_two_hundred_decades_in_exact_arithmetic(shape):
    if shape == "scattered":
        graph = random_graph(30, 1.0, decades=200)
    else:
        scales = np.array([[1e100, 1e-100, 1e-40], [0, 1e50, 1e-100], [0, 0, 1.0]])
        graph = symmetric(np.kron(scales, np.ones((10, 10))))
    subgraph = sparsify(graph, 2.0)
    assert edge_count(subgraph) < edge_count(graph) / 3
    with decimal.localcontext(prec=600):
        exact = np.vectorize(decimal.Decimal)
        old, new = (laplacian(exact(weights))[1:, 1:] for weights in (graph, subgraph))
        assert is_positive_definite(new - old)
        assert is_positive_definite(3 * old - new)


def test_components_isolated_vertices_and_self_loops():
    graph = scipy.linalg.block_diag(
        random_graph(30, 0.9), [[0]], 1e-3 * np.ones((25, 25)), [[7]], [[0, 2], [2, 0]]
    )
    order = np.random.default_rng(0).permutation(len(graph))
    graph = graph[np.ix_(order, order)]
    subgraph = sparsify(graph, 2.0)
    assert_sparsifier(graph, subgraph, 2.0)
    assert not subgraph.diagonal().any()
    assert edge_count(subgraph) < edge_count(graph) / 2


@pytest.mark.parametrize(
    ("graph", "eps"),
    [
        (np.zeros((0, 0)), 1.0),
        (np.zeros((1, 1)), 1.0),
        (np.zeros((4, 4)), 1.0),
        (symmetric(np.diag(np.arange(1.0, 9), 1)), 1.0),
        (random_graph(20, 0.5), 1e-3),
        (random_graph(20, 0.5), 1e-9),
    ],
)
def test_returns_the_graph_when_no_edge_can_go(graph, eps):
    np.testing.assert_array_equal(sparsify(graph, eps), graph)


@pytest.mark.parametrize(
    ("convert", "dtype"),
    [
        (np.ndarray.tolist, np.float64),
        (lambda graph: graph.astype(bool), np.float64),
        (lambda graph: graph.astype(np.uint8), np.float64),
        (lambda graph: graph.astype(np.float32), np.float32),
        (lambda graph: jnp.asarray(graph, jnp.int32), np.float32),
        (lambda graph: jnp.asarray(graph, jnp.bfloat16), np.float32),
        (jnp.asarray, np.float32),
        (scipy.sparse.csr_matrix, np.float64),
        (scipy.sparse.csc_array, np.float64),
        (scipy.sparse.coo_array, np.float64),
        (scipy.sparse.lil_matrix, np.float64),
        (scipy.sparse.dok_array, np.float64),
    ],
)
def test_returns_the_kind_of_matrix_it_was_given(convert, dtype):
    graph = 1 - np.eye(20)
    given = convert(graph)
    subgraph = sparsify(given, 3.0)
    assert type(subgraph) is (np.ndarray if isinstance(given, list) else type(given))
    assert subgraph.dtype == dtype
    if scipy.sparse.issparse(subgraph):
        assert subgraph.nnz == np.count_nonzero(subgraph.toarray())
        subgraph = subgraph.toarray()
    assert_sparsifier(graph, subgraph, 3.0)


def test_float64_jax_arrays_stay_float64(x64):
    graph = jnp.asarray(1 - np.eye(20))
    subgraph = sparsify(graph, 3.0)
    assert subgraph.dtype == jnp.float64
    assert_sparsifier(graph, subgraph, 3.0)


def test_asymmetry_from_rounding_is_accepted():
    graph = 1 - np.eye(20)
    assert_sparsifier(graph, sparsify(graph + np.tril(graph) * 1e-15, 3.0), 3.0)


@pytest.mark.parametrize(
    ("graph", "eps", "error", "message"),
    [
        (np.ones((2, 3)), 1, ValueError, "square"),
        ([[0, 1], [2, 0]], 1, ValueError, "symmetric"),
        ([[0, 0], [1e-30, 0]], 1, ValueError, "symmetric"),
        ([[0, -1], [-1, 0]], 1, ValueError, "negative"),
        ([[0, np.nan], [np.nan, 0]], 1, ValueError, "finite"),
        ([[0, 1j], [1j, 0]], 1, TypeError, "real"),
        (scipy.sparse.eye_array(10**6), 1, ValueError, "limit is 4,096"),
        (np.ones((2, 2)), 0, ValueError, "eps"),
        (np.ones((2, 2)), np.nan, ValueError, "eps"),
        (np.full((20, 20), 3e38, np.float32), 3, ValueError, "overflow"),
    ],
)
def test_bad_graphs_are_refused(graph, eps, error, message):
    with pytest.raises(error, match=message):
        sparsify(graph, eps)


def test_a_result_that_rounding_spoils_is_not_returned():
    smallest = np.finfo(np.float32).smallest_subnormal
    with pytest.raises(RuntimeError, match="After rounding"):
        sparsify(np.full((40, 40), smallest), 0.5)


@pytest.mark.parametrize("progress", [True, False])
def test_progress_shows_on_a_terminal(progress, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    terminal = Terminal()
    monkeypatch.setattr("sys.stderr", terminal)
    sparsify(1 - np.eye(20), 3.0, progress=progress)
    assert ("sparsify" in terminal.getvalue()) == progress


def test_rank_one_updates_match_fresh_inverses():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(6, 4)) + 1j * rng.normal(size=(6, 4))
    roots = rng.uniform(0.4, 0.6, (2, 4))
    candidates = greedy._Candidates(vectors, roots)
    added = sum(
        candidates.add_best_multiple(index, 3.0) * np.outer(vectors[index].conj(), vectors[index])
        for index in (2, 5, 0)
    )
    low = np.linalg.inv(np.diag(1 / roots[0]) + added)
    high = np.linalg.inv(np.diag(1 / roots[1]) - added)
    expected = [
        np.diag(vectors @ matrix @ vectors.conj().T).real
        for matrix in (low @ low, high @ high, low + high)
    ]
    np.testing.assert_allclose(candidates.forms, expected, rtol=1e-10)


@pytest.mark.parametrize("kind", ["real", "complex", "deficient", "graded", "sparse", "jax"])
def test_sums_of_rank_one_matrices(kind):
    rng = np.random.default_rng(1)
    vectors = rng.normal(size=(600, 12)).astype(np.float32).astype(np.float64)
    if kind == "complex":
        vectors = vectors + 1j * rng.normal(size=vectors.shape)
    elif kind == "deficient":
        vectors = vectors[:, :5] @ rng.normal(size=(5, 12))
        vectors[::7] = vectors[:, 3] = 0
    elif kind == "graded":
        vectors *= 10 ** rng.uniform(-100, 0, (600, 1))
        vectors[:30] = rng.normal(size=(30, 12))
    convert = {"sparse": scipy.sparse.csr_array, "jax": jnp.asarray}.get(kind, np.asarray)
    weights = sparsify_rank_one(convert(vectors), 1.0)
    assert isinstance(weights, jax.Array) == (kind == "jax")
    weights = np.asarray(weights, np.float64)
    assert np.all(weights >= 0) and np.count_nonzero(weights) <= 8 * 12
    assert_sandwiched(vectors.T @ vectors.conj(), vectors.T * weights @ vectors.conj(), 1.0)


def test_the_units_of_a_column_do_not_hide_it():
    vectors = np.random.default_rng(2).normal(size=(300, 6))
    weights = sparsify_rank_one(vectors * np.logspace(-30, 30, 6), 1.0)
    assert_sandwiched(vectors.T @ vectors, vectors.T * weights @ vectors, 1.0)


def test_zero_vectors_get_no_weight():
    np.testing.assert_array_equal(sparsify_rank_one([[0, 0], [0, 0]], 1.0), [0, 0])
    np.testing.assert_array_equal(sparsify_rank_one([[0, 0], [1, 2]], 1.0), [0, 1])


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        (np.ones(3), "matrix"),
        ([[1, np.inf]], "finite"),
        (scipy.sparse.csr_array((3, 5000)), "too large"),
        (scipy.sparse.csr_array((10**6, 1000)), "too large"),
    ],
)
def test_bad_vectors_are_refused(vectors, message):
    with pytest.raises(ValueError, match=message):
        sparsify_rank_one(vectors, 1.0)


@pytest.mark.long
@pytest.mark.slow
def test_a_thousand_vertices():
    graph = random_graph(1000, 0.032)
    subgraph = sparsify(scipy.sparse.csr_array(graph), 1.0).toarray()
    assert_sparsifier(graph, subgraph, 1.0)
    assert edge_count(subgraph) < 0.55 * edge_count(graph)
