import numpy as np

import leastwise as lw
from core.fitting.batch.test_fit_many import DECAY, START, X, make_curves
from plugins.distributed.test_cluster import client, da  # noqa: F401


def test_fit_many_dask_cluster_matches_local_result(request):
    Y, _ = make_curves(40)
    expected = lw.fit_many(DECAY, X, Y, START)  # Compiled here, so that the workers need only load it.
    with request.getfixturevalue("client").as_current():
        assert np.array_equal(lw.fit_many(DECAY, X, da.from_array(Y, (10, 37)), START).x, expected.x)
