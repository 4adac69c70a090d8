"""Defaults and refusals follow the limits of a control group, here in made-up trees."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.host_only

MIB = 1 << 20
CORES = len(os.sched_getaffinity(0))
MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
FREE_2 = {"memory.max": "max", "cpu.max": "max 100000"}
TIGHT_2 = {"memory.max": 64 * MIB, "cpu.max": "50000 100000"}
GROUPS_1 = "5:cpuset:/other\n4:memory:/docker/f00\n2:cpu,cpuacct:/docker/f00\n0::/"


def version_1(group, memory, quota):
    return {
        f"memory{group}": {"memory.limit_in_bytes": memory},
        f"cpu{group}": {"cpu.cfs_quota_us": quota, "cpu.cfs_period_us": 100000},
    }


# The process's groups, and the files of each folder.
LIMITED = {
    "a container's own view": ("0::/", {".": TIGHT_2}),
    "a service": ("0::/a.slice/b:c.scope", {"a.slice": FREE_2, "a.slice/b:c.scope": TIGHT_2}),
    "a step of a job": ("0::/job/step/task", {"job": TIGHT_2, "job/step/task": FREE_2}),
    "a looser parent": (
        "0::/pod/box",
        {"pod": {"memory.max": 128 * MIB, "cpu.max": "800000 100000"}, "pod/box": TIGHT_2},
    ),
    "version 1": (GROUPS_1, version_1("/docker/f00", 64 * MIB, 100000)),
    "version 1, mounted from the group down": (GROUPS_1, version_1("", 64 * MIB, 1000)),
}
UNLIMITED = {
    "no groups": ("", {}),
    "no limits": ("0::/a", {"a": FREE_2}),
    "version 1 with no limits": (GROUPS_1, version_1("", 9223372036854771712, -1)),
    "more than the machine": ("0::/", {".": {"memory.max": 2 * MEMORY, "cpu.max": "9999999 1000"}}),
    "a sibling's limits": ("0::/job2", {"job": TIGHT_2}),
    "another controller's group": (GROUPS_1, version_1("/other", 64 * MIB, 1000)),
    "outside the mounted part": ("0::/../elsewhere", {".": TIGHT_2}),
    "nonsense": ("\n:\nx\n0::/", {".": {"memory.max": "", "cpu.max": "1000 0"}}),
    "too long a name": ("0::" + "/a" * 5000, {}),
}


@pytest.fixture
def contain(headrace, monkeypatch):
    def enter(groups, folders):
        Path("root/proc/self").mkdir(parents=True)
        Path("root/proc/self/cgroup").write_text(f"{groups}\n")
        for name, files in folders.items():
            folder = Path("root/sys/fs/cgroup", name)
            folder.mkdir(parents=True, exist_ok=True)
            for file, value in files.items():
                (folder / file).write_text(f"{value}\n")
        monkeypatch.setenv("HEADRACE_SYSTEM_ROOT", os.path.abspath("root"))
        found = json.loads(headrace.run("doctor", "--json").stdout)
        assert f"cpu, {found['host']['cores']} thread" in found["gpu"]["device"]
        return found["host"]["cores"], found["host"]["memory_bytes"]

    headrace.device = "cpu"
    return enter


@pytest.mark.parametrize("kind", LIMITED)
def test_the_tightest_limit_counts(contain, kind):
    assert contain(*LIMITED[kind]) == (1, 64 * MIB)


@pytest.mark.parametrize("kind", UNLIMITED)
def test_otherwise_the_machine_counts(contain, kind):
    assert contain(*UNLIMITED[kind]) == (CORES, MEMORY)


def test_a_part_of_a_core_is_rounded_up(contain):
    assert contain("0::/", {".": {"cpu.max": "100001 100000"}}) == (min(CORES, 2), MEMORY)


def test_a_benchmark_reports_the_container_and_not_the_machine(headrace, contain):
    contain(*LIMITED["a service"])
    report = headrace.run("bench", "read.pagecache", "--quick", "--runs=1", "--json").stdout
    hardware = json.loads(report)["hardware"]
    assert (hardware["cores"], hardware["memory_bytes"]) == (1, 64 * MIB)


def test_a_file_that_would_fill_the_container_is_not_pinned(headrace, contain):
    contain(*LIMITED["a service"])
    np.lib.format.open_memmap("table.npy", "w+", np.uint8, (48 << 10, 1024))
    Path("ids").write_text("1\n")
    gather = ("gather", "table.npy", "ids", "-o", "rows.npy", "--cache", "1MiB")
    assert "pinned budget" in headrace.fails(*gather, "--resident")
    headrace.run(*gather)
    assert np.load("rows.npy").shape == (1, 1024)


def test_a_graph_that_would_fill_the_container_is_refused(headrace, contain):
    contain(*LIMITED["a service"])
    sizes = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    usable = 64 * MIB + int(sizes["SwapTotal:"]) * 1024
    vertices = usable // 8 + 1
    if vertices > 4_000_000_000:
        pytest.skip("this machine has swap for the most vertices that a graph can have")
    header = "%%MatrixMarket matrix coordinate pattern general"
    Path("g").write_text(f"{header}\n{vertices} {vertices} 1\n1 2\n")
    assert f"this process may use {usable // MIB} MiB" in headrace.fails("graph", "check", "g")
