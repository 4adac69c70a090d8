"""Generated files. Every 8-byte word is a hash of its place, so checking needs no second copy."""

import contextlib
import ctypes
import io
import mmap
import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy
import torch
from torch import Tensor

from . import memory
from .report import Skipped
from .session import Session

ROW_BYTES = 512
CHUNK_BYTES = 256 << 20
MULTIPLIERS = (0x7F51AFD7ED558CCD, 0x44CEB9FE1A85EC53)
# As float32, both halves of a word have a random sign, and a size from 0.5 to 1.
EXPONENTS, EXPONENTS_OF_HALF = 0x7F8000007F800000, 0x3F0000003F000000


def words_at(places: Tensor) -> Tensor:
    words = places + 1
    for multiplier in MULTIPLIERS:
        words *= multiplier
        words ^= words >> 29
    return words.bitwise_and_(~EXPONENTS).bitwise_or_(EXPONENTS_OF_HALF)


def check_rows(ids: Tensor, rows: Tensor) -> None:
    found = rows.view(torch.int64)
    width = found.shape[1]
    expected = words_at(ids[:, None] * width + torch.arange(width, device=ids.device))
    if not torch.equal(found, expected):
        raise ValueError("the rows are not the file's")


def chunks(session: Session, size: int) -> Iterator[tuple[int, Tensor]]:
    """The words of `size` bytes on the device, each chunk with the place of its first."""
    step = CHUNK_BYTES // 8
    for first in range(0, size // 8, step):
        places = torch.arange(first, min(first + step, size // 8), device=session.device)
        yield first, words_at(places)


def _host_chunks(session: Session, size: int) -> Iterator[tuple[int, Tensor]]:
    """Each is valid until the next."""
    room = torch.empty(min(size, CHUNK_BYTES) // 8, dtype=torch.int64, pin_memory=session.on_gpu)
    for first, chunk in chunks(session, size):
        yield first, room[: len(chunk)].copy_(chunk)


def npy_header(size: int) -> bytes:
    """As numpy.save() writes it, so the rows do not start on a block of the disk."""
    fields = {"descr": "<f4", "fortran_order": False, "shape": (size // ROW_BYTES, ROW_BYTES // 4)}
    header = io.BytesIO()
    numpy.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


class File:
    """`size` bytes of data, after a header of `offset` bytes. Unless it is given a path, it has no
    name, and so vanishes however the process ends."""

    def __init__(self, descriptor: int, size: int, offset: int, path: str | None = None) -> None:
        self.descriptor = descriptor
        self.size = size
        self.offset = offset
        self.path = path or f"/proc/self/fd/{descriptor}"
        self._mapping: mmap.mmap | None = None

    def mapping(self) -> mmap.mmap:
        """It goes when the last tensor that views it does."""
        if self._mapping is None:
            self._mapping = mmap.mmap(self.descriptor, self.offset + self.size)
        return self._mapping

    def rows(self) -> Tensor:
        values = torch.frombuffer(self.mapping(), dtype=torch.float32, offset=self.offset)
        return values.view(-1, ROW_BYTES // 4)

    def touch(self) -> None:
        """Brings every page into RAM and into the mapping, on all of PyTorch's threads."""
        self.mapping().madvise(mmap.MADV_NORMAL)
        self.rows().view(-1)[:: mmap.PAGESIZE // 4].sum()

    def share_in_ram(self) -> float:
        start = ctypes.c_void_p(self.rows().data_ptr() - self.offset)
        pages = numpy.zeros(self.size // mmap.PAGESIZE, numpy.uint8)
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.mincore(start, ctypes.c_size_t(len(pages) * mmap.PAGESIZE), pages.ctypes):
            raise OSError(ctypes.get_errno(), "mincore() failed")
        return float((pages & 1).mean())

    def evict(self) -> None:
        if self._mapping is not None:
            self._mapping.madvise(mmap.MADV_DONTNEED)
        os.posix_fadvise(self.descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def require_memory(session: Session, size: int) -> None:
    if memory.available(session.memory_bytes) < size * 3 // 2:
        raise Skipped(f"it needs {size * 3 >> 21} MiB of free memory")


def require_disk(session: Session, file: File) -> None:
    """Evicts the file, and makes sure that reading it then reaches a disk."""
    file.evict()
    if file.share_in_ram() > 0.5:
        raise Skipped(f"{session.folder} gives no cold reads; name a disk with --dir")


@contextlib.contextmanager
def in_memory(session: Session, size: int, header: bytes = b"") -> Iterator[File]:
    require_memory(session, size)
    with open(os.memfd_create("headrace-bench"), "r+b", buffering=0) as opened:
        opened.write(header)
        opened.truncate(len(header) + size)
        file = File(opened.fileno(), size, len(header))
        # All cores fault pages in at once through a mapping, where write() would take a lock.
        words = file.rows().view(-1).view(torch.int64)
        for first, chunk in _host_chunks(session, size):
            words[first : first + len(chunk)].copy_(chunk)
        del words
        yield file


def fill(session: Session, descriptor: int, size: int, header: bytes) -> None:
    """Writes an empty file durably. The disk takes each chunk while the next is written."""
    with open(descriptor, "wb", closefd=False) as opened, ThreadPoolExecutor(1) as helper:
        opened.write(header)
        syncs = []
        for _, chunk in _host_chunks(session, size):
            opened.write(chunk.numpy().data)
            opened.flush()
            syncs.append(helper.submit(os.fdatasync, descriptor))
    for sync in syncs:
        sync.result()


@contextlib.contextmanager
def on_disk(session: Session, size: int, header: bytes = b"", suffix: str = "") -> Iterator[File]:
    """With a suffix, the file has a name."""
    create = tempfile.NamedTemporaryFile if suffix else tempfile.TemporaryFile
    with create("w+b", dir=session.folder, suffix=suffix) as opened:
        fill(session, opened.fileno(), size, header)
        yield File(opened.fileno(), size, len(header), opened.name if suffix else None)
