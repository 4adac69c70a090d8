"""What the ranks that share a table do together, so that all succeed or all raise.

A rank that raised alone would leave the others waiting in their next collective. So work that can
fail ends in an exchange of outcomes. A step has no time for that: it defers its error, goes on with
zeros, and the next exchange carries the error.
"""

from __future__ import annotations

import builtins
import inspect
import itertools
import secrets
import sys
import traceback
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from . import _backward_order, _exit, _rounds, _snapshots
from ._native import CPU
from ._snapshots import Snapshot
from ._table import Table

_Result = TypeVar("_Result")


class _Failure(NamedTuple):
    """An exception, in a form that can always be pickled."""

    kind: str
    errno: int | None
    message: str

    @staticmethod
    def of(error: Exception) -> _Failure:
        kind = next(each for each in type(error).__mro__ if each.__module__ == "builtins")
        if isinstance(error, OSError) and error.errno:
            message = str(error).removeprefix(f"[Errno {error.errno}] ")
            return _Failure("OSError", error.errno, message)
        if isinstance(error, UnicodeError):  # Its kinds cannot be made from a message.
            kind = UnicodeError
        message = str(error.args[0] if len(error.args) == 1 else error)
        return _Failure(kind.__name__, None, message or type(error).__name__)

    def on(self, rank: int) -> Exception:
        message = f"on rank {rank}: {self.message}"
        kind: type[Exception] = getattr(builtins, self.kind)
        return kind(message) if self.errno is None else kind(self.errno, message)


class Ranks:
    def __init__(self, group: dist.ProcessGroup | None) -> None:
        if not dist.is_initialized():
            raise RuntimeError(
                "a sharded table needs torch.distributed.init_process_group() first; start the "
                "program with torchrun"
            )
        self.group = group
        self.rank = dist.get_rank(group)
        self.size = dist.get_world_size(group)
        if self.rank < 0:
            raise ValueError("this process is not in the table's group")

    def check_device(self, find: Callable[[], int]) -> None:
        """Raises on every rank unless the group can send tensors from each one's device."""

        def check() -> None:
            kind, config = "cpu" if find() == CPU else "cuda", dist.get_backend_config(self.group)
            if kind not in (pair.partition(":")[0] for pair in config.split(",")):
                raise ValueError(
                    f'the table would be on the device "{kind}", for which its process group has '
                    f'no back end: it has only "{config}". Give init_process_group() or '
                    'new_group() backend="cpu:gloo,cuda:nccl", or choose another device for the '
                    "table or its cache"
                )

        self.share(check)

    def defer(self, error: Exception) -> None:
        # Its frames would keep the table open.
        _exit.unraised.setdefault(self, error.with_traceback(None))
        _exit.watch_worker()

    def raise_deferred(self) -> None:
        if self in _exit.unraised:
            raise _exit.unraised.pop(self)

    def share(self, work: Callable[[], _Result]) -> list[_Result]:
        """Returns every rank's result, or raises on every rank."""
        try:
            result = work()
            self.raise_deferred()
        except Exception as error:
            self._exchange(_Failure.of(error))
            raise
        outcomes = self._exchange(result)
        for rank, outcome in enumerate(outcomes):
            if isinstance(outcome, _Failure):
                raise outcome.on(rank)
        return outcomes

    def _exchange(self, outcome: _Result) -> list[_Result]:
        outcomes = [outcome] * self.size
        dist.all_gather_object(outcomes, outcome, self.group)
        return outcomes

    def together(self, work: Callable[[], _Result]) -> _Result:
        """The same, but each rank keeps its result to itself."""
        kept: list[_Result] = []
        self.share(lambda: kept.append(work()))
        return kept[0]

    def agree(self, own: Callable[[], object], what: str) -> None:
        """Raises on every rank unless all have the same value."""
        values = self.share(own)
        for rank, value in enumerate(values):
            if value != values[0]:
                raise ValueError(
                    f"the ranks have been given different {what}: {values[0]} on rank 0, and "
                    f"{value} on rank {rank}"
                )

    def on_first(self, work: Callable[[], _Result]) -> _Result:
        """Rank 0 alone does the work."""
        return self.share(lambda: [] if self.rank else [work()])[0][0]


class Sharding(Ranks):
    """Rank r owns the rows from bounds[r] up to bounds[r + 1]."""

    def __init__(
        self,
        ranks: Ranks,
        lengths: Sequence[int],
        tag: int,
        device: str,
        *,
        per_rank: bool,
        average: bool,
    ) -> None:
        super().__init__(ranks.group)
        self.bounds = [0, *itertools.accumulate(lengths)]
        self.rows = range(*self.bounds[self.rank : self.rank + 2])
        self.tag = tag  # which tells this table's calls from another's
        self.device = device
        self.per_rank = per_rank
        self.scale = 1 / self.size if average else 1.0  # of a gradient
        group = self.group or dist.distributed_c10d._get_default_group()
        self._members = set(dist.get_process_group_ranks(group))
        self._has_all = self.size == dist.get_world_size()
        self.rounds = _rounds.of(group, device)
        self.backward_order = _backward_order.of(self.rounds)
        self._norm_header = self.rounds.header(_rounds.tag_of(_rounds.NORM, tag), device)

    def spans(self, group: dist.ProcessGroup) -> bool:
        return self._has_all or self._members.issuperset(dist.get_process_group_ranks(group))

    def all_gather(self, header: Tensor) -> Tensor:
        """Starts a round. Returns a row for each rank."""
        self.rounds.count += 1
        every = header.new_empty(self.size * header.numel())
        try:
            dist.all_gather_into_tensor(every, header, self.group)
        except RuntimeError as error:
            _rounds.explain(error)
            raise
        return every.view(self.size, -1)

    def meet(self, header: Tensor) -> list[list[int]]:
        """Waits for a round. Returns every rank's header, or raises on all if they differ."""
        return self.read(self.all_gather(header))

    def read(self, every: Tensor) -> list[list[int]]:
        """The same, for a round that has been started."""
        headers = every.tolist()
        try:
            if self.backward_order.unread:
                self.backward_order.raise_if_mixed(self.rounds)
            self.rounds.check(headers)
        except RuntimeError:
            tags = {each[_rounds.TAG] for each in headers}
            if any(tag & _rounds.KIND in (_rounds.BACKWARD, _rounds.NORM) for tag in tags):
                self.backward_order.give_way(self, every, tags)
            raise
        return headers

    def share(self, work: Callable[[], _Result]) -> list[_Result]:
        """No rank begins the work unless the same function has called this on all."""
        frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
        caller = next(frame for frame in frames if frame.f_globals is not globals())
        name = f"{caller.f_globals['__name__']}.{caller.f_code.co_name}"
        tag = _rounds.tag_of(_rounds.OTHER, self.tag, zlib.crc32(name.encode()))
        self.meet(self.rounds.header(tag, self.device))
        return super().share(work)

    def close_together(self, close: Callable[[], None]) -> None:
        """It waits for no other rank while an exception is being handled, which may be this rank's
        alone, or if the group has been destroyed."""
        if self.size > 1 and sys.exc_info()[1] is None and dist.is_initialized():
            self.together(close)

    def share_faults(self, raise_own: Callable[[], None]) -> None:
        """For a lookup whose round has shown that some rank has one."""
        super().share(raise_own)

    def all_to_all(self, to: Tensor, sizes: list[int], given: Tensor, sent: list[int]) -> Tensor:
        try:
            dist.all_to_all_single(to, given, sizes, sent, self.group)
        except RuntimeError as error:
            _rounds.explain(error)
            raise
        return to

    def raise_to_maximum(self, tensor: Tensor) -> None:
        dist.all_reduce(tensor, dist.ReduceOp.MAX, self.group)

    def norm(self, own: Tensor, order: float) -> Tensor:
        """That of a whole, from the norms of the ranks' shares."""
        self._norm_header.view(own.dtype)[-1] = own
        every = self.all_gather(self._norm_header)
        self.backward_order.note_norm(self, every)
        whole: Tensor = torch.linalg.vector_norm(every.view(own.dtype)[:, -1], order or 1)
        return whole.view_as(own)

    # ---- Snapshots, which have one id on all ranks -----------------------------------------------

    def take_snapshot(self, local: Table) -> int:
        def choose() -> int:
            local._check_writable()
            local.check()
            return 1 + secrets.randbelow(2**63 - 1)

        snapshot = self.share(choose)[0]
        self.together(lambda: _snapshots.take(local._store, snapshot))
        return snapshot

    def merge_snapshots(self, listed: Callable[[], Iterable[Snapshot]]) -> list[Snapshot]:
        """Those that any rank has, so that what a kill has left of one can be deleted."""
        merged: dict[int, Snapshot] = {}
        for snapshot in itertools.chain.from_iterable(self.share(lambda: list(listed()))):
            known = merged.get(snapshot.id, replace(snapshot, nbytes=0))
            time = min(known.time, snapshot.time)
            merged[snapshot.id] = Snapshot(snapshot.id, time, known.nbytes + snapshot.nbytes)
        return sorted(merged.values(), key=lambda snapshot: snapshot.time)

    def delete_where_found(self, delete: Callable[[], object]) -> bool:
        """`delete` raises KeyError where the snapshot is not. Returns whether any rank had it."""

        def attempt() -> bool:
            try:
                delete()
            except KeyError:
                return False
            return True

        return any(self.share(attempt))


def together(table: Table, work: Callable[[], _Result]) -> _Result:
    """Ranks.together() for a rank's rows of a sharded table, and a plain call for any other."""
    return work() if table._sharding is None else table._sharding.together(work)


def agree(table: Table, value: object, what: str) -> None:
    if table._sharding:
        table._sharding.agree(lambda: value, what)


def refuse_replicas(table: Table) -> None:
    """For a table that is being trained."""
    if table._sharding or not (dist.is_available() and dist.is_initialized()):
        return
    if (count := dist.get_world_size()) > 1:
        raise RuntimeError(
            f"{table} would be trained by one of {count} ranks alone, since a Headrace table's "
            "gradient cannot be reduced. Open it with headrace.distributed.open(), and use "
            "ShardedEmbedding, ShardedEmbeddingBag or ShardedEmbeddingBagCollection. For a table "
            "that only this rank has, give that call a group of this rank alone"
        )
