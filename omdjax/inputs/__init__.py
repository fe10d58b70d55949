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
    working_dtype,
    would_round,
)
from omdjax.inputs.checks import (
    as_count,
    checked,
    dual_exponent,
    nonnegative,
    positive,
    require_within,
)
from omdjax.inputs.offsets import difference, split_identity, split_offset

__all__ = [
    "as_array",
    "as_count",
    "as_data",
    "as_inexact",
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
    "require_within",
    "same_shape",
    "split_identity",
    "split_offset",
    "working_dtype",
    "would_round",
]
