"""Layers: one jitted solve from scores, with no first guess."""

from functools import partial
from importlib.util import find_spec

import jax
import jax.numpy as jnp
import numpy as np
import optax

import omdjax as omd
from benchmarks import tuned_layers as tuned
from benchmarks.harness import Job, close, compare
from benchmarks.workloads import normal, sized

ENTROPY = omd.negative_entropy()


def row(work, arguments, ours, *rivals, agree=None):
    """Each rival is a name and a function, or None."""
    arguments = jax.device_put(arguments)
    pairs = ("", ours), *rivals
    jobs = [pair and Job(partial(jax.jit(pair[1]), *arguments), pair[0]) for pair in pairs]
    return compare(work, *jobs, agree=agree or close(1e-3, 1e-5))


def simplex_rows():
    scores, mask = 2 * normal((1024, 256)), normal((1024, 256), 1) > -0.5
    michelot, projection = ("Michelot", tuned.sparsemax), optax.projections.projection_simplex
    package = "optax", jax.vmap(projection)
    yield row(sized("Sparsemax", scores.shape), [scores], omd.layers.sparsemax, michelot, package)
    for shape in (scores.shape, (16, 50_000)):
        package = None
        if find_spec("qjax"):
            from qjax import tsallis_entmax

            package = "qjax", partial(tsallis_entmax, q=1.5)
        newton = "Newton", partial(tuned.entmax, alpha=1.5)
        yield row(
            sized("Entmax 1.5", shape), [2 * normal(shape)], omd.layers.entmax, newton, package
        )
    alphas = np.linspace(1.1, 1.9, len(scores), dtype=np.float32)[:, None]
    work = "Entmax, a traced alpha for each row"
    yield row(work, [scores, alphas], omd.layers.entmax, ("Newton", tuned.entmax))
    yield row(
        "Softmax under a mask",
        [scores, mask],
        lambda scores, mask: ENTROPY.inverse_map(scores, omd.simplex(where=mask)),
        None,
        ("`jax.nn.softmax`", lambda scores, mask: jax.nn.softmax(scores, where=mask)),
    )


def segment_rows():
    for count in (500, 50_000):
        rng = np.random.default_rng(count)
        ids = rng.permutation(np.repeat(np.arange(count), rng.geometric(1 / 6, count).clip(0, 30)))
        scores, by_hand = normal(ids.shape), partial(tuned.segment_softmax, count=count)

        def ours(scores, ids=ids):
            return ENTROPY.inverse_map(scores, omd.simplex(segments=ids))

        work = f"Softmax in {count:,} segments"
        yield row(work, [scores], ours, ("`segment_sum`", partial(by_hand, ids=ids)))
    yield row(f"{work}, traced ids", [scores, ids], ours, ("`segment_sum`", by_hand))


def top_k_rows():
    for shape, k, spread in (((4096, 32), 4, 3), ((4096, 32), 4, 100), ((8, 50_000), 100, 3)):
        work = sized(f"Top {k}", shape) + f", scores of size {spread}"
        rival = "bisection", partial(tuned.bisected, jax.nn.sigmoid, k=k)
        yield row(work, [spread * normal(shape)], partial(omd.layers.soft_top_k, k=k), rival)

    def tempered(scores, temperature):
        return (temperature * omd.fermi_dirac()).inverse_map(scores, omd.simplex(4))

    rival = "bisection", lambda scores, t: tuned.bisected(jax.nn.sigmoid, scores / t, 4)
    yield row(
        "Top 4, a traced factor in the potential", [3 * normal((4096, 32)), 1.0], tempered, rival
    )


def transport_row(work, batch, n, m, temperature):
    """Each rival is told to reach the error of the marginals that we have reached."""
    gaps = normal((*batch, n, 1, 3)) - normal((*batch, 1, m, 3), 1)
    costs = np.square(gaps).sum(-1)
    costs /= costs.mean()
    rows, columns = (
        np.float32(np.random.default_rng(k).dirichlet(np.full(k, 5.0))) for k in (n, m)
    )

    def ours(costs):
        return ENTROPY.inverse_map(-costs / temperature, omd.transport(rows, columns))

    def error(plan):
        plan = np.asarray(plan, float)
        return (abs(plan.sum(-1) - rows).sum(-1) + abs(plan.sum(-2) - columns).sum(-1)).max()

    # In float32 the logarithms of a cold problem round too much for the rivals to follow us.
    tolerance = max(2 * error(ours(costs)), 1e-6, 1e-7 / temperature)

    def agree(a, b):
        assert max(error(a), error(b)) <= 3 * tolerance, (error(a), error(b), tolerance)
        close(0, 1e-2 * float(a.max()))(a, b)

    def each(solve):
        solve = partial(
            solve, rows=rows, columns=columns, temperature=temperature, tolerance=tolerance
        )
        return jax.vmap(solve) if batch else solve

    is_warm = costs.max() / temperature < 300  # The kernel then keeps every line from underflow.
    by_hand = ("scalings", tuned.scalings) if is_warm else ("Sinkhorn", tuned.sinkhorn)
    package = ("ott-jax", each(with_ott)) if find_spec("ott") else None
    work = sized(work, (*batch, n, m)) + f", temperature {temperature:g}"
    return row(work, [costs], ours, (by_hand[0], each(by_hand[1])), package, agree=agree)


def with_ott(costs, rows, columns, temperature, tolerance):
    from ott.geometry.geometry import Geometry
    from ott.solvers.linear import solve

    geometry = Geometry(costs, epsilon=temperature)
    marginals = jnp.asarray(rows), jnp.asarray(columns)
    return solve(geometry, *marginals, threshold=tolerance, max_iterations=100_000).matrix


def rows():
    yield from simplex_rows()
    yield from segment_rows()
    yield from top_k_rows()
    yield transport_row("Transport", (), 200, 300, 0.5)
    yield transport_row("Transport", (), 200, 300, 0.05)
    yield transport_row("Transport", (), 200, 300, 0.005)
    yield transport_row("Transport", (), 2000, 1500, 0.05)
    yield transport_row("Transport", (256,), 12, 12, 0.1)
