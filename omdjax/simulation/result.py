"""What a simulation returns, and its file format."""

import os
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.solvers.failure import explain

FORMAT_VERSION = 1

# The optimizers' failure codes are positive.
NOT_FINITE, OUT_OF_RANGE = -1, -2
_CAUSES = {
    NOT_FINITE: "a loss or an action was NaN or infinite. Check the environment's losses.",
    OUT_OF_RANGE: "a loss lay outside the range that the learner assumes (its `loss_range`). "
    "Rescale or clip the losses.",
}


class Result(NamedTuple):
    """The outcome of `simulate`. It is a pytree, so `jax.vmap` adds leading axes to its arrays.

    Attributes:
        regret: `[runs, records]`. A failed run is NaN from its failure on.
        rounds: `[records]`, the number of rounds played at each record, earlier calls included.
        failure: `[runs]`, 0 for a run that is fine. `check` puts the other codes into words.
        tracked: `[runs, records, ...]`, the values of `track=`, or None.
        state: What `resume=` continues from. `state.runs.learner` holds the learners' states;
            after `load` it is a flat dictionary of arrays.

    Examples:
        >>> import jax, omdjax as omd
        >>> environment = omd.environments.bernoulli([0.2, 0.8])
        >>> result = omd.simulate(omd.hedge(0.1), environment, rounds=6, key=jax.random.key(0))
        >>> result.rounds.tolist(), result.failed.tolist()
        ([1, 2, 3, 4, 5, 6], [])
    """

    regret: jax.Array
    rounds: jax.Array
    failure: jax.Array
    tracked: Any
    state: Any

    @property
    def failed(self) -> np.ndarray:
        """The indices of the runs that failed; after `jax.vmap`, one row of indices for each."""
        failure = np.asarray(self.failure)
        return np.flatnonzero(failure) if failure.ndim == 1 else np.argwhere(failure)

    def check(self) -> None:
        """Raises a ValueError that names the failed runs and their causes, if there are any."""
        failure, failed = np.asarray(self.failure), self.failed
        codes = failure[failure != 0]
        reports = [
            f"Runs {np.array2string(failed[codes == code], separator=', ', threshold=12)} failed: "
            f"{describe(int(code))}"
            for code in np.unique(codes)
        ]
        if reports:
            raise ValueError("\n".join(reports))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the result to `path` as a NumPy archive of plain arrays."""
        arrays: dict[str, Any] = {"version": FORMAT_VERSION, **named_arrays(self)}
        # A crash halfway must not destroy the checkpoint that is being replaced.
        draft = f"{os.fspath(path)}.{os.getpid()}.partial"
        with open(draft, "wb") as file:
            np.savez(file, allow_pickle=False, **arrays)
        os.replace(draft, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Result":
        """Reads what `save` wrote. Nothing in the file is executed."""
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        if arrays.get("version") != FORMAT_VERSION:
            raise ValueError(
                f"{path} is not a saved simulation of format version {FORMAT_VERSION}: "
                f"its version is {arrays.get('version')}."
            )
        prefix = "state/"
        state = {
            name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)
        }
        return cls(
            arrays["regret"], arrays["rounds"], arrays["failure"], arrays.get("tracked"), state
        )


def describe(code: int) -> str:
    return _CAUSES[code] if code < 0 else explain(code)


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def named_arrays(tree: Any) -> dict[str, Any]:
    """A tree's arrays by their paths, with random keys as their data."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="/"): (
            jax.random.key_data(leaf) if _is_key(leaf) else leaf
        )
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def restore(template: Any, saved: Any) -> Any:
    """A result's state in the structure of `template`, which it must fit."""
    wanted, found = named_arrays(template), named_arrays(saved)
    for name in sorted(wanted.keys() | found.keys()):
        layouts = [
            f"{arrays[name].dtype}{list(arrays[name].shape)}" if name in arrays else "absent"
            for arrays in (wanted, found)
        ]
        if layouts[0] != layouts[1]:
            raise ValueError(
                f"`resume` comes from another learner, environment, precision or number of runs: "
                f"its {name} is {layouts[1]}, not {layouts[0]}. Pass the same ones as before."
            )
    leaves = [
        jax.random.wrap_key_data(found[name], impl=jax.random.key_impl(leaf))
        if _is_key(leaf)
        else found[name]
        for name, leaf in zip(wanted, jax.tree.leaves(template), strict=True)
    ]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)
