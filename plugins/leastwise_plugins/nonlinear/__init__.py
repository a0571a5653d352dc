"""Nonlinear methods. All but variable projection are a choice of parts for the minimizer."""
