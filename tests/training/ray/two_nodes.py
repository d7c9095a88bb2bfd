"""A Ray cluster of two nodes, for a process in a network namespace that has only loopback.

A head node looks up cloud metadata and reports usage, so it is never started anywhere else.
"""

import os
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

ISOLATED = ["unshare", "--map-root-user", "--net"]


def can_isolate():
    try:
        trial = [*ISOLATED, "ip", "link", "set", "lo", "up"]
        return subprocess.run(trial, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


@contextmanager
def two_nodes():
    """The cluster, and the node that is not its head."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            HOME=home,
            RAY_TMPDIR=home,
            RAY_USAGE_STATS_ENABLED="0",
            RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:1",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        )
        from ray.cluster_utils import Cluster

        small = {"num_cpus": 1, "object_store_memory": 100 * 2**20}
        cluster = Cluster(initialize_head=True, head_node_args=small | {"include_dashboard": False})
        try:
            yield cluster, cluster.add_node(**small)
        finally:
            cluster.shutdown()
