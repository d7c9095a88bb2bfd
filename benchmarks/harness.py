"""Running steadygrad and the peers' scripts, each in a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("STEADYGRAD_PEERS", HERE / ".peers"))


class Finished(NamedTuple):
    answer: Any  # the JSON on its last line
    seconds: float
    megabytes: float  # at its peak


def process(*command, cache=None):
    """`cache` is a folder for JAX's compiled code."""
    caching = {
        "JAX_COMPILATION_CACHE_DIR": cache,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    command, env = list(map(str, command)), os.environ | (caching if cache else {})
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        began = time.perf_counter()
        child = subprocess.Popen(command, stdout=out, stderr=errors, cwd=HERE, env=env)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        out.seek(0), errors.seek(0)
        if status:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()}")
        return Finished(json.loads(out.readlines()[-1]), seconds, usage.ru_maxrss / 1024)


def command(name, *arguments, cache=None, **options):
    """The steadygrad command that does what `steadygrad.NAME(*arguments, **options)` does."""
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    program = Path(sys.executable).with_name("steadygrad")
    return process(program, name, *arguments, *flags, "--json", cache=cache)


def from_python(name, *calls):
    """Calls of one function, each (arguments, options), in a process that has started JAX."""
    answers = process(sys.executable, "calls.py", name, json.dumps(calls)).answer
    return [Finished(*answer) for answer in answers]


def peer(script, name=None, cache=None, **settings):
    """Run peers/run_SCRIPT.py in its peer's own environment, which is installed on first use."""
    name = name or script
    python = PEERS / name / "bin" / "python"
    if not (PEERS / name / "installed").exists():
        venv.create(PEERS / name, with_pip=True)
        requirements = HERE / "peers" / f"{name}.txt"
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", requirements], check=True)
        (PEERS / name / "installed").touch()
    return process(python, "-m", f"peers.run_{script}", json.dumps(settings), cache=cache).answer
