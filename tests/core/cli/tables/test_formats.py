"""Each format variant parses to the same numbers, or raises an error that names the cause."""

import io
import zipfile
from contextlib import suppress

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leastwise import InputError
from leastwise.cli.tables.table import Layout, read_table

X, Y = [0.5, 1.0, 2.25, 3.0], [1520.5, -20.0, 0.125, 7.0]
ROWS = "0.5,1520.5\n1,-20\n2.25,0.125\n3,7\n"
SPACED, TABBED = ROWS.replace(",", "  "), ROWS.replace(",", "\t")
EUROPEAN = ROWS.replace(",", ";").replace(".", ",")


def read_text(text, **layout):
    return read_table(text if isinstance(text, bytes) else text.encode(), Layout(**layout))


def parse_columns(table, *names):
    columns = []
    for j in map(table.find_column, names):
        values = table.parse_column(j)
        table.reject_cells(j, np.isnan(values))
        columns.append(values.tolist())
    return columns


def format_rows(template, rows=ROWS, separator=","):
    return "".join(template.format(*row.split(separator)) + "\n" for row in rows.splitlines())


def make_workbook(*sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for number, rows in enumerate(sheets, 1):
        sheet = book.create_sheet(f"Run {number}")
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


WITH_HEADER = {
    "commas": "t,v\n" + ROWS,
    "capitals and spaces": " T , V \n" + ROWS.replace(",", ", "),
    "byte-order mark and CRLF": "\ufefft,v\r\n" + ROWS.replace("\n", "\r\n"),
    "old Mac": "t,v\r" + ROWS.replace("\n", "\r"),
    "tabs": "t\tv\n" + TABBED,
    "tabs after commas": "t,\tv\n" + ROWS.replace(",", ",\t"),
    "tabs and spaces": "t v w\n" + format_rows("{} {}\t1"),
    "two tabs": "t\t\tv\n" + format_rows("{}\t\t{}"),
    "header aligned with tabs": "t\t\tv\n" + TABBED,
    "semicolons": "t;v\n" + EUROPEAN,
    "semicolons with points": "t;v\n" + ROWS.replace(",", ";"),
    "tabs with decimal commas": "t\tv\n" + EUROPEAN.replace(";", "\t"),
    "spaces with decimal commas": "t v\n" + EUROPEAN.replace(";", " "),
    "quoted decimal commas": "t,v\n" + format_rows('"{}","{}"', EUROPEAN, ";"),
    "thousands": "t,v\n" + ROWS.replace("1520.5", '"1,520.5"'),
    "thousands points": "t;v\n" + EUROPEAN.replace("1520", "1.520"),
    "thousands spaces": "t\tv\n" + TABBED.replace("1520", "1 520"),
    "Fortran and typography": "t v\n" + SPACED.replace("1520.5", "1.5205D+03").replace("-", "−"),
    "header in a comment": "# made today\n#-----\n#  t   v\n" + SPACED,
    "header in a comment, with commas": "# t, v\n" + SPACED,
    "header in a comment, with spaces": "# t v\n" + ROWS,
    "header in a comment, with a remark": "#t, v, measured at BL11, hv=180eV\n" + ROWS,
    "MATLAB comments": "% t v\n" + SPACED + "% end\n",
    "interleaved comments": "t,v\n# first run\n" + ROWS.replace("-20\n", '-20 # odd\n# a "quote\n'),
    "other comment marks": "; made today\n; t v\n" + SPACED.replace("-20\n", "-20\n! odd\n"),
    "a stray quote in the title": 'A 5 " wafer\nt v\n' + SPACED,
    "labelled header": "Data:  t   v\n" + SPACED,
    "units in the names": "t (s)  v (m/s)\n" + SPACED,
    "units in the names, single spaces": "t [s] v [m/s]\n" + SPACED,
    "units row": "t,v\ns,nA\n" + ROWS,
    "units row with a gap": "t,v\n(s),\n" + ROWS,
    "units row and a rule": "t v\n[s] [V]\n--- ---\n" + SPACED,
    "group names": "Run A,Run A\nt,v\n" + ROWS,
    "title": "Decay of sample 5, 2024\n\nt,v\n" + ROWS,
    "title from a spreadsheet": "Decay,\n,\nt,v\n" + ROWS + ",\n,\n",
    "settings": "Instrument,XY\nGain,5\nRange,0,10\nDate,2024-01-15\nt,v\n" + ROWS,
    "long preamble": "".join(f"Setting {k}: {k}\n" for k in range(500)) + "t,v\n" + ROWS,
    "long preamble of pairs": "".join(f"Key{k},{k}\n" for k in range(50)) + "t,v\n" + ROWS,
    "long preamble of ranges": "Range 0 10\n" * 20 + "t,v\n" + ROWS,
    "numbers in the preamble": "Scan\n4 2\nt v\n" + SPACED,
    "a small table in the preamble": "gain,offset\n5,2\n\nt,v\n" + ROWS,
    "row count": "t v\n4\n" + SPACED,
    "footer": "t,v\n" + ROWS + "End of data\nPoints: 4\n",
    "summary after a blank line": "t,v\n" + ROWS + "\nMean,4.5\n",
    "blank lines": "\nt,v\n\n" + ROWS.replace("\n", "\n \n"),
    "trailing separators": "t;v;\n" + EUROPEAN.replace("\n", ";\n"),
    "text columns": "when,name,t,v\n" + format_rows('2024-01-15 12:00,"a, b 1",{},{}'),
    "text with spaces, by tabs": "name\tt\tv\n" + format_rows("Sample 1\t{}\t{}"),
    "notes on some rows": "t,v,note\n" + ROWS.replace("-20", "-20,odd"),
    "a column that is nearly empty": "t,v,w\n" + format_rows("{},{},").replace("-20,", "-20,3"),
    "line breaks in cells": '"t\n(s)",v,note\n' + format_rows('{},{},"a\nb"'),
    "pandas": ",t,v\n" + format_rows("0,{},{}"),
    "R": '"t" "v"\n' + format_rows('"1" {} {}'),
    "Excel's separator line": "sep=;\nt;v\n" + EUROPEAN,
    "Markdown": "```\n| t | v |\n|---|---|\n" + format_rows("| {} | {} |") + "```\n",
    "xlsx": make_workbook([["Read me"]], [["Title"], [], [None, "t", "v"], *([None, x, y] for x, y in zip(X, Y))]),
    "xlsx with numbers as text": make_workbook([["t", "v"], *([str(x), str(y)] for x, y in zip(X, Y))]),
}
WITHOUT_HEADER = {
    "commas": ROWS,
    "spaces": "   " + SPACED.rstrip(),
    "decimal commas": EUROPEAN,
    "title": "Results of run 5 in May\n" + SPACED,
    "title with a year first": "2024 run of sample A\n" + SPACED,
    "settings": "Gain: 5\nT = 295\n" + SPACED,
    "settings before a blank line": "Operator,Ann\nGain,5\n\n" + ROWS,
    "third column": format_rows("{},{},0.1"),
}


@pytest.mark.parametrize("variant", WITH_HEADER)
def test_read_table_with_header_finds_columns_by_name(variant):
    assert parse_columns(read_text(WITH_HEADER[variant]), "t", "v") == [X, Y]


@pytest.mark.parametrize("variant", WITHOUT_HEADER)
def test_read_table_without_header_finds_columns_by_number(variant):
    assert parse_columns(read_text(WITHOUT_HEADER[variant]), "1", "2") == [X, Y]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("t,v\nabc,1\n" + ROWS, r"line 2, column 1 \('t'\): 'abc'"),
        ("abc,1\n" + ROWS, r"line 1, column 1: 'abc'.*--lines 2:"),
        ("t,v\n1,\n" + ROWS, r"line 2, column 2 \('v'\): the cell is empty"),
        ("t,v\nn/a,n/a\n" + ROWS, "line 2, column 1"),
        ("t,v\n#N/A,1\n" + ROWS, "line 2, column 1"),
        ("t,v\n" + ROWS + "4,1_0\n", "line 6, column 2"),
        ("t,v\n" + ROWS + "4,1e999\n", "line 6, column 2"),
        ("t,v\n" + ROWS + "Total,9\n", "line 6, column 1.*--lines 2:5"),
        ("t,v\n" + ROWS + "4;5\n", "line 6 has 1 cell"),
        ("1,2\n3,4\n5,6\n\nt,v\n" + ROWS, "line 5.*--lines 6:"),
        (ROWS + "\n" + EUROPEAN.replace("\n", ";1;2\n")[:-8], "--lines"),
        ("t,v\n" + ROWS + "4\n", "line 6 has 1 cell"),
        ("t,v\n1,2\nfoo,bar\n" + ROWS, "line 3, column 1"),
        ("t,v\n" + ROWS + "\nt,v\n" + ROWS, "line 7, column 1"),
        ("t v\nabout 1 2\n" + SPACED, "line 2 has 3 cells"),
        ("t v s\n1 0.1\n" + format_rows("{} {} 0.1"), "line 2 has 2 cells"),
        ("t,v\n" + ROWS.replace("2.25", "2,25"), "line 4 has 3 cells"),
        ("t,v\n0,5,1,5\n1,5,2,5\n", "line 1 names 2 columns"),
        ("t\tv\n1\t1,234\n2\t2,500\n", "line 2, column 2.*--decimal"),
        ("t;v\n0,5;1.234\n1,5;2.500\n", "line 2, column 2.*--decimal"),
        ("t;v\n1;0,5\n2;0.5\n", "mixes decimal points and commas"),
        ('t,v,note\n1,2,"\n3,4,"\n5,6,a\n', "line 2 opens a quote"),
        ("t,v\n", "no rows of numbers"),
        ("", "empty"),
        ("t (µs),v\n".encode("latin-1") + ROWS.encode(), "line 1 is not in the UTF-8"),
        (ROWS.encode("utf-16-le"), "NUL"),
        (make_workbook([["t", "v"], [1, 2], ["#DIV/0!", "#DIV/0!"], [3, 4]]), "line 3, column 1"),
        (make_workbook([["t", "v"], [1, 2]])[:900], "not a readable"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_read_table_invalid_or_ambiguous_input_names_cause(text, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_columns(read_text(text), "1", "2")


def test_read_table_layout_options_resolve_ambiguity():
    assert parse_columns(read_text("1\t1,234\n2\t2,500\n", decimal="."), "2") == [[1234, 2500]]
    assert parse_columns(read_text("1\t1,234\n2\t2,500\n", decimal=","), "2") == [[1.234, 2.5]]
    assert parse_columns(read_text("t,400,500\n" + format_rows("{},{},1"), lines=(2, 99)), "t", "400") == [X, Y]
    assert parse_columns(read_text("a,b\n1,2\n3,4\n5,6\n\nt,v\n" + ROWS, lines=(7, 99)), "t", "v") == [X, Y]
    assert parse_columns(read_text(make_workbook([[1, 2]], [[3, 4]]), sheet="run 2"), "1") == [[3]]


def test_read_table_skipped_lines_are_noted():
    table = read_text("Title\nt,v\ns,V\n#0,1\n" + ROWS + "# remark\nThe end\n")
    assert table.names == ["t", "v"]
    assert table.notes == [
        "Skipped line 1 above the table.",
        "Skipped line 10 below the table.",
        "Skipped line 3 as labels or units.",
        "Skipped line 4 as commented out.",
    ]


def test_find_column_names_differing_in_case_need_exact_match():
    table = read_text("t,T,Rate,RATE\n1,2,3,4\n")
    assert (table.find_column("t"), table.find_column("T")) == (0, 1)
    with pytest.raises(InputError, match="could be column 3"):
        table.find_column("rate")


def test_read_table_distant_workbook_cell_exceeds_limit():
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(file := io.BytesIO())
    with pytest.raises(InputError, match="limit"):
        read_text(file.getvalue())


def test_read_table_non_workbook_archive_is_rejected():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("data.csv", ROWS)
    with pytest.raises(InputError, match=r"not an \.xlsx"):
        read_text(file.getvalue())


numbers = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-5000, 5000)
grids = st.integers(2, 4).flatmap(lambda n: st.lists(st.lists(numbers, min_size=n, max_size=n), min_size=3, max_size=7))
dialects = st.sampled_from([(",", "."), (", ", "."), ("\t", "."), ("  ", "."), (";", "."), (";", ",")])


def format_grid(grid, dialect):
    return [[repr(value).replace(".", dialect[1]) for value in row] for row in grid]


@settings(max_examples=300)
@given(grids, dialects, st.sampled_from(["", "# note 1 2\n", "My results\n\n"]), st.booleans())
def test_read_table_random_numbers_round_trip_exactly(grid, dialect, preamble, header):
    rows = [list("abcd"[: len(grid[0])])] * header + format_grid(grid, dialect)
    table = read_text(preamble + "\n".join(map(dialect[0].join, rows)))
    assert parse_columns(table, *"1234"[: len(grid[0])]) == np.transpose(grid).tolist()


@settings(max_examples=500)
@given(
    grids, dialects, st.booleans(), st.sampled_from(["", "?", "x", "n/a", "1.2.3", "5V", "#REF!", "-", '"']), st.data()
)
def test_read_table_one_invalid_cell_raises_with_line_number(grid, dialect, header, invalid_cell, data):
    rows = format_grid(grid, dialect)
    i, j = data.draw(st.integers(0, len(grid) - 1)), data.draw(st.integers(0, len(grid[0]) - 1))
    rows[i][j] = invalid_cell
    text = "\n".join(map(dialect[0].join, [list("abcd"[: len(grid[0])])] * header + rows))
    with pytest.raises(InputError, match=rf"line {i + 1 + header}\b"):
        parse_columns(read_text(text), *"1234"[: len(grid[0])])


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*'12,;.\t \n\n\r"#e-x:|(', "nan", "1,2\n", "a,b\n", "3 4\n"]), max_size=40))
def test_read_table_random_text_parses_or_raises_input_error(fragments):
    with suppress(InputError):
        table = read_text("".join(fragments))
        assert all(len(table.parse_column(j)) == len(table) > 0 for j in table.numeric_columns)
