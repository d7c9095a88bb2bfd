"""What the command line sets for its whole process: signals, XLA's flags and the cache's size."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from support import command

from steadygrad import two_devices
from steadygrad.cli import cache, process
from steadygrad.errors import InputError

TERMINATED = """
import signal, time

def plainly():
    signal.raise_signal(signal.SIGTERM)

def in_an_import():
    try:
        plainly()
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None

def in_a_finaliser():
    type("Garbage", (), {"__del__": lambda self: plainly()})()
    for _ in range(6000):
        time.sleep(0.01)
"""


@pytest.mark.parametrize(
    ("name", "how"),
    [("variance", "plainly"), ("check", "in_an_import"), ("train", "in_a_finaliser")],
)
def test_sigterm_is_an_interruption(name, how):
    Path("stop.py").write_text(TERMINATED)
    done = command(name, f"stop.py:{how}", *(["ppo"] if name == "variance" else []))
    assert (done.returncode, done.stderr) == (130, "steadygrad: Interrupted.\n")


def test_the_users_xla_flags_come_last():
    ours = process.merged_xla_flags("")
    assert "small_while_loop" in ours
    assert process.merged_xla_flags(" --xla_dump_to='a b'") == f"{ours} --xla_dump_to='a b'"
    Path("flags").write_text("--xla_dump_to=a\n")
    assert process.merged_xla_flags("flags") == f"{ours} --xla_dump_to=a"
    with pytest.raises(InputError, match="XLA_FLAGS must be"):
        process.merged_xla_flags("xla_dump_to=a")


def test_two_devices_are_used_only_where_one_may_wait_for_the_other(monkeypatch):
    devices = jax.devices("cpu")[:1] * 2
    monkeypatch.setattr(jax, "devices", lambda: devices)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    assert not two_devices.available()
    monkeypatch.setenv("XLA_FLAGS", process.merged_xla_flags("--xla_dump_to=a"))
    assert two_devices.available()


SLOW_DEVICE = """
import time
from steadygrad.cli import process
process.configure()
import jax
from steadygrad import two_devices

def both(x):
    slow = lambda: jax.pure_callback(lambda x: time.sleep(1.5) or x, x, x)
    return two_devices.one_each(lambda: x, slow)

print(sum(jax.jit(two_devices.on_both(both, "jobs"))(two_devices.replicate(1.0, "jobs"))))
"""


def test_our_flags_lift_xlas_limit_on_a_wait():
    """XLA takes a flag's last value, so short limits before ours stand in for its own."""
    limits = [flag.replace("=-1", "=0") for flag in process.merged_xla_flags("").split()]
    flags = process.merged_xla_flags(" ".join([*limits, process.merged_xla_flags("")]))
    variables = os.environ | {"XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", SLOW_DEVICE], env=variables, capture_output=True)
    assert (done.returncode, done.stdout.strip()) == (0, b"2.0"), done.stderr


def fill(folder, size):
    """Three entries. The oldest is the one that was read last."""
    folder.mkdir(parents=True)
    for name, read, written in [("a", 400, 100), ("b", 200, 200), ("c", 300, 300)]:
        with (folder / name).open("wb") as file:
            file.truncate(size)
        os.utime(folder / name, (read, written))


def test_the_cache_loses_its_least_recently_used_entries(monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 25)
    cache.prune(Path("absent"))
    fill(Path("jax"), 10)
    cache.prune(Path("jax"))
    assert sorted(file.name for file in Path("jax").iterdir()) == ["a", "c"]
    Path("jax/d").write_bytes(bytes(10))
    cache.prune(Path("jax"))
    assert sorted(file.name for file in Path("jax").iterdir()) == ["a", "d"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs XDG_CACHE_HOME and sparse files")
def test_only_our_own_cache_folder_is_pruned(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = cache.default_folder()
    fill(folder, cache.MOST_BYTES // 2)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(folder))
    assert command("--version").returncode == 0 and len(list(folder.iterdir())) == 3
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    assert command("--version").returncode == 0 and len(list(folder.iterdir())) == 2
