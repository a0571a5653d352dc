"""The drivers of the minimizer: each implements `interface` for one kind of model and processor."""
