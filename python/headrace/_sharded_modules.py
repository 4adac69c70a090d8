"""The modules of headrace.torch, on a ShardedTable."""

from __future__ import annotations

import contextlib
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from . import _exchange, _restoring, _sharded_table, _training, _unused
from ._cache import Cache
from ._collection import INDEX, Access, EmbeddingBagCollection, _new_files, _read_index
from ._elements import DType
from ._exchange import Bags, Exchange
from ._gradient import uncompiled
from ._modules import SNAPSHOT, Embedding, EmbeddingBag, _Lookup
from ._native import Name
from ._ranks import Ranks
from ._sharded_table import ShardedTable
from ._table import Table

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

_Self = TypeVar("_Self", bound="ShardedEmbeddingBagCollection")


def _check_wrapper(table: ShardedTable, parallel: DistributedDataParallel) -> None:
    sharding, join = table._sharding, parallel._join_config
    if join.enable and not join.throw_on_early_termination and sharding.size > 1:
        raise RuntimeError(
            "under Join, a rank that runs out of data would stop serving its rows. Have it "
            "pass empty batches instead, or set throw_on_early_termination=True"
        )
    if sharding.spans(parallel.process_group) or not table.writable:
        return
    if torch.is_grad_enabled() and _training.of(table.local).proxy.requires_grad:
        raise RuntimeError(
            f"DistributedDataParallel has ranks outside the group of {table}, so each group would "
            "train a copy of its own, and they would drift apart. Open the table on all of those "
            "ranks. If the groups' tables are meant to differ, look them up outside the wrapped "
            "model"
        )


def _refuse_tracing() -> None:
    """Modes that only watch, such as a count of operations, do no harm."""
    keys = torch._C._TorchDispatchModeKey
    if torch._C._is_tracing() or any(map(torch._C._get_dispatch_mode, (keys.FAKE, keys.PROXY))):
        raise RuntimeError(
            "a sharded lookup cannot be traced or exported, since its messages depend on the ids. "
            "Build the model on headrace.open() and the modules of headrace.torch for that"
        )


def _on_all_ranks(
    table: ShardedTable, forward: Callable[..., Tensor], *arguments: object
) -> Tensor:
    """What fails before the first exchange is announced there, in place of the ids."""
    sharding = table._sharding
    if torch._C._len_torch_dispatch_stack() or torch._C._is_tracing():
        _refuse_tracing()
    if (parallel := DistributedDataParallel._active_ddp_module) is not None:
        _check_wrapper(table, parallel)
    before = sharding.rounds.count
    try:
        return forward(*arguments)
    except Exception as error:
        if sharding.rounds.count == before:
            _exchange.announce(sharding, error)
        raise


class _Sharded(_Lookup):
    # So that a single rank can test and time the all-to-alls.
    _always_travels = False
    # Of a collection's features, which must be the same on all ranks.
    _layout_tag = 0

    def __init__(self, table: ShardedTable, **settings: Any) -> None:  # noqa: ANN401
        super().__init__(table, **settings)  # type: ignore[arg-type]
        self._sharded = table
        self._exchanges: dict[tuple[int, bool], Exchange] = {}

    @staticmethod
    def _own_rows(table: object) -> Table:
        if not isinstance(table, ShardedTable):
            kind = type(table).__name__
            raise TypeError(f"expected a table from headrace.distributed.open(), not {kind}")
        return table.local

    @property
    def table(self) -> ShardedTable:  # type: ignore[override]
        return self._sharded

    def _snapshot_entry(self, snapshot: int) -> Tensor:
        """Each of the ranks' own files must come back to the same rank. The files all have the
        snapshot, so they are told apart by when they took it: 0 for one that lacks it."""

        def microseconds() -> int:
            times = [each.time for each in self._table.snapshots() if each.id == snapshot]
            return round(times[0].timestamp() * 1e6) if times else 0

        sharding = self._sharded._sharding
        entry = [snapshot, *sharding.share(microseconds)] if sharding.per_rank else snapshot
        return torch.tensor(entry, device="cpu")

    def _snapshot_in(self, entry: Tensor) -> int | None:
        snapshot = int(entry.flatten()[0]) if entry.numel() else 0
        own = self._snapshot_entry(snapshot)
        fits = own.shape == entry.shape and ((own == entry.cpu()) | (own == 0)).all()
        return snapshot if fits else None

    def _load_from_state_dict(
        self,
        state_dict: Mapping[str, object],
        prefix: str,
        *rest: Any,  # noqa: ANN401
    ) -> None:
        """A rank that cannot restore must not leave the others waiting. One that loads only the
        dense part, with strict=False, may do so alone."""
        given, (_, _, missing_keys, *_) = state_dict.get(key := prefix + SNAPSHOT), rest
        _, is_strict = _restoring._find_load(missing_keys) or (None, False)
        weight = state_dict.get(prefix + "weight")
        if self._table.writable and (given is not None or weight is not None or is_strict):
            own: object = getattr(weight, "shape", None)
            if isinstance(given, Tensor):
                own = given.dtype, given.tolist()
            self._sharded._sharding.agree(lambda: own, f"snapshots as {key}")
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _own_part(self, weight: Tensor) -> Tensor:
        return weight[self._sharded.rows.start : self._sharded.rows.stop]

    def _look_up(self, ids: Tensor, bags: Bags | None, used: Tensor | None) -> Tensor:
        padding, proxy = self._padding(), self._trained_proxy()
        if self._table.closed:
            raise ValueError("the table is closed")
        if used is not None:
            if padding < 0:  # An id that equals this padding must stay out of range.
                padding, ids = self.num_embeddings, ids.long()
                ids = ids + (ids == padding)
            ids = torch.where(torch.arange(len(ids), device=ids.device) < used, ids, padding)
        kind = (padding, proxy is not None)
        if kind not in self._exchanges:
            self._exchanges[kind] = Exchange(
                self._table,
                padding,
                self._layout_tag,
                trained=kind[1],
                always_travels=self._always_travels,
            )
        return self._exchanges[kind].look_up(proxy, ids, bags)

    def _gather(self, ids: Tensor, used: Tensor | None = None) -> Tensor:
        return self._look_up(ids.reshape(-1), None, used).view(*ids.shape, self.embedding_dim)


class ShardedEmbedding(_Sharded, Embedding):
    """headrace.torch.Embedding. Every rank must call it, each with ids of its own."""

    def __init__(self, table: ShardedTable, *, padding_idx: int | None = None) -> None:
        super().__init__(table, padding_idx=padding_idx)

    @uncompiled
    def forward(self, input: Tensor) -> Tensor:
        return _on_all_ranks(self._sharded, super().forward, input)


class ShardedEmbeddingBag(_Sharded, EmbeddingBag):
    """headrace.torch.EmbeddingBag. Every rank must call it, each with bags of its own."""

    def __init__(
        self,
        table: ShardedTable,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> None:
        super().__init__(
            table, mode=mode, include_last_offset=include_last_offset, padding_idx=padding_idx
        )

    @uncompiled
    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        return _on_all_ranks(self._sharded, super().forward, input, offsets, per_sample_weights)

    def _pool_in_kernel(
        self, ids: Tensor, starts: Tensor, weights: Tensor | None, used: Tensor | None
    ) -> Tensor:
        if not starts.shape[0]:  # The ids are in no bag.
            ids, weights = ids[:0], None if weights is None else weights[:0]
        weights = None if weights is None else weights.detach().contiguous()
        bags = Bags(starts.long().contiguous(), weights, self.mode == "mean")
        return self._look_up(ids, bags, used)


class ShardedEmbeddingBagCollection(EmbeddingBagCollection):
    """headrace.torch.EmbeddingBagCollection, whose features are in ShardedTables."""

    _table_kind = ShardedTable
    _bag_kind = ShardedEmbeddingBag

    def __init__(
        self,
        features: Mapping[str, ShardedTable | tuple[ShardedTable, range]],
        *,
        mode: str = "sum",
    ) -> None:
        super().__init__(features, mode=mode)  # type: ignore[arg-type]
        if len({table._sharding.group for table in self.tables}) > 1:
            raise ValueError("a collection's tables must have one group")
        layout = [(name, rows) for name, (_, rows) in self._features.items()]
        tag = zlib.crc32(repr(layout).encode())
        for bag in self._bags:
            assert isinstance(bag, _Sharded)
            bag._layout_tag = tag

    @classmethod
    def create(
        cls: type[_Self],
        folder: Name,
        shapes: Mapping[str, tuple[int, int]],
        dtype: DType = torch.float32,
        *,
        cache: Cache,
        mode: str = "sum",
        group: ProcessGroup | None = None,
        average: bool = True,
        **filling: Any,  # noqa: ANN401
    ) -> _Self:
        """Rank 0 makes the files that EmbeddingBagCollection.create() would, and all open them."""
        ranks = Ranks(group)
        ranks.check_device(lambda: _sharded_table.device_in({"cache": cache}))
        ranks.agree(lambda: [(name, *shape) for name, shape in shapes.items()], "features")
        with contextlib.ExitStack() as stack:
            ranks.on_first(
                lambda: stack.enter_context(_new_files(folder, shapes, dtype, cache, **filling))
            )
            return cls.open(folder, "r+", cache=cache, mode=mode, group=group, average=average)

    @classmethod
    def open(
        cls: type[_Self],
        folder: Name,
        access: Access = "r",
        *,
        cache: Cache,
        mode: str = "sum",
        group: ProcessGroup | None = None,
        average: bool = True,
    ) -> _Self:
        """Opens what either kind's create() has made, on any number of ranks."""
        base = os.fsdecode(folder)
        listed = Ranks(group).on_first(lambda: _read_index(os.path.join(base, INDEX)))
        options: dict[str, Any] = {"cache": cache, "group": group, "average": average}
        return cls._of_index(
            listed,
            lambda file: _sharded_table.open(os.path.join(base, file), access, **options),
            mode,
        )

    @property
    def features(self) -> dict[str, tuple[ShardedTable, range]]:  # type: ignore[override]
        """Each feature's table and rows, in the order of the ids and of the result."""
        return super().features  # type: ignore[return-value]

    @property
    def tables(self) -> list[ShardedTable]:  # type: ignore[override]
        return super().tables  # type: ignore[return-value]

    @uncompiled
    def forward(self, values: Tensor, offsets: Tensor, weights: Tensor | None = None) -> Tensor:
        """Every rank must call it, each with samples of its own."""
        return _on_all_ranks(self.tables[0], super().forward, values, offsets, weights)


class _Parameters(set[torch.nn.Parameter]):
    """It has one order on all ranks, as clipping needs. A plain set's follows the addresses."""

    def __iter__(self) -> Iterator[torch.nn.Parameter]:
        def tag_of(parameter: Tensor) -> int:
            table = _training.table_of(parameter)
            return table._sharding.tag if table is not None and table._sharding else 0

        return iter(sorted(super().__iter__(), key=tag_of))


def exclude_tables(model: torch.nn.Module) -> set[torch.nn.Parameter]:
    """Has DistributedDataParallel leave the model's sharded tables alone. Call it before wrapping.

    Returns their parameters, for FSDP's `ignored_params`.
    """
    found = {
        name: parameter
        for name, parameter in model.named_parameters(remove_duplicate=False)
        if (table := _training.table_of(parameter)) is not None and table._sharding
    }
    # It writes a dot before the name of a parameter that the model itself has.
    names = [*found, *(f".{name}" for name in found if "." not in name)]
    names += [f"_orig_mod.{name}" for name in found]  # if it is given torch.compile(model)
    names += getattr(model, "_ddp_params_and_buffers_to_ignore", ())
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, names)  # type: ignore[no-untyped-call]
    if found:
        _unused.watch(model)
    return _Parameters(found.values())
