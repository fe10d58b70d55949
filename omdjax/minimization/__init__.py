"""Solving a constrained problem to a certified gap, and differentiating the answer."""

from omdjax.minimization.entry import minimize
from omdjax.minimization.result import Minimum, NotConverged

__all__ = ["Minimum", "NotConverged", "minimize"]
