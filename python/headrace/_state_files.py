"""An optimizer's state for one table: a second table of the same cache, in a file beside the first.

The files are TABLE.state0.npy, TABLE.state1.npy and so on. Each optimizer starts a new one of
zeros, and moves to the one that has the snapshot when it loads a state dict. A file without
snapshots is of no use once it has closed, and is removed then, or else by the next optimizer.
"""

import contextlib
import errno
import functools
import gc
import hashlib
import itertools
import os
import re
import stat
import weakref
from collections.abc import Iterator

from . import _opening, _snapshots
from ._cache import Store
from ._elements import DType
from ._native import READ, WRITE, Name, encode
from ._replacing import Replacement
from ._snapshots import Snapshot
from ._table import Table

_by_path: "weakref.WeakValueDictionary[str, Table]" = weakref.WeakValueDictionary()


def _opened(path: str) -> Table | None:
    state = _by_path.get(path)
    return None if state is None or state.closed else state


def _stem(table: Table, folder: Name | None) -> str:
    if folder is not None:
        digest = hashlib.sha256(table._stored.store).hexdigest()[:12]
        name = f"store-{digest}" if table._path is None else os.path.basename(table._path)
        return os.path.join(os.path.realpath(os.fsdecode(folder)), name)
    if table._path is None:
        raise ValueError(
            f"{table} is not an ordinary file, so its optimizer's state cannot go beside it; "
            "name a folder for that with state_folder="
        )
    return table._path


def _remove_if_abandoned(path: str) -> None:
    try:
        with Replacement(encode(path)), contextlib.suppress(FileNotFoundError):
            os.unlink(path)
    except OSError as error:
        if error.errno != errno.EBUSY:  # It has snapshots, or another optimizer is writing it.
            raise


def _adopt(table: Table, state: Table) -> Table:
    state._store.after_closing = functools.partial(_remove_if_abandoned, str(state._path))
    table._states.add(state)
    _by_path[str(state._path)] = state
    return state


def _paths(table: Table, folder: Name | None) -> list[str]:
    base, name = os.path.split(_stem(table, folder))
    pattern = re.compile(rf"{re.escape(name)}\.state\d+\.npy")
    return [
        os.path.join(base, each) for each in sorted(os.listdir(base)) if pattern.fullmatch(each)
    ]


@contextlib.contextmanager
def _store_at(table: Table, path: str, flags: int) -> Iterator[Store]:
    if (state := _opened(path)) is not None:
        yield state._store
        return
    with contextlib.closing(Store(table.cache, encode(path), flags)) as store:
        yield store


def snapshots(table: Table, folder: Name | None) -> dict[Snapshot, str]:
    """Those of all the table's states, each with the path of its file."""
    found: dict[Snapshot, str] = {}
    for path in _paths(table, folder):
        with _store_at(table, path, READ) as store:
            found |= dict.fromkeys(_snapshots.listed(store), path)
    return found


def delete_snapshot(table: Table, path: str, snapshot: int) -> None:
    with _store_at(table, path, WRITE) as store:
        _snapshots.delete(store, snapshot)
    _remove_if_abandoned(path)


def restore(table: Table, state: Table, folder: Name | None, snapshot: int) -> Table:
    """Returns `state`, or else the table that has taken its place."""
    paths = {each.id: path for each, path in snapshots(table, folder).items()}
    if snapshot not in paths:
        raise KeyError(f"no state of an optimizer for {table} has the snapshot {snapshot}")
    if paths[snapshot] == state._path:
        state.restore(snapshot)
        return state
    with contextlib.ExitStack() as undo:
        other = undo.enter_context(_open_state(table, paths[snapshot]))
        if (other.shape, other._stored.element) != (state.shape, state._stored.element):
            raise ValueError(f"{other} is the state of another kind of optimizer")
        other.restore(snapshot)
        undo.pop_all()
    return _adopt(table, other)


def _open_state(table: Table, path: str) -> Table:
    if _opened(path) is not None:
        gc.collect()  # An optimizer that has been dropped is in a cycle with its scheduler.
    try:
        return _opening.open(path, "r+", cache=table.cache)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        raise OSError(
            errno.EBUSY, f"another optimizer is still using {path}; drop that one first"
        ) from None


def start(table: Table, columns: int, dtype: DType, folder: Name | None) -> Table:
    """Returns a state of zeros."""
    stem = _stem(table, folder)
    for number in itertools.count():
        _remove_if_abandoned(path := f"{stem}.state{number}.npy")
        with contextlib.suppress(FileExistsError):
            state = _opening.create(path, (len(table), columns), dtype, cache=table.cache)
            break
    if table._path is not None:  # The state tells as much as the table does.
        os.chmod(path, stat.S_IMODE(os.stat(table._path).st_mode) & 0o666)
    return _adopt(table, state)
