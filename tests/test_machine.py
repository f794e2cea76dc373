import os
from pathlib import Path

import pytest
from support import write

from gridlake.base import machine


@pytest.mark.parametrize(
    ("membership", "limits"),
    [
        ("0::/pod/box", {"pod/box/memory.max": "max", "pod/memory.max": "5000000"}),
        ("0::/", {"memory.max": "5000000"}),
        ("4:memory:/docker/1f\n3:cpu:/", {"memory/memory.limit_in_bytes": "5000000"}),
    ],
)
def test_a_container_limits_the_memory(membership, limits, monkeypatch):
    monkeypatch.setattr(machine, "MEMBERSHIP", write("membership", membership))
    monkeypatch.setattr(machine, "CGROUPS", Path("groups"))
    assert machine.available_memory() > 5_000_000
    for name, limit in limits.items():
        write(f"groups/{name}", limit + "\n")
    assert machine.available_memory() == 5_000_000


@pytest.mark.parametrize(("quota", "cores"), [("max", 8), ("100000", 1), ("250000", 3)])
def test_a_container_limits_the_cores(quota, cores, monkeypatch):
    monkeypatch.setattr(machine, "MEMBERSHIP", write("membership", "0::/pod/box"))
    monkeypatch.setattr(machine, "CGROUPS", Path("groups"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8), raising=False)
    write("groups/pod/box/cpu.max", "max 100000\n")
    write("groups/pod/cpu.max", f"{quota} 100000\n")
    assert machine.cores.__wrapped__() == cores


@pytest.mark.parametrize(("quota", "cores"), [("-1", 8), ("50000", 1), ("125000", 3)])
def test_a_container_of_cgroup_version_1_limits_the_cores(quota, cores, monkeypatch):
    monkeypatch.setattr(machine, "MEMBERSHIP", write("membership", "3:cpu,cpuacct:/docker/1f"))
    monkeypatch.setattr(machine, "CGROUPS", Path("groups"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8), raising=False)
    write("groups/cpu/cpu.cfs_quota_us", f"{quota}\n")
    write("groups/cpu/cpu.cfs_period_us", "50000\n")
    assert machine.cores.__wrapped__() == cores
