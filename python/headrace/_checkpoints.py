"""Loads and saves safetensors files, whole or in shards."""

import contextlib
import itertools
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy

from . import _catalog, _elements, _frameworks, _headers
from ._cache import Cache, Store, for_transfers
from ._catalog import INDEX_SUFFIX, Reference, Stored
from ._elements import Array
from ._frameworks import Framework
from ._headers import Described
from ._native import CPU, CREATE, READ, WRITE, Name, Range, Size, encode, parse_size

DEFAULT_SHARD_BYTES = 5 * 10**9
# The most that save() holds in copies of tensors that are not contiguous, unless one is larger.
COPIED_BYTES = 64 << 20
STORE_NAME = re.compile(rb"(sim|stripe|vol):|[a-z+]+://")


@contextlib.contextmanager
def _opened(cache: Cache, name: bytes, flags: int, length: int = 0) -> Iterator[Store]:
    """If the block fails in a cache of its own, for_transfers() cancels first and closes after."""
    store = Store(cache, name, flags, length=length)
    try:
        yield store
    except BaseException:
        if not cache._cancels:
            with contextlib.suppress(OSError):
                store.close()
        raise
    store.close()


# ---- Loading -------------------------------------------------------------------------------------


def _list_tensors(path: bytes, names: Iterable[str] | None) -> list[Stored]:
    entries = {entry.name: entry for entry in _catalog.listing(path)}
    wanted = list(entries if names is None else dict.fromkeys(names))
    shards: dict[bytes, dict[str | None, Stored | Reference]] = {}
    tensors = []
    for name in wanted:
        if (entry := entries.get(name)) is None:
            raise KeyError(f"{os.fsdecode(path)} has no tensor named {name!r}")
        if isinstance(entry, Reference):
            shard = entry.store
            if shard not in shards:
                shards[shard] = {found.name: found for found in _catalog.listing(shard)}
            if not isinstance(entry := shards[shard].get(name), Stored):
                raise ValueError(
                    f"{os.fsdecode(shard)} has no tensor named {name!r}, though its index says so"
                )
        tensors.append(entry)
    return tensors


def load(
    path: Name,
    *,
    device: object = None,
    names: Iterable[str] | None = None,
    framework: str | None = None,
    cache: Cache | None = None,
) -> dict[str, Array]:
    """Reads the tensors of a safetensors file, an index of shards, or a model's folder.

    `names` chooses some of them. `device` and `framework` are as for open(). With a `cache`, its
    pinned buffers and threads are used, which saves setting new ones up.
    """
    if isinstance(names, str):
        raise TypeError("names must be a list of strings, not one string")
    tensors = _list_tensors(_catalog.find_model(path), names)
    arrays = {}
    with for_transfers(cache, device) as cache:
        chosen = _frameworks.choose(framework, cache._device, {t.element for t in tensors})
        in_order = sorted(tensors, key=lambda tensor: (tensor.store, tensor.offset))
        for name, group in itertools.groupby(in_order, lambda tensor: tensor.store):
            ranges, buffers = [], []
            for tensor in group:
                array = chosen.empty(tensor.shape, chosen.dtype(tensor.element), cache._device)
                arrays[tensor.name] = array
                if tensor.bytes:
                    ranges.append(Range(tensor.offset, tensor.bytes, chosen.pointer(array)))
                    buffers.append(array)
            with _opened(cache, name, READ) as store:
                stream = chosen.stream(cache._device)
                store.start(ranges, buffers, write=False, stream=stream).finish()
    return {str(tensor.name): arrays[tensor.name] for tensor in tensors}


# ---- Saving --------------------------------------------------------------------------------------


class _Source(NamedTuple):
    described: Described
    framework: Framework
    array: Array


def _source_of(name: str, value: object) -> _Source:
    if not hasattr(value, "__dlpack__") and not isinstance(value, numpy.generic):
        raise TypeError(f"{name!r} is a {type(value).__name__}, not an array")
    framework = _frameworks.owner_of(value) or _frameworks.imported()[0]
    array = framework.adopt(value)
    if isinstance(array, numpy.ndarray) and not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    element = _elements.of(array.dtype)
    _headers.check_tensor(name, element)
    return _Source(Described(name, element, tuple(array.shape), array.nbytes), framework, array)


def _write_file(
    cache: Cache, name: bytes, sources: list[_Source], metadata: Mapping[str, str] | None
) -> None:
    # The widest elements go first, so that every tensor is aligned.
    sources = sorted(sources, key=lambda s: (-s.described.element.bytes, s.described.name))
    header = _headers.safetensors([source.described for source in sources], metadata, 8)
    text = numpy.frombuffer(header, numpy.uint8)
    size = len(header) + sum(source.described.bytes for source in sources)
    with _opened(cache, name, WRITE | CREATE, size) as store:
        ranges, buffers = [Range(0, len(header), text.ctypes.data)], [text]
        offset, copied = len(header), 0
        for described, framework, array in sources:
            if not described.bytes:
                continue
            device = framework.device_of(array)
            if device not in (CPU, cache._device):
                framework, array, device = (
                    _frameworks.named("numpy"),
                    framework.to_numpy(array),
                    CPU,
                )
                copied += described.bytes
            buffers.append(framework.packed(array, device))
            ranges.append(Range(offset, described.bytes, framework.pointer(buffers[-1])))
            offset += described.bytes
            copied += 0 if buffers[-1] is array else described.bytes
            if copied >= COPIED_BYTES:
                cache._drain()
                store.start(ranges, buffers, write=True, stream=0).finish()
                ranges, buffers, copied = [], [], 0
        cache._drain()
        store.start(ranges, buffers, write=True, stream=0).finish()


def _remove(path: bytes) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def _sync(path: bytes) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _temporary_beside(path: bytes, undo: contextlib.ExitStack) -> bytes:
    name = os.path.join(os.path.dirname(path), b".headrace-%s" % secrets.token_hex(8).encode())
    undo.callback(_remove, name)
    return name


def _commit(temporary: bytes, path: bytes) -> None:
    with contextlib.suppress(FileNotFoundError):
        shutil.copymode(path, temporary)
    os.replace(temporary, path)


def _split(sources: list[_Source], most_bytes: int) -> list[list[_Source]]:
    shards: list[list[_Source]] = []
    size = 0
    for source in sources:
        if not shards or size + source.described.bytes > most_bytes:
            shards.append([])
            size = 0
        shards[-1].append(source)
        size += source.described.bytes
    return shards


def _shard_names(stem: bytes, count: int) -> list[bytes]:
    """Names that nothing has yet, so that an older model stays whole until its index is gone."""
    for version in itertools.count(1):
        mark = b"" if version == 1 else b".%d" % version
        names = [
            b"%s-%05d-of-%05d%s.safetensors" % (stem, i + 1, count, mark) for i in range(count)
        ]
        if not any(map(os.path.lexists, names)):
            break
    return names


def _own_shards(index: bytes, stem: bytes) -> set[bytes]:
    """The shards of the index that is about to be replaced, if they are named after it."""
    try:
        entries = _catalog.listing(index)
    except (OSError, ValueError, TypeError):
        return set()
    own = re.compile(re.escape(stem) + rb"-\d+-of-\d+(\.\d+)?\.safetensors")
    return {entry.store for entry in entries if own.fullmatch(entry.store)}


def _write_shards(
    cache: Cache,
    index: bytes,
    shards: list[list[_Source]],
    metadata: Mapping[str, str] | None,
    undo: contextlib.ExitStack,
) -> None:
    folder = os.path.dirname(index)
    stem = index.removesuffix(INDEX_SUFFIX).removesuffix(b".safetensors")
    replaced = _own_shards(index, stem)
    temporaries = [_temporary_beside(index, undo) for _ in shards]
    for temporary, sources in zip(temporaries, shards, strict=True):
        _write_file(cache, temporary, sources, metadata)

    names = _shard_names(stem, len(shards))
    placed = [(s.described, n) for n, sources in zip(names, shards, strict=True) for s in sources]
    fields = {
        "metadata": {"total_size": sum(tensor.bytes for tensor, _ in placed)},
        "weight_map": {tensor.name: os.path.basename(name).decode() for tensor, name in placed},
    }
    new_index = _temporary_beside(index, undo)
    with open(new_index, "x", encoding="utf-8") as file:
        print(json.dumps(fields, indent=2, ensure_ascii=False), file=file)
    _sync(new_index)

    def remove_unless_committed(name: bytes) -> None:
        if os.path.exists(new_index):
            _remove(name)

    for temporary, name in zip(temporaries, names, strict=True):
        undo.callback(remove_unless_committed, name)
        os.rename(temporary, name)
    _sync(folder)
    _commit(new_index, index)
    _sync(folder)
    for name in replaced.difference(names):
        _remove(name)


def save(
    tensors: Mapping[str, Array],
    path: Name,
    *,
    metadata: Mapping[str, str] | None = None,
    shard_size: Size | None = None,
    cache: Cache | None = None,
) -> None:
    """Writes tensors, from any framework and device, as a safetensors file.

    A `path` that ends in .index.json gets an index, with shards of at most `shard_size` (5 GB by
    default) beside it. When this returns, the files are durable. If it fails or the process dies,
    what `path` held is still whole, unless it names a drive or another store that is not a file.
    """
    name = encode(path)
    sharded = name.endswith(INDEX_SUFFIX)
    if shard_size is not None and not sharded:
        raise ValueError("shards need an index: name it, as in model.safetensors.index.json")
    shard_bytes = (
        DEFAULT_SHARD_BYTES if shard_size is None else parse_size(shard_size, "shard_size")
    )
    sources = list(itertools.starmap(_source_of, tensors.items()))
    gpus = (d for s in sources if (d := s.framework.device_of(s.array)) != CPU)
    device = next(gpus, "cpu") if cache is None else None
    in_place = STORE_NAME.match(name) or (os.path.exists(name) and not os.path.isfile(name))
    if in_place and sharded:
        raise ValueError(f"{os.fsdecode(name)}: an index must be an ordinary file")
    if not in_place:
        os.stat(os.path.dirname(name) or ".")  # so that the error names no temporary file

    with contextlib.ExitStack() as undo, for_transfers(cache, device) as cache:
        if in_place:
            _write_file(cache, name, sources, metadata)
        elif sharded:
            folder, file = os.path.split(name)
            index = os.path.join(os.path.realpath(folder or b"."), file)
            _write_shards(cache, index, _split(sources, shard_bytes), metadata, undo)
        else:
            name = os.path.realpath(name)
            temporary = _temporary_beside(name, undo)
            _write_file(cache, temporary, sources, metadata)
            _commit(temporary, name)
            _sync(os.path.dirname(name))
