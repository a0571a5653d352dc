"""`leastwise fit`: a formula fitted to the columns of a table."""

import argparse
import io
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import leastwise as lw
from leastwise.base.errors import InputError, MissingStartError, NonFiniteResidualError
from leastwise.cli.fit_data import Variables
from leastwise.cli.table_options import add_layout_options, format_path, make_layout, prefix_errors, print_json
from leastwise.cli.tables.sources import read_bytes
from leastwise.cli.tables.table import read_table
from leastwise.io.files import write_output_file
from leastwise.problem.nonlinear import LOSSES

PLOT_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg", "eps")
STATISTICS = ("dof", "chisqr", "redchi", "r_squared", "aic", "bic", "correlation", "covariance", "method", "nfev")


def add_arguments(parser: argparse.ArgumentParser) -> Callable[[argparse.Namespace], int]:
    """Fit a formula to the columns of a table.

    For example: leastwise fit decay.csv --model "a*exp(-x/tau) + c" --start a=100,tau=2,c=0.
    COL is a column's name, its number from 1, or a formula over columns such as "sqrt(y)".
    """
    # Without this, argparse takes the values in `--range -1:1` and `--model -a*x` for options.
    parser._negative_number_matcher = re.compile(r"-[^-]")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument("file", metavar="FILE", help="a text table or an .xlsx workbook; - is standard input")
    model = parser.add_argument_group("model").add_argument
    model("--model", required=True, metavar="FORMULA", help='such as "a*exp(-x/tau) + c"')
    model("--start", metavar="a=1,b=2", help="starting values; a parameter that enters linearly needs none", **repeated)
    model("--bounds", metavar="a=0:10,b=0:", help="limits on parameters", **repeated)
    model("--fix", metavar="a=1,b", help="fix parameters at a value, or at their start", **repeated)
    data = parser.add_argument_group("data").add_argument
    data("--x", metavar="[NAME=]COL", help="a predictor; repeat it for several (default: the first column)", **repeated)
    data("--y", metavar="COL", help="the response (default: the column named y, or the next column)")
    data("--sigma", metavar="COL", help="the standard deviation of each y (default: equal weights)")
    data("--absolute-sigma", action="store_true", help="do not scale the errors by the reduced chi-square")
    data("--range", metavar="[COL=]LOW:HIGH", help="fit only the rows with x, or COL, in this range", **repeated)
    data("--skip-bad", action="store_true", help="omit and list the rows with invalid cells or sigmas")
    method = parser.add_argument_group("method").add_argument
    method("--method", default="auto", metavar="NAME", help="a solver from `leastwise list`")
    method("--loss", default="linear", choices=LOSSES, help="a robust loss, or poisson for counts")
    method("--f-scale", type=float, default=1.0, metavar="SIZE", help="the residual scale of a robust loss")
    method("--max-nfev", type=int, metavar="N", help="the maximum number of model evaluations")
    output = parser.add_argument_group("output").add_argument
    output("--json", action="store_true", help="print the result as JSON")
    output("--plot", metavar="FILE", help=f"draw the data, the fit and the residuals ({', '.join(PLOT_FORMATS)})")
    output("--save-problem", metavar="FILE", help="write the fit as a problem file for `leastwise compare`")
    add_layout_options(parser)
    return run_command


def run_command(arguments: argparse.Namespace) -> int:
    """Read the table, fit, print the result, and write the requested files."""
    _check_outputs(arguments)
    formula = lw.Formula(arguments.model)
    parse = partial(_parse_assignments, formula)
    start = {name: _parse_number("--start", name, text) for name, text in parse("--start", arguments.start)}
    bounds = {name: _parse_range(f"--bounds {name}=", text) for name, text in parse("--bounds", arguments.bounds)}
    fixed = {
        name: start[name] if name in start and not text else _parse_number("--fix", name, text)
        for name, text in parse("--fix", arguments.fix)
    }
    range_items = (text.rpartition("=") for text in arguments.range)
    ranges = [(name.strip(), *_parse_range("--range ", text)) for name, _, text in range_items]
    with prefix_errors(arguments.file):
        table = read_table(read_bytes(arguments.file), make_layout(arguments))
        unbound = [name for name in formula.names if name not in start | bounds | fixed]
        variables = Variables(table, unbound, arguments.x, arguments.y, arguments.sigma)
        rows, notes = variables.select_rows(ranges, arguments.skip_bad)

    x = {name: predictor.values[rows] for name, predictor in variables.predictors.items()}
    y, lines = variables.y.values[rows], table.line_numbers[rows]
    settings = {"bounds": bounds or None, "fixed": fixed or None, "loss": arguments.loss, "f_scale": arguments.f_scale}
    settings["sigma"] = variables.sigma.values[rows] if variables.sigma else None
    options = {"absolute_sigma": arguments.absolute_sigma, "method": arguments.method, "max_nfev": arguments.max_nfev}
    try:
        result = lw.fit(formula, x, y, start | fixed, **settings, **options)
    except NonFiniteResidualError as error:
        raise InputError(error.format_message(f"on line {lines[error.args[0]]} it")) from None
    except MissingStartError as error:
        raise InputError("--start has no value".join(error.args)) from None

    columns = {role: variable.description for role, variable in variables.by_role.items()}
    notes = table.notes + notes
    if arguments.json:
        print_json(_make_record(result) | {"columns": columns, "rows": len(y), "rows_read": len(table), "notes": notes})
    else:
        source = format_path(arguments.file)
        print(f"Used {len(y)} of the {len(table)} rows of {source} (lines {lines[0]}-{lines[-1]}):")
        print(*(f"  {role} = {title}" for role, title in columns.items()), *notes, "", result.summary(), sep="\n")
        print("In full:", ",".join(f"{name}={value:.12g}" for name, value in result.params.items()))
    if arguments.save_problem:
        x0 = dict(zip(result.names, result.history[0].x if result.history else result.x))  # Fills omitted starts.
        lw.save_problem(arguments.save_problem, formula, x, y, x0 | start | fixed, **settings)
    if arguments.plot:
        _save_plot(result, variables, Path(arguments.plot))
    return 0 if result.success else 1


def _parse_assignments(formula: "lw.Formula", option: str, texts: list[str]) -> Iterator[tuple[str, str]]:
    """Yield the (name, value) pairs in `a=1,b=2`."""
    seen = set()
    for item in re.findall(r"[^,;\s]+", re.sub(r"\s*([=:])\s*(?!\w+\s*=)", r"\1", ",".join(texts))):
        name, _, value = item.partition("=")
        if not name.isidentifier():
            raise InputError(f"{option} takes NAME=VALUE with decimal points, such as a=1.5,b=2, but has {item!r}")
        if name not in formula.names:
            raise InputError(f"{option} has {name!r}, but the model's names are {', '.join(formula.names)}")
        if name in seen:
            raise InputError(f"{option} has {name!r} twice")
        seen.add(name)
        yield name, value


def _parse_number(option: str, name: str, text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(value := float(text)):
            return value
    raise InputError(f"{option} needs a finite number for {name}, as in {name}=1.5, but has {text!r}")


def _parse_range(option: str, text: str) -> tuple[float, float]:
    with suppress(ValueError):
        first, last = text.split(":") if ":" in text else text.split(",")
        if (low := float(first or "-inf")) <= (high := float(last or "inf")):
            return low, high
    raise InputError(f"{option}{text} must be LOW:HIGH with LOW <= HIGH, such as 0.5:12; either end may be left out")


def _check_outputs(arguments: argparse.Namespace) -> None:
    """Raise, before fitting, if an output cannot be written or would overwrite the data."""
    outputs = {"--plot": arguments.plot, "--save-problem": arguments.save_problem}
    for option, name in outputs.items():
        if name is None:
            continue
        with suppress(OSError):
            if os.path.samefile(name, sys.stdin.fileno() if arguments.file == "-" else arguments.file):
                raise InputError(f"{option} {name} would overwrite the data; give another name")
        if Path(name).is_dir() or not Path(name).parent.is_dir():
            raise InputError(f"{option} needs a file in a directory that exists, not {name!r}")
    if arguments.plot and Path(arguments.plot).suffix[1:].lower() not in PLOT_FORMATS:
        raise InputError(f"--plot needs a file that ends in .{', .'.join(PLOT_FORMATS)}, not {arguments.plot!r}")
    if all(outputs.values()) and len({os.path.realpath(name) for name in outputs.values()}) == 1:
        raise InputError("--plot and --save-problem name the same file")


def _make_record(result: "lw.FitResult") -> dict[str, Any]:
    parameters = {
        name: {
            "value": value,
            "stderr": stderr,
            "fixed": not free,
            "at_bound": name in result.at_bound,
            "undetermined": result.undetermined.get(name),
        }
        for name, value, stderr, free in zip(result.names, result.x, result.stderr, result.free)
    }
    summary = {"success": result.success, "status": str(result.status), "message": result.message, "cost": result.cost}
    return summary | {"parameters": parameters} | {name: getattr(result, name) for name in STATISTICS}


def _save_plot(result: "lw.FitResult", variables: Variables, path: Path) -> None:
    first, *others = variables.predictors.values()
    figure = result.plot(xlabel=None if others else first.label, ylabel=variables.y.label)
    figure.savefig(image := io.BytesIO(), format=path.suffix[1:].lower(), dpi=150)
    write_output_file(path, image.getvalue())
