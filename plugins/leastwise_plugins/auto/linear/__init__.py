"""The routes by which `auto` solves an unbounded real problem. `dense` selects among them, and `blocks` out of core.

`small`, `cholesky` and `qr` give a first candidate, and `stiff` and `fallbacks` a second if that may be inaccurate. A
route that cannot guarantee its accuracy returns None.
"""
