"""The types, hooks and helpers that a plugin is written with. Numerical building blocks are in `leastwise.linalg`."""

from leastwise.base.errors import UnsupportedError
from leastwise.base.text import sanitize_text
from leastwise.compiler.kernels import kernel, lean
from leastwise.expression.problem import formula_problem
from leastwise.io.files import read_record, write_atomically
from leastwise.linalg.reduction import Reduction
from leastwise.linear.blocks.equations import Equations
from leastwise.linear.blocks.source import BlockBackend, Blocks
from leastwise.linear.result import make_result
from leastwise.linear.sparse.damped import DampedSolver
from leastwise.linear.transforms import solve_as_real, solve_separately
from leastwise.nonlinear.attempts import select_best_result
from leastwise.nonlinear.evaluator import Evaluator, OutOfBudget
from leastwise.nonlinear.local_model import compute_curvature, solve_damped, solve_normal_equations
from leastwise.nonlinear.method import Method
from leastwise.nonlinear.scaling import identity, largest_column_norms
from leastwise.nonlinear.search import line_search, trust_region
from leastwise.nonlinear.state import Model
from leastwise.problem.descriptors import Backend, Case, Policy, Problem, Reference, Solver
from leastwise.problem.linear import LinearProblem
from leastwise.problem.nonlinear import NonlinearProblem
from leastwise.problem.result import LazyField, Result, Status
from leastwise.registry.calls import find_descriptor, get_origin
from leastwise.registry.hookspecs import hookimpl
from leastwise.registry.validation import require_options
from leastwise.verification.objective import compute_cost
from leastwise.verification.optimality import compute_kkt_residual, compute_orthogonality_loss, is_minimum
from leastwise.verification.verdict import Judgement, compute_required_digits, judge
