"""Format 1, as typed records. docs/formats/problem.md says what each key means."""

from typing import Annotated, TypeAlias

from msgspec import Meta, Struct

FORMAT = 1
MAX_MEGABYTES = 64  # The parsed TOML takes several times the file's size in memory.
MAX_STARTS = 1000  # Each start becomes a problem of its own when the file is loaded.
MAX_DEGREE = 100  # Far beyond the degree at which a Vandermonde matrix is numerically singular.
MAX_VANDERMONDE_SIZE = 20_000_000  # Entries built from `x` and `degree`: keeps a small file within 160 MB.

Vector: TypeAlias = Annotated[list[float], Meta(min_length=1)]
VectorOrMatrix: TypeAlias = Annotated[list[float | Vector], Meta(min_length=1)]
Limits: TypeAlias = dict[str, tuple[float, float]]
Cost: TypeAlias = Annotated[float, Meta(ge=0)]
Digits: TypeAlias = Annotated[float, Meta(ge=0, le=17)]


class Table(Struct, forbid_unknown_fields=True):
    """An unknown key is an error, so that a misspelt one cannot leave a default in effect."""


class FitTable(Table):
    model: str
    x: Vector | dict[str, Vector]
    y: Vector
    starts: Annotated[list[dict[str, float]], Meta(min_length=1, max_length=MAX_STARTS)]
    response: str | None = None
    sigma: float | Vector | None = None
    bounds: Limits | None = None
    fixed: dict[str, float] | None = None
    loss: str = "linear"
    f_scale: float = 1.0


class LinearTable(Table):
    b: VectorOrMatrix
    A: Annotated[list[Vector], Meta(min_length=1)] | None = None
    x: Vector | None = None
    degree: Annotated[int, Meta(ge=0, le=MAX_DEGREE)] | None = None
    A_imag: list[Vector] | None = None
    b_imag: VectorOrMatrix | None = None
    lower: float | Vector | None = None
    upper: float | Vector | None = None
    weights: Vector | None = None
    ridge: float = 0.0


class ReferenceTable(Table):
    cost: Cost
    x: VectorOrMatrix | None = None
    x_imag: VectorOrMatrix | None = None
    stderr: VectorOrMatrix | None = None
    digits: Digits = 16.0
    attainable: Digits = 15.0
    unique: bool = True
    other_costs: tuple[Cost, ...] = ()
    cond: Annotated[float, Meta(gt=0)] | None = None


class ProblemFile(Table):
    format: int
    name: str | None = None
    source: str = ""
    tags: tuple[str, ...] = ()
    fit: FitTable | None = None
    linear: LinearTable | None = None
    reference: ReferenceTable | None = None
