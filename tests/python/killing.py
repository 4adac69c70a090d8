"""Kills examples/python/dlrm.py at 25 random moments, and compares each run that it finishes with
one that was never killed. The arguments are the example's.

Each life is a fork of this process, which has imported PyTorch but uses neither it nor a GPU. A
life tells when it enters a phase, and is killed a random part of that phase's usual time later. So
the kills reach every phase, however short it is and however loaded the machine.
"""

import collections
import functools
import os
import random
import runpy
import select
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path

import torch

import headrace.optim

KILLS = 25
MAX_KILLS = 300

torch.set_num_threads(1)
example = Path(__file__).parents[2] / "examples/python/dlrm.py"
dlrm = runpy.run_path(str(example))["main"].__globals__
for name in ("read_criteo", "generate_clicks"):
    dlrm[name] = functools.cache(dlrm[name])
data = [Path(word[7:]) for word in sys.argv if word.startswith("--data=")]
dlrm["read_criteo"](*data) if data else dlrm["generate_clicks"]()
torch.optim.Adam([torch.zeros(1)])  # The first optimizer imports the compiler.

PHASES = {
    "step": (headrace.optim.Adam, "step"),
    "snapshot": (headrace.Table, "snapshot"),
    "restore": (headrace.Table, "restore"),
    "delete": (headrace._snapshots, "delete"),
    "save": (torch, "save"),
    "open": (headrace._opening, "open"),
}


def announcing(pipe, phase, function):
    @functools.wraps(function)
    def run(*arguments, **options):
        os.write(pipe, f"{phase} {time.monotonic()}\n".encode())
        result = function(*arguments, **options)
        os.write(pipe, f"end {time.monotonic()}\n".encode())
        return result

    return run


def run_example(folder, pipe):
    for phase, (owner, name) in PHASES.items():
        setattr(owner, name, announcing(pipe, phase, getattr(owner, name)))
    dlrm["main"]([*sys.argv[1:], f"--folder={folder}"])
    # As if it had been started once more, so that what is compared has been restored.
    dlrm["main"]([*sys.argv[1:], f"--folder={folder}"])
    checkpoint = torch.load(f"{folder}/dlrm.pt")
    tensors = {"losses": checkpoint["losses"], **checkpoint["model"]}
    del tensors["bags.table0.snapshot"]
    headrace.save(tensors, f"{folder}/dense.safetensors")


def live(folder, durations, doom=None):
    """Returns the phase in which it was killed, or None if it finished."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            run_example(folder, writer)
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    os.close(writer)
    entered = []
    with open(reader, "rb", buffering=0) as lines:
        for line in lines:
            phase, moment = line.decode().split()
            if phase == "end":
                phase, start = entered.pop()
                durations[phase].append(float(moment) - start)
                continue
            entered.append((phase, float(moment)))
            if doom and doom(phase):
                select.select([], [], [], random.random() * random.choice(durations[phase]))
                os.kill(child, signal.SIGKILL)
                doom = None
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL), status
    return (entered[-1][0] if entered else "between") if status else None


def outcome(folder):
    tables = Path(folder, "dlrm-tables")
    (state,) = (log.with_suffix("") for log in tables.glob("*[0-9].snapshots") if os.listdir(log))
    paths = [tables / "width32.safetensors", state, Path(folder, "dense.safetensors")]
    return [path.read_bytes() for path in paths]


def main():
    durations, kills, runs = collections.defaultdict(list), collections.Counter(), 0
    assert live("whole", durations) is None
    expected = outcome("whole")

    def needs_more():
        """On a loaded machine a kill may come too late for its phase, and then more are made."""
        short = any(kills[phase] < 3 for phase in PHASES)
        return kills.total() < (MAX_KILLS if short else KILLS)

    while needs_more():
        while True:
            # The phases with the fewest kills come first. Some lives get further than others.
            wanted = sorted(PHASES, key=lambda phase: (kills[phase], random.random()))[:2]

            def doom(phase, wanted=wanted):
                return phase in wanted and random.random() < (0.15 if phase == "step" else 0.4)

            if not (phase := live("killed", durations, doom if needs_more() else None)):
                break
            kills[phase] += 1
        assert outcome("killed") == expected
        shutil.rmtree("killed")
        runs += 1
    assert all(kills[phase] >= 3 for phase in PHASES), kills
    print(f"{kills.total()} kills in {runs} runs: {dict(kills)}")


main()
