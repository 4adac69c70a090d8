"""A model's state dict takes one snapshot of each table, and loading it restores them all or none.

PyTorch tells each module of its own entries alone, and reports errors only at the end. So a module
just prepares its table, and a hook on the model that is being loaded restores them all if that load
is going to succeed. Only the stack shows which model that is.

The user's own code may run before that hook, and expects the loaded rows. So a table that it uses
is restored there and then. That involves no other rank, since the code may run on one alone.
"""

import functools
import inspect
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from . import _ranks, _snapshots
from ._cache import Store
from ._sharded_table import ShardedTable
from ._table import Table

_AnyTable: TypeAlias = Table | ShardedTable


class _Load(NamedTuple):
    missing_keys: list[str]  # Each call of load_state_dict() has a list of its own.
    unexpected_keys: list[str]
    errors: list[str]
    strict: bool
    thread: int
    changes: dict[Table, "_Change"]


_HOOK = -1  # its key among the model's hooks, which PyTorch numbers from 0
_loads: "weakref.WeakKeyDictionary[torch.nn.Module, _Load]" = weakref.WeakKeyDictionary()


def _calls_of(
    method: str, module: str = torch.nn.Module.__module__, top: FrameType | None = None
) -> Iterator[dict[str, Any]]:
    """The variables of each call of a method that is under way, the innermost first."""
    for frame, _ in traceback.walk_stack(top or inspect.currentframe()):
        if frame.f_code.co_name == method and frame.f_globals.get("__name__", "").startswith(
            module
        ):
            yield frame.f_locals


def snapshot_once(table: _AnyTable) -> int:
    """The model's call of state_dict() keeps the ids among its variables, so they go with it."""
    *_, outermost = {}, *_calls_of("state_dict")
    taken: dict[_AnyTable, int] = outermost.setdefault("headrace snapshots", {})
    if table not in taken:
        taken[table] = table.snapshot()
    return taken[table]


def _find_load(
    missing_keys: list[str], top: FrameType | None = None
) -> tuple[torch.nn.Module, bool] | None:
    """The model whose load_state_dict() made that list, and whether the call is strict."""
    for names in _calls_of("load_state_dict", top=top):
        if names.get("missing_keys") is missing_keys:
            return names["self"], names["strict"]
    return None


class _Change:
    """Gives a table its loaded rows: at the end of the load, or before another use of it."""

    def __init__(self, table: Table, load: _Load, work: Callable[[], None]) -> None:
        self._store, self._work = table._store, work
        self._missing_keys, self._errors, self._thread = load.missing_keys, load.errors, load.thread
        self._lock = threading.RLock()  # Other threads' uses wait for the work.
        self.is_begun = False
        # The work itself cannot wait for jobs, since the use that starts it may be one.
        table.cache._settle()
        self._store.intercept(functools.partial(self._before_use, weakref.ref(self)))

    def make(self) -> None:
        with self._lock:
            if not self.is_begun:
                self.is_begun = True
                try:
                    self._work()
                finally:
                    self._store.stop_intercepting()

    @staticmethod
    def _before_use(reference: "weakref.ref[_Change]", store: Store) -> None:
        change = reference()
        top = change and sys._current_frames().get(change._thread)
        if not (change and top and _find_load(change._missing_keys, top)):  # The load has failed.
            store.stop_intercepting()
            return
        own_calls = _calls_of("_load_from_state_dict", f"{__package__}.")
        is_preparing = any(each.get("missing_keys") is change._missing_keys for each in own_calls)
        if not (is_preparing or change._errors):
            change.make()


def _finish(model: torch.nn.Module, keys: tuple[list[str], list[str]]) -> None:
    load = _loads.pop(model, None)
    if load is None or load.missing_keys is not keys[0]:  # That one has raised.
        return
    failed = bool(load.errors or (load.strict and (load.missing_keys or load.unexpected_keys)))
    begun = {table: change.is_begun for table, change in load.changes.items()}
    for table in load.changes:
        if table._sharding:
            found = table._sharding.share(functools.partial(tuple, (failed, begun[table])))
            failures, beginnings = zip(*found, strict=True)
            begun[table] = any(beginnings)
            if any(failures) and not failed:
                load.errors.append(f"rank {failures.index(True)} cannot load its state dict")
                failed = True
    for table, change in load.changes.items():
        if begun[table] or not failed:
            _ranks.together(table, change.make)


def _change(table: Table, work: Callable[[], None], *reports: list[str]) -> None:
    """The lists are those that a module's _load_from_state_dict() is given."""
    missing_keys, unexpected_keys, errors = reports
    if (found := _find_load(missing_keys)) is None:  # Some libraries walk the modules themselves.
        table.cache._settle()
        _ranks.together(table, work)
        return
    model, strict = found
    if (load := _loads.get(model)) is None or load.missing_keys is not missing_keys:
        thread = threading.get_ident()
        load = _loads[model] = _Load(missing_keys, unexpected_keys, errors, strict, thread, {})
        # It goes last, since other hooks may forgive keys.
        model._load_state_dict_post_hooks.pop(_HOOK, None)
        model._load_state_dict_post_hooks[_HOOK] = _finish
    load.changes[table] = _Change(table, load, work)


def restore_with_the_rest(table: _AnyTable, snapshot: int, *reports: list[str]) -> None:
    table._prepare_restore(snapshot)
    own = table.local if isinstance(table, ShardedTable) else table
    _change(own, functools.partial(_snapshots.restore, own._store, snapshot), *reports)


def write_with_the_rest(table: Table, weight: Tensor, *reports: list[str]) -> None:
    def write() -> None:
        table[...] = weight
        table.cache._drain()  # The next use may be on another stream.

    table._check_open()
    _change(table, write, *reports)
