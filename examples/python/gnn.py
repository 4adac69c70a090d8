"""Gathers the features of sampled neighbours for a GraphSAGE layer. The graph is generated.

Usage: python gnn.py [DEVICE]
"""

import sys
import tempfile

import numpy
import torch

import headrace

NODES, DEGREE, WIDTH = 50_000, 16, 100
BATCH, FAN_OUT = 256, 5

with tempfile.TemporaryDirectory() as folder:
    features = numpy.random.default_rng(0).random((NODES, WIDTH), numpy.float32)
    numpy.save(path := f"{folder}/features.npy", features)

    with headrace.open(path, cache="4MiB", device=(sys.argv[1:] or ["auto"])[0]) as table:
        device = table.device
        neighbours = torch.randint(NODES, (NODES, DEGREE), device=device)
        layer = torch.nn.Linear(2 * WIDTH, 32, device=device)

        def sample(seeds: torch.Tensor) -> torch.Tensor:
            """Each seed, then some of its neighbours. The ids never leave the device."""
            picks = torch.randint(DEGREE, (len(seeds), FAN_OUT), device=device)
            return torch.cat([seeds[:, None], neighbours[seeds].gather(1, picks)], dim=1)

        samples = [sample(seeds) for seeds in torch.randint(NODES, (20, BATCH), device=device)]
        # Each batch is read while the layer works on the one before.
        for nodes, rows in zip(samples, table.batches(samples), strict=True):
            hidden = layer(torch.cat([rows[:, 0], rows[:, 1:].mean(1)], dim=1)).relu()
            assert numpy.array_equal(rows.cpu(), features[nodes.cpu().numpy()])
        stats = table.stats()
        print(f"{len(samples)} batches of {tuple(hidden.shape)} on {device}")
        print(f"{stats['hits']} hits and {stats['misses']} misses")
