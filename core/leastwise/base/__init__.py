"""Input checks, errors, storage kinds and threads. This package imports no other part of leastwise."""
