"""What a simulation returns."""

import enum
import os
from typing import Any, NamedTuple

import jax
import numpy as np

from omdjax.simulation import archive
from omdjax.simulation.faults import describe


class Measure(enum.IntEnum):
    """Which regret a result holds. The numbers are stored."""

    STATIC, PSEUDO, DYNAMIC, TO_POINT, TO_PATH = range(1, 6)


class Result(NamedTuple):
    """The outcome of `simulate`. It is a pytree, so `jax.vmap` adds leading axes to its arrays.

    Attributes:
        regret: `[runs, records]`. A failed run is NaN from its failure on.
        rounds: `[records]`, the number of rounds played at each record, earlier calls included.
        failure: `[runs]`, 0 for a run that is fine. `check` puts the other codes into words.
        tracked: `[runs, records, ...]`, the values of `track=`, or None. After `load`, a tree of
            them is a flat dictionary.
        state: What `resume=` continues from. `state.runs.learner` holds the learners' states;
            after `load` it is a flat dictionary of arrays.
        loss: `[runs, records]`, the learner's summed loss; as for the regret, on the environment's
            means where it knows them. None or NaN if a file of release 0.1 is its source.
        measure: The code of which regret this is, by which plots name their axis.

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
    loss: Any = None
    measure: Any = None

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

    def to_frame(self) -> Any:
        """A pandas frame with a row for each run and record: `run`, `round`, `regret` and `loss`.

        After `jax.vmap`, `setting` counts the settings of the sweep, in row-major order.
        """
        import pandas

        shape = np.shape(self.regret)
        setting, run, _ = np.indices((int(np.prod(shape[:-2])), *shape[-2:])).reshape(3, -1)
        rounds = np.broadcast_to(np.asarray(self.rounds)[..., None, :], shape)
        loss = np.broadcast_to(np.nan if self.loss is None else self.loss, shape)
        columns: dict[str, Any] = {"run": run, "round": rounds, "regret": self.regret, "loss": loss}
        columns = {"setting": setting} | columns if len(shape) > 2 else columns
        return pandas.DataFrame({name: np.ravel(values) for name, values in columns.items()})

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

        def under(prefix: str) -> dict[str, Any]:
            return {n.removeprefix(prefix): a for n, a in arrays.items() if n.startswith(prefix)}

        parts: dict[str, Any] = {name: arrays.get(name) for name in cls._fields}
        parts["tracked"] = arrays.get("tracked", under("tracked/") or None)
        parts["state"] = under("state/")
        return cls(**parts)
