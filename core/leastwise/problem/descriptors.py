"""What the hooks return: small frozen records that describe a solver, a backend or a test problem."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from leastwise.base.arrays import Array
from leastwise.base.errors import InputError, InputTypeError, UnsupportedError
from leastwise.problem.linear import LinearProblem
from leastwise.problem.nonlinear import NonlinearProblem
from leastwise.problem.result import Result

Problem: TypeAlias = LinearProblem | NonlinearProblem

KINDS = ("linear", "nonnegative", "bounded", "nonlinear")
ACCURACIES = ("backward-stable", "squares-condition", "iterative")
CAPABILITIES = (
    *("rank-deficient", "wide", "complex", "multiple"),  # of the matrix, and several right-hand sides at once
    *("bounds", "loss", "poisson"),  # of a nonlinear problem
    "linear-starts",  # it needs no start for the parameters in `problem.linear`
    *("stacked", "unchecked"),  # a stack of small matrices at once; input not yet searched for NaN
    *("sparse", "operator", "chunked", "array-api"),  # where the matrix lives
    "weighted",  # it applies weights and a ridge to a sparse matrix or an operator itself
)


@dataclass(frozen=True, eq=False)
class Algorithm:
    """What solvers and backends say of themselves.

    Attributes:
        name: What users pass as `method=` or `backend=`.
        takes: Its capabilities. They decide which problems it is given, and which checks it must pass.
        accuracy: `backward-stable` (error κε, and κ²ε times the residual), `squares-condition` (κ²ε) or
            `iterative` (to a tolerance).
        summary: One line for `leastwise list`.
        source: Where the method is published.
        requires: Modules that it needs, each with the command that installs it.
        known_failures: Conformance checks that it is expected to fail, each with the reason.
    """

    name: str
    _: KW_ONLY
    takes: Collection[str] = frozenset()
    accuracy: str = "backward-stable"
    summary: str = ""
    source: str = ""
    requires: Mapping[str, str] = field(default_factory=dict)
    known_failures: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _require_name(self.name)
        _require_among("accuracy", [self.accuracy], ACCURACIES)
        object.__setattr__(self, "takes", _require_among("takes", self.takes, CAPABILITIES))

    def get_unsupported_reason(self: Any, problem: Problem) -> str | None:
        """Why this solver or backend does not take `problem`; None if it does."""
        if problem.kind not in self.kinds:
            kinds = " and ".join(sorted(self.kinds))
            return f"{self.name!r} solves {kinds} problems, and this one is {problem.kind}. Use method='auto'."
        if missing := problem.needs.difference(self.takes):
            return f"{self.name!r} does not take this problem ({', '.join(sorted(missing))}). Use method='auto'."
        return None


@dataclass(frozen=True, eq=False)
class Solver(Algorithm):
    """A whole solver.

    Attributes:
        solve: `solve(problem, *, option=default, ...)` returns a `Result`. Its keywords are the solver's options;
            it is given `backend`, `max_nfev` and `callback` only if it names them.
        kinds: Which of `linear`, `nonnegative`, `bounded` and `nonlinear` it solves.
    """

    solve: Callable[..., Result]
    _: KW_ONLY
    kinds: Collection[str] = ("nonlinear",)

    damped = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_callable("solve", self.solve)
        object.__setattr__(self, "kinds", _require_among("kinds", self.kinds, KINDS))

    @cached_property
    def options(self) -> frozenset[str] | None:
        """The keywords that it accepts; None if it takes any, and checks them itself."""
        _, *parameters = inspect.signature(self.solve).parameters.values()
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return None
        return frozenset(parameter.name for parameter in parameters)


@dataclass(frozen=True, eq=False, kw_only=True)
class Policy(Solver):
    """The descriptor of `auto`: a solver that also makes every choice that the core needs.

    Attributes:
        select_backend: `select_backend(A)` returns the backend that reduces a dense A, or that solves with a sparse
            Jacobian. A is None for a dense matrix that is not at hand.
        select_gram_backend: Returns the backend whose `factor_gram` is tried first on a dense Jacobian.
        select_block_reader: `select_block_reader(A, bounds, weights, ridge, method)` returns the function that opens
            `(A, b, weights)` as `Blocks`; None if A is to be solved in memory.
        solve_blocks: `solve_blocks(equations, refine)` solves unbounded equations in blocks.
        solve_block_stack: `solve_block_stack(blocks, options, solve)` solves an unbounded stack with no ridge where it
            resides, and calls `solve` for members in memory; None if the whole stack is to be solved in memory.
        reduce_blocks: `reduce_blocks(equations)` returns the factor that any other solver is given in their place.
        solve_damped_bounded: `solve_damped_bounded(A, norms, b, bounds, make_system)` returns x, its status and the
            number of steps. It gives bounds to every backend that has a `DampedSolver`.
        list_attempts: `list_attempts(options)` returns `(method, options)` for each attempt at a fit in a compiled
            batch. The method is the same in all.
    """

    select_backend: Callable[[Any], "Backend"]
    select_gram_backend: Callable[[], "Backend"]
    select_block_reader: Callable[..., Callable[..., Any] | None]
    solve_blocks: Callable[..., Result]
    solve_block_stack: Callable[..., Result | None]
    reduce_blocks: Callable[..., Any]
    solve_damped_bounded: Callable[..., Any]
    list_attempts: Callable[[Mapping[str, Any]], list[tuple[str, Mapping[str, Any]]]]


def _refuse_reduction(A: Array, b: Array) -> Any:
    raise UnsupportedError("this backend makes no triangular factor. Use method='auto'.")


@dataclass(frozen=True, eq=False)
class Backend(Algorithm):
    """A way to factorise a matrix. It serves `lstsq`, and every nonlinear method that takes linear steps.

    Attributes:
        reduce: `reduce(A, b)` returns a `Reduction`, and changes neither argument.
        damped: Instead of that, where there is no small R: a subclass of `DampedSolver`. The core builds bounded
            solves from it too.
        factor_gram: Optional, a `lean` kernel `factor_gram(R, c, lower, upper)`. It overwrites the upper triangle of
            JᵀJ and Jᵀr with R and c, leaving a zero column where the bounds are equal, or declines by returning False.
    """

    reduce: Callable[..., Any] = _refuse_reduction
    _: KW_ONLY
    damped: Callable[..., Any] | None = None
    factor_gram: Callable[..., bool] | None = None

    @cached_property
    def kinds(self) -> frozenset[str]:
        """The kinds of problem for which it can be the `method`."""
        return frozenset(KINDS[:3] if self.damped else KINDS[:1])

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_callable("reduce", self.reduce)
        if (self.reduce is _refuse_reduction) != callable(self.damped):
            raise InputTypeError("a backend needs either reduce, a function, or damped, a subclass of DampedSolver")


@dataclass(frozen=True, eq=False)
class Reference:
    """The true answer to a test problem, from a source other than the solvers under test.

    Attributes:
        x: The solution (the one of least norm, for a linear problem with many); None if only the cost is known.
        cost: The least cost, as in `Result.cost`.
        attainable: The correct digits that double precision can attain.
        digits: The digits to which this reference is itself known.
        unique: Whether the problem determines `x`.
        other_costs: The costs of other known local minima.
        stderr: Certified standard errors.
        canonical: Maps a solution to the equivalent one, by symmetry, that is to be compared with `x`.
        cond: The condition number of the matrix, or of the Jacobian at the solution.
    """

    x: Array | None
    cost: float
    _: KW_ONLY
    attainable: float = 15.0
    digits: float = 16.0
    unique: bool = True
    other_costs: tuple[float, ...] = ()
    stderr: Array | None = None
    canonical: Callable[[Array], Array] | None = None
    cond: float | None = None


@dataclass(frozen=True, eq=False)
class Case:
    """A named test problem, built when first used.

    Attributes:
        name: `collection/problem`, with `@variant` after it for another start, size or κ.
        kind: `linear`, `nonnegative`, `bounded` or `nonlinear`.
        build: Returns the problem.
        answer: Returns its `Reference`; None if the answer is not known.
        tags: Words by which a suite can select it, such as `ill-conditioned`.
        source: Whose problem it is, and where the answer comes from.
    """

    name: str
    kind: str
    build: Callable[[], Problem]
    answer: Callable[[], Reference] | None = None
    _: KW_ONLY
    tags: Collection[str] = frozenset()
    source: str = ""

    def __post_init__(self) -> None:
        _require_name(self.name)
        _require_among("kind", [self.kind], KINDS)
        _require_callable("build", self.build)
        object.__setattr__(self, "tags", frozenset([self.tags] if isinstance(self.tags, str) else self.tags))

    @cached_property
    def problem(self) -> Problem:
        """The problem itself."""
        return self.build()

    @cached_property
    def reference(self) -> Reference | None:
        """Its true answer, if known."""
        return self.answer() if self.answer else None


def _require_name(name: object) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[^\x00-\x1f\x7f,]{1,200}", name)):
        raise InputError(f"a name must be 1 to 200 printable characters with no comma, not {name!r}")


def _require_callable(name: str, value: object) -> None:
    if not callable(value):
        raise InputTypeError(f"{name} must be a function, not {type(value).__name__}")


def _require_among(name: str, words: Collection[str], known: tuple[str, ...]) -> frozenset[str]:
    chosen = frozenset([words] if isinstance(words, str) else words)
    if unknown := chosen.difference(known):
        raise InputError(f"{name} has {', '.join(map(repr, sorted(unknown)))}; the choices are {', '.join(known)}")
    return chosen
