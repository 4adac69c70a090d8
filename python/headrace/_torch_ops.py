"""The operators behind headrace.torch.

An operator takes only tensors, numbers and text. So a table is named by its key. `row`, a tensor
like one of its rows, gives the compiler the result's type and autograd a reason to call backward.
An exported program can pass them anything, so each checks its tensors against the table.
"""

import itertools
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from . import _frameworks, _keys, _registry
from ._keys import Ids
from ._native import CPU, IDS_WIDE, check, library
from ._table import Table

# PyTorch makes neither type public.
Context: TypeAlias = Any
Operator: TypeAlias = Any

# hr_type and hr_pooling, in rows.h.
TYPES = {torch.float16: 2, torch.bfloat16: 3, torch.float32: 4, torch.float64: 5}
SUM, MEAN = 0, 1
ID_FLAGS = {torch.int32: 0, torch.int64: IDS_WIDE}

_TORCH = _frameworks.named("torch")
_serials = itertools.count()
_eager: dict[object, Callable[..., Tensor]] = {}


def row_like(table: Table, trained: bool) -> Tensor:
    with torch.inference_mode(False):
        row = torch.zeros(table.shape[1], dtype=table._dtype_in(_TORCH), device=table.device)
        return row.requires_grad_(trained and row.dtype in TYPES)


def check_type(dtype: torch.dtype, purpose: str) -> None:
    if dtype not in TYPES:
        raise TypeError(f"{purpose} needs a table of 16-, 32- or 64-bit floats, not {dtype}")


def call(table: Table, operator: Callable[..., Tensor], row: Tensor, *arguments: object) -> Tensor:
    """The dispatcher takes longer than a lookup, so plain inference goes around it."""
    if torch.compiler.is_compiling():
        return operator(row, *arguments)
    if table.closed:  # Its key might find another table.
        raise ValueError("the table is closed")
    if row.requires_grad or _is_traced(arguments[0]):
        return operator(row, *arguments)
    return _eager[operator](row, *arguments)


def _is_traced(ids: object) -> bool:
    return (
        type(ids) is not Tensor
        or torch._C._get_tracing_state() is not None
        or torch._C._len_torch_dispatch_stack() > 0
    )


def _operator(function: Callable[..., Tensor]) -> Operator:
    name = f"headrace::{function.__name__}"
    operator = torch.library.custom_op(name, function, mutates_args=())
    _eager[operator] = function
    return operator


def _table_of(key: str, rows: Tensor, shape: tuple[int, ...] = ()) -> Table:
    """`rows` must be like the table's, in that shape."""
    table = _registry.find(key)
    expected = ((*shape, *table._row_shape), table._dtype_in(_TORCH), table._device)
    if (rows.shape, rows.dtype, rows.get_device()) != expected:
        raise ValueError(
            f"the program has {tuple(rows.shape)} of {rows.dtype} on {rows.device} for the rows of "
            f"{table}"
        )
    return table


def _ids_for(table: Table, ids: Tensor, checked: bool | None = None) -> Ids:
    flags = ID_FLAGS.get(ids.dtype)
    if flags is None:
        raise TypeError(f"the ids must be a tensor of int32 or int64, not {ids.dtype}")
    if CPU != ids.get_device() == table._device and _TORCH.is_packed(ids):
        return Ids(ids, ids.shape, ids.numel(), flags)
    return _keys.of_array(_TORCH, ids, table._device, len(table), from_end=False, checked=checked)


@_operator
def gather(row: Tensor, ids: Tensor, key: str, padding: int, lr: float) -> Tensor:
    table = _table_of(key, row)
    packed = _ids_for(table, ids)
    rows = row.new_empty(*ids.shape, row.shape[0])
    table._rows.gather(_TORCH, packed, rows, table._stream(_TORCH))
    return rows


@_operator
def bag(
    row: Tensor,
    ids: Tensor,
    starts: Tensor,
    weights: Tensor | None,
    key: str,
    mean: bool,
    padding: int,
    lr: float,
) -> Tensor:
    table = _table_of(key, row)
    packed, stream = _ids_for(table, ids), table._stream(_TORCH)
    if starts.dim() != 1 or starts.dtype not in ID_FLAGS:
        raise ValueError("the offsets must be int32 or int64, in one dimension")
    if starts.dtype is not ids.dtype:
        packed, starts = _ids_for(table, ids.long()), starts.long()
    starts = _TORCH.packed(starts, table._device)
    if weights is not None:
        if (weights.shape, weights.dtype) != (ids.shape, row.dtype):
            raise ValueError("the weights must have the ids' shape and the table's type")
        weights = _TORCH.packed(weights, table._device)
    pooled = row.new_empty(starts.shape[0], row.shape[0])
    status = library.native_bag(
        *(table._store.handle, packed.array.data_ptr(), packed.number, packed.flags),
        *(TYPES[row.dtype], MEAN if mean else SUM, padding, starts.shape[0], starts.data_ptr()),
        *(None if weights is None else weights.data_ptr(), pooled.data_ptr(), stream),
    )
    check(status)
    return pooled


@_operator
def checked_offsets(row: Tensor, ids: Tensor, starts: Tensor, key: str) -> Tensor:
    """Has bag() check the offsets without waiting for the device, on bags of nothing but padding.
    The caller goes on with the copy that it returns, so that a compiler keeps the call."""
    _eager[bag](row, torch.zeros_like(ids), starts, None, key, False, 0, 0.0)
    return starts.clone(memory_format=torch.contiguous_format)


@_operator
def descend(ids: Tensor, gradients: Tensor, key: str, lr: float, serial: int) -> Tensor:
    """The compiler takes this for a pure function. Its result stands for the gradient of `row`, so
    that it is not dropped, and `serial` differs for each call, so that two are not merged."""
    table = _table_of(key, gradients, ids.shape)
    packed, stream = _ids_for(table, ids, checked=False), table._stream(_TORCH)
    rows = _TORCH.packed(gradients, table._device)
    status = library.native_add(
        *(table._store.handle, packed.array.data_ptr(), packed.number, packed.flags),
        *(TYPES[gradients.dtype], -lr, rows.data_ptr(), stream),
    )
    check(status)
    return gradients.new_zeros(gradients.shape[-1])


gather.register_fake(lambda row, ids, *_: row.new_empty((*ids.shape, row.shape[0])))
bag.register_fake(lambda row, ids, starts, *_: row.new_empty((starts.shape[0], row.shape[0])))
checked_offsets.register_fake(lambda row, ids, starts, _: starts.new_empty(starts.shape))
descend.register_fake(lambda ids, gradients, *_: gradients.new_zeros(gradients.shape[-1]))


def members(ids: Tensor, starts: Tensor, padding: int) -> tuple[Tensor, Tensor]:
    """Each id's bag, and whether it counts there."""
    places = torch.arange(ids.shape[0], dtype=starts.dtype, device=ids.device)
    bags = torch.searchsorted(starts.contiguous(), places, right=True) - 1
    return bags.clamp(min=0), (bags >= 0) & (ids != padding)


def _keep_for_gather(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, ids, ctx.key, ctx.padding, ctx.lr = inputs
    ctx.table = _registry.find(ctx.key)  # which must stay open until backward()
    ctx.save_for_backward(ids)


def _gather_backward(ctx: Context, gradients: Tensor) -> tuple[Tensor | None, ...]:
    (ids,) = ctx.saved_tensors
    if ctx.padding >= 0:
        gradients = torch.where((ids != ctx.padding)[..., None], gradients, 0)
    return descend(ids, gradients, ctx.key, ctx.lr, next(_serials)), None, None, None, None


def _keep_for_bag(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, ids, starts, weights, ctx.key, ctx.mean, ctx.padding, ctx.lr = inputs
    ctx.table = _registry.find(ctx.key)
    ctx.save_for_backward(ids, starts, weights)


def _bag_backward(ctx: Context, pooled: Tensor) -> tuple[Tensor | None, ...]:
    ids, starts, weights = ctx.saved_tensors
    if starts.shape[0] == 0:
        return (pooled.new_zeros(pooled.shape[1]), *[None] * 7)
    bags, counted = members(ids, starts, ctx.padding)
    if ctx.mean:
        sizes = bags.new_zeros(starts.shape[0]).index_add(0, bags, counted.long())
        pooled = pooled / sizes.clamp(min=1)[:, None]
    gradients = pooled[bags] if weights is None else pooled[bags] * weights[:, None]
    gradients = torch.where(counted[:, None], gradients, 0)
    return (descend(ids, gradients, ctx.key, ctx.lr, next(_serials)), *[None] * 7)


gather.register_autograd(_gather_backward, setup_context=_keep_for_gather)
bag.register_autograd(_bag_backward, setup_context=_keep_for_bag)
