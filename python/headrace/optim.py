"""Optimizers for tables. Each step of a table is one kernel, and never waits for the device.

dense = torch.optim.Adam(headrace.optim.dense_parameters(model))
sparse = headrace.optim.Adagrad(model, lr=0.05)
"""

import contextlib
import ctypes
import functools
import math
import operator
import os
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, TypeAlias, TypeVar

import torch
from torch import Tensor
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from . import _contributions, _frameworks, _ranks, _state_files, _training
from ._contributions import TYPES, address, merge, sum_type
from ._gradient import Gradient, uncompiled
from ._modules import SNAPSHOT, _Lookup
from ._native import Name, Rule, library, whole_number
from ._sharded_table import ShardedTable
from ._snapshots import Snapshot
from ._table import Table
from ._torch_ops import check_type

__all__ = ["SGD", "Adagrad", "Adam", "RowWiseAdagrad", "dense_parameters"]

Group: TypeAlias = dict[str, Any]
_Source: TypeAlias = torch.nn.Module | Table | ShardedTable | Tensor
Tables: TypeAlias = _Source | Iterable[_Source] | Iterable[Group]

_Result = TypeVar("_Result")
_TORCH = _frameworks.named("torch")
# A Rule. ctypes takes several times as long to set its fields.
_pack_rule = struct.Struct("2Q3P2dPQ5dQ").pack


def dense_parameters(model: torch.nn.Module) -> Iterator[torch.nn.Parameter]:
    """The model's parameters without its tables' proxies, for an optimizer from torch.optim."""
    return (each for each in model.parameters() if _training.table_of(each) is None)


def _tables_in(source: object) -> list[Table]:
    if isinstance(source, torch.nn.Module):
        found = map(_training.table_of, source.parameters())
        tables = [table for table in found if table is not None]
        # A module that has only other tables can have been given only in order to train those.
        return tables or _tables_in([m.table for m in source.modules() if isinstance(m, _Lookup)])
    if isinstance(source, Tensor):
        if (table := _training.table_of(source)) is None:
            raise TypeError("this optimizer trains only tables; give it the model, or its modules")
        return [table]
    if isinstance(source, ShardedTable):
        return _tables_in(source.local)
    if isinstance(source, Table):
        if not source.writable:
            raise ValueError(f'training writes to {source}; open it with mode="r+"')
        if source.ndim != 2 or not source.nbytes:
            raise ValueError(f"a table to train has two dimensions, and no empty one: {source}")
        check_type(source._dtype_in(_TORCH), "training")
        return [source]
    if isinstance(source, set | str) or not isinstance(source, Iterable):
        raise TypeError(f"expected modules or tables, in order, not {type(source).__name__}")
    return list(dict.fromkeys(table for each in source for table in _tables_in(each)))


def _check_settings(group: Group) -> None:
    rate = group["lr"]
    if isinstance(rate, Tensor):
        if rate.numel() != 1 or rate.dtype not in (torch.float32, torch.float64):
            raise ValueError("a tensor for lr must be one float32 or float64")
        group = {**group, "lr": 0}
    for name in ("lr", "lr_decay", "eps", "initial_accumulator_value"):
        if not 0 <= group.get(name, 0) < math.inf:
            raise ValueError(f"{name} is {group[name]}, not a finite number of 0 or more")
    betas = group.get("betas", (0, 0))
    if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
        raise ValueError(f"betas is {betas}, not two numbers of at least 0 and below 1")
    _refuse_dense_settings(group)
    whole_number(group["seed"], "the seed", 64)


def _refuse_dense_settings(group: Group) -> None:
    for name in ("weight_decay", "momentum", "amsgrad"):
        if group.get(name):
            raise ValueError(f"a sparse step has no {name}")


def _step_count(state: dict[str, Any], proxy: Tensor) -> Tensor:
    """Programs move and convert an optimizer's state, but the kernel takes only an address."""
    if (count := state.get("step")) is None:
        raise RuntimeError("clearing `state` cannot reset a table's optimizer; make a new one")
    if not isinstance(count, Tensor) or (count.dtype, count.device) != (torch.int64, proxy.device):
        count = state["step"] = torch.tensor(int(count), device=proxy.device)
    return count


def _unscale(gradient: Gradient, scale: Tensor | None, overflowed: Tensor) -> Tensor:
    """GradScaler's share of a step. Returns a flag that says whether to skip it."""
    skip = overflowed.to(gradient.device, copy=scale is None)
    if scale is None:
        # Since unscale_(), clipping may have spread a NaN from another optimizer's gradient.
        torch._amp_foreach_non_finite_check_and_unscale_([gradient], skip, torch.ones_like(skip))
    else:  # As PyTorch's optimizers do, it leaves the gradient unscaled.
        for part in gradient.terms.parts:
            part.rows.div_(scale.to(gradient.device))
    return skip


def _with_plain_id(state: dict[str, Any]) -> dict[str, Any]:
    """PyTorch converts the tensors that it loads to floats."""
    given = state.get(SNAPSHOT)
    is_id = isinstance(given, Tensor) and given.dtype is torch.int64
    return {**state, SNAPSHOT: int(state[SNAPSHOT])} if is_id else state


def _keep_rate_tensors(old: list[Group], new: list[Group]) -> None:
    """Groups that shared a tensor go on sharing it only if they have loaded the same rate."""
    rates: dict[Tensor, float] = {}
    for before, after in zip(old, new, strict=True):
        tensor, rate = before["lr"], float(after["lr"])
        if isinstance(tensor, Tensor) and rates.setdefault(tensor, rate) == rate:
            tensor.detach().fill_(rate)
            after["lr"] = tensor


class _Optimizer(torch.optim.Optimizer):
    _kind: ClassVar[int]  # an hr_optimizer
    # GradScaler then sets `grad_scale` and `found_inf` for the step, and does not wait.
    _step_supports_amp_scaling = True

    def __init__(self, tables: Tables, state_folder: Name | None, **defaults: object) -> None:
        self._state_folder = None if state_folder is None else os.path.realpath(state_folder)
        self._tables: dict[Tensor, Table] = {}
        self._states: dict[Tensor, Table] = {}
        self._is_used = False  # Until it is, the states are zeros.
        given: list[Any] = [tables] if isinstance(tables, _Source | set) else list(tables)
        grouped = given and all(isinstance(each, dict) for each in given)
        super().__init__(given if grouped else [{"params": given}], defaults)

    def add_param_group(self, param_group: Group) -> None:
        """Its "params" are modules or tables."""
        tables = _tables_in(param_group["params"])
        if not tables:
            raise ValueError('found no table to train: one must have floats, and the mode "r+"')
        _check_settings({**self.defaults, **param_group})
        for table in tables:
            _ranks.refuse_replicas(table)
            if _training.of(table).proxy.has_inherited_freeze:
                raise ValueError(
                    f"{table} was frozen through an earlier module, and so is every later one. "
                    "Call requires_grad_(True) on the new module, or False to keep it frozen"
                )
        proxies = {_training.of(table).proxy: table for table in tables}
        if any(proxy in self._tables for proxy in proxies):
            raise ValueError("a table is in more than one parameter group")
        states = {proxy: self._start_state(table) for proxy, table in proxies.items()}
        super().add_param_group({**param_group, "params": list(proxies)})
        for proxy, table in proxies.items():
            self._tables[proxy] = table
            self.state[proxy]["step"] = torch.zeros((), dtype=torch.int64, device=proxy.device)
            if (state := states[proxy]) is not None:
                self._states[proxy] = state
                self.state[proxy][SNAPSHOT] = 0  # A flattened state dict loads only these keys.
            _training.of(table).optimizers.add(self)

    def _start_state(self, table: Table) -> Table | None:
        dtype = sum_type(table._dtype_in(_TORCH))
        size = library.hr_step_state_bytes(self._kind, TYPES[dtype], table.shape[1])
        columns = size // dtype.itemsize
        return _state_files.start(table, columns, dtype, self._state_folder) if size else None

    @staticmethod
    def profile_hook_step(func: Callable[..., Any]) -> Callable[..., Any]:
        """PyTorch's wrapper takes as long as a step, even with no hook or profiler to serve."""
        watched = torch.optim.Optimizer.profile_hook_step(func)

        @functools.wraps(func)
        def step(self: "_Optimizer", *arguments: object, **options: object) -> object:
            is_watched = (
                torch.compiler.is_compiling()
                or torch._C._autograd._profiler_enabled()
                or self._optimizer_step_pre_hooks
                or self._optimizer_step_post_hooks
                or _global_optimizer_pre_hooks
                or _global_optimizer_post_hooks
            )
            return (watched if is_watched else func)(self, *arguments, **options)

        return step

    @uncompiled
    def zero_grad(self, set_to_none: bool = True) -> None:
        """PyTorch's own takes several times as long."""
        if not set_to_none:
            super().zero_grad(set_to_none)
            return
        with torch._C.DisableTorchFunctionSubclass():
            for group in self.param_groups:
                for proxy in group["params"]:
                    proxy.grad = None

    @uncompiled
    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        """Applies each table's gradient, which stays until zero_grad()."""
        loss, self._is_used = None, True
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with torch._C.DisableTorchFunctionSubclass():
            for group in self.param_groups:
                _refuse_dense_settings(group)
                for proxy in group["params"]:
                    self._step_table(proxy, group)
        return loss

    def _step_table(self, proxy: Tensor, group: Group) -> None:
        table, state, rate = self._tables[proxy], self._states.get(proxy), group["lr"]
        if (gradient := proxy.grad) is None:
            return
        if not isinstance(gradient, Gradient) or gradient.terms.table is not table:
            raise TypeError(f"the gradient of {table} has been replaced by another tensor")
        gradient.terms.refuse_if_lost()
        if (skip := getattr(self, "found_inf", None)) is not None:
            skip = _unscale(gradient, getattr(self, "grad_scale", None), skip)
        if table._sharding and table._sharding.backward_order.unread:
            is_mixed = table._sharding.backward_order.is_mixed()
            skip = (is_mixed if skip is None else is_mixed.logical_or(skip)).float()
        if isinstance(rate, Tensor) and rate.device == proxy.device:
            rates = (1.0, rate.data_ptr(), TYPES[rate.dtype])
        else:
            rates = (float(rate), 0, 0)
        if state is not None:
            state._stream(_TORCH)  # A graph that is being captured keeps it open.
        rule = _pack_rule(
            self._kind,
            TYPES[table._dtype_in(_TORCH)],
            0 if state is None else ctypes.addressof(state._store.handle),
            _step_count(self.state[proxy], proxy).data_ptr(),
            address(skip),
            -1 if group["maximize"] else 1,
            *rates,
            group.get("lr_decay", 0),
            group.get("eps", 0),
            group.get("initial_accumulator_value", 0),
            *group.get("betas", (0, 0)),
            group["seed"],
        )
        try:
            _contributions.descend(
                table, merge(table, gradient.terms.parts), Rule.from_buffer_copy(rule)
            )
        except (OSError, ValueError) as error:
            if table._sharding is None:
                raise
            table._sharding.defer(error)

    def state_dict(self) -> dict[str, Any]:
        """Names a snapshot of each table's state. The model's state dict names the table's own."""
        live, self.state = self.state, defaultdict(dict)
        try:
            for proxy, table in self._tables.items():
                # Loading a full_state_dict takes its device from a tensor with a dimension.
                self.state[proxy] = {"step": _step_count(live[proxy], proxy).reshape(1).clone()}
                if proxy in self._states:
                    # torch.distributed.checkpoint would load a plain number under another key.
                    snapshot = _state_files.snapshot(
                        table, self._states[proxy], is_used=self._is_used
                    )
                    self.state[proxy][SNAPSHOT] = torch.tensor(snapshot, device="cpu")
            return super().state_dict()
        finally:
            self.state = live

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Checks all of it first. Whatever a CUDA graph may have captured is changed in place."""
        live, groups = self.state, self.param_groups
        try:
            counts = self._together(functools.partial(self._load_settings, state_dict))
            snapshots = {proxy: self.state[proxy][SNAPSHOT] for proxy in self._states}
            for proxy, table in self._tables.items():
                _ranks.agree(table, (counts[proxy], snapshots.get(proxy)), "states to load")
            self._restore_states(snapshots)
        except BaseException:
            self.param_groups = groups
            raise
        finally:
            self.state = live
        for proxy, count in counts.items():
            _step_count(live[proxy], proxy).fill_(count)
        _keep_rate_tensors(groups, self.param_groups)

    def _together(self, work: Callable[[], _Result]) -> _Result:
        """If it fails on any rank that shares one of the tables, it raises on all."""
        for table in self._tables.values():
            work = functools.partial(_ranks.together, table, work)
        return work()

    def _load_settings(self, state_dict: dict[str, Any]) -> dict[Tensor, int]:
        """Returns the counts of steps."""
        states = {key: _with_plain_id(each) for key, each in state_dict["state"].items()}
        super().load_state_dict({**state_dict, "state": states})
        self._check_loaded([self.state[proxy] for proxy in self._tables])
        return {proxy: int(self.state[proxy]["step"]) for proxy in self._tables}

    def _restore_states(self, snapshots: dict[Tensor, int]) -> None:
        def prepare() -> dict[Tensor, Callable[[], Table]]:
            return {
                proxy: stack.enter_context(
                    _state_files.restoring(
                        self._tables[proxy], self._states[proxy], self._state_folder, snapshot
                    )
                )
                for proxy, snapshot in snapshots.items()
                if self._is_used or snapshot != _state_files.ZEROS
            }

        def restore_all() -> None:
            for proxy, restore in restorers.items():
                self._is_used = True
                old, self._states[proxy] = self._states[proxy], restore()
                if self._states[proxy] is not old:
                    old.close()

        with contextlib.ExitStack() as stack:
            restorers = self._together(prepare)
            self._together(restore_all)

    def _check_loaded(self, states: Iterable[dict[str, object]]) -> None:
        keys = {"step", SNAPSHOT} if self._states else {"step"}
        settings = self.defaults.keys() - {"differentiable"}  # which PyTorch adds to any optimizer
        if any(each.keys() != keys for each in states) or any(
            not settings <= group.keys() for group in self.param_groups
        ):
            raise ValueError(
                f"that is not the state dict of a headrace.optim.{type(self).__name__}"
            )
        for group in self.param_groups:
            _check_settings({**group, "lr": abs(group["lr"])})  # A schedule may end below 0.

    def snapshots(self) -> list[Snapshot]:
        """Those that any optimizer's state_dict() has named for these tables, the oldest first."""
        found = {
            snapshot.id: snapshot
            for table in map(self._tables.__getitem__, self._states)
            for snapshot in _state_files.listed(table, self._state_folder)
        }
        return sorted(found.values(), key=lambda snapshot: snapshot.time)

    def delete_snapshot(self, snapshot: int) -> None:
        tables, snapshot = map(self._tables.__getitem__, self._states), operator.index(snapshot)
        deletions = (_state_files.delete(table, self._state_folder, snapshot) for table in tables)
        if snapshot != _state_files.ZEROS and not any(deletions):
            raise KeyError(f"no state of these tables has the snapshot {snapshot}")

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError("a table's optimizer cannot be pickled or copied; use its state_dict()")


class SGD(_Optimizer):
    """torch.optim.SGD, without momentum or weight decay. It has no state.

    `tables` is a module, whose writable tables are found; a table; a list of those; or a list of
    groups, each with such "params". `lr` may be a tensor on the table's device, which a CUDA graph
    then reads at each replay. `seed` decides how a 16-bit table rounds.
    """

    _kind = 0

    def __init__(
        self, tables: Tables, lr: float | Tensor = 1e-3, *, maximize: bool = False, seed: int = 0
    ) -> None:
        super().__init__(tables, None, lr=lr, maximize=maximize, seed=seed)


class Adagrad(_Optimizer):
    """torch.optim.Adagrad, with a sum for each element. The sums are in a file beside the table,
    or in `state_folder`. The other arguments are as for SGD."""

    _kind = 1

    def __init__(
        self,
        tables: Tables,
        lr: float | Tensor = 1e-2,
        *,
        lr_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        maximize: bool = False,
        seed: int = 0,
        state_folder: Name | None = None,
    ) -> None:
        super().__init__(
            tables,
            state_folder,
            lr=lr,
            lr_decay=lr_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
            maximize=maximize,
            seed=seed,
        )


class RowWiseAdagrad(Adagrad):
    """Adagrad with one sum for each row, which gains the mean of the row's squared gradient."""

    _kind = 2


class Adam(_Optimizer):
    """torch.optim.SparseAdam: only the rows that have a gradient move, and only their means. The
    other arguments are as for Adagrad."""

    _kind = 3

    def __init__(
        self,
        tables: Tables,
        lr: float | Tensor = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
        seed: int = 0,
        state_folder: Name | None = None,
    ) -> None:
        super().__init__(
            tables, state_folder, lr=lr, betas=betas, eps=eps, maximize=maximize, seed=seed
        )
