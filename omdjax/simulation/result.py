"""What a simulation returns."""

import os
from typing import Any, NamedTuple

import jax
import numpy as np

from omdjax.simulation import archive
from omdjax.simulation.faults import describe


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
        archive.write(path, archive.named_arrays(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Result":
        """Reads what `save` wrote. Nothing in the file is executed.

        Raises:
            ValueError: If the file is damaged, or is not a saved simulation.
        """
        arrays = archive.read(path, required=("regret", "rounds", "failure", "state/round"))
        prefix = "state/"
        state = {
            name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)
        }
        return cls(
            arrays["regret"], arrays["rounds"], arrays["failure"], arrays.get("tracked"), state
        )
