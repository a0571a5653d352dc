"""Jacobians by finite differences."""
