"""What the matrix regularizers were invented for: sparsifiers and semidefinite programs."""

from omdjax.applications.sdp import Feasibility, sdp_feasibility
from omdjax.applications.sparsification import sparsify, sparsify_rank_one

__all__ = ["Feasibility", "sdp_feasibility", "sparsify", "sparsify_rank_one"]
