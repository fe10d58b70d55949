"""Why a run has no regret. These codes are stored, and the optimizers' own are positive."""

from typing import Any

from omdjax.solvers.failure import explain

NOT_FINITE, OUT_OF_RANGE, NO_SUCH_ARM, NOT_LINEAR, ANOTHER_MATCH = -1, -2, -3, -4, -5
BAD_ADVICE, NO_BEST_POINT = -6, -7

_CAUSES = {
    NOT_FINITE: "a loss or an action was NaN or infinite. Check the environment's losses.",
    OUT_OF_RANGE: "a loss lay outside the range that the learner assumes (its `loss_range`). "
    "Rescale or clip the losses.",
    NO_SUCH_ARM: "the learner pulled an arm that does not exist. Arms count from 0.",
    NOT_LINEAR: "the learner's `cost` is not linear in the losses, so their means and sums do not "
    "give its regret. Let the environment return the costs as its losses.",
    ANOTHER_MATCH: "`resume` comes from another learner or environment. Pass the same ones.",
    BAD_ADVICE: "an expert's advice was not probabilities: each row must sum to 1.",
    NO_BEST_POINT: "no best point was found to compare with. Pass a `comparator=`, or a bounded "
    "`domain=`.",
}


def is_mistake(code: Any) -> Any:
    """Whether the caller is at fault, and not the arithmetic."""
    return code <= OUT_OF_RANGE


def describe(code: int) -> str:
    return _CAUSES[code] if code < 0 else explain(code)
