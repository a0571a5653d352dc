"""`fit_many`: the compiled minimizer applied to a batch of small fits."""
