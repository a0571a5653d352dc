"""Reading a matrix from a .npy file, a Matrix Market file or a table, identified by content."""

import io
import re
from typing import Any, NamedTuple

import numpy as np

from leastwise.base.errors import InputError
from leastwise.cli.tables.number_formats import is_malformed_number
from leastwise.cli.tables.sources import MAX_CELLS, decode_lines, read_bytes
from leastwise.cli.tables.table import Layout, Table, read_table

_NPY_MAGIC = b"\x93NUMPY"
MAX_IN_MEMORY_BYTES = 256 << 20  # A larger .npy file is solved in blocks, which trades speed for bounded memory.
_MAX_BANNER_BYTES = 1000  # Allows blank lines before the banner, without searching the whole file.
_MAX_BANNER_LINES = 100  # The same, once the text is decoded.
_REAL = r"[-+]?+(?:\d++\.?+\d*+|\.\d++)(?:[eEdD][-+]?+\d++)?+"
_BANNER = re.compile(
    r"(?m)^\s*+%%matrixmarket\s+matrix\s+(array|coordinate)\s+(real|integer|complex|pattern)"
    r"\s+(general|symmetric|skew-symmetric|hermitian)\s*$"
)


class MatrixFile(NamedTuple):
    """An array or a sparse matrix, with the table that it came from, if any."""

    values: Any
    table: Table | None = None

    @property
    def names(self) -> list[str]:
        """The columns' names; empty unless the file names them all."""
        names = [self.table.names[j] for j in self.table.numeric_columns] if self.table else []
        return names if all(names) else []

    @property
    def notes(self) -> list[str]:
        """Sentences on the lines and columns that were skipped."""
        if self.table is None:
            return []
        others = sorted(set(range(len(self.table.names))).difference(self.table.numeric_columns))
        skipped = [self.table.describe_column(j) for j in others if any(self.table.get_cells(j))]
        return self.table.notes + [f"Skipped {', '.join(skipped)} as labels."] * bool(skipped)


def read_matrix(path: str, layout: Layout) -> MatrixFile:
    """Read the matrix in a file. A .npy file is memory-mapped, so it may be of any size."""
    if path.lower().endswith(".npy"):
        return MatrixFile(_load_npy(path))
    data = read_bytes(path)
    if data.startswith(_NPY_MAGIC):
        return MatrixFile(_load_npy(io.BytesIO(data)))
    if b"%%matrixmarket" in data[:_MAX_BANNER_BYTES].lower():
        return MatrixFile(_load_matrix_market(decode_lines(data)))
    table = read_table(data, layout)
    for j in set(range(len(table.names))).difference(table.numeric_columns):
        # Reject, and do not skip as labels, a column of amounts such as 5% or a named column that is empty.
        cells = table.get_cells(j)
        if is_malformed_number(cells[0]) or (table.names[j] and not any(cells)):
            table.reject_cells(j, np.ones(len(table), dtype=bool))
    columns = [table.parse_column(j) for j in table.numeric_columns]
    for j, column in zip(table.numeric_columns, columns):
        table.reject_cells(j, np.isnan(column))
    return MatrixFile(np.array(columns).T, table)


def _load_npy(source: str | io.BytesIO) -> Any:
    try:
        if isinstance(source, str):
            mapped = np.lib.format.open_memmap(source, mode="r")
            # A memmap is solved block by block; an ndarray takes the faster in-memory route.
            return mapped if mapped.nbytes > MAX_IN_MEMORY_BYTES else np.asarray(mapped)
        return np.lib.format.read_array(source, allow_pickle=False)
    except OSError:
        raise
    except Exception as error:  # A damaged header fails in Python's tokenizer as well as in NumPy.
        raise InputError(f"it is not a readable .npy array of numbers: {error}") from None


def _load_matrix_market(lines: list[str]) -> Any:
    """Validate the lines first: SciPy parses 1,5 as 1, and overruns a symmetric array with a wrong entry count."""
    import scipy.io

    if not (banner := _BANNER.match("".join(lines[:_MAX_BANNER_LINES]).lower())):
        raise InputError("its first line should be like '%%MatrixMarket matrix coordinate real general'")
    storage, field, symmetry = banner.groups()
    is_sparse = storage == "coordinate"
    entries = {n: text for n, line in enumerate(lines, 1) if (text := line.strip()) and not text.startswith("%")}
    size = entries.pop(min(entries, default=0), "").split()
    if len(size) != 2 + is_sparse or not all(re.fullmatch("[0-9]{1,18}", word) for word in size):
        raise InputError("the Matrix Market line with the numbers of rows and columns is missing or wrong")
    m, n, *stored_count = map(int, size)
    if not 0 < min(m, n) <= max(m, n) <= MAX_CELLS or (symmetry != "general" and m != n):
        raise InputError(f"the size {m} by {n} is zero, above {MAX_CELLS:,}, or not that of a {symmetry} matrix")
    triangle_count = n * (n - 1) // 2 if symmetry == "skew-symmetric" else n * (n + 1) // 2
    expected = stored_count[0] if is_sparse else m * n if symmetry == "general" else triangle_count
    if len(entries) != expected:
        raise InputError(f"its Matrix Market header declares {expected} entries, but it has {len(entries)}")

    value_count = 2 * is_sparse + {"complex": 2, "pattern": 0}.get(field, 1)
    value_pattern = r"[-+]?+\d++" if field == "integer" else _REAL
    is_valid_entry = re.compile(rf"(?:{value_pattern}(?:[ \t]++|$)){{{value_count}}}", re.ASCII).fullmatch
    clean_lines = [f"%%MatrixMarket matrix {storage} {field} {symmetry}", " ".join(size), *[""] * len(lines)]
    for line_number, text in entries.items():
        if not is_valid_entry(text):
            raise InputError(f"line {line_number} should hold {value_count} decimal numbers, but is {text[:60]!r}")
        clean_lines[line_number - 1] = text.lower().replace("d", "e").replace("+", "")
    try:
        return scipy.io.mmread(io.BytesIO("\n".join([*clean_lines, ""]).encode()), spmatrix=False)
    except (ValueError, OverflowError, RuntimeError) as error:
        raise InputError(f"it is not a readable Matrix Market file: {error}") from None
