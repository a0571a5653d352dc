"""Matrices that are read a block of rows at a time: from disk, on a cluster or on a device."""
