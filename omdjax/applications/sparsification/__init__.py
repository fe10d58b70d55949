"""Spectral sparsification of graphs and of sums of rank-one matrices."""

from omdjax.applications.sparsification.graphs import sparsify
from omdjax.applications.sparsification.rank_one import sparsify_rank_one

__all__ = ["sparsify", "sparsify_rank_one"]
