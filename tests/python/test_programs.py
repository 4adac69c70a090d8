"""The examples, and the benchmarks at their smallest."""

import json
import os
import runpy
import signal
import subprocess
import sys

import pytest
import torch
from arrays import DEVICE, run_python
from places import PROGRAM
from testing import ROOT

import headrace
from headrace.bench import __main__ as bench


@pytest.mark.parametrize("name", sorted(p.name for p in ROOT.glob("examples/python/*.py")))
def test_an_example_passes_its_own_checks(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, DEVICE])
    runpy.run_path(str(ROOT / "examples/python" / name), run_name="__main__")
    assert f"on {DEVICE}" in capsys.readouterr().out


@pytest.fixture
def run_bench(monkeypatch, capsys):
    def run(*names, status=0):
        arguments = ["bench", *names, "--json", "--quick", "--runs=2", f"--device={DEVICE}"]
        monkeypatch.setattr(sys, "argv", arguments)
        assert bench.main() == status, capsys.readouterr().err
        assert os.listdir() == []
        return json.loads(capsys.readouterr().out)

    threads = torch.get_num_threads()
    yield run
    torch.set_num_threads(threads)


@pytest.mark.parametrize("name", [figure.name for figure in bench.FIGURES])
def test_each_figure_runs_alone(run_bench, name):
    report = run_bench(name)
    details = report["details"][name]
    if details["outcome"] == "skipped":
        assert name.endswith(".disk")
        pytest.skip(details["reason"])
    assert report["figures"] == {name: details["figure"]["median"]}
    assert details["figure"]["runs"] == 2 and details["figure"]["least"] > 0
    assert not report["comparable"] and "met" not in details
    assert not name.startswith("peers") or {"kvikio", "fastsafetensors"} < set(details["notes"])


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
    assert ours.keys() == theirs.keys() and ours["figure"].keys() == theirs["figure"].keys()


@pytest.mark.parametrize("name", ["gather.hit", "gather.zipf", "peers.pagecache"])
def test_one_wrong_bit_fails_a_figure(run_bench, monkeypatch, name):
    def spoil(tensor):
        tensor.view(torch.int32).view(-1)[-1] ^= 1
        return tensor

    def load(*arguments, **options):
        return {name: spoil(t) for name, t in headrace.load(*arguments, **options).items()}

    monkeypatch.setattr(headrace.Table, "__getitem__", lambda table, key: spoil(table.read(key)))
    monkeypatch.setattr("headrace.bench.peers.load", load)
    report = run_bench(name, status=1)
    assert report["figures"] == {} and "not the file's" in report["details"][name]["reason"]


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
    listed = run_python("-m", "headrace.bench", "gather", "--list").stdout.splitlines()
    assert [line.split()[0] for line in listed] == ["gather.hit", "gather.zipf", "gather.disk"]
    assert "--list" in run_python("-m", "headrace.bench", "gath", status=2).stderr
