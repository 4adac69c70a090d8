"""A model's state dict takes one snapshot of each table, and loading it restores them all or none.

PyTorch tells each module of its own entries alone, and reports errors only at the end. So a module
just prepares its table, and a hook on the model that is being loaded restores them all if that load
is going to succeed. Only the stack shows which model that is.

The user's own hooks run before that one, and expect the loaded rows. So a table that such a hook
uses is restored there and then, with the others that are prepared.
"""

import functools
import inspect
import threading
import traceback
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from . import _ranks
from ._cache import Store
from ._sharded_table import ShardedTable
from ._table import Table

_AnyTable: TypeAlias = Table | ShardedTable


class _Load(NamedTuple):
    missing_keys: list[str]  # Each call of load_state_dict() has a list of its own.
    unexpected_keys: list[str]
    errors: list[str]
    strict: bool
    snapshots: dict[_AnyTable, int]
    weights: dict[Table, Tensor]


_HOOK = -1  # its key among the model's hooks, which PyTorch numbers from 0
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


def _write(table: Table, weight: Tensor) -> None:
    _ranks.together(table, functools.partial(table.__setitem__, ..., weight))


def _store_of(table: _AnyTable) -> Store:
    return (table.local if isinstance(table, ShardedTable) else table)._store


def _restore_prepared(load: _Load, *, failed: bool) -> None:
    snapshots, weights = load.snapshots.copy(), load.weights.copy()
    load.snapshots.clear()
    load.weights.clear()
    for table in (*snapshots, *weights):
        _store_of(table).stop_intercepting()
    for table in (*snapshots, *weights):
        if table._sharding:
            outcomes = table._sharding.share(functools.partial(bool, failed))
            if any(outcomes) and not failed:
                load.errors.append(f"rank {outcomes.index(True)} cannot load its state dict")
                failed = True
    for written, weight in () if failed else weights.items():
        _write(written, weight)
    for table, snapshot in () if failed else snapshots.items():
        (table._restore_prepared if isinstance(table, ShardedTable) else table.restore)(snapshot)


def _finish(model: torch.nn.Module, keys: tuple[list[str], list[str]]) -> None:
    load = _loads.pop(model, None)
    if load is not None and load.missing_keys is keys[0]:  # Otherwise that one has raised.
        failed = load.errors or (load.strict and (load.missing_keys or load.unexpected_keys))
        _restore_prepared(load, failed=bool(failed))


def _restore_for_hooks(loading_thread: int, store: Store) -> None:
    if threading.get_ident() != loading_thread:
        return
    calls = list(_calls_of("load"))  # for a module each, inside load_state_dict()
    if not calls:  # It has raised.
        store.stop_intercepting()
    for names in calls:
        for load in list(_loads.values()) if "hook" in names else ():
            if load.missing_keys is names["missing_keys"]:
                _restore_prepared(load, failed=bool(load.errors))


def _watch_for_hooks(table: _AnyTable) -> None:
    _store_of(table).intercept(functools.partial(_restore_for_hooks, threading.get_ident()))


def _load_of(
    missing_keys: list[str], unexpected_keys: list[str], errors: list[str]
) -> _Load | None:
    """The lists are those that a module's _load_from_state_dict() is given."""
    if (found := _find_load(missing_keys)) is None:  # Some libraries walk the modules themselves.
        return None
    model, strict = found
    if model not in _loads or _loads[model].missing_keys is not missing_keys:
        _loads[model] = _Load(missing_keys, unexpected_keys, errors, strict, {}, {})
        # It goes last, since other hooks may forgive keys.
        model._load_state_dict_post_hooks.pop(_HOOK, None)
        model._load_state_dict_post_hooks[_HOOK] = _finish
    return _loads[model]


def restore_with_the_rest(table: _AnyTable, snapshot: int, *reports: list[str]) -> None:
    if (load := _load_of(*reports)) is None:
        table.restore(snapshot)
    else:
        table._prepare_restore(snapshot)
        load.snapshots[table] = snapshot
        _watch_for_hooks(table)


def write_with_the_rest(table: Table, weight: Tensor, *reports: list[str]) -> None:
    if (load := _load_of(*reports)) is None:
        _write(table, weight)
    else:
        table._check_open()
        load.weights[table] = weight
        _watch_for_hooks(table)
