"""The one way in for users' arrays and numbers."""

from omdjax.inputs.arrays import (
    as_array,
    as_data,
    as_inexact,
    as_sparse,
    as_wide,
    holds,
    is_concrete,
    known,
    same_shape,
    widest_real_dtype,
    working_dtype,
    would_round,
)
from omdjax.inputs.checks import (
    as_count,
    as_mask,
    checked,
    dual_exponent,
    nonnegative,
    positive,
    proper_fraction,
    require_within,
)
from omdjax.inputs.offsets import difference, split_identity, split_offset

__all__ = [
    "as_array",
    "as_count",
    "as_data",
    "as_inexact",
    "as_mask",
    "as_sparse",
    "as_wide",
    "checked",
    "difference",
    "dual_exponent",
    "holds",
    "is_concrete",
    "known",
    "nonnegative",
    "positive",
    "proper_fraction",
    "require_within",
    "same_shape",
    "split_identity",
    "split_offset",
    "widest_real_dtype",
    "working_dtype",
    "would_round",
]
