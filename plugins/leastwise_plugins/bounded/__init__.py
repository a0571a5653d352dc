"""Least squares with bounds. A variable is *active* while it is kept constant, usually at a bound, or else *free*."""
