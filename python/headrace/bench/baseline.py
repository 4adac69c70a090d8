"""Gathering from a table in RAM with PyTorch alone, as its best user would."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch
from torch import Tensor

from .session import Session


def zero_copy(pinned: Tensor) -> dict[str, Callable[[Tensor], Tensor]]:
    """The GPU reads a pinned table in place, with or without removing duplicate ids first."""

    def of_distinct(ids: Tensor) -> Tensor:
        distinct, places = torch.unique(ids, return_inverse=True)
        return pinned.index_select(0, distinct).index_select(0, places)

    return {
        "zero copy": functools.partial(pinned.index_select, 0),
        "zero copy of distinct rows": of_distinct,
    }


class HostGather:
    """Gathers from a mapped file into pinned memory on all cores, and copies that to the GPU."""

    def __init__(self, session: Session, table: Tensor, batch_rows: int) -> None:
        self.threads = session.cores
        self._session = session
        self._table = table
        shape = (batch_rows, table.shape[1])
        self._staging = torch.empty(shape, dtype=table.dtype, pin_memory=session.on_gpu)

    def fetch(self, ids: Tensor) -> Tensor:
        self._session.use_threads(self.threads)
        # Fetching the ids also waits for the last copy out of the staging memory.
        rows = torch.index_select(self._table, 0, ids.cpu(), out=self._staging[: len(ids)])
        return rows.to(ids.device, non_blocking=True, copy=True)

    def gather(self, ids: Tensor) -> Tensor:
        """Fetches each distinct row once."""
        distinct, places = torch.unique(ids, return_inverse=True)
        return self.fetch(distinct)[places]


@dataclass(frozen=True)
class Tuning:
    threads: int
    ahead: bool  # another thread removes the next batch's duplicates meanwhile

    def __str__(self) -> str:
        return f"{self.threads} threads" + (", ids prepared ahead" if self.ahead else "")


class Baseline:
    """Removes duplicate ids on the GPU, gathers into pinned memory on many threads, and copies one
    batch to the GPU while it gathers the next."""

    def __init__(self, session: Session, table: Tensor, batch_rows: int) -> None:
        self._session = session
        self._table = table
        pinned = session.on_gpu
        shape = (batch_rows, table.shape[1])
        self._rows = [torch.empty(shape, pin_memory=pinned) for _ in range(2)]
        self._ids = [
            torch.empty(batch_rows, dtype=torch.int64, pin_memory=pinned) for _ in range(2)
        ]
        self._ids_stream = torch.cuda.Stream() if pinned else None  # type: ignore[no-untyped-call]

    def _distinct(self, ids: Tensor, slot: int) -> tuple[Tensor, Tensor]:
        """On a stream of its own, so that it does not wait for the last batch's copy."""
        stream = self._ids_stream
        with torch.cuda.stream(stream) if stream else contextlib.nullcontext():
            distinct, places = torch.unique(ids, return_inverse=True)
            return self._ids[slot][: len(distinct)].copy_(distinct), places

    def gather(self, batches: Sequence[Tensor], tuning: Tuning) -> list[Tensor]:
        session = self._session
        session.use_threads(tuning.threads)
        copied: list[torch.Event | None] = [None, None]
        results, kept = [], []
        if self._ids_stream:
            self._ids_stream.wait_stream(torch.cuda.current_stream())  # which may be making the ids
        with ThreadPoolExecutor(1) as helper:
            upcoming = None
            for number, ids in enumerate(batches):
                slot = number % 2
                distinct, places = upcoming.result() if upcoming else self._distinct(ids, slot)
                if tuning.ahead and number + 1 < len(batches):
                    upcoming = helper.submit(self._distinct, batches[number + 1], 1 - slot)
                if event := copied[slot]:
                    event.synchronize()
                rows = self._rows[slot][: len(distinct)]
                torch.index_select(self._table, 0, distinct, out=rows)
                rows = rows.to(session.device, non_blocking=True)
                if session.on_gpu:
                    copied[slot] = torch.cuda.current_stream().record_event()
                results.append(rows.index_select(0, places))
                kept.append(places)  # which another stream allocated
        session.synchronize()
        return results
