"""Output files appear whole or not at all; what is printed beside them."""

import contextlib
import os
import pty
import re
import resource
import signal
import stat
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

host_only = pytest.mark.host_only
BFS = ["graph", "bfs", "g", "--source", 1, "-o"]
GATHER = ["gather", "t.npy", "ids", "-o"]
ANSWER = "1 0\n2 1\n"


@pytest.fixture(autouse=True)
def inputs(headrace):
    Path("g").write_text("1 2\n")
    Path("ids").write_text("0\n" * 100)
    np.save("t.npy", np.ones((2, 1000)))


def open_terminal():
    try:
        return pty.openpty()
    except OSError as error:
        pytest.skip(f"no pseudo-terminal can be opened: {error}")


def test_the_summary_names_device_and_path(headrace):
    result = headrace.run(*BFS, "out")
    device = "CPU" if headrace.device == "cpu" else "cuda|GPU|NVIDIA"
    assert re.search(f"^device: .*({device}).*\npath: +\\S", result.stderr, re.IGNORECASE)
    assert "reached 2 of 2 vertices" in result.stderr
    assert "\r" not in result.stderr
    assert not result.stdout


@host_only
@pytest.mark.parametrize("quiet", [False, True])
def test_progress_on_a_terminal(headrace, quiet):
    screen, terminal = open_terminal()
    headrace.run(*GATHER, "out", *["--quiet"] * quiet, stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:
        while piece := reader.read(4096):
            shown += piece
    assert shown == b"" if quiet else re.match(rb"reading ids\.\.\..*\r +\rdevice: ", shown)


def closing(redirections):
    return ["sh", "-c", f'exec "$@" {redirections}', "sh"]


@host_only
@pytest.mark.parametrize("closed", ["2>&-", "<&- 2>&-", ">&- 2>&-", "<&- >&- 2>&-"])
def test_no_message_reaches_the_output_when_standard_streams_are_closed(headrace, closed):
    Path("g").write_text("from to\n1 2\n")  # The header gets a note while the output is open.
    headrace.run(*BFS, "out", prefix=closing(closed))
    assert Path("out").read_text() == ANSWER


@host_only
@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_a_closed_standard_output_is_an_error(headrace, name):
    assert "is the input" not in headrace.fails(*BFS, name, prefix=closing(">&-"))


@host_only
def test_an_array_is_not_written_to_a_terminal(headrace):
    screen, terminal = open_terminal()
    assert "is a terminal" in headrace.fails(*GATHER, "-", stdout=terminal)
    os.close(terminal)
    os.close(screen)


@host_only
def test_modes(headrace):
    headrace.run(*BFS, "out", umask=0o027)
    assert stat.S_IMODE(os.stat("out").st_mode) == 0o640
    os.chmod("out", 0o604)
    headrace.run(*BFS, "out")
    assert stat.S_IMODE(os.stat("out").st_mode) == 0o604
    assert sorted(os.listdir()) == ["g", "ids", "out", "t.npy"]


@host_only
@pytest.mark.parametrize("exists", [False, True])
def test_a_link_is_replaced_and_its_target_left_alone(headrace, exists):
    os.mkdir("folder")
    os.symlink("folder/link", "out")
    os.symlink("real", "folder/link")
    if exists:
        Path("folder/real").write_text("old")
        os.chmod("folder/real", 0o600)
    headrace.run(*BFS, "out")
    assert not Path("out").is_symlink() and Path("out").read_text() == ANSWER
    assert sorted(os.listdir("folder")) == ["link", "real"][: 1 + exists]
    if exists:
        assert Path("folder/real").read_text() == "old"
        assert stat.S_IMODE(os.stat("out").st_mode) == 0o600


@host_only
@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/fd/{}"])
def test_an_open_file_is_appended_to_and_not_replaced(headrace, name):
    Path("log").write_text("before\n")
    with open("log", "a") as log:
        handed = {"pass_fds": [log.fileno()]} if "fd" in name else {"stdout": log}
        headrace.run(*BFS, name.format(log.fileno()), **handed)
        log.write("after\n")
    assert Path("log").read_text() == f"before\n{ANSWER}after\n"


@host_only
def test_a_fifo_is_written_and_kept(headrace):
    os.mkfifo("out")
    with open(os.open("out", os.O_RDONLY | os.O_NONBLOCK)) as fifo:
        headrace.run(*BFS, "out")
        assert fifo.read() == ANSWER
    assert Path("out").is_fifo()


@host_only
@pytest.mark.parametrize(
    "arguments",
    [
        [*BFS, "./g"],
        [*BFS, "link"],
        [*GATHER, "ids"],
        [*GATHER, "t.npy"],
        ["gather", "sim:latency=1us,seed=2:t.npy", "ids", "-o", "t.npy"],
        ["gather", "stripe:4KiB:t.npy|g", "ids", "-o", "t.npy"],
    ],
)
def test_an_input_is_never_the_output(headrace, arguments):
    os.symlink("g", "link")
    before = Path(arguments[-1]).read_bytes()
    assert "is the input" in headrace.fails(*arguments)
    assert Path(arguments[-1]).read_bytes() == before


@host_only
@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent/out", "No such file"), (".", "Is a directory"), ("loop", "Too many levels")],
)
def test_outputs_that_cannot_be_opened(headrace, name, cause):
    os.symlink("loop", "loop")
    assert f"cannot write {name}: {cause}" in headrace.fails(*BFS, name)


@host_only
@pytest.mark.parametrize("command", [BFS, GATHER])
def test_a_full_device(headrace, command):
    with open("/dev/full", "wb") as full:
        assert "standard output: No space left" in headrace.fails(*command, "-", stdout=full)


@host_only
@pytest.mark.parametrize(
    ("command", "limit", "what"),
    [(GATHER, 10000, "out"), (BFS, 6, "out"), (BFS, 2, "a temporary file in .*")],
)
def test_a_failed_write_keeps_the_old_output(headrace, command, limit, what):
    def set_limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    Path("out").write_text("old")
    message = headrace.fails(*command, "out", preexec_fn=set_limit)
    assert re.search(f"cannot write {what}: File too large", message)
    assert Path("out").read_text() == "old"


@pytest.mark.parametrize(
    "number",
    [signal.SIGINT, *(pytest.param(n, marks=host_only) for n in (signal.SIGTERM, signal.SIGHUP))],
)
def test_a_signal_during_a_slow_read_leaves_nothing(headrace, number):
    Path("out").write_text("old")
    before = sorted(os.listdir())
    command = headrace.command("gather", "sim:latency=20s:t.npy", "ids", "-o", "out")
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as run:
        headrace.wait_for_output(run, before)
        time.sleep(0.2 if headrace.device == "cpu" else 3)  # Lets the kernel start.
        run.send_signal(number)
        assert run.wait(15) == -number
    assert sorted(os.listdir()) == before
    assert Path("out").read_text() == "old"
