"""Finds and runs other programs."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import ROOT
from .results import Outcome, Result, with_status

NOT_FOUND_STATUS = 127

Command = Sequence[str | Path]


def find_tool(*names: str) -> str:
    """The first of these that is beside this Python, on PATH or in the CUDA toolkit."""
    folders = [str(Path(sys.executable).parent), *os.get_exec_path(), "/usr/local/cuda/bin"]
    found = (shutil.which(name, path=os.pathsep.join(folders)) for name in names)
    return next(filter(None, found), names[-1])


def run(
    command: Command,
    environment: Mapping[str, str] | None = None,
    *,
    capture: bool = False,
    folder: Path = ROOT,
) -> tuple[int, str]:
    """Gives the exit status, and with `capture` the output in place of showing it."""
    try:
        process = subprocess.run(
            command,
            cwd=folder,
            env={**os.environ, **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if capture else None,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
    except FileNotFoundError:
        print(f"{command[0]} is not installed")
        return NOT_FOUND_STATUS, ""
    return process.returncode, process.stdout or ""


def check(name: str, command: Command) -> list[Result]:
    """Runs a command as one test, and shows its output only if it fails."""
    status, output = run(command, capture=True)
    if status != 0:
        print(output)
    return with_status(name, status, []) or [Result(name, Outcome.PASSED)]
