"""`headrace graph import`, `generate` and `check`, and graphs that are read in place."""

import collections
import itertools
import os
import random
import resource
import struct
from pathlib import Path

import pytest
from graphs import ALGORITHMS, adjacency, assert_solves, compute

host_only = pytest.mark.host_only
FIXTURES = Path(__file__).resolve().parent / "fixtures"
SMALL = [(10, 20, 0.1), (10, 30, 2.5), (20, 30, 1), (30, 10, 0), (30, 5 * 10**9, 7), (40, 40, 3)]
CC = ["graph", "cc", "g", "-o", "out"]

# ---- Headrace's own files, written as docs/graph-format.md says ----


def checksum(data, first=1):
    total = 0
    for position, (word,) in enumerate(struct.iter_unpack("<I", data), first):
        mixed = (position * 0x9E3779B97F4A7C15 + word) % 2**64
        mixed = (mixed ^ mixed >> 32) * 0x9E3779B97F4A7C15 % 2**64
        total += mixed ^ mixed >> 32
    return struct.pack("<Q", total % 2**64)


def small_file(**changes):
    graph = adjacency(SMALL)
    ids = list(graph)
    parts = {
        "head": (2, 2, 3, 0, len(ids), len(SMALL), 0),
        "offsets": [0, *itertools.accumulate(map(len, graph.values()))],
        "ids": ids,
        "edges": [(ids.index(head), weight) for edges in graph.values() for head, weight in edges],
        **changes,
    }
    vertices = b"".join(struct.pack("<Q", word) for word in parts["offsets"] + parts["ids"])
    edges = b"".join(struct.pack("<Id", *edge) for edge in parts["edges"])
    head = b"\x89HRG\r\n\x1a\n" + struct.pack("<4I3Q", *parts["head"]) + checksum(vertices)
    return (head + checksum(head) + vertices).ljust(4096, b"\0") + edges + checksum(edges)


# Ten stars, each with an edge to the next, so that a search from a later one reads only the end.
PATH = [(hub, hub + 1 if i == 0 else 11 + i, 2.0) for hub in range(10) for i in range(1000)]
PATH += [(10, 11, 2.0)]
PATH_EDGES_AT = 8192


def path_file(version):
    graph = adjacency(PATH)
    offsets = [0, *itertools.accumulate(map(len, graph.values()))]
    vertices = struct.pack(f"<{len(offsets)}Q", *offsets)
    edges = b"".join(struct.pack("<If", *edge[1:]) for edge in PATH)
    head = b"\x89HRG\r\n\x1a\n" + struct.pack("<4I3Q", version, 0, 2, 0, len(graph), len(PATH), 0)
    head += checksum(vertices)
    block = 8 * 4096 if version == 2 else len(edges)
    sums = [checksum(edges[at : at + block], at // 4 + 1) for at in range(0, len(edges), block)]
    return (head + checksum(head) + vertices).ljust(PATH_EDGES_AT, b"\0") + edges + b"".join(sums)


@host_only
def test_import_writes_the_documented_bytes(headrace):
    written = headrace.run("graph", "import", FIXTURES / "small.wel", "-o", "-").stdout
    assert written == small_file() == (FIXTURES / "small-v2.hrg").read_bytes()
    assert small_file(head=(1, 2, 3, 0, 5, 6, 0)) == (FIXTURES / "small-v1.hrg").read_bytes()
    assert headrace.run("graph", "import", FIXTURES / "small-v1.hrg", "-o", "-").stdout == written
    text = "".join(f"{a} {b} {weight}\n" for a, b, weight in PATH).encode()
    assert headrace.run("graph", "import", "-", "-o", "-", input=text).stdout == path_file(2)


@pytest.mark.parametrize("version", [1, 2])
def test_every_version_stays_readable(headrace, version):
    for algorithm in ALGORITHMS:
        assert_solves(headrace, algorithm, FIXTURES / f"small-v{version}.hrg", adjacency(SMALL), 10)


@host_only
def test_an_imported_graph_takes_the_flags_of_text(headrace):
    file = FIXTURES / "small-v1.hrg"
    plain = [edge[:2] for edge in SMALL]
    assert_solves(headrace, "spmv", file, adjacency(SMALL, undirected=True), None, "--undirected")
    assert_solves(headrace, "spmv", file, adjacency(plain), None, "--unweighted")
    headrace.run("graph", "import", file, "--undirected", "--unweighted", "-o", "g")
    assert_solves(headrace, "spmv", "g", adjacency(plain, undirected=True), None, "--undirected")


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


DAMAGE = {
    "it ends within its header": small_file()[:40],
    "is truncated: it has 4175 bytes in place of 4176": small_file()[:-1],
    "is damaged: it has 4177 bytes": small_file() + b"\n",
    "its header does not match": flipped(small_file(), 24),
    "its vertices do not match": flipped(small_file(), 120),
    "of version 3, and this program reads versions 1 to 2": small_file(head=(3, 2, 3, 0, 5, 6, 0)),
    "a feature that needs a newer": small_file(head=(1, 6, 3, 0, 5, 6, 0)),
    "needs a newer Headrace": small_file(head=(1, 2, 4, 0, 5, 6, 0)),
    "too many vertices or edges": small_file(head=(1, 2, 3, 0, 5, 2**62 + 6, 0)),
    "is truncated": small_file(head=(1, 2, 3, 0, 2**32 - 2, 6, 0)),
    "its offsets do not rise": small_file(offsets=[0, 3, 2, 5, 6, 6]),
    "to the number of edges": small_file(offsets=[0, 2, 3, 5, 6, 7]),
    "its ids do not ascend": small_file(ids=[10, 20, 20, 40, 50]),
    "leads to no vertex": small_file(edges=[(5, 1)] * 6),
}


@host_only
@pytest.mark.parametrize("cause", DAMAGE)
def test_damaged_files(headrace, cause):
    Path("g").write_bytes(DAMAGE[cause])
    assert cause in headrace.fails(*CC)
    assert cause in headrace.fails("graph", "check", "g")


@host_only
def test_whatever_reads_all_edges_on_the_host_checks_their_sum(headrace):
    Path("g").write_bytes(flipped(small_file(), 4096 + 6))
    for command in "check g", "import g -o out", "cc g -o out --verify":
        assert "edges do not match their checksum" in headrace.fails("graph", *command.split())


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_one_flipped_bit_in_the_edges_fails_every_algorithm(headrace, algorithm, version):
    whole = path_file(version)
    Path("g").write_bytes(whole)
    assert_solves(headrace, algorithm, "g", adjacency(PATH), 0)
    command = ["graph", algorithm, "g", "-o", "out"]
    command += ["--source", 0] * (algorithm in ("bfs", "sssp"))
    # A target, a weight, the last weight, and a checksum
    places = [8 * 5, 8 * 5000 + 4, 8 * len(PATH) - 1, 8 * len(PATH) + 3]
    for at, flags in zip(places, [(), ("--sync",), ("--cache", "64KiB"), ()], strict=True):
        Path("g").write_bytes(flipped(whole, PATH_EDGES_AT + at))
        assert "g is damaged: its edges do not match" in headrace.fails(*command, *flags)


@pytest.mark.parametrize("version", [1, 2])
def test_a_search_checks_the_blocks_that_it_reads(headrace, version):
    command = ["graph", "sssp", "g", "--source", 9, "-o", "out"]
    whole = path_file(version)
    Path("g").write_bytes(whole)
    assert_solves(headrace, "sssp", "g", adjacency(PATH), 9)
    sign = PATH_EDGES_AT + 8 * 9500 + 7
    Path("g").write_bytes(whole[:sign] + bytes([whole[sign] ^ 0x80]) + whole[sign + 1 :])
    assert "g is damaged" in headrace.fails(*command)
    Path("g").write_bytes(flipped(whole, PATH_EDGES_AT + 8 * 5))
    assert "g is damaged" in headrace.fails("graph", "check", "g")
    if version == 1:
        assert "g is damaged" in headrace.fails(*command)
    else:
        assert_solves(headrace, "sssp", "g", adjacency(PATH), 9)


@host_only
def test_a_binary_graph_in_a_pipe_is_refused(headrace):
    message = headrace.fails("graph", "cc", "-", "-o", "out", input=small_file())
    assert "must be a regular file" in message


@host_only
def test_a_failed_import_keeps_the_older_output(headrace):
    Path("g").write_text("1 2\n2 x\n")
    Path("out").write_text("older")
    assert "g:2: the vertex 'x'" in headrace.fails("graph", "import", "g", "-o", "out")
    assert Path("out").read_text() == "older"


@host_only
def test_ten_times_the_edges_take_linear_time_and_no_more_memory(headrace):
    block = "".join(f"{i * 7919 % 4999} {i % 97} 0.{i % 10}\n" for i in range(100_000))

    def cost(blocks):
        Path("g").write_text(block * blocks)
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        options = "g -o out --undirected --sort-memory 256KiB"
        peak = headrace.peak_kib("graph", "import", *options.split())
        return peak, resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before

    (small_kib, small_seconds), (large_kib, large_seconds) = cost(2), cost(20)
    assert Path("out").stat().st_size > 45 * 2**20
    assert large_kib < small_kib + 4 * 1024
    # CPU time, with room for noise. A pass over the edges for each window would cost 100 times.
    assert large_seconds < 30 * max(small_seconds, 0.03)


# ---- GAP's files ----


def gap_file(edges, vertices, directed):
    def section(graph):
        offsets = [0, *itertools.accumulate(map(len, graph.values()))]
        words = [
            word for row in graph.values() for edge in row for word in edge[: len(edges[0]) - 1]
        ]
        return struct.pack(f"<{len(offsets)}q{len(words)}i", *offsets, *words)

    graph = adjacency(edges, range(vertices), not directed)
    reverse = adjacency([(b, a, *rest) for a, b, *rest in edges], range(vertices))
    head = struct.pack("<?qq", directed, sum(map(len, graph.values())), vertices)
    return head + section(graph) + (section(reverse) if directed else b"")


@pytest.mark.parametrize(("name", "directed"), [("g.sg", False), ("g.wsg", True), ("g", True)])
def test_gap_files_are_read_in_place(headrace, name, directed):
    generator = random.Random(3)
    fields = 3 if name == "g.wsg" else 2
    edges = [tuple(generator.randrange(900) for _ in range(fields)) for _ in range(3000)]
    Path(name).write_bytes(gap_file(edges, 1000, directed))
    graph = adjacency(edges, range(1000), not directed)
    for algorithm in ALGORITHMS:
        assert_solves(headrace, algorithm, name, graph, edges[0][0], "--temp-dir", "absent")
    headrace.run("graph", "import", name, "--undirected", "-o", "g.hrg")
    assert_solves(headrace, "sssp", "g.hrg", adjacency(edges, range(1000), True), edges[0][0])


def test_a_negative_weight_in_a_binary_graph(headrace):
    Path("g").write_bytes(gap_file([(0, 1, 4), (1, 0, -5)], 2, True))
    assert compute(headrace, "spmv", "g") == {0: 4, 1: -5}
    assert "g has a negative weight" in headrace.fails(*CC[:1], "sssp", *CC[2:], "--source", 0)


GAP = gap_file([(0, 1), (1, 2)], 3, False)


@host_only
@pytest.mark.parametrize(
    ("cause", "content"),
    [
        ("is truncated, or not a GAP graph", GAP[:-1]),
        ("does not agree with its 0 bytes", b""),
        ("not a GAP graph with 32-bit vertices", GAP + bytes(16)),
        ("does not agree", GAP[:9] + struct.pack("<q", -1) + GAP[17:]),
        ("its offsets do not rise", flipped(GAP, 17)),
        ("leads to no vertex", GAP[:-4] + struct.pack("<i", -1)),
    ],
)
def test_damaged_gap_files(headrace, cause, content):
    Path("g.sg").write_bytes(content)
    assert cause in headrace.fails("graph", "cc", "g.sg", "-o", "out")


# ---- Generated graphs ----


def generate(headrace, options):
    text = headrace.run("graph", "generate", *options.split(), "-o", "-").stdout
    return [tuple(map(int, line.split())) for line in text.splitlines()]


@host_only
def test_the_shapes_of_generated_graphs(headrace):
    uniform = generate(headrace, "uniform --scale 10")
    kronecker = generate(headrace, "kronecker --scale 10")
    assert len(uniform) == len(kronecker) == 16 * 1024
    for end in 0, 1:
        degrees = collections.Counter(edge[end] for edge in uniform)
        assert set(degrees) == set(range(1024)) and max(degrees.values()) < 40
        # At each of ten levels, an edge has the chance 0.57 + 0.19 to go toward the hub.
        hub = max(collections.Counter(edge[end] for edge in kronecker).values())
        assert hub == pytest.approx(16 * 1024 * 0.76**10, rel=0.1)
    assert generate(headrace, "kronecker --scale 10") == kronecker
    assert len(set(generate(headrace, "uniform --scale 10 --seed 1")) & set(uniform)) < 500
    assert len(set(generate(headrace, "uniform --scale 1"))) == 4


@host_only
def test_generated_text_and_files_are_one_graph(headrace):
    options = "kronecker --scale 8 --degree 3 --seed 5 --weighted --undirected"
    edges = generate(headrace, options)
    assert sorted(edges) == sorted((b, a, weight) for a, b, weight in edges)
    assert {edge[2] for edge in edges} <= set(range(1, 256))
    headrace.run("graph", "generate", *options.split(), "-o", "g.hrg")
    assert_solves(headrace, "spmv", "g.hrg", adjacency(edges, range(256)), None)


# ---- More vertices than memory ----

MANY = 1 << 24  # Their offsets take 128 MiB.


def matrix(vertices):
    """Its entry is wrong, which shows if a refusal comes before the edges are read."""
    return f"%%MatrixMarket matrix coordinate pattern general\n{vertices} {vertices} 1\nx".encode()


def bare_header(flags):
    head = b"\x89HRG\r\n\x1a\n" + struct.pack("<4I4Q", 1, flags, 0, 0, MANY, 0, 0, 0)
    return head + checksum(head)


# A command, the start of its input, the size that zeros fill that up to, and the MiB it needs.
CROWDS = {
    "Matrix Market": ("check g", matrix(MANY), 0, 128),
    "with results": ("cc g -o out", matrix(MANY), 0, 256),
    "GAP": ("check g", struct.pack("<?2q", False, 0, MANY), 17 + 8 * MANY + 8, 128),
    "imported": ("check g", bare_header(0), 8 * MANY + 4096 + 8, 128),
    "imported with ids": ("check g", bare_header(2), 16 * MANY + 4096 + 8, 256),
    "generated": ("generate uniform --scale 24 --degree 1 -o out.hrg", b"", 0, 128),
}


@host_only
@pytest.mark.parametrize("kind", CROWDS)
def test_vertices_beyond_the_limit_on_memory_are_refused(headrace, kind):
    command, start, size, needed = CROWDS[kind]
    Path("g").write_bytes(start)
    os.truncate("g", size or len(start))

    def limit():
        resource.setrlimit(resource.RLIMIT_RSS, ((needed - 1) << 20,) * 2)

    message = headrace.fails("graph", *command.split(), preexec_fn=limit)
    assert f"{MANY} vertices need at least {needed} MiB" in message
    assert f"ulimit -m allows {needed - 1} MiB" in message


@host_only
def test_vertices_beyond_the_machine_are_refused(headrace):
    vertices = 4_000_000_000
    sizes = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    if (int(sizes["MemTotal:"]) + int(sizes["SwapTotal:"])) * 1024 >= 16 * vertices:
        pytest.skip("this machine has memory for the most vertices that a graph can have")
    Path("g").write_bytes(matrix(vertices))
    assert f"{vertices} vertices need at least 61036 MiB" in headrace.fails(*CC)
