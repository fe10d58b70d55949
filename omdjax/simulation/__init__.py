"""Many runs of a learner against an environment, on every device at hand."""

from omdjax.simulation.entry import simulate
from omdjax.simulation.learner import Learner
from omdjax.simulation.result import Result

__all__ = ["Learner", "Result", "simulate"]
