"""Moves blocks of a paged KV cache out to a file, and back when their sequence resumes.

Usage: python kv_cache.py [DEVICE]
"""

import sys
import tempfile

import torch

import headrace

BLOCK = (2, 16, 8, 128)  # keys and values, tokens, heads, and a head's width: 64 KiB
DEVICE_BLOCKS, FILE_BLOCKS = 64, 4096

with (
    tempfile.TemporaryDirectory() as folder,
    headrace.create(
        f"{folder}/blocks.safetensors",
        (FILE_BLOCKS, *BLOCK),
        torch.bfloat16,
        cache="2MiB",
        device=(sys.argv[1:] or ["auto"])[0],
    ) as swap,
):
    pool = torch.randn(DEVICE_BLOCKS, *BLOCK, dtype=torch.bfloat16, device=swap.device)
    blocks = torch.randperm(DEVICE_BLOCKS, device=swap.device)[:48]  # one sequence's
    slots = torch.randperm(FILE_BLOCKS, device=swap.device)[:48]
    before = pool[blocks]

    # Out. This is in stream order, so later kernels may reuse the blocks at once.
    swap[slots] = pool[blocks]
    pool[blocks] = 0

    # Back, while other sequences are served.
    ticket = swap.read_async(slots)
    scores = pool[:, 0].transpose(1, 2) @ pool[:, 0].permute(0, 2, 3, 1)
    pool[blocks] = ticket.wait()

    assert torch.equal(pool[blocks], before)
    print(f"{before.nbytes >> 20} MiB out and back on {swap.device}")
