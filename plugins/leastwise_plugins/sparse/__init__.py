"""Backends for matrices too large to be dense."""
