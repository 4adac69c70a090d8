"""The machine that is measured, and timing sides in turn."""

import argparse
import contextlib
import platform
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import torch

from .._cache import Cache
from .._native import library
from .report import USUAL_RUNS, Result, Series, blaming

Input = TypeVar("Input")
Output = TypeVar("Output")


class Session:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.folder: str = arguments.dir
        self.keep: bool = arguments.keep
        self.cleanup = contextlib.ExitStack()  # of what the figures share
        self.runs: int = arguments.runs
        self.policy: str = arguments.policy
        self.cores: int = library.native_core_count()
        self.memory_bytes: int = library.native_memory_bytes()
        with Cache("1MiB", device=arguments.device) as cache:
            self.device = cache.device
            cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
            self.hardware: dict[str, object] = {
                "device": cache._description,
                "processors": cache._processors,
                "cpu": cpu[1] if cpu else "unnamed CPU",
                "cores": self.cores,
                "memory_bytes": self.memory_bytes,
                "kernel": platform.release(),
                "engine_threads": cache.stats()["engine_threads"],
                "folder": self.folder,
                "torch": str(torch.__version__),
            }
        self.on_gpu = self.device != "cpu"
        if self.on_gpu:
            torch.cuda.set_device(self.device)
        torch.manual_seed(0)

        # Every size is divided by this.
        self.shrink: int = (
            1024 if arguments.quick else arguments.shrink or (1 if self.on_gpu else 16)
        )
        self.caveat = None
        if arguments.quick:
            self.caveat = "--quick uses tiny sizes: not comparable"
        elif not self.on_gpu:
            self.caveat = "on CPU threads: not comparable"
        elif self.shrink > 1:
            self.caveat = f"sizes are divided by {self.shrink}: not comparable"
        elif self.runs < USUAL_RUNS:
            self.caveat = "fewer than five runs: not comparable"

    def use_threads(self, count: int) -> None:
        if torch.get_num_threads() != count:  # Setting it starts threads, even to the same number.
            torch.set_num_threads(count)

    def synchronize(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()

    def time(self, work: Callable[[Input], Output], given: Input) -> tuple[Output, float, float]:
        """Gives the output, and the seconds of the clock and of the process's CPU time."""
        self.synchronize()
        start, cpu_start = time.perf_counter(), time.process_time()
        output = work(given)
        self.synchronize()
        return output, time.perf_counter() - start, time.process_time() - cpu_start

    def take_turns(
        self,
        result: Result,
        sides: Mapping[str, Callable[[Input], Output]],
        prepare: Callable[[], Input],
        verify: Callable[[Input, Output], None],
        unit: str,
        value_of: Callable[[float], float],
    ) -> None:
        """Each round starts one side further on. Only the side itself is timed."""
        names = list(sides)
        result.series.update({name: Series(unit) for name in names})
        for run in range(self.runs):
            for name in names[run % len(names) :] + names[: run % len(names)]:
                given = prepare()
                output, seconds, cpu_seconds = self.time(sides[name], given)
                with blaming(name):
                    verify(given, output)
                del output
                result.series[name].add(value_of(seconds), seconds, cpu_seconds)
