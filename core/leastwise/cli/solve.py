"""`leastwise solve`: a linear least-squares problem from two files."""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np

import leastwise as lw
from leastwise.base.errors import InputError
from leastwise.base.text import format_count
from leastwise.cli import table_options
from leastwise.cli.matrix_files import MatrixFile, read_matrix
from leastwise.cli.table_options import format_path, parse_line_range, prefix_errors, print_json
from leastwise.cli.tables.rows import LoneComma

_MAX_SPARSE_RHS_COUNT = 1000  # A sparse B is made dense, so limit its size to this many columns.


def add_arguments(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    """Find the x that minimises ‖Ax − b‖, with A and b from files.

    Each file is a table (text or .xlsx), a .npy array or a Matrix Market file; - is standard input.
    """
    parser.add_argument("A", help="the matrix")
    parser.add_argument("B", help="the right-hand side, or several as columns")
    parser.add_argument("--nonneg", action="store_true", help="keep x at zero or above")
    parser.add_argument("--method", default="auto", metavar="NAME", help="a solver or backend from `leastwise list`")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add = table_options.add_layout_options(parser).add_argument
    add("--b-lines", type=parse_line_range, metavar="FIRST:LAST", help="as --lines, for B (--lines is for A)")
    add("--b-sheet", metavar="NAME", help="as --sheet, for B")
    return run_command


def run_command(arguments: argparse.Namespace) -> int:
    """Read the files, solve, and print the result."""
    A, B = _read_files(arguments)
    notes = [f"{name}: {note}" for name, file in (("A", A), ("B", B)) for note in file.notes]
    matrix, b = _match_shapes(A.values, B.values, notes)
    result = (lw.nnls if arguments.nonneg else lw.lstsq)(matrix, b, method=arguments.method)
    m, n = matrix.shape
    residual_norm = np.sqrt(2 * np.asarray(result.cost))
    if arguments.json:
        fields = {name: getattr(result, name) for name in ("success", "message", "x", "cost", "rank", "cond", "method")}
        extras = {"residual_norm": residual_norm, "rows": m, "columns": n, "names": A.names or None, "notes": notes}
        print_json(fields | {"status": str(result.status)} | extras)
        return 0 if result.success else 1

    rhs_count = format_count(1 if b.ndim == 1 else b.shape[1], "right-hand side")
    print(f"Used {m} rows and {n} columns of {format_path(arguments.A)}, with {rhs_count}.", *notes, "", sep="\n")
    names = [name if name.isprintable() else repr(name) for name in A.names] or [f"x{j + 1}" for j in range(n)]
    width = max(map(len, names), default=0)
    for name, row in zip(names, np.reshape(result.x, (n, -1)).tolist()):
        print(f"{name:<{width}}", *(f"{value:>22.15g}" for value in row))
    print("\nResidual norm:", *(f"{norm:.10g}" for norm in np.atleast_1d(residual_norm)))
    if result.rank is not None:
        print(f"Rank: {result.rank} of {n}" + (", so other x fit as well" if result.rank < n else ""))
    if result.cond is not None:
        print(f"Condition number, with the columns scaled: {result.cond:.2g}")
    route = getattr(result, "route", result.method)
    print(f"{'Solved' if result.success else 'Not solved'} by {route}. {result.message}")
    return 0 if result.success else 1


def _read_files(arguments: argparse.Namespace) -> tuple[MatrixFile, MatrixFile]:
    if arguments.A == arguments.B == "-":
        raise InputError("only one of A and B can come from standard input")
    layout = table_options.make_layout(arguments)
    with prefix_errors(arguments.A):
        A = read_matrix(arguments.A, layout)
    # A's separator and decimal mark decide whether a row such as 1,5 in B is one number or two.
    lone_comma: LoneComma = "unknown"
    if A.table and (A.table.separator == ";" or A.table.has_decimal_commas):
        lone_comma = "decimal"
    elif A.table and A.table.separator == ",":
        lone_comma = "separator"
    layout = layout._replace(lines=arguments.b_lines, sheet=arguments.b_sheet, lines_option="--b-lines")
    with prefix_errors(arguments.B):
        B = read_matrix(arguments.B, layout._replace(lone_comma=lone_comma))
    if arguments.lines is None and _has_index_header(A) and _has_index_header(B):
        raise InputError(
            "the first rows of A and B count from 0, like the header that pandas gives unnamed columns. If they are"
            " headers, pass --lines 2: --b-lines 2:, and if they are data, --lines 1:"
        )
    return A, B


def _has_index_header(file: MatrixFile) -> bool:
    table = file.table
    if table is None or any(table.names) or table.line_numbers[0] != 1:
        return False
    is_sequence = all(table.get_cells(j)[0] == str(k) for k, j in enumerate(table.numeric_columns))
    return is_sequence and bool((file.values % 1).any())  # In an integer matrix, 0, 1, 2 is plausible data.


def _match_shapes(A: Any, b: Any, notes: list[str]) -> tuple[Any, Any]:
    """Return A as a matrix, and b with as many rows: a vector may be saved as a row or as a column."""
    if hasattr(b, "toarray"):
        if b.shape[0] * b.shape[1] > max(A.shape) * _MAX_SPARSE_RHS_COUNT:
            raise InputError(f"B has shape {b.shape}: too many right-hand sides, or are A and B swapped?")
        b = b.toarray()
    A = A[:, None] if A.ndim == 1 else A
    if A.ndim != 2 or b.ndim not in (1, 2):
        raise InputError(f"A must be a matrix and B a vector or a matrix, but their shapes are {A.shape} and {b.shape}")
    if b.shape in ((1, A.shape[0]), (A.shape[0], 1)):
        b = b.ravel()
    if len(b) != A.shape[0]:
        raise InputError("\n".join([f"A has {A.shape[0]} rows of data, but B has {len(b)}.", *notes]))
    return A, b
