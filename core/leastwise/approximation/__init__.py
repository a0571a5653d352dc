"""Best L² approximations of functions, and least-squares fits to samples, in orthogonal bases."""
