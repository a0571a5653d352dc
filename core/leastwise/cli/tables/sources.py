"""Reading a file as lines. A worksheet becomes tab-separated lines, so that one parser serves both."""

import io
import re
import sys
import zipfile
from contextlib import nullcontext

from leastwise.base.errors import InputError

MAX_BYTES = 256 << 20  # Parsing text takes several times the file's size in memory.
MAX_CELLS = 25_000_000  # Each cell is a Python string of 50 bytes or more.
_MAX_LINE_LENGTH = MAX_CELLS  # A line is split before its cells are counted.
_MAX_UNPACKED_BYTES = 2 * MAX_BYTES  # XML is more verbose than text.


def read_bytes(path: str) -> bytes:
    """Return a file's contents; `-` is standard input."""
    with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES >> 20} MB; keep such data in .npy files")
    return data


def decode_lines(data: bytes) -> list[str]:
    """Return the lines of UTF-8 text, with universal newlines."""
    advice = "save it as UTF-8 text or as .xlsx"
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not in the UTF-8 encoding; {advice}") from None
    if "\0" in text:
        raise InputError(f"it has NUL bytes, so it is binary or in another encoding; {advice}")
    check_cell_count(max(text.count("\n"), text.count("\r")))
    lines = io.StringIO(text, newline=None).readlines()
    if max(map(len, lines), default=0) > _MAX_LINE_LENGTH:
        raise InputError(f"a line is longer than the limit of {_MAX_LINE_LENGTH:,} characters")
    return lines


def read_sheet(data: bytes, sheet: str | None) -> tuple[str, list[str]]:
    """Return the name and lines of `sheet`, by default the first visible sheet that holds a number."""
    import python_calamine as calamine

    try:
        _check_workbook_size(zipfile.ZipFile(io.BytesIO(data)))
        book = calamine.load_workbook(io.BytesIO(data))
        if sheet is None:
            names = [item.name for item in book.sheets_metadata if item.visible == calamine.SheetVisibleEnum.Visible]
        elif not (names := [name for name in book.sheet_names if name.casefold() == sheet.casefold()]):
            raise InputError(f"there is no sheet {sheet!r}; the sheets are {', '.join(map(repr, book.sheet_names))}")
        sheets = []
        for name in names:
            worksheet = book.get_sheet_by_name(name, load_merged_cells=False)
            rows = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
            sheets.append((name, rows))
            if any(type(cell) in (int, float) for row in rows for cell in row):
                break
        else:
            name, rows = max(sheets, key=lambda item: len(item[1]))  # Numbers may be stored as text.
    except InputError:
        raise
    except Exception as error:  # A damaged archive fails in many ways, in zipfile, zlib and calamine.
        raise InputError(f"it is not a readable .xlsx workbook: {error}") from None

    def format_cell(cell: object) -> str:
        if type(cell) is float:
            return repr(cell).removesuffix(".0")
        text = cell.value if isinstance(cell, calamine.CellError) else str(cell)
        return re.sub(r"[\t\r\n]", " ", text).replace('"', "'")

    return name, ["\t".join(map(format_cell, row)) for row in rows]


def check_cell_count(count: int) -> None:
    """Raise if `count` exceeds MAX_CELLS."""
    if count > MAX_CELLS:
        raise InputError(f"it has more than the limit of {MAX_CELLS:,} cells; keep such data in .npy files")


def _check_workbook_size(archive: zipfile.ZipFile) -> None:
    """Raise before loading: a sheet is held as a full rectangle, so one distant cell could exhaust the memory."""
    if "[Content_Types].xml" not in archive.namelist():
        raise InputError("it is an archive, but not an .xlsx workbook; save it as .xlsx or as text")
    if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
        raise InputError(f"it unpacks to more than the limit of {_MAX_UNPACKED_BYTES >> 20} MB; save it as text")
    for member in archive.namelist():
        if "worksheets/" in member:
            xml = archive.read(member)
            columns = set(re.findall(rb" r=[\"']([A-Z]{1,7})\d", xml))
            width = max((sum((c - 64) * 26**i for i, c in enumerate(name[::-1])) for name in columns), default=0)
            check_cell_count(width * max(map(int, re.findall(rb" r=[\"'][A-Z]+(\d{1,12})", xml)), default=0))
