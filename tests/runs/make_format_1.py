"""Makes format-1.tar.xz. Run it with the steadygrad of commit 2d944f7:

    python tests/runs/make_format_1.py

The archive holds run folders, and `expected.json`: what each policy did, and what each
interrupted command gave when that version continued it.
"""

import json
import os
import shutil
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

from steadygrad.training.control import Progress
from stored_commands import COMMANDS, HERE, SEARCH, behaviour

import steadygrad as sg
from steadygrad.training import program


class Interrupting(Progress):
    stages = 0

    def begin(self, labels, seeds):
        self.stages += 1
        if self.stages == 3:
            raise KeyboardInterrupt


def stop_half_way(update):
    return sg.STOP if update["update"] == 4 and update["seed"] == 0 else None


program.MOST_CHUNK_UPDATES = 4  # so that a short run can stop half-way
os.chdir(tempfile.mkdtemp())
expected = {}
for name, command in COMMANDS.items():
    stopped = command(out=f"stored/{name}/unfinished", callback=stop_half_way)
    shutil.copytree(f"stored/{name}/unfinished", f"stored/{name}/finished")
    finished = command(out=f"stored/{name}/finished")
    for run in (*stopped.runs, *finished.runs):
        expected[str(run.dir)] = behaviour(name, run.dir) | {"final_return": run.final_return}
expected["search"] = sg.tune(**SEARCH, out="stored/search").to_json()["trials"]
with suppress(KeyboardInterrupt):
    sg.tune(**SEARCH, progress=Interrupting())
Path("expected.json").write_text(json.dumps(expected))
with tarfile.open(HERE / "format-1.tar.xz", "w:xz") as archive:
    for path in sorted(Path().rglob("[!.]*.*")):
        if path.is_file() and "previous" not in path.name and path.suffix not in (".png", ".html"):
            archive.add(path, filter=lambda member: member.replace(mtime=0, deep=False))
