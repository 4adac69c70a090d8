"""A table whose rows are divided among the ranks of a process group."""

from __future__ import annotations

import contextlib
import itertools
import operator
import os
import secrets
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from . import _elements, _opening
from ._cache import Cache, find_device
from ._closing import Closing
from ._elements import DType, Shape
from ._native import Name, encode, library, whole_number
from ._ranks import Ranks, Sharding
from ._snapshots import Snapshot
from ._table import Table

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

# The options of headrace.create() that headrace.open() lacks.
FILLING_OPTIONS = ("fill", "scale", "seed", "progress", "tensor")


class ShardedTable(Closing):
    """headrace.distributed.open() makes one.

    Every rank must call each method, in the same order. If one fails, all raise.
    """

    def __init__(self, local: Table, sharding: Sharding) -> None:
        self._local = local
        self._sharding = local._sharding = sharding
        local.cache._unclosed_shardings[sharding] = None

    @property
    def local(self) -> Table:
        """This rank's rows, numbered from 0."""
        return self._local

    @property
    def rows(self) -> range:
        """Which rows those are."""
        return self._sharding.rows

    @property
    def shape(self) -> Shape:
        return (len(self), *self._local.shape[1:])

    @property
    def dtype(self) -> DType:
        return self._local.dtype

    @property
    def device(self) -> str:
        return self._local.device

    @property
    def cache(self) -> Cache:
        return self._local.cache

    @property
    def writable(self) -> bool:
        return self._local.writable

    @property
    def closed(self) -> bool:
        return self._local.closed

    def __len__(self) -> int:
        return self._sharding.bounds[-1]

    def __repr__(self) -> str:
        ranks = self._sharding.size
        return f"<headrace.ShardedTable {self.shape} on {ranks} ranks, here {self._local}>"

    def check(self) -> None:
        """Waits for the current stream, and raises an error that any rank's rows have met."""
        self._sharding.together(self._local.check)

    def flush(self) -> None:
        self._sharding.together(self._local.flush)

    def snapshot(self) -> int:
        """Returns the same id on every rank."""
        return self._sharding.take_snapshot(self._local)

    def _prepare_restore(self, snapshot: int) -> None:
        def prepare() -> int:
            self._local._check_writable()
            self._local._prepare_restore(snapshot)
            return int(snapshot)

        self._sharding.agree(prepare, "snapshots to restore")

    def restore(self, snapshot: int) -> None:
        """No rank's rows change unless all pass their checks. With one file, any number of ranks
        may have taken the snapshot."""
        self._prepare_restore(snapshot)
        self._sharding.together(lambda: self._local.restore(snapshot))

    def snapshots(self) -> list[Snapshot]:
        return self._sharding.merge_snapshots(self._local.snapshots)

    def delete_snapshot(self, snapshot: int) -> None:
        self._sharding.agree(lambda: operator.index(snapshot), "snapshots to delete")
        if not self._sharding.delete_where_found(lambda: self._local.delete_snapshot(snapshot)):
            raise KeyError(f"{self} has no snapshot {snapshot}")

    def close(self) -> None:
        """Returns once every rank has written its rows."""
        sharding, unclosed = self._sharding, self.cache._unclosed_shardings
        try:
            if sharding in unclosed:
                del unclosed[sharding]
                sharding.close_together(self._local.close)
        finally:
            try:
                self._local.close()
            finally:
                sharding.raise_deferred()

    def __reduce__(self) -> str:
        raise TypeError("a sharded table cannot be pickled or copied; open it on each rank")


def open(
    path: Name,
    mode: Literal["r", "r+"] = "r",
    *,
    group: ProcessGroup | None = None,
    per_rank: bool = False,
    average: bool = True,
    **options: Any,  # noqa: ANN401
) -> ShardedTable:
    """Opens a table on every rank of the group. Each owns and caches one range of its rows.

    Args:
        path: One file, block device or volume that every rank can reach.
        group: By default all ranks.
        per_rank: Each rank gives the path of its own rows instead. They join in the ranks' order.
        average: The ranks' gradients are averaged, as DistributedDataParallel has it. False sums.
        options: headrace.open()'s, such as `cache`, which is each rank's own.
    """
    ranks = Ranks(group)
    ranks.check_device(lambda: device_in(options))
    with contextlib.ExitStack() as undo:

        def open_own() -> Table:
            if options.get("zero_id") is not None:
                raise ValueError("a sharded table has no zero_id; give its module a padding_idx")
            shard = None if per_rank else (ranks.rank, ranks.size)
            return undo.enter_context(_opening.open(path, mode, shard=shard, **options))

        local = ranks.together(open_own)
        form = (local.shape[1:], local._stored.element.name, mode, bool(per_rank), bool(average))
        found = ranks.share(lambda: (len(local), secrets.randbits(60), form))
        lengths, tags, forms = zip(*found, strict=True)
        _check_agreement(lengths, forms, per_rank=per_rank)
        if local.writable and not per_rank:
            ranks.together(lambda: _check_next_writer(local, ranks))
        undo.pop_all()
    sharding = Sharding(ranks, lengths, tags[0], local.device, per_rank=per_rank, average=average)
    return ShardedTable(local, sharding)


def device_in(options: Mapping[str, object]) -> int:
    cache = options.get("cache")
    return find_device(cache if isinstance(cache, Cache) else None, options.get("device"))


def _check_agreement(lengths: Sequence[int], forms: Sequence[object], *, per_rank: bool) -> None:
    for rank, form in enumerate(forms):
        if form != forms[0]:
            raise ValueError(
                f"the ranks differ in (row shape, type, mode, per_rank, average): rank 0 has "
                f"{forms[0]}, and rank {rank} has {form}"
            )
    if not all(lengths):
        raise ValueError(f"rank {lengths.index(0)} has no rows")
    if not per_rank and list(lengths) != _lengths(sum(lengths), len(lengths)):
        raise ValueError("the ranks have opened tables of different lengths; see per_rank=")


def _check_next_writer(local: Table, ranks: Ranks) -> None:
    """With a copy of the file on each host, no copy would get all of the trained rows."""
    path, end = local._path, local._stored.offset + local.nbytes
    if path is None or ranks.rank + 1 == ranks.size:
        return
    if library.native_writers_stop_at(encode(path), end):
        raise ValueError(
            f"the ranks are not writing one table: rank {ranks.rank + 1} has not locked its rows "
            f"in rank {ranks.rank}'s {path}. All must open the same file and tensor, on a file "
            "system whose locks all hosts see. For a file on each host, see per_rank="
        )


def _lengths(row_count: int, count: int) -> list[int]:
    starts = [_opening.shard_start(row_count, number, count) for number in range(count + 1)]
    return [stop - start for start, stop in itertools.pairwise(starts)]


def create(
    path: Name,
    shape: int | Sequence[int],
    dtype: DType,
    *,
    group: ProcessGroup | None = None,
    per_rank: bool = False,
    average: bool = True,
    **options: Any,  # noqa: ANN401
) -> ShardedTable:
    """Makes a new table of that whole shape, and opens it for writing on every rank.

    Rank 0 fills one file as headrace.create() does, whose options this takes. With `per_rank`, each
    rank makes its own share, with values of its own. The other arguments are open()'s.
    """
    ranks = Ranks(group)
    ranks.check_device(lambda: device_in(options))
    ranks.agree(lambda: (_opening._shape_of(shape), _elements.of(dtype).name), "shapes or types")
    filling = {name: options.pop(name) for name in FILLING_OPTIONS if name in options}
    with contextlib.ExitStack() as undo:

        def make() -> None:
            sizes = _opening._shape_of(shape)
            if per_rank and sizes:
                sizes = (_lengths(sizes[0], ranks.size)[ranks.rank], *sizes[1:])
                seed = whole_number(filling.get("seed", 0), "the seed", 64)
                filling["seed"] = (seed * ranks.size + ranks.rank) % 2**64
            _opening.create(path, sizes, dtype, **filling, **options).close()
            if os.path.isfile(path):
                undo.callback(os.unlink, path)

        (ranks.together if per_rank else ranks.on_first)(make)
        table = open(path, "r+", group=group, per_rank=per_rank, average=average, **options)
        undo.pop_all()
    return table
