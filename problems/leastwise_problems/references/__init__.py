"""Reference solutions and their attainable accuracy, computed without the solvers under test."""
