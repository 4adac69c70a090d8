"""The guest is also where a test may make a real control group."""

import pytest

pytestmark = pytest.mark.host_only


def test_the_limits_of_a_parent_group_are_seen(machine):
    top = "/sys/fs/cgroup"
    machine.sh(f"mount -t cgroup2 none {top} && echo '+cpu +memory' > {top}/cgroup.subtree_control")
    machine.sh(f"mkdir -p {top}/job/step")
    machine.sh(f"echo 96M > {top}/job/memory.max && echo 90000 > {top}/job/cpu.max")
    assert "may use 2 cores" in machine.sh("headrace doctor /tmp")
    inside = f"sh -c 'echo $$ > {top}/job/step/cgroup.procs && headrace doctor /tmp'"
    assert "may use 1 core and 96 MiB" in machine.sh(inside)
