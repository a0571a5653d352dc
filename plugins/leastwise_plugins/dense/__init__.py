"""Backends for a dense matrix in memory."""
