"""Checks of a solution that share no code with the solvers, so that one bug cannot affect both."""
