"""`@kernel`: a plain function that numba compiles when it is first called.

Marking a function imports nothing, so listing plugins stays cheap. A kernel calls other kernels by their global names,
and `link` replaces those that are declared as a `slot`: that is how one loop serves every method, in Python, in
machine code and on a GPU.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, update_wrapper
from operator import attrgetter
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast, overload

F = TypeVar("F", bound=Callable[..., Any])


class Kernel:
    """A function, with its compiler options."""

    is_slot = False

    def __init__(
        self, function: Callable[..., Any], *, reorder: bool = False, inline: bool = False, allocates: bool = True
    ) -> None:
        self.function = cast(FunctionType, function)
        self.reorder, self.inline, self.allocates = reorder, inline, allocates
        update_wrapper(self, function, updated=())

    @cached_property
    def compiled(self) -> Callable[..., Any]:
        """The function in machine code."""
        return link(self, {})

    if TYPE_CHECKING:

        def __call__(self, *arguments: Any) -> Any: ...

    else:
        __call__ = property(attrgetter("compiled"))  # A call goes straight to the machine code, with no Python frame.

    def bind_globals(self, **constants: Any) -> "Kernel":
        """The same kernel, with these values for some of its globals."""
        source = self.function
        clone = FunctionType(source.__code__, source.__globals__ | constants, source.__name__, source.__defaults__)
        return type(self)(clone, reorder=self.reorder, inline=self.inline, allocates=self.allocates)

    def __reduce__(self) -> str:
        return self.function.__qualname__


class Jitable(Kernel):
    """A kernel that Python calls uncompiled."""

    if not TYPE_CHECKING:
        __call__ = property(attrgetter("function"))


class Primitive(Kernel):
    """An intrinsic, which has no Python equivalent. Its function maps the `Target` to what numba should call."""


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(*, reorder: bool = False, inline: bool = False) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, *, reorder: bool = False, inline: bool = False) -> Any:
    """Mark a module-level function of numbers and arrays to be compiled on first use, and cached on disk.

    Division by zero gives an infinity, as in NumPy, and the GIL is released. Arguments are passed by position.

    Args:
        function: The function, when used as a bare decorator.
        reorder: Let sums be reordered and fused with products, so that loops use vector instructions.
        inline: Always inline it in its callers, where the sizes of its arrays may be constants.
    """
    if function is None:
        return lambda function: Kernel(function, reorder=reorder, inline=inline)
    return Kernel(function, reorder=reorder, inline=inline)


def lean(function: F) -> F:
    """Mark a small kernel that allocates nothing and raises nothing, as the parts of the nonlinear loop are.

    It keeps no reference counts, is inlined in its callers, and can run on a GPU.
    """
    return cast(F, Kernel(function, inline=True, allocates=False))


def noinline_kernel(function: F) -> F:
    """Mark a lean kernel that is too long or too rarely called to inline. That shortens compilation."""
    return cast(F, Kernel(function, allocates=False))


def slot(default: F) -> F:
    """Declare a kernel that `link` may replace. Its own body is the default, and is `lean` unless marked otherwise."""
    declared: Any = default if isinstance(default, Kernel) else lean(default)
    declared.is_slot = True
    return cast(F, declared)


def jitable(function: F) -> F:
    """Mark a lean kernel that stays plain Python when Python calls it, and so also takes arrays of any library."""
    return cast(F, Jitable(function, inline=True, allocates=False))


def primitive(build: Callable[["Target"], Any]) -> Callable[..., Any]:
    """Mark a function that builds a numba intrinsic for a target. Only kernels can call the result."""
    return Primitive(build)


class Target(NamedTuple):
    """A kind of processor, and the way to compile a function for it."""

    name: str
    compile: Callable[[FunctionType, Kernel, bool], Callable[..., Any]]
    """Given the function, its kernel, and whether Python is to call it."""


def _compile_for_cpu(function: FunctionType, source: Kernel, from_python: bool) -> Callable[..., Any]:
    from leastwise.compiler.cpu import compile_for_cpu

    return compile_for_cpu(function, source, from_python)


CPU = Target("cpu", _compile_for_cpu)
_compiled: dict[tuple[str, str], Callable[..., Any]] = {}


def link(root: Callable[..., Any], parts: Mapping[Any, Callable[..., Any]], target: Target = CPU) -> Callable[..., Any]:
    """`root`, with every call of a slot in `parts` redirected to its replacement.

    A kernel that can reach a plain Python replacement runs as plain Python; all others are compiled.
    """
    assert all(kernel.is_slot for kernel in parts)
    return _Linker(parts, target).build(root, from_python=True)


def specialize(linked: Callable[..., Any], *example: Any) -> Callable[..., Any]:
    """A linked kernel that skips numba's dispatch on types. Its arguments must have exactly the example's types."""
    if isinstance(linked, FunctionType):
        return linked
    import numba

    return cast(Any, linked).compile(tuple(map(numba.typeof, example)))


class _Linker:
    def __init__(self, parts: Mapping[Any, Callable[..., Any]], target: Target) -> None:
        self.parts, self.target = parts, target
        self.fingerprints: dict[Kernel, str | None] = {}

    def find_callees(self, caller: Kernel) -> dict[str, Callable[..., Any]]:
        names = [name for code in _walk_code(caller.function.__code__) for name in code.co_names]
        # The names include those of attributes, so one may be the caller's own.
        values = {name: value for name in names if (value := caller.function.__globals__.get(name)) is not caller}
        return {name: self.parts.get(value, value) for name, value in values.items() if isinstance(value, Kernel)}

    def compute_fingerprint(self, callee: Callable[..., Any]) -> str | None:
        """A hash of all the code that a kernel can reach; None if some of that is plain Python."""
        if not isinstance(callee, Kernel):
            return None
        if callee not in self.fingerprints:
            source = callee.function
            reached = [self.compute_fingerprint(each) for each in self.find_callees(callee).values()]
            key: list[object] = [reached, source.__module__, source.__qualname__, source.__defaults__]
            key += [callee.reorder, callee.inline, callee.allocates, source.__closure__ and id(callee)]
            for code in _walk_code(source.__code__):
                key += [code.co_code, code.co_names, [c for c in code.co_consts if type(c) is not CodeType]]
                key += [_describe_global(source.__globals__.get(name)) for name in code.co_names]
            digest = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
            self.fingerprints[callee] = None if None in reached else digest
        return self.fingerprints[callee]

    def build(self, callee: Callable[..., Any], *, from_python: bool) -> Callable[..., Any]:
        if not isinstance(callee, Kernel):
            return callee
        source, fingerprint = callee.function, self.compute_fingerprint(callee)
        # The wrapper that unpacks Python's arguments takes longer to compile than a lean kernel itself.
        from_python = from_python or callee.allocates
        # numba names its cache files after the function and watches that function's file alone. With the
        # fingerprint in the name, a change to any callee makes a new entry instead of running stale code.
        name = f"{source.__name__}_{fingerprint}{'' if from_python else '_inner'}"
        if (self.target.name, name) in _compiled:
            return _compiled[self.target.name, name]
        callees = self.find_callees(callee).items()
        namespace = source.__globals__ | {key: self.build(each, from_python=not fingerprint) for key, each in callees}
        clone = FunctionType(source.__code__, namespace, source.__name__, source.__defaults__, source.__closure__)
        if not fingerprint:
            return clone
        clone.__qualname__ = name
        built = (
            source(self.target) if isinstance(callee, Primitive) else self.target.compile(clone, callee, from_python)
        )
        return _compiled.setdefault((self.target.name, name), built)


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _describe_global(value: object) -> str:
    """A global that numba freezes into the machine code, as text that is the same in every process."""
    if isinstance(value, ModuleType):
        return value.__name__
    if callable(value):
        return f"{getattr(value, '__qualname__', '')}{getattr(value, '_fields', '')}"
    return repr(value.tolist() if hasattr(value, "tolist") else value)
