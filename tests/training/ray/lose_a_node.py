"""Runs steadygrad with the given arguments on two nodes, and kills one after the first result.

Only the command itself can see the folder `code`, which it finds as `project`.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

from two_nodes import two_nodes


def finished():
    statuses = Path("remote").rglob("status.json")
    return {
        str(file): file.stat().st_mtime_ns for file in statuses if "finished" in file.read_text()
    }


if __name__ == "__main__":
    Path("project").mkdir()
    private = ["unshare", "--mount", "sh", "-c", 'mount --bind code project && exec "$@"', "sh"]
    with two_nodes() as (cluster, second):
        options = "--out", "remote", "--ray", cluster.address
        command = subprocess.Popen(
            [*private, sys.executable, "-m", "steadygrad", *sys.argv[1:], *options],
            stdout=sys.stderr,
        )
        while command.poll() is None and not finished():
            time.sleep(0.05)
        before = finished()
        cluster.remove_node(second, allow_graceful=False)
        print(json.dumps({"status": command.wait(), "before": before, "after": finished()}))
