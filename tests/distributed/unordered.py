"""Makes its last backward passes in an order of each rank's own, and then no other call."""

import torch
import torch.distributed as dist
from rank import DEVICE, RANK, joined

import headrace.distributed as sharded
from headrace import optim

with joined():
    table = sharded.create("table.npy", (9, 6), torch.float64, cache="1MiB", device=DEVICE)
    lookup, optimizer = sharded.ShardedEmbedding(table), optim.SGD(table)
    losses = [lookup(torch.arange(count)).sum() for count in (9, 7)]
    losses[RANK].backward(), losses[1 - RANK].backward()
    optimizer.step()
    print("changed" if table.local[:].any() else "skipped", flush=True)
    dist.barrier()
