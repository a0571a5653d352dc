"""The minimizer behind every nonlinear method, the parts that a method selects, and the drivers that run it."""
