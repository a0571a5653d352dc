"""Fitting a model to data, with the fit's uncertainties and statistics."""
