"""Calling a compiled kernel by its address, so that the caller need not be recompiled for each callee."""

from collections.abc import Callable
from typing import Any, cast

from leastwise.compiler.kernels import Target, primitive


def get_address(linked: Callable[..., float], *example: Any) -> int:
    """The address of the specialisation for the types of `example`, valid for the life of the process."""
    import numba

    dispatcher, signature = cast(Any, linked), tuple(map(numba.typeof, example))
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name))


@primitive
def call_address(target: Target) -> Any:
    """`call_address(address, arguments)` returns a float. `arguments` must have exactly the example's types."""
    from numba import types
    from numba.extending import intrinsic

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        argument_types = tuple(signature.args[1])
        pointer = context.call_conv.get_function_type(types.float64, argument_types).as_pointer()
        arguments = [builder.extract_value(values[1], k) for k in range(len(argument_types))]
        callee = builder.inttoptr(values[0], pointer)
        return context.call_conv.call_function(builder, callee, types.float64, argument_types, arguments)[1]

    def declare(context: Any, address: Any, arguments: Any) -> Any:
        return types.float64(types.intp, arguments), generate

    return intrinsic(declare)
