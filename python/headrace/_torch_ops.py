"""The operators behind headrace.torch.

An operator takes only tensors and numbers. So a table is named by a key, and `row`, a tensor like
one of its rows, gives the compiler the result's type and gives autograd a reason to call backward.
"""

import itertools
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor

from . import _frameworks, _keys
from ._keys import Ids
from ._native import check, library
from ._table import Table

# PyTorch makes neither type public.
Context: TypeAlias = Any
Operator: TypeAlias = Any

# hr_type and hr_pooling, in rows.h.
TYPES = {torch.float16: 2, torch.bfloat16: 3, torch.float32: 4, torch.float64: 5}
SUM, MEAN = 0, 1

_TORCH = _frameworks.named("torch")
_tables: weakref.WeakValueDictionary[int, Table] = weakref.WeakValueDictionary()
_serials = itertools.count()
_eager: dict[object, Callable[..., Tensor]] = {}


def register(table: Table) -> int:
    key = next(_serials)
    _tables[key] = table
    return key


def row_like(table: Table, trained: bool) -> Tensor:
    with torch.inference_mode(False):
        row = torch.zeros(table.shape[1], dtype=table._dtype_in(_TORCH), device=table.device)
        return row.requires_grad_(trained and row.dtype in TYPES)


def check_type(dtype: torch.dtype, purpose: str) -> None:
    if dtype not in TYPES:
        raise TypeError(f"{purpose} needs a table of 16-, 32- or 64-bit floats, not {dtype}")


def call(operator: Callable[..., Tensor], row: Tensor, *arguments: object) -> Tensor:
    """The dispatcher takes longer than a lookup, so plain inference goes around it."""
    if torch.compiler.is_compiling() or row.requires_grad or _is_traced(arguments[0]):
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


def _prepare(key: int, ids: Tensor, checked: bool | None = None) -> tuple[Table, Ids, int]:
    if (table := _tables.get(key)) is None:
        raise ValueError("the table is closed")
    packed = _keys.of_array(_TORCH, ids, table._device, len(table), from_end=False, checked=checked)
    return table, packed, table._stream(_TORCH)


@_operator
def gather(row: Tensor, ids: Tensor, key: int, padding: int, lr: float) -> Tensor:
    table, packed, stream = _prepare(key, ids)
    rows = row.new_empty((*ids.shape, row.shape[0]))
    table._rows.gather(_TORCH, packed, rows, stream)
    return rows


@_operator
def bag(
    row: Tensor,
    ids: Tensor,
    starts: Tensor,
    weights: Tensor | None,
    key: int,
    mean: bool,
    padding: int,
    lr: float,
) -> Tensor:
    table, packed, stream = _prepare(key, ids)
    starts = starts.contiguous()
    weights = None if weights is None else _TORCH.packed(weights, table._device)
    pooled = row.new_empty((starts.shape[0], row.shape[0]))
    status = library.native_bag(
        *(table._store.handle, packed.array.data_ptr(), packed.number, packed.flags),
        *(TYPES[row.dtype], MEAN if mean else SUM, padding, starts.shape[0], starts.data_ptr()),
        *(None if weights is None else weights.data_ptr(), pooled.data_ptr(), stream),
    )
    check(status)
    return pooled


@_operator
def descend(ids: Tensor, gradients: Tensor, key: int, lr: float, serial: int) -> Tensor:
    """The compiler takes this for a pure function. Its result stands for the gradient of `row`, so
    that it is not dropped, and `serial` differs for each call, so that two are not merged."""
    table, packed, stream = _prepare(key, ids, checked=False)
    rows = _TORCH.packed(gradients, table._device)
    status = library.native_add(
        *(table._store.handle, packed.array.data_ptr(), packed.number, packed.flags),
        *(TYPES[gradients.dtype], -lr, rows.data_ptr(), stream),
    )
    check(status)
    return gradients.new_zeros(gradients.shape[-1])


gather.register_fake(lambda row, ids, *_: row.new_empty((*ids.shape, row.shape[0])))
bag.register_fake(lambda row, ids, starts, *_: row.new_empty((starts.shape[0], row.shape[0])))
descend.register_fake(lambda ids, gradients, *_: gradients.new_zeros(gradients.shape[-1]))


def members(ids: Tensor, starts: Tensor, padding: int) -> tuple[Tensor, Tensor]:
    """Each id's bag, and whether it counts there."""
    places = torch.arange(ids.shape[0], dtype=starts.dtype, device=ids.device)
    bags = torch.searchsorted(starts.contiguous(), places, right=True) - 1
    return bags.clamp(min=0), (bags >= 0) & (ids != padding)


def _keep_for_gather(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, ids, ctx.key, ctx.padding, ctx.lr = inputs
    ctx.table = _tables.get(ctx.key)  # which must stay open until backward()
    ctx.save_for_backward(ids)


def _gather_backward(ctx: Context, gradients: Tensor) -> tuple[Tensor | None, ...]:
    (ids,) = ctx.saved_tensors
    if ctx.padding >= 0:
        gradients = torch.where((ids != ctx.padding)[..., None], gradients, 0)
    return descend(ids, gradients, ctx.key, ctx.lr, next(_serials)), None, None, None, None


def _keep_for_bag(ctx: Context, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, ids, starts, weights, ctx.key, ctx.mean, ctx.padding, ctx.lr = inputs
    ctx.table = _tables.get(ctx.key)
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
