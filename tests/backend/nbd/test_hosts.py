"""Four hosts, simulated by namespaces, share an 8+2 pool of nbdkit servers over TCP."""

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
STRIPE = MIB // 2
# In stripes. Neighbours share pages of checksums, and the last range has some to itself.
RANGES = [(0, 1), (1, 4), (4, 8), (8, 18)]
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


class Client(Host):
    """It has a wire of its own to the servers' host."""

    def __init__(self, rig, hub, number):
        super().__init__(rig, f"host{number}")
        self.hub = hub
        self.pool = f"{self.name}.pool"
        hub.ip(f"link add name {self.name} type veth peer name wire netns {self.keeper.pid}")
        for host, device, end in (hub, self.name, 1), (self, "wire", 2):
            host.ip(f"address add 10.0.{number}.{end}/24 dev {device}")
            host.ip(f"link set {device} up")
        self.members = [f"nbd://10.0.{number}.1:{port}" for port in PORTS]

    def set_wire(self, state):
        self.hub.ip(f"link set {self.name} {state}")

    def status(self):
        return json.loads(self.headrace("pool", "status", self.pool, "--json"))


class Range:
    """What a part of the volume must hold: each block as flushed, or as it is being written."""

    def __init__(self, first, end):
        self.offset = first * STRIPE
        self.flushed = bytearray((end - first) * STRIPE)
        self.name = f"data@{self.offset}+{len(self.flushed)}"

    def take_over(self, found, pending):
        for at, data in pending.items():
            if found[at : at + BLOCK] == data:
                self.flushed[at : at + BLOCK] = data
        assert found == self.flushed, self.name


class Writer:
    """A process that serves one range on a Unix socket, and opens it for its first client."""

    def __init__(self, host, part):
        self.host = host
        self.part = part
        words = [host.rig.plugin, f"vol:{host.pool}#{part.name}", "cache=1MiB", "threads=1"]
        self.server = host.rig.nbdkit(f"writer{len(host.rig.servers)}", *words, inside=host.enter)
        self.name = f"process {self.server.process.pid} on the host '{host.name}'"
        self.client = self.job = None
        self.pending = {}
        self.flushes = 0
        self.is_ousted = self.is_stopping = False

    def connect(self):
        try:
            self.client = self.server.client()
        except OSError:
            return False
        return True

    def start(self, threads):
        self.job = threads.submit(self.run, random.Random(self.server.socket))

    def run(self, chance):
        """Writes, flushes and reads until it is stopped, or until that fails."""
        flushed = self.part.flushed
        places = range(0, len(flushed), BLOCK)
        while not self.is_stopping:
            self.pending = {at: chance.randbytes(BLOCK) for at in chance.sample(places, 4)}
            was_ousted = self.is_ousted
            try:
                for at, data in self.pending.items():
                    self.client.write(at, data)
                self.client.flush()
                assert not was_ousted, "a flush has succeeded after another took the range"
                if self.is_ousted:
                    continue
                for at, data in self.pending.items():
                    flushed[at : at + BLOCK] = data
                self.flushes += 1
                at = chance.choice(places)
                expected = flushed[at : at + BLOCK]
                assert self.client.read(at, BLOCK) == expected or self.is_ousted
            except OSError:
                return
            time.sleep(0.02)

    def await_progress(self):
        goal = self.flushes + 3
        self.host.rig.wait_for(lambda: self.flushes >= goal or self.job.done())
        assert not self.job.done(), (self.job.result(), self.server.log.read_text())


@pytest.fixture
def hosts(rig):
    rig.need("ip", "nsenter", "unshare", "hostname")
    trial = ["unshare", "--net", "--uts", "ip", "link", "add", "name", "v0", "type", "veth"]
    if subprocess.run(trial, capture_output=True, check=False).returncode:
        pytest.skip("needs root, network namespaces and veth")
    made = [Host(rig, "hub")]
    try:
        made.extend(Client(rig, made[0], number) for number in range(4))
        yield made
    finally:
        for host in made:
            host.close()


def make_pool(rig, hub, clients):
    """Only processes die here, so flushes need go no further than this machine's page cache."""
    drives = [rig.blank(f"drive{port}", 16 * MIB) for port in PORTS]
    plugin = ["--filter=fua", "file", "fuamode=discard"]
    servers = [
        rig.nbdkit(drive, *plugin, drive, inside=hub.enter, port=port)
        for drive, port in zip(drives, PORTS, strict=True)
    ]
    first = clients[0]
    size = RANGES[-1][1] * STRIPE
    first.headrace("pool", "create", first.pool, *first.members)
    first.headrace("pool", "set", first.pool, f"--lease={LEASE_SECONDS}", "--writers=12")
    first.headrace("volume", "create", first.pool, "data", f"--size={size}", "--layout=ec:8+2")
    for client in clients[1:]:
        client.headrace("pool", "import", client.pool, *client.members)
    return servers


def stall(servers, action):
    for server in servers:
        server.freeze()
    time.sleep(0.3)
    action()
    for server in servers:
        server.process.send_signal(signal.SIGCONT)


def succeed(threads, victims, hosts):
    """Two hosts race for each victim's range. One wins, and finds every byte that was flushed."""
    races = [[Writer(host, victim.part) for host in hosts] for victim in victims]
    outcomes = [[threads.submit(rival.connect) for rival in rivals] for rivals in races]
    successors = []
    for victim, rivals, tries in zip(victims, races, outcomes, strict=True):
        winners = [rival for rival, won in zip(rivals, tries, strict=True) if won.result()]
        assert len(winners) == 1, [rival.server.log.read_text() for rival in rivals]
        (loser,) = set(rivals) - set(winners)
        assert winners[0].name in loser.server.log.read_text()
        victim.is_ousted = True
        found = winners[0].client.read(0, len(victim.part.flushed))
        victim.part.take_over(found, victim.pending)
        winners[0].start(threads)
        successors += winners
    return successors


def assert_at_work(writers, host):
    for writer in writers:
        writer.await_progress()
    held = [holder for holder in host.status()["holders"] if holder["volume"]]
    assert sorted(
        (holder["offset"], holder["host"], holder["process"]) for holder in held
    ) == sorted(
        (writer.part.offset, writer.host.name, writer.server.process.pid) for writer in writers
    )


def share(threads, servers, clients):
    parts = [Range(*stripes) for stripes in RANGES]
    writers = [Writer(*pair) for pair in zip(clients, parts, strict=True)]
    assert all(threads.map(Writer.connect, writers))
    for writer in writers:
        writer.start(threads)
    paused, cut_off, killed, spared = writers
    intruder = Writer(clients[0], Range(7, 8))
    assert not intruder.connect()
    assert killed.name in intruder.server.log.read_text()
    assert_at_work(writers, clients[0])

    # A process that stops between its look at the clock and its write is beyond what leases
    # promise, so it is caught while every server keeps it waiting.
    stall(servers, paused.server.freeze)
    cut_off.host.set_wire("down")
    killed.server.kill()
    writers = succeed(threads, [paused, cut_off, killed], clients[2:])
    assert_at_work([*writers, spared], clients[3])
    paused.server.process.send_signal(signal.SIGCONT)
    cut_off.host.set_wire("up")

    for server in spared.server, servers[2], servers[7]:
        server.kill()
    writers += succeed(threads, [spared], clients[:2])
    assert_at_work(writers, clients[1])
    for writer in writers:
        writer.is_stopping = True
    for writer in paused, cut_off, killed, spared, *writers:
        writer.job.result(timeout=120)
    return b"".join(part.flushed for part in parts)


def test_four_hosts_write_through_kills_pauses_partitions_and_two_lost_members(rig, hosts):
    hub, *clients = hosts
    servers = make_pool(rig, hub, clients)
    with ThreadPoolExecutor(16) as threads:
        try:
            flushed = share(threads, servers, clients)
        finally:
            for server in rig.servers[len(servers) :]:
                server.kill()
    reader = clients[0]
    assert [member["state"] for member in reader.status()["members"]].count("online") == 8
    reader.headrace("cp", f"vol:{reader.pool}#data", "out")
    assert Path("out").read_bytes() == flushed
    reader.headrace("pool", "scrub", reader.pool, "--check")
