"""Four hosts, simulated by namespaces, compete to write an 8+2 pool of nbdkit servers over TCP."""

import json
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from places import PROGRAM

pytestmark = pytest.mark.host_only

BLOCK = 4096
MIB = 1 << 20
SIZE = 2 * MIB
PORTS = range(10800, 10810)
LEASE_SECONDS = 6


class Host:
    """A network namespace with a host name, which lasts as long as this process's pipe to it."""

    def __init__(self, rig, name):
        self.rig = rig
        self.name = name
        script = f"hostname {name} && echo && exec cat"
        self.keeper = subprocess.Popen(
            ["unshare", "--net", "--uts", "sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.keeper.stdout.readline()
        self.enter = ["nsenter", "--net", "--uts", f"--target={self.keeper.pid}"]

    def ip(self, words):
        self.rig.run(*self.enter, "ip", *words.split())

    def headrace(self, *words):
        return self.rig.run(*self.enter, PROGRAM, "--device", "cpu", *words)

    def close(self):
        self.keeper.communicate()


class Writer(Host):
    """It has a wire of its own to the servers' host, and serves the volume on a Unix socket."""

    def __init__(self, rig, hub, number):
        super().__init__(rig, f"host{number}")
        self.hub = hub
        self.pool = f"{self.name}.pool"
        hub.ip(f"link add name {self.name} type veth peer name wire netns {self.keeper.pid}")
        for host, device, end in (hub, self.name, 1), (self, "wire", 2):
            host.ip(f"address add 10.0.{number}.{end}/24 dev {device}")
            host.ip(f"link set {device} up")
        self.members = [f"nbd://10.0.{number}.1:{port}" for port in PORTS]
        self.server = self.client = None

    def restart(self):
        if self.server:
            self.server.kill()
        if self.client:
            self.client.close()
        self.client = None
        store = f"vol:{self.pool}#data"
        self.server = self.rig.nbdkit(
            self.name, self.rig.plugin, store, "cache=1MiB", "threads=1", inside=self.enter
        )

    def connect(self):
        """The plugin opens the volume for its first client."""
        try:
            self.client = self.server.client()
        except OSError:
            return False
        return True

    def set_wire(self, state):
        self.hub.ip(f"link set {self.name} {state}")

    def write(self, data):
        try:
            self.client.write(0, data)
            self.client.flush()
        except OSError:
            return False
        return True


@pytest.fixture
def hosts(rig):
    rig.need("ip", "nsenter", "unshare", "hostname")
    trial = ["unshare", "--net", "--uts", "ip", "link", "add", "name", "v0", "type", "veth"]
    if subprocess.run(trial, capture_output=True, check=False).returncode:
        pytest.skip("needs root, network namespaces and veth")
    made = [Host(rig, "hub")]
    try:
        made.extend(Writer(rig, made[0], number) for number in range(4))
        yield made
    finally:
        for host in made:
            host.close()


def make_pool(rig, hub, writers):
    """Only processes die here, so flushes need go no further than this machine's page cache."""
    drives = [rig.blank(f"drive{port}", 8 * MIB) for port in PORTS]
    plugin = ["--filter=fua", "file", "fuamode=discard"]
    servers = [
        rig.nbdkit(drive, *plugin, drive, inside=hub.enter, port=port)
        for drive, port in zip(drives, PORTS, strict=True)
    ]
    first = writers[0]
    first.headrace("pool", "create", first.pool, *first.members)
    first.headrace("volume", "create", first.pool, "data", f"--size={SIZE}", "--layout=ec:8+2")
    first.headrace("pool", "set", first.pool, f"--lease={LEASE_SECONDS}")
    for writer in writers[1:]:
        writer.headrace("pool", "import", writer.pool, *writer.members)
    for writer in writers:
        writer.restart()
    return servers


def race(threads, rivals):
    winners = [
        rival for rival, won in zip(rivals, threads.map(Writer.connect, rivals), strict=True) if won
    ]
    assert len(winners) == 1, [rival.server.log.read_text() for rival in rivals]
    return winners[0]


def drives_without_leases():
    contents = (Path(f"drive{port}").read_bytes() for port in PORTS)
    return [hash(content[:BLOCK] + content[4 * BLOCK :]) for content in contents]


def stall(servers, action):
    for server in servers:
        server.freeze()
    time.sleep(0.3)
    action()
    for server in servers:
        server.process.send_signal(signal.SIGCONT)


class Stream:
    """Writes and flushes one content after another, until that fails."""

    def __init__(self, threads, writer, chance):
        self.flushed = self.pending = None
        self.count = 0
        self.job = threads.submit(self.run, writer, random.Random(chance.random()))

    def run(self, writer, chance):
        while True:
            self.pending = chance.randbytes(SIZE)
            if not writer.write(self.pending):
                return
            self.flushed = self.pending
            self.count += 1

    def check(self, found):
        for at in range(0, SIZE, BLOCK):
            block = slice(at, at + BLOCK)
            assert found[block] in (self.flushed[block], self.pending[block]), at


def test_one_host_writes_at_a_time_through_kills_pauses_and_partitions(rig, hosts):
    hub, *writers = hosts
    servers = make_pool(rig, hub, writers)
    chance = random.Random(0)
    threads = ThreadPoolExecutor(len(writers) + 1)
    try:
        holder = race(threads, writers)
        for fault in "pause", "partition", "kill":
            rivals = [writer for writer in writers if writer is not holder]
            stream = Stream(threads, holder, chance)
            assert not any(threads.map(Writer.connect, rivals))
            name = f"process {holder.server.process.pid} on the host '{holder.name}'"
            assert all(name in rival.server.log.read_text() for rival in rivals)
            assert name in rivals[0].headrace("pool", "status", rivals[0].pool)
            rig.wait_for(lambda stream=stream: stream.count > 1 or stream.job.done())
            assert not stream.job.done(), holder.server.log.read_text()

            if fault == "pause":
                # A process that stops between its look at the clock and its write is beyond what
                # leases promise, so it is caught while every server keeps it waiting.
                stall(servers, holder.server.freeze)
            elif fault == "partition":
                holder.set_wire("down")
            else:
                for server in holder.server, servers[2], servers[7]:
                    server.kill()
            successor = race(threads, rivals)
            stream.check(successor.client.read(0, SIZE))
            data = chance.randbytes(SIZE)
            assert successor.write(data)

            before = drives_without_leases()
            holder.set_wire("up")
            if fault == "pause":
                holder.server.process.send_signal(signal.SIGCONT)
            stream.job.result(timeout=120)
            holder.restart()
            assert drives_without_leases() == before
            holder.headrace("cp", f"vol:{holder.pool}#data", "out")
            assert Path("out").read_bytes() == data
            holder = successor
    finally:
        for writer in writers:
            writer.server.kill()
        threads.shutdown()
    status = json.loads(holder.headrace("pool", "status", holder.pool, "--json"))
    assert [member["state"] for member in status["members"]].count("online") == 8
    holder.headrace("pool", "scrub", holder.pool, "--check")
