"""Backends for matrices that are not in the host's memory: in the chunks of a Dask array, or on a device."""
