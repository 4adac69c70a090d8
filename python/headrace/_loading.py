"""Loads safetensors files, whole or in shards."""

import contextlib
import errno
import itertools
import os
import resource
import warnings
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

from . import _catalog, _elements, _frameworks, _hub, _progress
from ._cache import Cache, Store, find_device, for_transfers
from ._catalog import Catalog, Reference, Stored
from ._elements import Array, DType, Element
from ._filling import FLOATS
from ._graphs import beside_captures
from ._listing import Listing
from ._native import READ, Name, device_name, encode, library
from ._progress import Progress
from ._reading import Reader, result_element

# From headrace/files.h.
WRITTEN = 4
# load() holds shards open with at most this fraction of the process's descriptors.
DESCRIPTOR_SHARE = 8
# How often it starts again after it has read data that turned out to be changing.
MAX_REREADS = 3
# Less than this reaches a GPU through host memory sooner than a cache could be set up there.
WORTH_A_CACHE_BYTES = 256 << 20

# A file, and the tensors that are wanted of it.
Part = tuple[Catalog, list[Stored]]


class _Request(NamedTuple):
    names: list[str] | None
    framework: str | None
    floats: Element | None
    device: int
    cache: Cache | None
    progress: Progress


class _ChangedError(Exception):
    """The model has changed, so that what has been read of it cannot be used."""

    def __init__(self, cost: int = 1) -> None:
        self.cost = cost  # in tries


@contextlib.contextmanager
def closing(store: Store) -> Iterator[Store]:
    """If the block fails in a cache of its own, for_transfers() cancels first and closes after."""
    try:
        yield store
    except BaseException:
        if not store.cache._cancels:
            with contextlib.suppress(OSError):
                store.close()
        raise
    store.close()


def _find(catalog: Catalog, name: str) -> Stored | Reference:
    if not isinstance(name, str) or (entry := catalog.find(name)) is None:
        raise KeyError(f"{os.fsdecode(catalog.name)} has no tensor named {name!r}")
    return entry


def _find_in_shard(shard: Catalog, name: str) -> Stored:
    if not isinstance(entry := shard.find(name), Stored):
        raise ValueError(
            f"{os.fsdecode(shard.name)} has no tensor named {name!r}, though its index says so"
        )
    return entry


def _open_shards(
    index: Catalog, wanted: list[Reference], files: contextlib.ExitStack
) -> list[Part]:
    """A later save may use the same names. So these are the index's own shards only if it is still
    in place once they are open. From then on, nothing that is done to their names matters."""
    parts: list[Part] = []
    try:
        for name, group in itertools.groupby(wanted, lambda reference: reference.store):
            shard = files.enter_context(Listing(name))
            parts.append((shard, [_find_in_shard(shard, reference.name) for reference in group]))
    except (OSError, ValueError):
        if not index.changes():
            raise
    else:
        if not index.changes():
            return parts
    raise _ChangedError


def _in_turns(references: list[Reference]) -> list[list[Reference]]:
    """Divides them so that each turn's shards can be open at once."""
    max_open = max(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // DESCRIPTOR_SHARE, 1)
    in_order = sorted(references, key=lambda reference: reference.store)
    shards = [list(group) for _, group in itertools.groupby(in_order, lambda r: r.store)]
    return [
        list(itertools.chain(*shards[i : i + max_open])) for i in range(0, len(shards), max_open)
    ]


def _turns(model: Catalog, names: list[str]) -> Generator[list[Part], None, None]:
    entries = [_find(model, name) for name in names]
    if tensors := [entry for entry in entries if isinstance(entry, Stored)]:
        yield [(model, tensors)]
    for turn in _in_turns([entry for entry in entries if isinstance(entry, Reference)]):
        with contextlib.ExitStack() as files:
            yield _open_shards(model, turn, files)


def _read(file: Catalog, tensors: list[Stored], reader: Reader) -> dict[str | None, Array]:
    try:
        with closing(Store(reader.cache, file.name, READ, handle=file.handle, owner=file)) as store:
            arrays = reader.read(store, tensors)
    except OSError:
        if not file.changes() & WRITTEN:
            raise
    else:
        if not file.changes() & WRITTEN:
            return arrays
    raise _ChangedError(_catalog.MAX_TRIES // MAX_REREADS + 1)


@contextlib.contextmanager
def _reader_for(request: _Request, name: bytes, parts: Iterable[Part]) -> Iterator[Reader]:
    every = [tensor for _, tensors in parts for tensor in tensors]
    total, stored = sum(tensor.bytes for tensor in every), {tensor.element for tensor in every}
    results = {result_element(element, request.floats) for element in stored}
    framework = _frameworks.choose(request.framework, request.device, stored | results)
    by_host = not request.cache and (framework.host_only or total < WORTH_A_CACHE_BYTES)
    device = "cpu" if by_host else device_name(request.device)
    is_file = library.native_is_path(name)
    with (
        for_transfers(request.cache, device, only_reads_files=is_file) as cache,
        _progress.meter(request.progress, total, "Loading") as meter,
    ):
        yield Reader(cache, framework, request.device, request.floats, meter)


def _load(model: Catalog, request: _Request) -> dict[str, Array]:
    names = model.names() if request.names is None else request.names
    arrays: dict[str | None, Array] = {}
    unlisted = []
    reader = None
    with contextlib.closing(_turns(model, names)) as turns, contextlib.ExitStack() as stack:
        for parts in turns:
            if reader is None:
                # One framework must hold every type, so later turns' headers are needed now.
                whole = sum(len(tensors) for _, tensors in parts) == len(names)
                every = itertools.chain.from_iterable([parts] if whole else _turns(model, names))
                reader = stack.enter_context(_reader_for(request, model.name, every))
            for file, tensors in parts:
                arrays |= _read(file, tensors, reader)
                if request.names is None and file is not model:
                    unlisted += [name for name in file.names() if name not in model]
    if unlisted:
        warnings.warn(
            f"{os.fsdecode(model.name)} does not list these tensors of its shards, so they were "
            f"not loaded: {', '.join(map(repr, unlisted))}",
            stacklevel=4,
        )
    return {name: arrays[name] for name in names}


@beside_captures
def load(
    path: Name,
    *,
    device: object = None,
    names: Iterable[str] | None = None,
    dtype: DType = None,
    framework: str | None = None,
    cache: Cache | None = None,
    revision: str | None = None,
    progress: Progress = True,
) -> dict[str, Array]:
    """Reads the tensors of one model, even if a save replaces it meanwhile.

    Args:
        path: A safetensors file, an index of shards, a model's folder, or the "owner/name" of a
            model on the Hugging Face Hub.
        device: As for open(), as is `framework`.
        names: Chooses some of the tensors.
        dtype: What tensors of 16-, 32- and 64-bit floats are converted to. Others stay as they are.
        cache: Its pinned buffers and threads are used, which saves setting new ones up.
        revision: A branch, tag or commit of a model on the Hub.
        progress: True shows a bar on a terminal. A function is called with the bytes read so far
            and the total, and may raise to give up.
    """
    if isinstance(names, str):
        raise TypeError("names must be a list of strings, not one string")
    floats = None if dtype is None else _elements.of(dtype)
    if floats and floats.name not in FLOATS:
        raise TypeError(f"dtype must be a type of 16-, 32- or 64-bit floats, not {floats.name}")
    wanted = None if names is None else list(dict.fromkeys(names))
    request = _Request(wanted, framework, floats, find_device(cache, device), cache, progress)
    path = _hub.resolve(path, revision, wanted)
    tries = 0
    while tries < _catalog.MAX_TRIES:
        try:
            with Listing(encode(path)) as model:
                return _load(model, request)
        except _ChangedError as changed:
            tries += changed.cost
    raise OSError(errno.ESTALE, "it keeps changing while it is read", os.fspath(path))
