import io
import json
import sys

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from leastwise.cli import main, matrix_files
from support import assert_allclose

A = np.array([[1, 0.5], [1, 1.5], [1, 2.5], [1, 4.0]])
X = np.array([2.0, -1.0])
B = A @ X


@pytest.fixture
def solve(tmp_path, monkeypatch, capsys):
    """Run the command on files with these contents; return its exit code, and its JSON or its message."""
    monkeypatch.chdir(tmp_path)

    def run(a, b, *options):
        for name, content in (("a", a), ("b", b)):
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        code = main(["solve", "a", "b", "--json", *options])
        out, err = capsys.readouterr()
        return code, json.loads(out) if out else err

    return run


def serialize_array(write, array, **options):
    write(file := io.BytesIO(), array, **options)
    return file.getvalue()


def format_text(array, separator=",", mark="."):
    return serialize_array(np.savetxt, array, delimiter=separator, fmt="%g").decode().replace(".", mark)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (format_text(A), format_text(B)),
        (format_text(A, " "), format_text(B[None], " ")),
        ("one,t\n" + format_text(A), "b\n" + format_text(B)),
        (format_text(A, ";", ","), format_text(B, mark=",")),
        ("one;t\n" + format_text(A, ";", ","), "b\n" + format_text(B, mark=",")),
        (",one,t\n" + format_text(np.c_[:4, A]), ",b\n" + format_text(np.c_[:4, B])),
        ("".join(f"row a,{line}\n" for line in format_text(A).split()), format_text(B)),
        (serialize_array(np.save, A), serialize_array(np.save, B)),
        (serialize_array(scipy.io.mmwrite, A), serialize_array(scipy.io.mmwrite, B[:, None])),
        (b"\xef\xbb\xbf" + serialize_array(scipy.io.mmwrite, A).replace(b"\n", b"\r\n\r\n"), format_text(B)),
        (format_text(A), serialize_array(scipy.io.mmwrite, scipy.sparse.coo_array(B[:, None]))),
    ],
    ids=range(11),
)
def test_solve_every_file_format_gives_same_solution(solve, a, b):
    code, result = solve(a, b)
    assert (code, result["rows"], result["columns"]) == (0, 4, 2)
    assert_allclose(result["x"], X, 1e-14)


def test_solve_nonneg_holds_variable_at_zero(solve):
    assert_allclose(solve(format_text(A), format_text(B + 1), "--nonneg")[1]["x"], [np.mean(B + 1), 0], 1e-14)


def test_solve_multiple_or_complex_rhs_gives_exact_solution(solve):
    assert_allclose(solve(format_text(A), format_text(np.c_[2 * B, 4 * B]))[1]["x"], np.c_[2 * X, 4 * X], 1e-14)
    assert_allclose(solve(format_text(A), serialize_array(np.save, 1j * B))[1]["x"], np.c_[0 * X, X], 0, 1e-14)


def test_solve_text_output_with_stdin_names_unknowns(tmp_path, monkeypatch, capsys):
    np.savetxt(tmp_path / "a.csv", A, delimiter=",", header="offset,slope")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(format_text(B).encode())))
    assert main(["solve", str(tmp_path / "a.csv"), "-"]) == 0
    out = " ".join(capsys.readouterr().out.split())
    assert "4 rows and 2 columns" in out
    assert "offset 2 slope -1 " in out


MATRIX_MARKET_BANNER = "%%MatrixMarket matrix coordinate real general\n"


@pytest.mark.parametrize(
    ("a", "b", "expected_message"),
    [
        (format_text(A), format_text(B[:3]), "has 4 rows of data, but B has 3"),
        (format_text(A).replace("2.5", "two"), format_text(B), "a: line 3, column 2"),
        (format_text(A).replace("\n", "%\n"), format_text(B), "'0.5%'"),
        ("u,v\n" + "1,\n" * 4, format_text(B), "column 2 ('v'): the cell is empty"),
        (format_text(A), format_text(B).replace("-2", "(2)"), "b: line 4, column 1: '(2)'"),
        (format_text(A), "b\nabout " + format_text(B), "B: Skipped line 2"),
        (format_text(A, " "), format_text(B, mark=","), "--decimal comma"),
        ("0,1\n" + format_text(A), "0\n" + format_text(B), "pandas"),
        (serialize_array(np.save, np.array([{}])), format_text(B), ".npy"),
        (serialize_array(np.save, A)[:-8], format_text(B), ".npy"),
        (serialize_array(np.save, A * np.nan), format_text(B), "finite"),
        (MATRIX_MARKET_BANNER + "4 2 1\n1 1 1,5\n", format_text(B), "line 3"),
        (
            MATRIX_MARKET_BANNER.replace("coordinate real general", "array real symmetric") + "4 4\n1\n2\n",
            format_text(B),
            "declares 10",
        ),
        (MATRIX_MARKET_BANNER + "4 2 2\n1 1 1.5\n", format_text(B), "Matrix Market"),
        (MATRIX_MARKET_BANNER + "4 2 1\n9 1 1.5\n", format_text(B), "Matrix Market"),
        (MATRIX_MARKET_BANNER + "4 99999999999 1\n1 1 1.5\n", format_text(B), "size"),
    ],
    ids=range(16),
)
def test_solve_invalid_input_exits_2_with_cause(solve, a, b, expected_message):
    code, message = solve(a, b)
    assert code == 2
    assert expected_message in message


@pytest.mark.parametrize("options", [[], ["--nonneg"]])
def test_solve_large_npy_file_is_memory_mapped(tmp_path, monkeypatch, capsys, options):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(matrix_files, "MAX_IN_MEMORY_BYTES", 0)
    np.save("A.npy", A.astype(np.float32))
    np.save("b.npy", A @ [2.0, 1.0])
    assert isinstance(matrix_files.read_matrix("A.npy", None).values, np.memmap)
    assert main(["solve", "A.npy", "b.npy", "--json", *options]) == 0
    assert_allclose(json.loads(capsys.readouterr().out)["x"], [2, 1], 1e-13)
