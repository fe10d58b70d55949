"""The sets that a point is kept in."""

from omdjax.domains.base import Domain
from omdjax.domains.equations import Affine, affine
from omdjax.domains.matrix import NuclearBall, Spectrahedron, nuclear_ball, spectrahedron
from omdjax.domains.vector import (
    Box,
    L1Ball,
    L2Ball,
    Simplex,
    Unconstrained,
    box,
    l1_ball,
    l2_ball,
    simplex,
    unconstrained,
)

__all__ = [
    "Affine",
    "Box",
    "Domain",
    "L1Ball",
    "L2Ball",
    "NuclearBall",
    "Simplex",
    "Spectrahedron",
    "Unconstrained",
    "affine",
    "box",
    "l1_ball",
    "l2_ball",
    "nuclear_ball",
    "simplex",
    "spectrahedron",
    "unconstrained",
]
