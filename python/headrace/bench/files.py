"""Generated files. Every 8-byte word is a hash of its place, so checking needs no second copy."""

import contextlib
import mmap
import os
import tempfile
from collections.abc import Iterator

import torch
from torch import Tensor

from .report import Skipped
from .session import Session

CHUNK_BYTES = 256 << 20
MULTIPLIERS = (0x7F51AFD7ED558CCD, 0x44CEB9FE1A85EC53)


def words_at(places: Tensor) -> Tensor:
    words = places + 1
    for multiplier in MULTIPLIERS:
        words *= multiplier
        words ^= words >> 29
    return words


def check_rows(ids: Tensor, rows: Tensor) -> None:
    found = rows.view(torch.int64)
    width = found.shape[1]
    expected = words_at(ids[:, None] * width + torch.arange(width, device=ids.device))
    if not torch.equal(found, expected):
        raise ValueError("the rows are not the file's")


def _chunks(session: Session, size: int) -> Iterator[tuple[int, Tensor]]:
    """Made on the device. Each is valid until the next."""
    room = torch.empty(min(size, CHUNK_BYTES) // 8, dtype=torch.int64, pin_memory=session.on_gpu)
    for first in range(0, size // 8, len(room)):
        places = torch.arange(first, min(first + len(room), size // 8), device=session.device)
        yield first, room[: len(places)].copy_(words_at(places))


class File:
    """Unless it is given a path, it has no name, and so vanishes however the process ends."""

    def __init__(self, descriptor: int, size: int, path: str | None = None) -> None:
        self.descriptor = descriptor
        self.size = size
        self.path = path or f"/proc/self/fd/{descriptor}"
        self._mapping: mmap.mmap | None = None

    def mapping(self) -> mmap.mmap:
        """It goes when the last tensor that views it does."""
        if self._mapping is None:
            self._mapping = mmap.mmap(self.descriptor, self.size)
        return self._mapping

    def rows(self, row_bytes: int) -> Tensor:
        return torch.frombuffer(self.mapping(), dtype=torch.float32).view(-1, row_bytes // 4)

    def evict(self) -> None:
        if self._mapping is not None:
            self._mapping.madvise(mmap.MADV_DONTNEED)
        os.posix_fadvise(self.descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def _available_memory() -> int:
    with open("/proc/meminfo") as lines:
        return next(int(line.split()[1]) << 10 for line in lines if "MemAvailable" in line)


@contextlib.contextmanager
def in_memory(session: Session, size: int) -> Iterator[File]:
    if min(_available_memory(), session.memory_bytes) < size * 3 // 2:
        raise Skipped(f"it needs {size * 3 >> 31} GiB of free memory")
    with open(os.memfd_create("headrace-bench"), "r+b") as opened:
        opened.truncate(size)
        file = File(opened.fileno(), size)
        # All cores fault pages in at once through a mapping, where write() would take a lock.
        words = torch.frombuffer(file.mapping(), dtype=torch.int64)
        for first, chunk in _chunks(session, size):
            words[first : first + len(chunk)].copy_(chunk)
        del words
        yield file


@contextlib.contextmanager
def on_disk(session: Session, size: int, header: bytes = b"", suffix: str = "") -> Iterator[File]:
    """With a suffix, the file has a name."""
    create = tempfile.NamedTemporaryFile if suffix else tempfile.TemporaryFile
    with create("w+b", dir=session.folder, suffix=suffix) as opened:
        opened.write(header)
        for _, chunk in _chunks(session, size):
            opened.write(chunk.numpy().data)
        opened.flush()
        os.fsync(opened.fileno())
        yield File(opened.fileno(), len(header) + size, opened.name if suffix else None)


def require_direct(session: Session, explanation: str) -> None:
    """Headrace reads an evicted file with O_DIRECT unless the folder is not on a usable disk."""
    path = next(line for line in explanation.splitlines() if line.startswith("path: "))
    if "buffered" in path:
        raise Skipped(f"{session.folder} gives no cold reads ({path}); name a disk with --dir")
