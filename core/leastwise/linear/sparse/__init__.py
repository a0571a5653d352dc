"""Linear problems with no small R: sparse matrices and operators, solved through a `DampedSolver`."""
