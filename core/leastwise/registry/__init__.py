"""Finding plugins, and looking them up by name."""
