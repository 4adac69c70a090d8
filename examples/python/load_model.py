"""Saves a model in shards, and loads it straight into a model that has no memory yet.

Usage: python load_model.py [DEVICE]

headrace.load() takes a downloaded model's folder in the same way.
"""

import os
import sys
import tempfile

import torch

import headrace


def make_model() -> torch.nn.Module:
    return torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(8)))


with tempfile.TemporaryDirectory() as folder:
    original = make_model()
    index = f"{folder}/model.safetensors.index.json"
    headrace.save(original.state_dict(), index, shard_size="4MiB", metadata={"format": "pt"})
    print(*sorted(os.listdir(folder)), sep="\n")

    weights = headrace.load(folder, device=(sys.argv[1:] or ["auto"])[0])
    with torch.device("meta"):
        model = make_model()
    model.load_state_dict(weights, assign=True)

    device = next(model.parameters()).device
    inputs = torch.randn(4, 512, device=device)
    assert torch.equal(model(inputs), original.to(device)(inputs))
    print(f"the same outputs on {device}")
