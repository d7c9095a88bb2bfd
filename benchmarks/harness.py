"""Running steadygrad's command and the peers' scripts, each in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("STEADYGRAD_PEERS", HERE / ".peers"))


def json_from(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=HERE)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def train(env, recipe, steps, *options):
    """The JSON of `steadygrad train`, with its usual logs and checkpoints written and discarded."""
    with tempfile.TemporaryDirectory() as out:
        arguments = "train", env, recipe, "--steps", steps, *options, "--out", out, "--json"
        return json_from(sys.executable, "-m", "steadygrad", *arguments)


def peer(script, name=None, **settings):
    """Run peers/run_SCRIPT.py in its peer's own environment, which is installed on first use."""
    name = name or script
    python = PEERS / name / "bin" / "python"
    if not (PEERS / name / "installed").exists():
        venv.create(PEERS / name, with_pip=True)
        requirements = HERE / "peers" / f"{name}.txt"
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", requirements], check=True)
        (PEERS / name / "installed").touch()
    return json_from(python, "-m", f"peers.run_{script}", json.dumps(settings))
