from contextlib import contextmanager, nullcontext

import dask
import pytest
from distributed import Client, LocalCluster


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, **options) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def use_cluster(client):
    """By name: a restarting worker is sent the configuration, and a client does not pickle."""
    with client.as_current(), dask.config.set(scheduler="distributed"):
        yield


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    with (
        use_cluster(request.getfixturevalue("cluster"))
        if request.param == "cluster"
        else nullcontext()
    ):
        yield
