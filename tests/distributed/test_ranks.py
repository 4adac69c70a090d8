"""Sharded tables under torchrun. A launch takes seconds, so each makes many checks."""

import re
import shutil

import jobs
import pytest
from places import DEVICE, ON_GPU
from testing import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("backend, ranks", [("gloo", 2), *[("nccl", 1)] * ON_GPU])
def test_every_check(backend, ranks):
    output = jobs.run(backend, ranks, "checks.py")
    expected = sum(file.read_text().count("@check\n") for file in jobs.HERE.glob("checks*.py"))
    assert output.count(" passed ") == ranks * expected, output


def test_a_killed_rank_ends_the_job_which_resumes_on_as_many_ranks_or_fewer():
    """Each run compares its losses and rows with those of one process."""
    ranks, fewer = (2, ("nccl", 1)) if ON_GPU else (4, ("gloo", 3))
    output = jobs.run("gloo", ranks, "criteo.py", "kill", "killed", succeeds=False)
    assert "dying in mid-step" in output and "ChildFailedError" in output, output
    shutil.copytree("killed", "copy")
    assert "the same bits" in jobs.run("gloo", ranks, "criteo.py", "resume", "killed")
    jobs.run(*fewer, "criteo.py", "resume", "copy")


def test_a_failure_that_no_later_call_raises_fails_the_job():
    output = jobs.run("gloo", 1, "unclosed.py", succeeds=False)
    assert "finished" in output and output.count("Input/output error") == 1, output


def test_so_does_a_step_that_was_skipped_for_the_order_of_its_backward_passes():
    output = jobs.run("gloo", 2, "unordered.py", succeeds=False)
    assert output.count("skipped") == 2 and "not made the same backward passes" in output, output


def test_the_example_learns():
    words = ["run", f"--device={DEVICE}", "--backend=gloo", "--steps=40"]
    options = [*jobs.ON_ONE_HOST, "--nproc-per-node=2"]
    output = jobs.finish(jobs.start(options, ROOT / "examples/python/dlrm_ranks.py", *words))
    first, last = re.search(rf"loss (\S+) -> (\S+) on 2 x {DEVICE}", output).groups()
    assert float(last) < float(first) / 2
