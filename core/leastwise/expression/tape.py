"""Evaluates expressions over many data points, with nothing to compile for a new formula.

The expressions become a tape of instructions (operation, target, a, b) on the rows of a small work array, and one
kernel runs the tape on one block of points after another. A short data set then costs a single call, where NumPy would
need one for each operation, and a long one stays in the cache.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from leastwise.base.arrays import Array
from leastwise.compiler.functions import cos, exp, log, log1p, pow, sin, tanh
from leastwise.compiler.kernels import kernel, link, specialize
from leastwise.expression.graph import OPERATIONS, Graph, chain_multiply, lower_graph

_OPCODES = {op: code for code, op in enumerate([*OPERATIONS, "constant", "parameter", "predictor", "store"])}
ADD, SUBTRACT, MULTIPLY, DIVIDE, NEGATE, CHAIN_MULTIPLY, LESS, ABS, MIN, MAX, SQRT, POW = range(12)
EXP, EXPM1, LOG, LOG1P, SIN, COS, TAN, ASIN, ACOS, ATAN, SINH, COSH, TANH, ASINH, ACOSH, ATANH = range(12, 28)
ATAN2, ERF, ERFC, CONSTANT, PARAMETER, PREDICTOR, STORE = range(28, 35)

BLOCK_SIZE = 256  # Points in a row of the work array: amortises the dispatch, and keeps the array in cache.
MAX_POINTS_PER_CALL = 2**17  # Compiled code does not handle signals, so it returns this often to allow Ctrl-C.


class Instructions(NamedTuple):
    """The first arguments of `run_tape`."""

    code: Array
    setup_length: int  # How many leading instructions do not depend on the data point.
    row_count: int
    constants: Array


class Tape:
    """Instructions that compute some nodes of a graph."""

    def __init__(self, graph: Graph, roots: list[int]) -> None:
        graph, roots = lower_graph(graph, roots)
        dependencies = graph.find_dependencies(roots)
        constants = [k for k in dependencies if graph.nodes[k].op == "constant"]
        values = np.array([graph.nodes[k].value for k in constants], dtype=float)
        self.output_count, self.run_tape = len(roots), _compile_run_tape()

        # A point-independent node is computed once and keeps its row. Other rows are freed after their last use.
        setup = [k for k in dependencies if not graph.varies[k]]
        rows, row_count = {k: row for row, k in enumerate(setup)}, len(setup)
        slots = {k: slot for slot, k in enumerate(constants)}
        last_use = {operand: k for k in dependencies for operand in graph.nodes[k].operands}
        columns: dict[int, list[int]] = {}
        for column, root in enumerate(roots):
            columns.setdefault(root, []).append(column)
        code: list[tuple[int, int, int, int]] = []
        free_rows: list[int] = []
        for k in setup + [k for k in dependencies if graph.varies[k]]:
            op, operands, value = graph.nodes[k]
            if k not in rows:
                rows[k] = free_rows.pop() if free_rows else row_count
                row_count = max(row_count, rows[k] + 1)
            a, b = (rows[operands[0]], rows[operands[-1]]) if operands else (slots.get(k, value), 0)
            code.append((_OPCODES[op], rows[k], int(a), b))
            if graph.varies[k]:
                code += [(STORE, column, rows[k], 0) for column in columns.pop(k, ())]
                dead_nodes = (node for node in {k, *operands} if graph.varies[node] and last_use.get(node, k) == k)
                free_rows += [rows[node] for node in dead_nodes]
        code += [(STORE, column, rows[k], 0) for k in columns for column in columns[k]]
        self.instructions = Instructions(np.array(code, dtype=np.uint32), len(setup), row_count, values)

    def __call__(self, data: Array, p: Array) -> Array:
        """One row for each node, from `data` with one row for each predictor. Both are contiguous and of doubles."""
        m = data.shape[1]
        out = np.empty((self.output_count, m))
        for begin in range(0, m, MAX_POINTS_PER_CALL):
            self.run_tape(*self.instructions, p, data, out, begin)
        return out


@cache
def _compile_run_tape() -> Callable[..., float]:
    vector, matrix = np.zeros(2), np.zeros((2, 2))
    return specialize(link(run_tape, {}), matrix.astype(np.uint32), 0, 0, vector, vector, matrix, matrix, 0)


@kernel
def run_tape(
    code: Array, setup_length: int, row_count: int, constants: Array, p: Array, data: Array, out: Array, begin: int
) -> float:
    """Fill `out` for up to `MAX_POINTS_PER_CALL` points from `begin`, and return the end index."""
    end = min(begin + MAX_POINTS_PER_CALL, data.shape[1])
    work = np.empty((row_count, min(end - begin, BLOCK_SIZE)))
    for k in range(setup_length):  # Point-independent: compute one entry, and broadcast it along the row.
        if code[k, 0] == CONSTANT:
            work[k, 0] = constants[code[k, 2]]
        elif code[k, 0] == PARAMETER:
            work[k, 0] = p[code[k, 2]]
        else:
            execute_instructions(code[k : k + 1], work, data, out, np.intp(0), np.intp(1))
        value = work[k, 0]
        for i in range(work.shape[1]):
            work[k, i] = value
    for first in range(begin, end, BLOCK_SIZE):
        execute_instructions(code[setup_length:], work, data, out, first, min(BLOCK_SIZE, end - first))
    return float(end)


@kernel
def execute_instructions(code: Array, work: Array, data: Array, out: Array, first: Any, count: Any) -> None:
    """Run instructions on `count` points from `first`. Each common operation has its own loop, to be vectorised."""
    offset, size = np.uintp(first), np.uintp(count)  # An unsigned index needs no check for negative values.
    for k in range(len(code)):
        op, t, a, b = code[k, 0], code[k, 1], code[k, 2], code[k, 3]
        if op == MULTIPLY:
            for i in range(size):
                work[t, i] = work[a, i] * work[b, i]
        elif op == CHAIN_MULTIPLY:
            for i in range(size):
                work[t, i] = chain_multiply(work[a, i], work[b, i])
        elif op == ADD:
            for i in range(size):
                work[t, i] = work[a, i] + work[b, i]
        elif op == SUBTRACT:
            for i in range(size):
                work[t, i] = work[a, i] - work[b, i]
        elif op == DIVIDE:
            for i in range(size):
                work[t, i] = work[a, i] / work[b, i]
        elif op == NEGATE:
            for i in range(size):
                work[t, i] = -work[a, i]
        elif op == PREDICTOR:
            for i in range(size):
                work[t, i] = data[a, offset + i]
        elif op == STORE:
            for i in range(size):
                out[t, offset + i] = work[a, i]
        elif op == EXP:
            for i in range(size):
                work[t, i] = exp(work[a, i])
        elif op == LOG:
            for i in range(size):
                work[t, i] = log(work[a, i])
        elif op == LOG1P:
            for i in range(size):
                work[t, i] = log1p(work[a, i])
        elif op == POW:
            for i in range(size):
                work[t, i] = pow(work[a, i], work[b, i])
        elif op == SIN:
            for i in range(size):
                work[t, i] = sin(work[a, i])
        elif op == COS:
            for i in range(size):
                work[t, i] = cos(work[a, i])
        elif op == TANH:
            for i in range(size):
                work[t, i] = tanh(work[a, i])
        elif op == SQRT:
            for i in range(size):
                work[t, i] = math.sqrt(work[a, i])
        else:
            for i in range(size):
                work[t, i] = evaluate_operation(op, work[a, i], work[b, i])


@kernel
def evaluate_operation(op: int, u: float, v: float) -> float:
    if op == LESS:
        return 1.0 if u < v else 0.0
    if op == ABS:
        return abs(u)
    if op == MIN:
        return u if u <= v or u != u else v
    if op == MAX:
        return u if u >= v or u != u else v
    if op == EXPM1:
        return math.expm1(u)
    if op == TAN:
        return math.tan(u)
    if op == ASIN:
        return math.asin(u)
    if op == ACOS:
        return math.acos(u)
    if op == ATAN:
        return math.atan(u)
    if op == SINH:
        return math.sinh(u)
    if op == COSH:
        return math.cosh(u)
    if op == ASINH:
        return math.asinh(u)
    if op == ACOSH:
        return math.acosh(u)
    if op == ATANH:
        return math.atanh(u)
    if op == ATAN2:
        return math.atan2(u, v)
    if op == ERF:
        return math.erf(u)
    return math.erfc(u)
