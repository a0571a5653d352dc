"""Arrays of constant shape on the stack. Loops over them unroll, and their entries can live in registers."""

import math
from typing import Any

from leastwise.compiler.kernels import Target, primitive


@primitive
def allocate_on_stack(target: Target) -> Any:
    """`allocate_on_stack((2, 3), like)`: zeros of a literal shape and `like`'s dtype, until the caller returns."""
    from numba import types
    from numba.core import cgutils
    from numba.extending import intrinsic
    from numba.np.arrayobj import make_array, populate_array

    def declare(context: Any, shape: Any, like: Any) -> Any:
        sizes = [size.literal_value for size in shape]
        array_type = types.Array(like.dtype, len(sizes), "C")

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            element = context.get_data_type(array_type.dtype)
            itemsize, count = context.get_abi_sizeof(element), math.prod(sizes)
            data = cgutils.alloca_once(builder, element, size=count)
            data.align = 8
            cgutils.memset(builder, data, cgutils.intp_t(itemsize * count), 0)
            strides = [itemsize * math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
            array = make_array(array_type)(context, builder)
            constants = [[cgutils.intp_t(each) for each in values] for values in (sizes, strides)]
            populate_array(array, data, *constants, itemsize=cgutils.intp_t(itemsize), meminfo=None)
            return array._getvalue()

        return array_type(shape, like), generate

    return intrinsic(prefer_literal=True)(declare)
