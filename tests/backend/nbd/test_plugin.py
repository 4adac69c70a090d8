"""The nbdkit plugin, on files and simulated drives."""

import errno
import os
import random
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytestmark = pytest.mark.host_only

KIB = 1024
MIB = 1024 * KIB


def test_clients_at_once_see_each_others_bytes_at_any_offset(rig):
    share = MIB + 77
    model = bytearray(random.Random(0).randbytes(4 * share))
    Path("disk").write_bytes(model)
    server = rig.serve("disk", "cache=1MiB")

    def work(number):
        chance = random.Random(number)
        clients = [server.client(), server.client()]
        for _ in range(150):
            size = chance.randint(1, chance.choice([600, 20 * KIB, 300 * KIB]))
            start = number * share + chance.randint(0, share - size)
            client = chance.choice(clients)
            step = chance.randrange(5)
            if step < 2:
                assert client.read(start, size) == model[start : start + size]
            elif step < 4:
                model[start : start + size] = data = chance.randbytes(size)
                client.write(start, data)
            else:
                model[start : start + size] = bytes(size)
                client.zero(start, size, chance.choice([0, client.NO_HOLE]))
        assert client.call("can_multi_conn")
        for client in clients:
            client.close()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    server.stop()
    assert Path("disk").read_bytes() == model


@pytest.mark.parametrize("size", [512, MIB])
@pytest.mark.parametrize("way", ["never", "flush", "another's flush", "fua", "zero", "leaving"])
def test_what_survives_a_power_cut(rig, way, size):
    """The drive behind the plugin keeps writes in a cache, and both are killed."""
    drive = rig.nbdkit("drive", "--filter=cache", "file", rig.blank("disk", 2 * MIB))
    server = rig.serve(drive.uri)
    client = server.client()
    data = os.urandom(size)
    client.write(0, data, client.FUA if way == "fua" else 0)
    if way.endswith("flush"):
        (client if way == "flush" else server.client()).flush()
    elif way == "zero":
        client.zero(MIB, 512, client.FUA)
    elif way == "leaving":
        client.close()
        rig.wait_for(lambda: Path("disk").read_bytes().startswith(data))
    server.kill()
    drive.kill()
    assert Path("disk").read_bytes().startswith(data) == (way != "never")


def test_zeroing_fills_holes_only_when_told_to(rig):
    client = rig.serve(rig.blank("disk", 8 * MIB)).client()
    client.zero(0, 8 * MIB, client.FUA)
    assert os.stat("disk").st_blocks * 512 < MIB
    client.zero(0, 8 * MIB, client.FUA | client.NO_HOLE)
    with open("disk") as file:
        assert os.lseek(file.fileno(), 0, os.SEEK_HOLE) == 8 * MIB


def test_a_daemon_finds_a_relative_name(rig):
    rig.blank("a", MIB)
    rig.blank("b", MIB)
    rig.run("nbdkit", "--unix", "daemon.sock", "--pidfile", "pid", rig.plugin, "stripe:4K:a|b")
    rig.wait_for(lambda: Path("pid").exists() and Path("pid").read_text().endswith("\n"))
    try:
        client = rig.client("daemon.sock")
        client.write(4095, b"xy")
        client.close()
    finally:
        os.kill(int(Path("pid").read_text()), signal.SIGTERM)
    rig.wait_for(lambda: Path("a").read_bytes()[4095] and Path("b").read_bytes()[0])
    assert Path("a").read_bytes()[4095:4096] + Path("b").read_bytes()[:1] == b"xy"


def test_has_one_writer_and_any_read_only_servers(rig):
    reader = rig.nbdkit("reader", "--readonly", rig.plugin, rig.blank("disk", MIB)).client()
    assert reader.call("is_read_only")
    first = rig.serve("disk")
    client = first.client()
    client.write(0, b"first", client.FUA)
    assert reader.read(0, 5) == b"first"
    second = rig.serve("disk")
    with pytest.raises(OSError):
        second.client()
    assert "another writer" in second.log.read_text()
    client.close()
    first.stop()
    assert second.client().read(0, 5) == b"first"


@pytest.mark.parametrize("size", [512, MIB])
@pytest.mark.parametrize(("given", "seen"), [("ENOSPC", errno.ENOSPC), ("EBADMSG", errno.EIO)])
def test_errors_reach_the_client_and_the_log(rig, given, seen, size):
    rig.blank("disk", MIB)
    for kind in ("read", "write", "flush"):
        server = rig.serve(f"sim:fail=1,fail_count=0,only={kind},errno={given}:disk")
        client = server.client()
        with pytest.raises(OSError) as failure:
            client.read(0, size)
            client.write(0, bytes(size), client.FUA)
        assert failure.value.errno == seen
        assert os.strerror(getattr(errno, given)) in server.log.read_text()
        server.kill()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a store"),
        (["absent"], "No such file"),
        (["disk", "disk"], "only one store"),
        (["disk", "cache=lots"], "not a size"),
        (["disk", "threads=many"], "threads"),
        (["disk", "colour=red"], "unknown parameter"),
    ],
)
def test_does_not_start_with_bad_parameters(rig, arguments, cause):
    rig.blank("disk", MIB)
    command = ["nbdkit", "--unix", "bad.sock", "--run", "true", rig.plugin, *arguments]
    assert cause in rig.run(*command, status=1)


@pytest.mark.parametrize("size", [512, MIB])
def test_a_stalled_drive_gives_errors_and_then_recovers(rig, size):
    """The context's deadline is far shorter than the export's."""
    data = os.urandom(2 * MIB)
    Path("disk").write_bytes(data)
    drive = rig.nbdkit("drive", "file", "disk")
    server = rig.serve(f"{drive.uri}&x-timeout-ms=1000000", "timeout-ms=200")
    client = server.client()

    def reads(offset):
        try:
            assert client.read(offset, size) == data[offset : offset + size]
        except OSError:
            return False
        return True

    drive.freeze()
    assert not reads(0)
    drive.process.send_signal(signal.SIGCONT)
    rig.wait_for(lambda: reads(0))
    drive.freeze()
    assert not reads(MIB)
    client.close()
    server.stop()


def test_works_on_qemus_server(rig):
    """It admits one client at a time, so every close must have been noticed."""
    rig.run("qemu-img", "create", "-f", "qcow2", "image", "4M")
    socket = "qemu.sock"
    # It takes only a full path, and the folder's own may be too long for a socket.
    command = ["qemu-nbd", "-t", "-k", f"/proc/self/cwd/{socket}", "--pid-file=pid", "image"]
    with subprocess.Popen(command) as qemu:
        try:
            rig.wait_for(Path("pid").exists)
            data = os.urandom(MIB + 3)
            for writes in (True, False):
                server = rig.serve(f"nbd+unix:///?socket={socket}")
                client = server.client()
                if writes:
                    client.write(5, data)
                assert client.read(0, len(data) + 10) == bytes(5) + data + bytes(5)
                client.close()
                server.stop()
        finally:
            qemu.kill()


# It runs in a network of its own, whose only interface is the loopback with one more address.
VISIT = """
ip link set lo up && ip address add 192.0.2.1/32 dev lo || exit
exec nbdkit --ipaddr "$ADDRESS" --port 10809 --run 'nbdinfo --size "$URI"' "$@"
"""
KEYED = ["--tls=on", "--tls-psk=keys.psk"]


@pytest.mark.parametrize(
    ("address", "scheme", "options", "admitted"),
    [
        ("192.0.2.1", "nbd", [], False),
        ("192.0.2.1", "nbd", ["trust-network=false"], False),
        ("192.0.2.1", "nbd", KEYED, False),
        ("192.0.2.1", "nbds", KEYED, True),
        ("192.0.2.1", "nbd", ["trust-network=true"], True),
        ("127.0.0.1", "nbd", [], True),
    ],
)
def test_another_host_needs_tls_or_trust(rig, monkeypatch, address, scheme, options, admitted):
    rig.need("unshare", "ip", "nbdinfo")
    alone = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*alone, "true"], check=False).returncode:
        pytest.skip("cannot make a network namespace")
    rig.blank("disk", MIB)
    Path("keys.psk").write_text(f"me:{'5a' * 32}\n")
    uri = f"nbds://me@{address}/?tls-psk-file=keys.psk" if scheme == "nbds" else f"nbd://{address}"
    monkeypatch.setenv("ADDRESS", address)
    monkeypatch.setenv("URI", uri)
    said = rig.run(*alone, "sh", "-c", VISIT, "sh", rig.plugin, "disk", *options, status=None)
    assert (str(MIB) in said.split()) == admitted, said
    assert ("must use TLS" in said) != admitted, said


def test_a_client_behind_a_pipe_is_local(rig):
    rig.blank("disk", MIB)
    # The client's flags, and then its choice of the export with no name.
    request = b"\0\0\0\3IHAVEOPT\0\0\0\1\0\0\0\0"
    command = ["nbdkit", "--single", rig.plugin, "disk"]
    reply = subprocess.run(command, input=request, capture_output=True, timeout=60, check=False)
    assert reply.stdout[18:26] == MIB.to_bytes(8, "big"), reply.stderr
