"""Numerical building blocks, for the core and for plugins."""

from leastwise.base.arrays import EPS, MAX_EXPONENT, Array, Bounds
from leastwise.base.storage import as_sized, can_be_dense, get_location, get_storage, is_complex, is_device_array
from leastwise.base.threads import get_thread_count, map_in_threads
from leastwise.linalg.block import BITS_PER_BAND, Block, Factor, sum_double_double
from leastwise.linalg.double_double import add_gradient, add_product, two_sum
from leastwise.linalg.minimum_norm import factor_rank_revealing
from leastwise.linalg.qr import (
    apply_reflector,
    compute_reflector,
    eliminate_column,
    factor_pivoted_qr,
    make_reflector,
    swap_pivots,
)
from leastwise.linalg.rank import compute_rank_tolerance
from leastwise.linalg.reduced import (
    ScaledTriangle,
    Solution,
    compute_row_norms,
    estimate_error,
    has_cancellation,
    scale_by_exponents,
    scale_triangle,
    solve_reduced,
    solve_seminormal,
    view_as_rows,
)
from leastwise.linalg.refinement import (
    MAX_REFINEMENT_STEPS,
    MAX_SAFE_NORM,
    DoubleDoubleResiduals,
    Residuals,
    apply_refinement_step,
    compute_residuals,
    is_in_safe_range,
    refine_solution,
)
from leastwise.linalg.sparse import MIN_GRAM_DAMPING, estimate_front_width, find_dense_rows
from leastwise.linalg.tiling import CACHED_ENTRIES, allocate_aligned, slice_rows
from leastwise.linalg.triangular import back_substitute, estimate_condition, forward_substitute, normalize_columns
from leastwise.linalg.unrolled import (
    copy_scaled,
    dot_unrolled,
    factor_cholesky,
    fill_vector,
    norm_unrolled,
    solve_upper,
    solve_upper_transposed,
)
from leastwise.linalg.vectors import dot, has_wide_range, norm, unsigned_range
