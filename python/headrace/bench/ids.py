"""Batches of random ids, on the device."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

ZIPF_EXPONENT = 1.05

Batches = Sequence[Tensor]
# Returns new batches, given how many and the number of ids in each.
Draw = Callable[[int, int], Batches]


def uniform(row_count: int, device: str) -> Draw:
    return lambda batches, ids: torch.randint(row_count, (batches, ids), device=device).unbind()


def zipf(row_count: int, device: str) -> Draw:
    """The popular rows are scattered over the table."""
    ranks = torch.arange(1, row_count + 1, dtype=torch.float64, device=device)
    cumulative = ranks.pow_(-ZIPF_EXPONENT).cumsum(0)
    shuffled = torch.randperm(row_count, device=device)

    def draw(batches: int, ids: int) -> Batches:
        points = torch.rand((batches, ids), dtype=torch.float64, device=device) * cumulative[-1]
        return shuffled[torch.searchsorted(cumulative, points).clamp_(max=row_count - 1)].unbind()

    return draw


def distinct(row_count: int, ids: int, device: str) -> Tensor:
    return torch.randperm(row_count, device=device)[:ids].clone()
