"""Sums rows that are in memory into bags, with the same bits in every run.

On a GPU, index_add() adds in whatever order its threads arrive. embedding_bag() adds each bag's
rows in turn.
"""

import torch
from torch import Tensor

from ._contributions import members
from ._torch_ops import Context


class _Sums(torch.autograd.Function):
    """embedding_bag() has neither a forward derivative nor a second one."""

    generate_vmap_rule = True

    @staticmethod
    def forward(rows: Tensor, starts: Tensor) -> Tensor:
        """The starts begin at 0, and there must be a row."""
        places = torch.arange(rows.shape[0], device=rows.device)
        return torch.embedding_bag(rows, places, starts)[0]

    @staticmethod
    def setup_context(ctx: Context, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        rows, starts = inputs
        ctx.count = rows.shape[0]
        ctx.save_for_backward(starts)
        ctx.save_for_forward(starts)

    @staticmethod
    def backward(ctx: Context, sums: Tensor) -> tuple[Tensor, None]:
        places = torch.arange(ctx.count, device=sums.device)
        return sums.index_select(0, members(places, ctx.saved_tensors[0], -1)[0]), None

    @staticmethod
    def jvp(ctx: Context, rows: Tensor, _: None) -> Tensor:
        return _sums(rows, *ctx.saved_tensors)


def _sums(rows: Tensor, starts: Tensor) -> Tensor:
    # Neither can keep this Function in its graph.
    if torch.compiler.is_compiling() or torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
        return _Sums.forward(rows, starts)
    return _Sums.apply(rows, starts)  # type: ignore[no-any-return,no-untyped-call]


def sum_bags(rows: Tensor, starts: Tensor, counted: Tensor) -> Tensor:
    """Returns a row for each bag: the sum of those of its rows that are counted.

    Bad starts give wrong sums but no fault, since on a GPU their error is raised only later."""
    pad = torch.nn.functional.pad
    # A spare bag with a spare row goes first, and takes whatever precedes the first start.
    padded = pad(rows, (0, 0, 1, 0)).masked_fill(~pad(counted, (1, 0))[:, None], 0)
    valid = starts.long().clamp(0, rows.shape[0]).sort().values
    return _sums(padded, pad(valid + 1, (1, 0)))[1:]
