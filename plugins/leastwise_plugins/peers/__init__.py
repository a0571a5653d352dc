"""Other libraries' solvers, so that every report compares against them.

Each runs at its own defaults and reports its own success flag. The conformance checks that it fails are recorded in
its `known_failures`, not worked around.
"""
