"""Trains a small DLRM-style model whose embedding tables stay in files. The clicks are generated.

Usage: python dlrm.py [DEVICE]
"""

import sys
import tempfile

import torch

import headrace
from headrace.torch import EmbeddingBag

FEATURES, ROWS, WIDTH = 3, 10_000_000, 32  # 1.2 GiB a table, of which only touched rows take room
BATCH, IDS_PER_BAG, STEPS = 256, 4, 60


class Model(torch.nn.Module):
    def __init__(self, tables: list[headrace.Table]) -> None:
        super().__init__()
        # With `lr`, backward() updates the rows that were looked up.
        self.bags = torch.nn.ModuleList(EmbeddingBag(t, mode="sum", lr=20.0) for t in tables)
        self.bottom = torch.nn.Linear(8, WIDTH)
        self.top = torch.nn.Linear((FEATURES + 1) * (WIDTH + FEATURES + 1), 1)

    def forward(self, dense: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        pooled = [bag(feature) for bag, feature in zip(self.bags, ids, strict=True)]
        vectors = torch.stack([self.bottom(dense), *pooled], dim=1)
        products = vectors @ vectors.transpose(1, 2) / WIDTH
        scores: torch.Tensor = self.top(torch.cat([vectors, products], dim=2).flatten(1))
        return scores[:, 0]


def make_batch(device: str) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """A click follows from the first feature's ids, so only its table can learn it."""
    items = torch.randint(200, (FEATURES, BATCH, IDS_PER_BAG), device=device)
    clicks = ((items[0] % 2).sum(1) > IDS_PER_BAG // 2).float()
    return torch.randn(BATCH, 8, device=device), items * (ROWS // 200), clicks


torch.manual_seed(0)
with (
    tempfile.TemporaryDirectory() as folder,
    headrace.Cache("16MiB", device=(sys.argv[1:] or ["auto"])[0]) as cache,
):
    tables = [
        headrace.create(f"{folder}/{i}.npy", (ROWS, WIDTH), torch.float32, cache=cache)
        for i in range(FEATURES)
    ]
    model = Model(tables).to(cache.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    upcoming, losses = make_batch(cache.device), []
    for _ in range(STEPS):
        (dense, ids, clicks), upcoming = upcoming, make_batch(cache.device)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(model(dense, ids), clicks)
        for table, next_ids in zip(tables, upcoming[1], strict=True):
            table.prefetch(next_ids)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.detach())
    for table in tables:
        table.flush()
    print(f"loss {losses[0]:.3f} -> {losses[-1]:.3f} on {cache.device}")
    assert losses[-1] < losses[0] / 2
