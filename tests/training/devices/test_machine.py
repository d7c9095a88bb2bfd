"""Cores and memory are the container's, and the compiled program decides how many seeds fit."""

import math
import os
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from support import QUICK, spec_of
from toy_envs import Counter

import steadygrad as sg
from steadygrad.envs.host.backends import open_simulator
from steadygrad.envs.source import EnvSource
from steadygrad.training.devices import cgroups, machine
from steadygrad.training.devices.placement import Job, Local

V2 = "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw"
V1 = (
    "31 20 0:27 {top} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "32 20 0:28 {top} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory"
)
V1_GROUPS = "5:cpuset:/\n4:memory:/job/step\n3:cpu,cpuacct:/job/step\n0::/"
UNLIMITED = 9223372036854771712

SYSTEMS = {
    "none": ("", "", {}, 64, math.inf),
    "v2 container": (
        *("0::/", V2),
        {
            "cpu.max": "150000 100000",
            "memory.max": 1000,
            "memory.current": 700,
            "memory.stat": "anon 400\nactive_file 100\ninactive_file 200",
        },
        *(2, 600),
    ),
    "v2 nested": (
        *("0::/job/a:b", V2),
        {
            "job/cpu.max": "300000 100000",
            "job/a:b/cpu.max": "max 100000",
            "job/memory.max": 1000,
            "job/memory.current": 900,
            "job/a:b/memory.max": 500,
            "job/a:b/memory.current": 10,
            "other/memory.max": 1,
        },
        *(3, 100),
    ),
    "v2 over its limit": (
        *("0::/", V2),
        {"cpu.max": "1000 100000", "memory.max": "max", "memory.high": 10, "memory.current": 20},
        *(1, 0),
    ),
    "v1 nested": (
        *(V1_GROUPS, V1.format(top="/")),
        {
            "cpu,cpuacct/job/cpu.cfs_quota_us": 200000,
            "cpu,cpuacct/job/cpu.cfs_period_us": 50000,
            "cpu,cpuacct/job/step/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/job/step/cpu.cfs_period_us": 100000,
            "memory/job/memory.limit_in_bytes": 1000,
            "memory/job/memory.usage_in_bytes": 500,
            "memory/job/memory.stat": "inactive_file 0\ntotal_inactive_file 200",
            "memory/job/step/memory.limit_in_bytes": UNLIMITED,
        },
        *(4, 700),
    ),
    "v1 container": (
        *(V1_GROUPS, V1.format(top="/job/step")),
        {
            "cpu,cpuacct/cpu.cfs_quota_us": 12800000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": UNLIMITED,
            "memory/memory.usage_in_bytes": 100,
            "memory/memory.stat": "hierarchical_memory_limit 400",
        },
        *(64, 300),
    ),
}


@pytest.mark.parametrize("system", SYSTEMS)
def test_limits_are_those_of_the_container(system, monkeypatch, tmp_path):
    groups, mounts, limits, cores, memory = SYSTEMS[system]
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    if groups:
        files |= {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert (machine.cores(), cgroups.memory_left()) == (cores, memory)
    assert machine.free_memory() == memory or memory == math.inf


def test_the_compiled_size_counts_activations():
    def loss(x):
        return jax.lax.fori_loop(0, 1000, lambda _, x: jax.numpy.sin(x), x).sum()

    # The gradient keeps 1,000 steps of 1,000 floats, though its input and output are small.
    compiled = jax.jit(jax.grad(loss)).lower(np.zeros(1000, np.float32)).compile()
    assert machine.compiled_bytes([compiled]) == pytest.approx(4e6, rel=0.02)


@pytest.fixture
def plan(monkeypatch):
    """The seeds at once in each wave, if a compiled seed needs 1 GB."""
    spec = spec_of("CartPole-v1", QUICK)

    def sizes(self, jobs):
        engines = [self._engines[job]() for job in jobs]
        return [10**9 * (e.seed_batch.size if hasattr(e, "seed_batch") else 1) for e in engines]

    def seeds_at_once(free, batched=False, most=100):
        monkeypatch.setattr(Local, "_compile", sizes)
        monkeypatch.setattr(machine, "free_memory", lambda: int(free))
        monkeypatch.setattr(machine, "accelerated", lambda: batched)
        bounded = replace(spec, seeds_that_fit=most)
        jobs = [Job(bounded, seed, Path(str(seed))) for seed in range(8)]
        return [wave.threads for wave in Local(cores=8).prepare(jobs, jobs)]

    return seeds_at_once


def test_as_many_seeds_run_at_once_as_fit(plan):
    assert [plan(free) for free in (8e9, 3.5e9, 1e9)] == [[8], [3], [1]]
    assert [plan(free, batched=True) for free in (8e9, 3.5e9)] == [[8], [3, 3, 2]]
    assert plan(8e9, most=1) == [1] and plan(8e9, batched=True, most=4) == [4, 4]
    for batched in (False, True):
        with pytest.raises(sg.InputError, match=r"needs about 1\.00 GB.*0\.50 GB is free"):
            plan(5e8, batched)


def test_a_program_that_does_not_fit_is_refused_before_anything_is_written(monkeypatch):
    monkeypatch.setattr(machine, "seeds_that_fit", lambda *_: 100)
    monkeypatch.setattr(machine, "free_memory", lambda: 1000)
    with pytest.raises(sg.InputError, match="mostly for its compiled update"):
        sg.train("CartPole-v1", QUICK, steps=32, seeds=2)
    assert not Path("runs").exists()


@pytest.mark.skipif(os.name != "posix", reason="needs worker processes")
def test_a_worker_process_keeps_jax_off_the_gpu(monkeypatch):
    def factory():
        Path(f"platform-{os.environ['JAX_PLATFORMS']}").touch()
        return Counter()

    monkeypatch.setenv("JAX_PLATFORMS", "cuda,cpu")
    with open_simulator(EnvSource.parse(factory), 2, workers=1, cores=1, expected_steps=1):
        assert Path("platform-cpu").exists()
