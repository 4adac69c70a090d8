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
_LIBRARIES = {"torch", __package__, *sys.stdlib_module_names}
_loads: "weakref.WeakKeyDictionary[torch.nn.Module, _Load]" = weakref.WeakKeyDictionary()


def _calls_of(method: str) -> Iterator[dict[str, Any]]:
    """The variables of each call of a Module's method that is under way, the innermost first."""
    wanted = (torch.nn.Module.__module__, method)
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == wanted:
            yield frame.f_locals


def snapshot_once(table: _AnyTable) -> int:
    """The model's call of state_dict() keeps the ids among its variables, so they go with it."""
    *_, outermost = {}, *_calls_of("state_dict")
    taken: dict[_AnyTable, int] = outermost.setdefault("headrace snapshots", {})
    if table not in taken:
        taken[table] = table.snapshot()
    return taken[table]


def _find_load(missing_keys: list[str]) -> tuple[torch.nn.Module, bool] | None:
    """The model whose load_state_dict() made that list, and whether the call is strict."""
    for names in _calls_of("load_state_dict"):
        if names.get("missing_keys") is missing_keys:
            return names["self"], names["strict"]
    return None


def _is_users_turn(thread: int, missing_keys: list[str]) -> bool | None:
    """Whether a use of a table comes from the user's code inside that thread's load, or from a
    thread that such code may be waiting for. None if the load is over."""
    is_users = thread == threading.get_ident()
    is_preparing = False
    # A variable that held this function's own frame would keep its callers' until a collection.
    top = sys._getframe(1) if is_users else sys._current_frames().get(thread)
    for frame, _ in traceback.walk_stack(top) if top else ():
        package, name = frame.f_globals.get("__name__", "").partition(".")[0], frame.f_code.co_name
        is_users |= package not in _LIBRARIES
        is_loading = name in ("load_state_dict", "_load_from_state_dict")
        if is_loading and frame.f_locals.get("missing_keys") is missing_keys:
            if (package, name) == ("torch", "load_state_dict"):
                return is_users and not is_preparing
            is_preparing |= package == __package__
    return None


class _Change:
    """Gives a table its loaded rows: at the end of the load, or before the user's code uses it."""

    def __init__(self, table: Table, load: _Load, work: Callable[[], None]) -> None:
        self._store, self._work = table._store, work
        self._missing_keys, self._errors, self._thread = load.missing_keys, load.errors, load.thread
        self._lock = threading.RLock()  # Other threads' uses wait for the work.
        self._is_watching, self._is_begun, self._is_made = True, False, False
        self._store.intercept(functools.partial(self._before_use, weakref.ref(self)))

    def stop_watching(self) -> bool:
        """Returns whether the table may have changed already."""
        with self._lock:
            self._is_watching = False
            self._store.stop_intercepting()
            return self._is_begun

    def make(self) -> None:
        """Work that has failed is tried again, so that the load raises if it still fails."""
        if not self._is_made:
            self._is_begun = True
            self._work()
            self._is_made = True

    @staticmethod
    def _before_use(reference: "weakref.ref[_Change]", store: Store) -> None:
        if (change := reference()) is None:
            store.stop_intercepting()
            return
        with change._lock:
            if not change._is_watching:
                return
            if (is_users := _is_users_turn(change._thread, change._missing_keys)) is None:
                change.stop_watching()
            elif is_users and not change._errors:
                change._is_watching = False  # The work uses the table too.
                try:
                    change.make()
                finally:
                    change._is_watching = True
                change.stop_watching()


def _finish(model: torch.nn.Module, keys: tuple[list[str], list[str]]) -> None:
    load = _loads.pop(model, None)
    if load is None or load.missing_keys is not keys[0]:  # That one has raised.
        return
    failed = bool(load.errors or (load.strict and (load.missing_keys or load.unexpected_keys)))
    begun = {table: change.stop_watching() for table, change in load.changes.items()}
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
    # The work itself cannot wait for jobs, since the use that starts it may be one.
    table.cache._settle()
    if (found := _find_load(missing_keys)) is None:  # Some libraries walk the modules themselves.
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
