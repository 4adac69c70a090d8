"""Volumes on NBD members, served by the plugin to ordinary tools."""

import os
import random
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

pytestmark = pytest.mark.host_only

KIB = 1024
MIB = 1024 * KIB
MEMBER_BYTES = 32 * MIB
VOLUME = "vol:pool#data"


def make_volume(rig, uris, layout, size):
    rig.headrace("pool", "create", "pool", *uris)
    rig.headrace("volume", "create", "pool", "data", "--size", str(size), "--layout", layout)


def ten_members(rig, size):
    """An 8+2 volume. A member that is killed loses what has not been flushed."""
    # Only processes die here, so flushes need go no further than this machine's page cache.
    drive = ["--filter=cache", "--filter=fua", "file", "fuamode=discard"]
    members = [
        rig.nbdkit(f"member{i}", *drive, rig.blank(f"drive{i}", MEMBER_BYTES)) for i in range(10)
    ]
    uris = [f"{member.uri}&x-reconnect-ms=100" for member in members]
    make_volume(rig, uris, "ec:8+2", size)
    return members


def compare(rig, path, server):
    output = rig.run("qemu-img", "compare", "-f", "raw", "-F", "raw", path, server.uri)
    assert output == "Images are identical.\n"


def test_readers_see_no_error_when_two_of_ten_servers_are_killed(rig):
    data = random.Random(0).randbytes(16 * MIB)
    Path("data").write_bytes(data)
    members = ten_members(rig, len(data))
    writer = rig.serve(VOLUME)
    rig.run("qemu-img", "convert", "-n", "-f", "raw", "-O", "raw", "data", writer.uri)
    writer.stop()
    server = rig.nbdkit("reader", "--readonly", rig.plugin, VOLUME, "cache=1MiB")
    counts = [0] * 4
    enough = threading.Event()

    def read(number):
        chance = random.Random(number)
        client = server.client()
        while not enough.is_set():
            size = chance.choice([512, 4 * KIB, 32 * KIB, MIB])
            start = chance.randint(0, len(data) - size)
            assert client.read(start, size) == data[start : start + size]
            counts[number] += 1

    with ThreadPoolExecutor(len(counts)) as threads:
        readers = [threads.submit(read, number) for number in range(len(counts))]

        def let_them_read():
            goal = max(counts) + 30
            rig.wait_for(lambda: min(counts) >= goal or any(reader.done() for reader in readers))

        try:
            for member in (members[2], members[7]):
                let_them_read()
                member.kill()
            let_them_read()
        finally:
            enough.set()
        for reader in readers:
            reader.result()
    compare(rig, "data", server)

    members[4].kill()
    with pytest.raises(OSError):
        server.client().read(0, len(data))


def fio(rig, server, *options):
    common = [
        "--name=job",
        "--thread",
        "--ioengine=nbd",
        "--iodepth=16",
        "--rw=randwrite",
        "--bsrange=512-256k",
    ]
    return rig.run("fio", *common, f"--uri={server.uri}", "--verify=crc32c", *options)


def test_fio_verifies_while_servers_die_and_after_they_are_rebuilt(rig):
    rig.need("fio")
    members = ten_members(rig, 16 * MIB)
    rig.headrace("pool", "set", "pool", "--lease=6")  # For so long, lost members stay out.
    server = rig.nbdkit("writer", "--filter=log", rig.plugin, VOLUME, "cache=1MiB", "logfile=log")
    fio(rig, server, "--randseed=1")

    def writes():
        return Path("log").read_text().count(" Write ")

    members[0].freeze()  # So the job cannot end before the two are killed.
    with ThreadPoolExecutor(1) as threads:
        before = writes()
        job = threads.submit(fio, rig, server, "--randseed=2", "--fsync=64")
        rig.wait_for(lambda: writes() >= before + 16 or job.done())
        for member in members[:2]:
            member.kill()
        job.result()
    server.stop()

    for member in members[:2]:
        member.start()
    rig.headrace("pool", "rebuild", "pool")
    for member in members[2:4]:
        member.kill()
    server = rig.serve(VOLUME)
    fio(rig, server, "--randseed=2", "--verify_only")


def test_servers_may_restart_but_not_change_places(rig):
    drives = [rig.blank(f"drive{i}", MEMBER_BYTES) for i in range(2)]
    members = [rig.nbdkit(drive, "--filter=cache", "file", drive) for drive in drives]
    make_volume(rig, [f"{member.uri}&x-reconnect-ms=60000" for member in members], "stripe", MIB)
    server = rig.serve(VOLUME, "timeout-ms=60000")
    client = server.client()
    for _ in range(2):
        data = os.urandom(MIB)
        client.write(0, data)
        for member in members:
            member.kill()
            member.start()
        client.flush()
    client.close()
    server.stop()

    Path("pool").write_text(Path("pool").read_text().replace("=60000", "=0"))
    client = rig.serve(VOLUME).client()
    assert client.read(0, MIB) == data
    before = [Path(drive).read_bytes() for drive in drives]
    for member in members:
        member.kill()
    for old, new in (("drive0", "spare"), ("drive1", "drive0"), ("spare", "drive1")):
        os.rename(old, new)
    for member in members:
        member.start()
    with pytest.raises(OSError):
        client.read(0, MIB)
    with pytest.raises(OSError):
        client.write(0, bytes(MIB), client.FUA)
    assert [Path(drive).read_bytes() for drive in reversed(drives)] == before


@contextmanager
def mounted(rig, folder, *command):
    """Runs a FUSE program until the block ends."""
    os.makedirs(folder, exist_ok=True)
    process = subprocess.Popen(command)
    try:
        rig.wait_for(lambda: os.path.ismount(folder) or process.poll() is not None)
        assert process.poll() is None
        yield Path(folder)
    finally:
        if process.poll() is None:
            unmount = ["umount"] if os.geteuid() == 0 else ["fusermount3", "-u"]
            rig.wait_for(lambda: subprocess.run([*unmount, folder], check=False).returncode == 0)
            rig.wait_for(lambda: process.poll() is not None)


def can_mount(rig):
    """Tries it on a server of nbdkit's own, so that no fault of the plugin is taken for a no."""
    server = rig.nbdkit("trial", "null", "1M")
    try:
        with mounted(rig, "trial", "nbdfuse", "trial/disk", "--unix", server.socket):
            return True
    except AssertionError:
        return False


@contextmanager
def file_system(rig, server, make):
    with mounted(rig, "device", "nbdfuse", "device/disk", "--unix", server.socket):
        if make:
            rig.run("mkfs.ext4", "-q", "-F", "-O", "^has_journal", "device/disk")
        with mounted(
            rig, "files", "fuse2fs", "-f", "-o", "fakeroot", "device/disk", "files"
        ) as top:
            yield top
        rig.run("e2fsck", "-f", "-n", "device/disk")


def test_ext4_passes_fsck_after_use_and_after_two_losses(rig):
    rig.need("nbdfuse", "fuse2fs", "mkfs.ext4")
    if not can_mount(rig):
        pytest.skip("FUSE cannot be mounted here")
    members = ten_members(rig, 32 * MIB)
    chance = random.Random(0)
    files = {f"{i % 5}/{i}": chance.randbytes(chance.randint(0, 200 * KIB)) for i in range(40)}
    server = rig.serve(VOLUME)
    with file_system(rig, server, make=True) as top:
        for name, data in files.items():
            (top / name).parent.mkdir(exist_ok=True)
            (top / name).write_bytes(data)
    server.stop()

    members[0].kill()
    members[5].kill()
    for last in (False, True):
        server = rig.serve(VOLUME)
        with file_system(rig, server, make=False) as top:
            found = {str(path.relative_to(top)): path.read_bytes() for path in top.glob("?/*")}
            assert found == files
            if not last:
                shutil.rmtree(top / "0")
                files = {name: data[::-2] for name, data in files.items() if name[0] != "0"}
                for name, data in files.items():
                    (top / name).write_bytes(data)
        server.stop()


def test_a_wrong_key_is_refused_and_no_key_is_written_anywhere(rig, monkeypatch):
    right, wrong = (random.Random(seed).randbytes(32) for seed in (1, 2))
    os.mkdir("keys")

    def set_key(name, key):
        Path("keys", name).write_text(f"alice:{key.hex()}\n")

    set_key("server", right)
    uris = []
    for i in range(2):
        drive = rig.blank(f"drive{i}", MEMBER_BYTES)
        server = rig.nbdkit(f"member{i}", "--tls=require", "--tls-psk=keys/server", "file", drive)
        uris.append(f"nbds+unix://alice@/?socket={server.socket}&tls-psk-file=keys/{i}")
    monkeypatch.setenv("LIBNBD_DEBUG", "1")
    set_key("0", right)
    set_key("1", wrong)
    said = [rig.headrace("pool", "create", "pool", *uris, status=1)]
    assert "may be wrong" in said[-1] and "member1.sock" in said[-1]
    for pasted in (f"alice:{right.hex()}@/?", f"alice@/?tls-psk-file={right.hex()}&"):
        uri = f"nbds+unix://{pasted}socket=member1.sock"
        said.append(rig.headrace("pool", "create", "pool", uris[0], uri, status=1))
    assert not Path("pool").exists()

    set_key("1", right)
    make_volume(rig, uris, "mirror:2", 4 * MIB)
    data = os.urandom(MIB)
    server = rig.nbdkit("writer", "--verbose", rig.plugin, VOLUME)
    client = server.client()
    client.write(0, data)
    client.close()
    server.stop()

    # A writer is not let go on without a member that has shut it out, but a reader is.
    set_key("1", wrong)
    server = rig.nbdkit("refused", "--verbose", rig.plugin, VOLUME)
    with pytest.raises(OSError):
        server.client()
    assert "may be wrong" in server.log.read_text()
    server = rig.nbdkit("reader", "--verbose", "--readonly", rig.plugin, VOLUME)
    assert server.client().read(0, len(data)) == data
    for form in ([], ["--json"]):
        said.append(rig.headrace("pool", "status", "pool", *form, status=None))
        assert "may be wrong" in said[-1]

    Path("said").write_text("".join(said))
    for path in filter(Path.is_file, Path().iterdir()):
        content = path.read_bytes()
        for key in (right, wrong):
            assert key[:8] not in content and key[:8].hex().encode() not in content, path
        assert not path.name.startswith("drive") or b"keys/" not in content
