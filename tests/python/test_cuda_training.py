"""Training in CUDA graphs, and without waiting for the GPU."""

import contextlib

import pytest
import torch
from arrays import DEVICE, needs_gpu, table_of
from test_cuda import captured

from headrace import optim
from headrace.torch import Embedding, EmbeddingBag

pytestmark = needs_gpu

ROWS = 500
PAIRS = {"SGD": "SGD", "Adagrad": "Adagrad", "Adam": "SparseAdam"}


def new_ids():
    return torch.randint(ROWS, (32, 4), device=DEVICE)


def train(module, optimizer, ids, passes=1):
    optimizer.zero_grad()
    for number in range(passes):
        module(ids.roll(number, 1) // (number + 1)).square().sum().backward()
    optimizer.step()


@contextlib.contextmanager
def beside_pytorch(cache, kind=EmbeddingBag, name="SGD", lr=0.125):
    """Yields our module and optimizer, and PyTorch's. Both must end with the same weights."""
    weight = torch.randn(ROWS, 64, device=DEVICE)
    plain = getattr(torch.nn, kind.__name__).from_pretrained(weight, freeze=False, sparse=True)
    theirs = plain, getattr(torch.optim, PAIRS[name])(plain.parameters(), lr=float(lr))
    with table_of(weight, cache, "r+") as table:
        yield (kind(table), getattr(optim, name)(table, lr=lr)), theirs
        torch.testing.assert_close(table[:], plain.weight.detach(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", PAIRS)
@pytest.mark.parametrize("kind", [Embedding, EmbeddingBag])
def test_a_graph_replays_a_training_step_at_the_rate_of_the_moment(cache, kind, name):
    ids, rate = new_ids(), torch.tensor(0.125, device=DEVICE)
    with beside_pytorch(cache, kind, name, rate) as (ours, theirs):
        graph, _ = captured(lambda: train(*ours, ids, passes=2))
        train(*theirs, ids, passes=2)
        for _ in range(3):
            ids.random_(ROWS)
            theirs[1].param_groups[0]["lr"] = rate.div_(2).item()
            graph.replay()
            train(*theirs, ids, passes=2)


def test_replays_go_on_from_a_state_dict_that_is_loaded_after_the_capture(cache):
    ids = new_ids()
    with table_of(torch.randn(ROWS, 64), cache, "r+") as table:
        module = EmbeddingBag(table)
        optimizer = optim.Adam(table, lr=0.125)
        train(module, optimizer, ids)
        saved = module.state_dict(), optimizer.state_dict()
        train(module, optimizer, ids)
        expected = table[:]
        optimizer = optim.Adam(table, lr=torch.tensor(0.5, device=DEVICE))
        graph, _ = captured(lambda: train(module, optimizer, ids))
        module.load_state_dict(saved[0]), optimizer.load_state_dict(saved[1])
        graph.replay()
        torch.testing.assert_close(table[:], expected)


def test_a_step_may_follow_each_replay_of_the_backward_pass(cache):
    ids = new_ids()
    with beside_pytorch(cache) as ((module, optimizer), theirs):

        def backward():
            optimizer.zero_grad()
            (module(ids).square().sum() * 4).backward()

        graph, _ = captured(backward)
        for _ in range(3):
            ids.random_(ROWS)
            graph.replay()
            module.proxy.grad.div_(4)
            optimizer.step()
            train(*theirs, ids)
        with pytest.raises(RuntimeError, match="CUDA graph"):
            optimizer.zero_grad(set_to_none=False)


@pytest.mark.parametrize("how", ["graphed", "reduce-overhead", "max-autotune"])
def test_pytorchs_own_graphs_train_and_accumulate(cache, how):
    torch.compiler.reset()
    with beside_pytorch(cache) as ((module, optimizer), theirs):
        if how == "graphed":
            module = torch.cuda.make_graphed_callables(module, (new_ids(),))
        else:
            module = torch.compile(module, fullgraph=True, mode=how)
        for _ in range(5):
            train(module, optimizer, ids := new_ids(), passes=2)
            train(*theirs, ids, passes=2)
        torch.compiler.reset()


def test_a_scaled_and_clipped_step_never_waits(cache):
    with table_of(torch.ones(ROWS, 64), cache, "r+") as table:
        module, ids, scaler = EmbeddingBag(table), new_ids(), torch.amp.GradScaler()
        optimizer = optim.Adam(module)
        torch.cuda.set_sync_debug_mode("error")
        try:
            for _ in range(2):
                scaler.scale(module(ids).sum()).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(module.parameters(), 1)
            scaler.step(optimizer)
            scaler.update()
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert (table[ids] < 1).all()
