"""What regret is measured against."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from omdjax.environments.base import Losses, dense
from omdjax.inputs import as_array, as_data, holds
from omdjax.records import Record, static
from omdjax.simulation.result import Measure
from omdjax.simulation.scoring import Charge, Scoring


class Comparator(Record):
    """The best fixed point, which only the sum of all losses shows."""

    measure: ClassVar[Measure | None] = None  # None if the environment decides
    is_in_hindsight: ClassVar[bool] = True

    def fitted(self, match: Any, last_round: int) -> "Comparator":
        """For the points of a match. Raises if it is not of their shape, or ends too soon."""
        return self

    def check(self, scoring: Scoring, terms: jax.Array) -> None:
        """Raises if it cannot be compared with on such terms."""
        try:
            jax.eval_shape(scoring.learner.least_cost, terms)
        except ValueError as error:
            raise ValueError(
                "Regret needs a best fixed point: pass a bounded `domain=` that fits the losses, or"
                f" a `comparator=`. {error}"
            ) from error

    def excess(self, scoring: Scoring, round: jax.Array, charge: Charge, action: Any) -> jax.Array:
        """What a round adds to the regret at once."""
        return charge.cost

    def point_in(self, round: jax.Array) -> jax.Array | None:
        return None


class BestOfRound(Comparator):
    measure, is_in_hindsight = Measure.DYNAMIC, False

    def excess(self, scoring: Scoring, round: jax.Array, charge: Charge, action: Any) -> jax.Array:
        return charge.cost - scoring.learner.least_cost(dense(charge.terms))


class Point(Comparator):
    point: jax.Array

    measure, is_in_hindsight = Measure.TO_POINT, False

    def check(self, scoring: Scoring, terms: Losses) -> None:
        """Any losses will do."""

    def excess(self, scoring: Scoring, round: jax.Array, charge: Charge, action: Any) -> jax.Array:
        return charge.cost - scoring.cost_of_point(charge, self.point_in(round), action)

    def point_in(self, round: jax.Array) -> jax.Array:
        return self.point


class Path(Point):
    measure = Measure.TO_PATH

    def point_in(self, round: jax.Array) -> jax.Array:
        # A resumed round may be traced, and then only a failed run can report the path's end.
        return jnp.where(round < len(self.point), self._at(round), jnp.nan)

    def _at(self, round: jax.Array) -> jax.Array:
        return self.point[round]


class PathOfArms(Path):
    arms: int = static()

    def _at(self, round: jax.Array) -> jax.Array:
        return jax.nn.one_hot(jnp.asarray(self.point)[round], self.arms)


class Given(Comparator):
    """A user's array, which only the shape of a point tells the meaning of."""

    array: Any

    def fitted(self, match: Any, last_round: int) -> Comparator:
        array, shape = self.array, jax.eval_shape(lambda: match.point_like()).shape
        if array.shape == shape:
            return Point(as_data("comparator", array, array.ndim))
        are_arms = len(shape) == 1 >= array.ndim and jnp.issubdtype(array.dtype, jnp.integer)
        if not are_arms and array.shape[1:] != shape:
            raise ValueError(
                f"`comparator` has the shape {array.shape}. Give a point of shape {shape}, a path"
                " with one for each round, or the indices of arms."
            )
        if array.ndim and len(array) < last_round:
            raise ValueError(
                f"`comparator` is a path of {len(array)} rounds, but the simulation would end at"
                f" round {last_round}."
            )
        if not are_arms:
            return Path(as_data("comparator", array, array.ndim))
        if holds(array, lambda arms: np.any((arms < 0) | (arms >= shape[0]))):
            raise ValueError(f"`comparator` names an arm that is not among the {shape[0]}.")
        return PathOfArms(array, *shape) if array.ndim else Point(jax.nn.one_hot(array, *shape))


def as_comparator(comparator: Any) -> Comparator:
    if comparator is None:
        return Comparator()
    if not isinstance(comparator, str):
        return Given(as_array(comparator, "`comparator`"))
    if comparator != "dynamic":
        raise ValueError(
            f'`comparator` must be None, "dynamic", a point or a path, but is {comparator!r}.'
        )
    return BestOfRound()
