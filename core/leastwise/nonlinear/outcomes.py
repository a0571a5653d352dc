"""What the steps of an iteration return. The values are distinct from those of `Status`, which ends a solve."""

SEARCHING = 2  # Compute a trial step, or another one.
PROPOSED = 3  # A trial point is ready to be evaluated.
ACCEPTED = 4  # x has moved.
FINAL_ACCEPTED = 5  # x has moved, by the step that was expected to meet the tolerance.
TOLERANCE_MET = 6  # No further step is needed.
NO_PROGRESS = 7  # No step reduces the cost.
RESTART = 8  # Iterate again from x, with D and the step size reset.
