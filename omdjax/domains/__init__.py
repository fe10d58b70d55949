"""The sets that a point is kept in."""

from omdjax.domains.base import Acts, Domain
from omdjax.domains.equations import affine
from omdjax.domains.fixed_sum import Simplex
from omdjax.domains.marginals import transport
from omdjax.domains.matrix import nuclear_ball, spectrahedron
from omdjax.domains.sequences import Treeplex, treeplex
from omdjax.domains.simplices import simplex
from omdjax.domains.vector import box, l1_ball, l2_ball, unconstrained
from omdjax.solvers.box import Problem, Solution

__all__ = [
    "Acts",
    "Domain",
    "Problem",
    "Simplex",
    "Solution",
    "Treeplex",
    "affine",
    "box",
    "l1_ball",
    "l2_ball",
    "nuclear_ball",
    "simplex",
    "spectrahedron",
    "transport",
    "treeplex",
    "unconstrained",
]
