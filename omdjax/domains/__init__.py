"""The sets that a point is kept in."""

from omdjax.domains.base import Acts, Domain
from omdjax.domains.equations import affine
from omdjax.domains.matrix import nuclear_ball, spectrahedron
from omdjax.domains.vector import Simplex, box, l1_ball, l2_ball, simplex, unconstrained
from omdjax.solvers.box import Problem, Solution

__all__ = [
    "Acts",
    "Domain",
    "Problem",
    "Simplex",
    "Solution",
    "affine",
    "box",
    "l1_ball",
    "l2_ball",
    "nuclear_ball",
    "simplex",
    "spectrahedron",
    "unconstrained",
]
