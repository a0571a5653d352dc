"""A Dask array of curves: each block is fitted on the worker that holds it, and only the results are transferred."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise, product, starmap
from typing import Any

import numpy as np

from leastwise.base.errors import InputError
from leastwise.fitting.batch.job import Job
from leastwise.nonlinear.drivers.batch import BatchOutput, allocate_output


def fit_blocks(job: Job, fit_job: Callable[[Job], BatchOutput]) -> BatchOutput:
    """Run on Dask's current scheduler: its local threads, or the user's cluster."""
    import dask
    import dask.array as da

    if np.isnan(job.Y.shape).any():
        raise InputError("Y has chunks of unknown size; call Y.compute_chunk_sizes() first")
    Y = da.asarray(job.Y).rechunk({-1: -1})
    edges = [np.cumsum((0, *sizes)).tolist() for sizes in Y.chunks[:-1]]
    block_indices = list(product(*(starmap(slice, pairwise(axis_edges)) for axis_edges in edges)))
    template = replace(job, x={}, Y=None, sigma=None, parameters=job.parameters._replace(start=np.empty(0)))
    # Inside a partial, the job is opaque to Dask, which would otherwise search its fields for tasks.
    fit_block, tasks = dask.delayed(partial(_fit_block, fit_job, template)), []
    for index, block in zip(block_indices, Y.to_delayed().ravel()):
        x = {name: array if name in job.shared_x else _slice_block(array, index) for name, array in job.x.items()}
        tasks.append(fit_block(x, block, _slice_block(job.sigma, index), _slice_block(job.parameters.start, index)))

    output = allocate_output(job.fit_count, len(job.parameters.names))
    for index, block in zip(block_indices, dask.compute(*tasks)):
        for array, values in zip(output, block):
            view = array.reshape(job.shape + array.shape[1:])
            view[index] = values.reshape(np.shape(view[index]))
    return output


def _slice_block(array: Any, index: tuple[slice, ...]) -> Any:
    if array is None or array.ndim == 1:
        return array
    return array[tuple(span if size > 1 else slice(None) for span, size in zip(index, array.shape))]


def _fit_block(fit_job: Callable[[Job], BatchOutput], template: Job, x: Any, Y: Any, sigma: Any, start: Any) -> Any:
    parameters = template.parameters._replace(start=start)
    return tuple(fit_job(replace(template, x=x, Y=Y, sigma=sigma, parameters=parameters)))
