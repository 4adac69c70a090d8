"""Notices that a checkpoint's files have changed."""

import errno
import os
import time
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._dynamo.comptime import ComptimeContext, comptime
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch._guards import Guard

from .._table import Table
from .._torch_ops import _uncaptured_operator

# Each look-up examines up to this many files, for about 2 microseconds each.
FEW_FILES = 16
# With more, look-ups examine them at intervals of this for each, which takes about 1% of the time.
SECONDS_PER_FILE = 200e-6


def _stale(path: str) -> OSError:
    return OSError(errno.ESTALE, "the checkpoint has changed; load the model again", path)


@_uncaptured_operator
def refuse_stale(ids: Tensor, path: str) -> Tensor:
    """A `raise` cannot be compiled."""
    raise _stale(path)


refuse_stale.register_fake(lambda ids, path: torch.empty_like(ids))


def _guard_unwritten(context: ComptimeContext) -> None:
    """Runs while Versions.admit() is compiled. The compiled code is used only while `is_written`
    keeps its value. A guard is evaluated on the host before each call, outside any CUDA graph."""
    variable = context.get_local("self")._i_will_not_complain_if_bc_breaks_VariableTracker()
    versions: Versions = variable.value  # type: ignore[attr-defined]

    def match(builder: GuardBuilder, guard: Guard) -> None:
        builder.CONSTANT_MATCH(guard)
        if versions.is_written:  # since the tracing, so the guard and the code may disagree
            versions.check_unwritten()

    if not versions.is_written and variable.source:
        install_guard(AttrSource(variable.source, "is_written").make_guard(match))


class Versions:
    """What the files at some absolute paths were like when this was made.

    An open table keeps a file that is renamed, replaced or deleted, but shows writes to it.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self._then = {path: self._of(path) for path in paths}
        self._places = {path: path for path in paths}  # where each file was last found
        self._written: str | None = None
        self._interval = len(paths) * SECONDS_PER_FILE if len(paths) > FEW_FILES else 0
        self._due = 0.0

    @staticmethod
    def _of(path: str) -> tuple[int, ...]:
        try:
            status = os.stat(path)
        except OSError:
            return ()
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns

    def identities(self) -> list[tuple[int, ...]]:
        """Equal for the same unchanged files, whatever their paths."""
        return list(self._then.values())

    def changed(self) -> str | None:
        return next((path for path, then in self._then.items() if self._of(path) != then), None)

    def check(self) -> None:
        if path := self.changed():
            raise _stale(path)

    def _find_written(self) -> None:
        """A file that has left its path is watched through its descriptor. With none, a write
        could not be ruled out."""
        if self._written:
            return
        descriptors = None
        for path, then in self._then.items():
            if (now := self._of(self._places[path]))[:2] != then[:2]:
                descriptors = descriptors or self._open_files()
                self._places[path] = descriptors.get(then[:2], path)
                now = self._of(self._places[path])
            if now != then:
                self._written = path
                return

    @classmethod
    def _open_files(cls) -> dict[tuple[int, ...], str]:
        return {cls._of(entry.path)[:2]: entry.path for entry in os.scandir("/proc/self/fd")}

    def check_unwritten(self) -> None:
        self._find_written()
        if self._written:
            raise _stale(self._written)

    @property
    def is_written(self) -> bool:
        """Cheap enough for every step."""
        if (now := time.monotonic()) >= self._due:
            self._due = now + self._interval
            self._find_written()
        return self._written is not None

    def admit(self, ids: Tensor) -> Tensor:
        """Returns the ids of a look-up, unless a file has been written in place."""
        if torch.compiler.is_dynamo_compiling():
            comptime(_guard_unwritten)
            return ids if self._written is None else refuse_stale(ids, self._written)
        if self.is_written:
            self.check_unwritten()
        return ids


class CheckpointTable(Table):
    """The replay of a CUDA graph runs nothing on the host, so check() examines the files too."""

    versions: Versions

    def check(self) -> None:
        try:
            super().check()
        finally:  # A write is the cause of any failed read.
            self.versions.check_unwritten()


def watch(table: Table, versions: Versions) -> None:
    table.__class__ = CheckpointTable
    vars(table)["versions"] = versions
