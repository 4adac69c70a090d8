"""Pools whose members are block devices."""

import ctypes.util
import json
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.host_only,
    pytest.mark.skipif(not ctypes.util.find_library("isal"), reason="ISA-L is not installed"),
    pytest.mark.skipif(not shutil.which("losetup"), reason="needs losetup"),
]

MIB = 1 << 20
DATA = random.Random(1).randbytes(3 * MIB + 77)


@pytest.fixture
def devices(headrace):
    """Four loop devices, with both sector sizes. Some end in the middle of a block."""
    attached = []
    try:
        for number, sector in enumerate([512, 4096, 512, 4096]):
            with open(f"backing{number}", "wb") as file:
                file.truncate(8 * MIB + 3 * sector)
            attach = ["losetup", "--find", "--show", f"--sector-size={sector}", file.name]
            result = subprocess.run(attach, capture_output=True, text=True, check=False)
            if result.returncode:
                pytest.skip(f"needs loop devices: {result.stderr}")
            attached.append(result.stdout.strip())
        yield attached
    finally:
        for device in attached:
            subprocess.run(["losetup", "--detach", device], check=True)


def test_block_devices_are_written_replaced_and_lost(headrace, devices):
    Path("data").write_bytes(DATA)
    headrace.run("pool", "create", "p", *devices[:3])
    headrace.run("volume", "create", "p", "v", "--size", "4MiB", "--layout", "ec:2+1")
    headrace.run("cp", "data", "vol:p#v")
    assert "member of a pool" in headrace.fails("pool", "create", "q", devices[0])
    headrace.run("pool", "replace", "p", devices[0], devices[3])
    headrace.run("pool", "scrub", "p", "--check")
    with open(devices[1], "r+b") as device:
        device.write(bytes(8 * MIB))
    status = json.loads(headrace.run("pool", "status", "p", "--json").stdout)
    assert [member["state"] for member in status["members"]] == ["online", "foreign", "online"]
    assert headrace.run("cp", "vol:p#v", "-").stdout == DATA.ljust(4 * MIB, b"\0")


@pytest.fixture
def twin(devices):
    """A second loop device on the same file has its own cache and lock, as another host would."""
    attach = ["losetup", "--find", "--show", "backing0"]
    device = subprocess.run(attach, capture_output=True, text=True, check=True).stdout.strip()
    yield device
    subprocess.run(["losetup", "--detach", device], check=True)


def test_a_lease_is_seen_through_another_page_cache(headrace, devices, twin):
    Path("data").write_bytes(DATA)
    headrace.run("pool", "create", "p", devices[0])
    headrace.run("volume", "create", "p", "v", "--size", "4MiB", "--layout", "stripe")
    headrace.run("pool", "set", "p", "--lease", "4")
    headrace.run("pool", "import", "q", twin)
    with open(twin, "rb") as device:  # While it is open, its cache keeps what is read here.
        device.read()
        headrace.run("cp", "data", "vol:p#v")
        scrub = headrace.command("pool", "scrub", "p", "--rate", "1KiB")
        with subprocess.Popen(scrub, stderr=subprocess.DEVNULL) as holder:
            try:
                while not json.loads(headrace.run("pool", "status", "p", "--json").stdout)[
                    "holders"
                ]:
                    assert holder.poll() is None
                    time.sleep(0.05)
                assert f"process {holder.pid}" in headrace.fails("cp", "data", "vol:q#v")
            finally:
                holder.send_signal(signal.SIGKILL)
        headrace.run("pool", "scrub", "q")
        assert headrace.run("cp", "vol:q#v", "-").stdout == DATA.ljust(4 * MIB, b"\0")


def test_a_reader_sees_what_another_host_has_flushed(headrace, devices, twin):
    Path("data").write_bytes(DATA)
    headrace.run("pool", "create", "p", devices[0])
    headrace.run("volume", "create", "p", "v", "--size", "4MiB", "--layout", "stripe")
    headrace.run("pool", "import", "q", twin)
    with open(twin, "rb") as device:  # While it is open, its cache keeps what is read here.
        device.read()
        headrace.run("cp", "data", "vol:p#v")
        assert headrace.run("cp", "vol:q#v", "-").stdout == DATA.ljust(4 * MIB, b"\0")


def test_a_writer_leaves_nothing_in_the_page_cache_of_a_device(headrace, devices):
    """If it were paused, the kernel would write that back over its successor's data."""
    Path("data").write_bytes(DATA)
    headrace.run("pool", "create", "p", devices[0])
    headrace.run("volume", "create", "p", "v", "--size", "4MiB", "--layout", "stripe")
    with open(devices[0], "rb") as device:  # While it is open, its cache keeps what is read here.
        device.read()
        assert "buffered" in headrace.run("cp", devices[0], "-").stderr
        device.seek(0)
        device.read()
        assert "O_DIRECT: another host" in headrace.run("cp", "data", "vol:p#v").stderr
