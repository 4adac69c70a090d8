"""Runs the checks of the sharded tables and modules, on any number of ranks. Each runs them all."""

import gc
import importlib
import traceback

import criteo
import pytest
import torch.distributed as dist
from checking import CHECKS, check
from rank import DEVICE, RANK, joined

import headrace

for topic in "lookups", "wrappers", "snapshots", "errors", "order":
    importlib.import_module(f"checks_of_{topic}")


@check
def the_criteo_example_follows_one_process(cache):
    criteo.run_example("criteo", criteo.STEPS)


def main(*wanted):
    failed = False
    gc.freeze()  # Otherwise each collection goes through all of PyTorch.
    with headrace.Cache("1MiB", device=DEVICE) as cache:
        for function in CHECKS:
            if wanted and function.__name__ not in wanted:
                continue
            try:
                function(cache)
                print(f"rank {RANK} passed {function.__name__}", flush=True)
            except (Exception, pytest.fail.Exception):  # The later ones may still tell something.
                failed = True
                print(
                    f"rank {RANK} FAILED {function.__name__}\n{traceback.format_exc()}", flush=True
                )
            gc.collect()
            dist.barrier()
    assert not failed


if __name__ == "__main__":
    with joined() as arguments:
        main(*arguments)
