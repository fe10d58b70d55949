"""The kinds of JAX's primitives, by name."""

ELEMENTWISE = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp complex conj
    convert_element_type copy cos cosh div eq erf erf_inv erfc exp exp2 expm1 floor ge gt imag
    integer_pow is_finite le log log1p logistic lt max min mul name ne neg not one_minus_square or
    pow real reduce_precision rem round rsqrt select_n shift_left shift_right_arithmetic
    shift_right_logical sign sin sinh sqrt square stop_gradient sub tan tanh xor""".split()
)
REARRANGING = frozenset(
    """bitcast_convert_type broadcast_in_dim concatenate dynamic_slice dynamic_update_slice gather
    iota optimization_barrier pad reshape rev slice split squeeze stack transpose
    unstack xla_metadata_value""".split()
)
REDUCING = frozenset(
    "argmax argmin over_point reduce_and reduce_max reduce_min reduce_or reduce_sum".split()
)
RANDOM = frozenset(
    "random_bits random_fold_in random_split random_unwrap random_wrap threefry2x32".split()
)
CALLS = frozenset("closed_call custom_jvp_call custom_vjp_call jit remat2".split())
CHOICES = frozenset("cond custom_vmap_call platform_index".split())
LOOPS = frozenset("deferred scan while".split())
