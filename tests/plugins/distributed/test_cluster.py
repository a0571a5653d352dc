"""A real cluster of separate processes, which listens on 127.0.0.1 and only for its own messages."""

import os
import time
from contextlib import suppress
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest

import leastwise as lw
from support import assert_allclose

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

MEMORY_LIMIT = 500_000_000
X = np.arange(1.0, 9.0)
# Even with no dashboard, a scheduler and each worker would open a port for HTTP.
NO_HTTP = "from distributed.node import ServerNode\nServerNode.start_http_server = lambda *_, **__: None"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    lw.lstsq(*make_lazy_problem(2, 1000))  # Compile here, so that the workers need only load the kernels.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("distributed.node.ServerNode.start_http_server", lambda *_, **__: None)
        cluster = distributed.LocalCluster(
            host="127.0.0.1",
            dashboard_address=None,
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            memory_limit=MEMORY_LIMIT,
            preload=[NO_HTTP],
            local_directory=str(tmp_path_factory.mktemp("workers")),
        )
    with cluster, distributed.Client(cluster) as client:
        yield client


def make_lazy_problem(chunks, rows, on_chunk=lambda chunk_index: None):
    """Return an integer A that is generated chunk by chunk on the workers, and b = AX, exactly."""

    def make_entries(chunk_index):
        return np.random.PCG64(chunk_index).random_raw(rows).view(np.int8).reshape(rows, len(X))

    def make_A(block_id):
        on_chunk(block_id[0])
        return make_entries(block_id[0]).astype(float)

    def make_b(block_id):
        return (make_entries(block_id[0]) @ X.astype(np.int16)).astype(float)

    A = da.map_blocks(make_A, chunks=((rows,) * chunks, (len(X),)), meta=np.empty((0, 0)))
    return A, da.map_blocks(make_b, chunks=A.chunks[:1], meta=np.empty(0))


def get_worker_ids(client):
    return set(client.run(os.getpid).values())


def test_cluster_fixture_listens_only_on_own_loopback_ports(client):
    workers = client.scheduler_info()["workers"]
    addresses = [client.scheduler.address, *workers, *(worker["nanny"] for worker in workers.values())]
    processes = map(psutil.Process, {os.getpid(), *get_worker_ids(client)})

    connections = [connection for process in processes for connection in process.net_connections()]
    listening = {tuple(connection.laddr) for connection in connections if connection.status == "LISTEN"}

    assert len(get_worker_ids(client) - {os.getpid()}) == 2
    assert listening == {("127.0.0.1", urlsplit(address).port) for address in addresses}


def test_lstsq_matrix_exceeds_worker_memory_transfers_only_factors(client):
    A, b = make_lazy_problem(chunks=250, rows=250_000)
    assert A.nbytes >= 4 * 2 * MEMORY_LIMIT
    workers = get_worker_ids(client)

    result = lw.lstsq(A, b)

    assert_allclose(result.x, X, 1e-13)
    assert get_worker_ids(client) == workers  # None was restarted for exceeding its memory limit.
    transferred = client.run(lambda dask_worker: sum(log["total"] for log in dask_worker.transfer_incoming_log))
    assert 0 < sum(transferred.values()) < 250 * 4000


@pytest.mark.parametrize("options", [{"refine": True, "weights": np.arange(40_000)}, {"bounds": (0, 5)}])
def test_lstsq_on_cluster_is_bitwise_equal_to_local_scheduler(client, options):
    A, b = make_lazy_problem(chunks=20, rows=2000)

    on_cluster = lw.lstsq(A, da.sin(b) + b, **options)
    with dask.config.set(scheduler="synchronous"):
        local = lw.lstsq(A, da.sin(b) + b, **options)

    assert np.array_equal(on_cluster.x, local.x)
    assert np.array_equal(on_cluster.residual, local.residual)


def test_lstsq_worker_killed_midway_is_bitwise_unchanged(client, tmp_path):
    def kill_worker_midway(chunk_index):
        (tmp_path / f"made-{chunk_index}-{os.getpid()}").touch()
        time.sleep(0.01)
        if len(list(tmp_path.glob("made-*"))) >= 20:
            with suppress(FileNotFoundError):  # Only the first worker to get here is killed.
                (tmp_path / "armed").rename(tmp_path / f"killed-{os.getpid()}")
                psutil.Process().kill()

    def solve(on_chunk):
        A, b = make_lazy_problem(40, 20_000, on_chunk)
        return lw.lstsq(A, b + da.sin(b))

    expected, workers = solve(lambda chunk_index: None), get_worker_ids(client)
    (tmp_path / "armed").touch()

    result = solve(kill_worker_midway)

    (killed_pid,) = (int(path.name.removeprefix("killed-")) for path in tmp_path.glob("killed-*"))
    assert killed_pid in workers
    assert len(list(tmp_path.glob("made-*"))) > 40  # Its chunks were recomputed.
    assert np.array_equal(result.x, expected.x)
    assert result.cost == expected.cost
