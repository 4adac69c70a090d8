"""The examples, and the benchmarks at their smallest."""

import functools
import json
import os
import runpy
import signal
import subprocess
import sys
import threading
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from arrays import DEVICE, run_python
from places import PROGRAM
from testing import ROOT

import headrace.optim
from headrace.bench import __main__ as bench
from headrace.bench import figures, memory
from headrace.bench.report import Figure, Result, Series

# One needs torchrun, and Triton chooses its interpreter as it is imported. Both have other tests.
APART = {"dlrm_ranks.py", "triton_scores.py"}
EXAMPLES = {p.name for p in ROOT.glob("examples/python/*.py")} - APART


@pytest.mark.parametrize("name", sorted(EXAMPLES))
def test_an_example_passes_its_own_checks(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, DEVICE])
    runpy.run_path(str(ROOT / "examples/python" / name), run_name="__main__")
    assert f"on {DEVICE}" in capsys.readouterr().out


@pytest.fixture
def run_bench(monkeypatch, capsys):
    def run(*names, status=0, leaves=()):
        arguments = ["bench", *names, "--json", "--quick", "--runs=2", f"--device={DEVICE}"]
        monkeypatch.setattr(sys, "argv", arguments)
        assert bench.main() == status, capsys.readouterr().err
        assert sorted(os.listdir()) == sorted(leaves)
        return json.loads(capsys.readouterr().out)

    threads = torch.get_num_threads()
    yield run
    torch.set_num_threads(threads)


@pytest.mark.parametrize("name", [figure.name for figure in figures.FIGURES])
def test_each_figure_runs_alone(run_bench, name):
    report = run_bench(name)
    details = report["details"][name]
    if details["outcome"] == "skipped":
        assert "cold reads" in details["reason"] or "CuPy" in details["reason"]
        pytest.skip(details["reason"])
    assert report["figures"] == {name: details["figure"]["median"]}
    once = (
        name in ("gather.cold", "flush.scattered", "train.zipf", "model.startup")
        or "beyond_ram" in name
    )
    assert details["figure"]["runs"] == (1 if once else 2)
    # That one is a difference of two times, so only they must be positive.
    timed = details["series"]["Headrace"] if name == "decode.added" else details["figure"]
    assert timed["least"] > 0
    assert not report["comparable"] and details["notes"]["sides"].count(" cores") == 2
    assert not name.startswith("peers") or {"kvikio", "fastsafetensors"} < set(details["notes"])


@pytest.mark.host_only
@pytest.mark.parametrize("name", ["gather.zipf", "train.cached", "peers.pagecache"])
def test_a_figures_chart_names_its_path(run_bench, name):
    pytest.importorskip("matplotlib")
    run_bench(name, "-o", "out.json", leaves=["out.json"])
    command = [PROGRAM, "report", "out.json", f"--chart={name}/ratio", "-o", "-"]
    environment = {**os.environ, "PATH": str(Path(sys.executable).parent)}
    assert b"Path, Headrace" in subprocess.check_output(command, env=environment)


@pytest.mark.host_only
def test_the_benchmarks_keep_within_a_container(run_bench, monkeypatch, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    for name, text in {
        "proc/self/cgroup": "0::/",
        "sys/fs/cgroup/cpu.max": "100000 100000",
        "sys/fs/cgroup/memory.max": str(16 << 20),
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    monkeypatch.setenv("HEADRACE_SYSTEM_ROOT", str(root))
    report = run_bench("gather.zipf")
    assert (report["hardware"]["cores"], report["hardware"]["memory_bytes"]) == (1, 16 << 20)
    assert "free memory" in report["details"]["gather.zipf"]["reason"]


def test_the_report_has_the_form_of_the_programs(run_bench):
    command = [PROGRAM, "bench", "read.pagecache", "--json", "--quick", "--runs=1", "--device=cpu"]
    theirs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    ours = run_bench("gather.hit")
    assert ours.keys() == theirs.keys() and ours["hardware"].keys() >= theirs["hardware"].keys()
    ours, theirs = ours["details"]["gather.hit"], theirs["details"]["read.pagecache"]
    assert ours.keys() == theirs.keys()
    assert ours["figure"].keys() == theirs["figure"].keys()


@pytest.mark.parametrize(
    "name",
    [
        "gather.hit",
        "gather.zipf",
        "gather.call",
        "scatter.cached",
        "sweep.worst",
        "sample",
        "decode.added",
        "load.small",
        "peers.pagecache",
    ],
)
def test_one_wrong_bit_fails_a_figure(run_bench, monkeypatch, name):
    def spoil(tensor):
        tensor.view(torch.uint8).view(-1)[-1] ^= 1
        return tensor

    def load(*arguments, **options):
        return {name: spoil(t) for name, t in headrace.load(*arguments, **options).items()}

    monkeypatch.setattr(headrace.Table, "__getitem__", lambda table, key: spoil(table.read(key)))
    monkeypatch.setattr("headrace.bench.peers.load", load)
    monkeypatch.setattr("headrace.bench.small.load", load)
    report = run_bench(name, status=1)
    assert report["figures"] == {} and "not the file's" in report["details"][name]["reason"]


@pytest.mark.parametrize("name", ["train.cached", "train.tables", "train.zipf", "shard.cost"])
def test_steps_of_the_wrong_size_fail_a_figure(run_bench, monkeypatch, name):
    descend = headrace._contributions.descend

    def too_far(table, gradient, rule):
        rule.rate *= 1.1
        descend(table, gradient, rule)

    monkeypatch.setattr("headrace._contributions.descend", too_far)
    report = run_bench(name, status=1)
    assert report["figures"] == {} and "have not moved" in report["details"][name]["reason"]


@pytest.mark.host_only
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("program", ["command", "module"])
def test_an_interrupted_run_reports_what_it_has_finished(program, ending):
    start, first, status = {
        "command": ([PROGRAM, "bench"], "read.pagecache", -ending),
        "module": ([sys.executable, "-m", "headrace.bench"], "gather.hit", 128 + ending),
    }[program]
    command = [*start, "all", "--json", "--quick", "--runs=5", "--device=cpu"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL),  # A background job ignores one.
    ) as process:
        assert any(line.startswith(first) for line in process.stderr)
        process.send_signal(ending)
        output, text = process.communicate(timeout=60)
    assert process.returncode == status and "interrupted" in text
    report = json.loads(output)
    assert report["figures"][first] > 0
    assert all(figure["outcome"] != "failed" for figure in report["details"].values())
    assert os.listdir() == []


@pytest.mark.host_only
def test_listing_and_usage():
    names = ("peers.d", "gather.zipf", "bag", "--skip", "bag.z")
    listed = run_python("-m", "headrace.bench", *names, "--list").stdout.splitlines()
    assert [line.split()[0] for line in listed] == ["gather.zipf", "bag.cached", "peers.disk"]
    assert "--list" in run_python("-m", "headrace.bench", "gatter", status=2).stderr


def test_a_figure_is_speed_or_time_against_the_fastest_peer():
    for lower_is_better, unit, expected in [
        (True, "us", 0.5),
        (False, "us", 2),
        (False, "B/s", 0.2),
    ]:
        result = Result(Figure("name", "", "", lower_is_better))
        for name, value in {"ours": 2, "a": 10, "b": 4}.items():
            result.series[name] = Series(unit, [value], 1, 1)
        assert result.conclude("ours", "a", "b") == expected


def test_a_failure_leaves_the_other_figures_and_their_file(run_bench, monkeypatch):
    def fail(session, result):
        assert list(json.loads(Path("out.json").read_text())["figures"]) == ["gather.uniform"]
        raise OSError("planted")

    monkeypatch.setattr("headrace.bench.gather.call", fail)
    names = ("gather.uniform", "gather.call", "bag.cached")
    report = run_bench(*names, "-o", "out.json", status=1, leaves=["out.json"])
    assert report == json.loads(Path("out.json").read_text())
    assert list(report["figures"]) == ["gather.uniform", "bag.cached"]
    assert report["details"]["gather.call"]["reason"] == "OSError: planted"


def test_a_kept_table_is_made_again_only_if_it_has_changed(run_bench, monkeypatch):
    kept = Path(f"headrace-bench-{16 << 20}.npy")
    run = functools.partial(run_bench, "--keep", leaves=[kept.name])
    run("flush", "scatter", "train.zipf")
    made = kept.read_bytes()
    with monkeypatch.context() as patch:
        patch.delattr("headrace.bench.files.fill")
        assert "gather.uniform" in run("gather.uniform")["figures"]
    kept.write_bytes(made[:4096] + bytes(len(made) - 4096))
    run("gather.uniform")
    assert kept.read_bytes() == made


@pytest.mark.host_only
def test_another_process_holds_the_locked_memory():
    def held():
        children = Path(f"/proc/self/task/{threading.get_native_id()}/children").read_text().split()
        pages = (Path(f"/proc/{child}/statm").read_text().split()[1] for child in children)
        return sum(map(int, pages)) * os.sysconf("SC_PAGE_SIZE")

    before = held()
    with memory.locked(6 << 20):
        assert held() - before > 6 << 20
    assert held() == before


@pytest.mark.host_only
def test_the_sweep_is_charted_from_its_json(run_bench):
    report = run_bench("sweep", "-o", "sweep.json", leaves=["sweep.json"])
    cases = report["details"]["sweep.worst"]["cases"]
    assert report["figures"]["sweep.worst"] == min(case["speed_up"] for case in cases)
    assert len({(case["row_bytes"], case["skew"], case["writable"]) for case in cases}) == 32
    pytest.importorskip("matplotlib")
    command = [PROGRAM, "report", "sweep.json", "--chart=sweep.worst/cases", "-o", "sweep.svg"]
    subprocess.run(
        command, env={**os.environ, "PATH": str(Path(sys.executable).parent)}, check=True
    )
    words = set(ElementTree.parse("sweep.svg").getroot().itertext())
    assert {"1001 B", "1 MiB", "Zipf ids", "speed over host gather, logarithmic"} <= words
