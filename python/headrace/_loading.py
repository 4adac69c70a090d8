"""Loads safetensors files, whole or in shards."""

import contextlib
import errno
import itertools
import os
import resource
import warnings
from collections.abc import Generator, Iterable, Iterator

from . import _catalog, _frameworks
from ._cache import Cache, Store, for_transfers
from ._catalog import Catalog, Reference, Stored
from ._elements import Array
from ._frameworks import Framework
from ._graphs import beside_captures
from ._native import READ, Name, Range, encode

# From headrace/files.h.
WRITTEN = 4
# load() holds shards open with at most this fraction of the process's descriptors.
DESCRIPTOR_SHARE = 8
# How often it starts again after it has read data that turned out to be changing.
MAX_REREADS = 3

# A file, and the tensors that are wanted of it.
Part = tuple[Catalog, list[Stored]]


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
    parts = []
    try:
        for name, group in itertools.groupby(wanted, lambda reference: reference.store):
            shard = files.enter_context(_catalog.listing(name))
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
    most = max(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // DESCRIPTOR_SHARE, 1)
    in_order = sorted(references, key=lambda reference: reference.store)
    shards = [list(group) for _, group in itertools.groupby(in_order, lambda r: r.store)]
    return [list(itertools.chain(*shards[i : i + most])) for i in range(0, len(shards), most)]


def _turns(model: Catalog, names: list[str]) -> Generator[list[Part], None, None]:
    entries = [_find(model, name) for name in names]
    if tensors := [entry for entry in entries if isinstance(entry, Stored)]:
        yield [(model, tensors)]
    for turn in _in_turns([entry for entry in entries if isinstance(entry, Reference)]):
        with contextlib.ExitStack() as files:
            yield _open_shards(model, turn, files)


def _read(
    file: Catalog, tensors: list[Stored], framework: Framework, cache: Cache
) -> dict[str | None, Array]:
    arrays, ranges = {}, []
    for tensor in sorted(tensors, key=lambda tensor: tensor.offset):
        array = framework.empty(tensor.shape, framework.dtype(tensor.element), cache._device)
        arrays[tensor.name] = array
        if tensor.bytes:
            ranges.append(Range(tensor.offset, tensor.bytes, framework.pointer(array)))
    try:
        with closing(Store(cache, file.name, READ, handle=file.handle, owner=file)) as store:
            store.start(
                ranges, arrays, write=False, stream=framework.stream(cache._device)
            ).finish()
    except OSError:
        if not file.changes() & WRITTEN:
            raise
    else:
        if not file.changes() & WRITTEN:
            return arrays
    raise _ChangedError(_catalog.MAX_TRIES // MAX_REREADS + 1)


def _load(
    model: Catalog, wanted: list[str] | None, framework: str | None, cache: Cache
) -> dict[str, Array]:
    names = model.names() if wanted is None else wanted
    arrays: dict[str | None, Array] = {}
    unlisted = []
    chosen = None
    with contextlib.closing(_turns(model, names)) as turns:
        for parts in turns:
            if chosen is None:
                # One framework must hold every type, so later turns' headers are needed now.
                whole = sum(len(tensors) for _, tensors in parts) == len(names)
                every = itertools.chain.from_iterable([parts] if whole else _turns(model, names))
                elements = {tensor.element for _, tensors in every for tensor in tensors}
                chosen = _frameworks.choose(framework, cache._device, elements)
            for file, tensors in parts:
                arrays |= _read(file, tensors, chosen, cache)
                if wanted is None and file is not model:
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
    framework: str | None = None,
    cache: Cache | None = None,
) -> dict[str, Array]:
    """Reads the tensors of a safetensors file, an index of shards, or a model's folder.

    `names` chooses some of them. `device` and `framework` are as for open(). With a `cache`, its
    pinned buffers and threads are used, which saves setting new ones up. The tensors are all of one
    model, even if a save replaces it meanwhile.
    """
    if isinstance(names, str):
        raise TypeError("names must be a list of strings, not one string")
    wanted = None if names is None else list(dict.fromkeys(names))
    tries = 0
    while tries < _catalog.MAX_TRIES:
        try:
            with _catalog.listing(encode(path)) as model, for_transfers(cache, device) as used:
                return _load(model, wanted, framework, used)
        except _ChangedError as changed:
            tries += changed.cost
    raise OSError(errno.ESTALE, "it keeps changing while it is read", os.fspath(path))
