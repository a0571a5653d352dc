"""The public calls that solve a problem, and the dispatch from a name to a plugin."""
