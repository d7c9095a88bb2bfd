"""Running steadygrad and the peers' scripts, each in a process of its own."""

import json
import os
import signal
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
    answer: Any  # the JSON on its last line, or None if it was interrupted
    seconds: float
    megabytes: float  # at its peak


def process(*command, cache=None, cwd=HERE, stop_when=None):
    """Run a command to its end. `cache` is a folder for JAX's compiled code.

    `stop_when(seconds)` is called once a second, and interrupts the command by returning True.
    """
    command, env = list(map(str, command)), dict(os.environ)
    if cache:
        env.update(JAX_COMPILATION_CACHE_DIR=cache, JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0")
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        began, stopped = time.perf_counter(), False
        child = subprocess.Popen(command, stdout=out, stderr=errors, cwd=cwd, env=env)
        while not (ended := os.wait4(child.pid, os.WNOHANG if stop_when else 0))[0]:
            time.sleep(1)
            if stop_when(time.perf_counter() - began) and not stopped:
                os.kill(child.pid, signal.SIGTERM)
                stopped = True
        seconds, (_, status, usage) = time.perf_counter() - began, ended
        out.seek(0), errors.seek(0)
        if status and not stopped:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()}")
        answer = None if stopped else json.loads(out.readlines()[-1])
        return Finished(answer, seconds, usage.ru_maxrss / 1024)


def command(name, *arguments, cache=None, cwd=HERE, stop_when=None, **options):
    """The steadygrad command that does what `steadygrad.NAME(*arguments, **options)` does."""
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    words = Path(sys.executable).with_name("steadygrad"), name, *arguments, *flags, "--json"
    return process(*words, cache=cache, cwd=cwd, stop_when=stop_when)


def from_python(name, *calls):
    """Calls of one function, each (arguments, options), in a process that has started JAX."""
    answers = process(sys.executable, "support/calls.py", name, json.dumps(calls)).answer
    return [Finished(*answer) for answer in answers]


def peer(function, cache=None, **settings):
    """Call `MODULE:FUNCTION` of peers/ in a virtual environment, which is installed on first use.

    The first word of the module's name says which one.
    """
    name = function.partition("_")[0]
    python = PEERS / name / "bin" / "python"
    if not (PEERS / name / "installed").exists():
        venv.create(PEERS / name, with_pip=True)
        requirements = HERE / "peers" / f"{name}.txt"
        subprocess.run([python, "-m", "pip", "install", "-q", "-r", requirements], check=True)
        (PEERS / name / "installed").touch()
    return process(python, "-m", "peers", function, json.dumps(settings), cache=cache).answer
