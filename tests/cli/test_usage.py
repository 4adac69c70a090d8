"""Help, the version, and usage errors."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.host_only

GATHER = ["gather", "t.npy", "ids", "-o", "out"]
BFS = ["graph", "bfs", "g", "-o", "out"]
DOCS = Path(__file__).resolve().parents[2] / "docs"
GRAPH = [
    f"graph {name}"
    for name in ["bfs", "cc", "pagerank", "sssp", "spmv", "import", "generate", "check"]
]


@pytest.mark.parametrize("command", ["", "gather", "graph", *GRAPH, "cp", "doctor", "bench"])
def test_every_command_has_help(headrace, command):
    result = headrace.run(*command.split(), "--help")
    assert result.stdout.decode().startswith(f"Usage: headrace {command}")
    assert b"--device" in result.stdout
    assert not result.stderr


@pytest.mark.parametrize("command", ["gather", *GRAPH, "cp", "doctor"])
def test_the_manual_has_every_option(headrace, command):
    options = re.findall(r"--[a-z-]+", headrace.run(*command.split(), "-h").stdout.decode())
    assert options
    manual = (DOCS / "command-line.md").read_text() + (DOCS / "graphs.md").read_text()
    assert [option for option in options if option not in manual] == []


def test_version(headrace):
    assert re.fullmatch(rb"headrace \d+\.\d+\.\d+\n", headrace.run("--version").stdout)


def test_help_to_a_full_disk_fails(headrace):
    with open("/dev/full", "wb") as full:
        assert "No space left" in headrace.fails("--help", stdout=full)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "a command is missing"),
        (["scatter"], "unknown command 'scatter'"),
        (["--colour", *GATHER], "unknown option '--colour'"),
        (["graph"], "headrace graph: a command is missing"),
        (["graph", "dfs"], "unknown command 'dfs'"),
        (GATHER[:3], "--output OUT is required"),
        (GATHER[:4], "--output needs a value"),
        (["gather", "t.npy", "-o", "out"], "an argument is missing"),
        ([*GATHER, "more"], "unexpected argument 'more'"),
        ([*GATHER, "--colour"], "unknown option '--colour'"),
        ([*GATHER, "-qx"], "unknown option '-x'"),
        ([*GATHER, "--quiet=yes"], "--quiet takes no value"),
        ([*GATHER, "-o", ""], "the value is empty"),
        ([*GATHER, "--cache", "lots"], "'lots' is not a size"),
        ([*GATHER, "--cache", "0"], "must not be 0"),
        ([*GATHER, "--device", "gpu"], "'gpu' is not a device"),
        (["--device=gpu", *GATHER], "'gpu' is not a device"),
        ([*GATHER, "--timeout", "nan"], "not a number of seconds"),
        (["graph", "pagerank", "g", "-o", "out", "--damping", "1.5"], "not a number from 0 to 1"),
        (["graph", "generate", "ring", "--scale", 3, "-o", "out"], "neither kronecker nor uniform"),
        (BFS, "--source V is required"),
        ([*BFS, "--source", "-1"], "'-1' is not a whole number"),
        ([*BFS, "--source", 2**64], "is not a whole number"),
    ],
)
def test_usage_errors(headrace, arguments, cause):
    assert cause in headrace.fails(*arguments, status=2)


def test_options_go_anywhere_and_the_last_one_wins(headrace):
    Path("-g").write_text("1 2\n")
    words = "--device cuda:99 -q graph --cache=64KiB bfs --device cpu --source 1 -o - -- -g"
    result = headrace.run(*words.split())
    assert (result.stdout, result.stderr) == (b"1 0\n2 1\n", "")


def test_a_missing_gpu_is_an_error_and_not_a_fallback(headrace):
    Path("g").write_text("1 2\n")
    assert re.search("GPU|CUDA|cuda:99", headrace.fails(*BFS, "--source", 1, "--device", "cuda:99"))
