"""A checkpoint's tensors: which parameters they are for, and reading them on demand."""

import collections
import contextlib
import os
import re
import threading
from dataclasses import dataclass, field

import torch
from torch import Tensor
from transformers import core_model_loading as conversions

from .._cache import Cache, for_transfers
from .._catalog import Stored
from .._listing import Listing
from .._loading import WORTH_A_CACHE_BYTES, load
from .._native import encode
from ._on_disk import Foreign

BATCH_BYTES = 1 << 30
CPU = torch.device("cpu")


@dataclass
class Entry:
    """A tensor of the checkpoint, and the parameter that transformers would make of it."""

    key: str
    stored: Stored
    target: str
    converter: Foreign  # None if it is only renamed

    @property
    def file(self) -> str:
        return os.fsdecode(self.stored.store)

    @property
    def operations(self) -> list[Foreign]:
        return self.converter.operations if self.converter else []

    @property
    def is_plain_rows(self) -> bool:
        """Dequantizing does nothing to a weight that comes without scales."""
        return self.key.endswith("weight") and all(
            (type(each) is conversions.Concatenate and each.dim == 0)
            or type(each).__name__ == "Fp8Dequantize"
            for each in self.operations
        )


def list_entries(
    model: Foreign, files: list[str], rules: list[Foreign], known: Foreign
) -> list[Entry]:
    """In the order in which transformers loads and joins them."""
    stored: dict[str, Stored] = {}
    for file in files:
        with Listing(encode(file)) as listing:
            found = {name: listing.find(name) for name in listing.names()}
            stored |= {name: each for name, each in found.items() if isinstance(each, Stored)}
    renamings = [rule for rule in rules if isinstance(rule, conversions.WeightRenaming)]
    converters = [rule for rule in rules if isinstance(rule, conversions.WeightConverter)]
    by_pattern = {pattern: rule for rule in converters for pattern in rule.source_patterns}
    prefix, entries = model.base_model_prefix, []
    for key in sorted(stored, key=conversions.dot_natural_key):
        target, pattern = conversions.rename_source_key(key, renamings, converters, prefix, known)
        if target not in known and key in known:
            target, pattern = key, None
        entries.append(Entry(key, stored[key], target, by_pattern.get(pattern)))
    return entries


def check_parts(model: Foreign, name: str, shape: torch.Size, parts: list[Entry]) -> None:
    if not parts:
        raise ValueError(f"the checkpoint has no tensor for {name}.weight")
    for part in parts:
        if len(part.stored.shape) != len(shape) or part.stored.shape[1] != shape[1]:
            raise ValueError(
                f"{part.file}: {part.key} has the shape {part.stored.shape}, but the rows of "
                f"{name} have {shape[1]} elements"
            )
    rows = {part.key: part.stored.shape[0] for part in parts}
    if sum(rows.values()) == shape[0]:
        return
    expected = {parts[0].key: shape[0]}
    for operation in parts[0].operations:
        if setting := getattr(operation, "num_shards_attribute", None):
            count = getattr(model.config.get_text_config(), setting)
            shards = enumerate(torch.empty(shape[0], device="meta").chunk(count))
            expected = {re.sub(r"\d+(?=\D*$)", str(i), parts[0].key): len(s) for i, s in shards}
    key = next(key for key in expected | rows if rows.get(key) != expected.get(key))
    if key not in rows:
        raise ValueError(f"the checkpoint lacks {key}, a part of {name}")
    raise ValueError(f"{key} has {rows[key]} rows, but {name} needs {expected.get(key, 0)} of it")


class Reader:
    """Reads the tensors that transformers asks for, each with those that it will ask for next."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self._lock = threading.Lock()  # transformers asks from several threads.
        self._caches: dict[torch.device, Cache] = {}
        self._batches: list[_Batch] = []
        self._totals = collections.Counter[torch.device]()

    def add(self, entry: Entry, device: torch.device) -> "_Deferred":
        last = self._batches[-1] if self._batches else None
        if not last or (last.file, last.device) != (entry.file, device) or last.bytes > BATCH_BYTES:
            self._batches.append(last := _Batch(entry.file, device))
        last.keys.append(entry.key)
        last.bytes += entry.stored.bytes
        self._totals[device] += entry.stored.bytes
        return _Deferred(self, last, entry)

    def add_unused(self, entry: Entry) -> "_Deferred":
        return _Deferred(self, _Batch(entry.file, CPU), entry)

    def take(self, batch: "_Batch", key: str) -> Tensor:
        device = batch.device
        with self._lock:
            if key not in batch.tensors:
                if device not in self._caches and self._totals[device] >= WORTH_A_CACHE_BYTES:
                    opening = for_transfers(None, device, only_reads_files=True)
                    self._caches[device] = self._stack.enter_context(opening)
                names, batch.keys = batch.keys or [key], []
                batch.tensors |= load(
                    batch.file,
                    names=names,
                    device=device,
                    cache=self._caches.get(device),
                    framework="torch",
                    progress=False,
                )
            return batch.tensors.pop(key)


@dataclass
class _Batch:
    file: str
    device: torch.device
    keys: list[str] = field(default_factory=list)  # until they are read
    bytes: int = 0
    tensors: dict[str, Tensor] = field(default_factory=dict)


@dataclass
class _Deferred:
    """What transformers uses of a safetensors slice."""

    reader: Reader
    batch: _Batch
    entry: Entry

    def get_dtype(self) -> str | None:
        return self.entry.stored.element.code

    def get_shape(self) -> list[int]:
        return list(self.entry.stored.shape)

    def __getitem__(self, key: Foreign) -> Tensor:
        tensor = self.reader.take(self.batch, self.entry.key)
        return tensor if key is ... else tensor[key]
