"""Models written as text: a parser, exact derivatives, and their evaluation."""
