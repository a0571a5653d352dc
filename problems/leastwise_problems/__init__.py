"""The standard problem set. Its cases are in `leastwise.problems()`; `perturbed` and `rescaled` make variants."""

from leastwise_problems.transforms import perturbed as perturbed
from leastwise_problems.transforms import rescaled as rescaled
