"""Bags that PyTorch's operators pool: their bits repeat, and they have every derivative."""

import pytest
import torch
from arrays import on_device, table_of
from test_modules import QUICK_INDUCTOR, ROWS, moved, normal
from torch.utils._python_dispatch import TorchDispatchMode

from headrace import optim
from headrace._bag_sums import sum_bags
from headrace.torch import EmbeddingBag

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop")

aten = torch.ops.aten


class AtomicOrder(TorchDispatchMode):
    """Has the operators that add atomically on a GPU take their terms in a random order."""

    def __init__(self, seed):
        super().__init__()
        self.random = torch.Generator().manual_seed(seed)

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        kinds = aten.index_add, aten.index_add_, aten.scatter_add, aten.scatter_add_
        if operator.overloadpacket in kinds:
            to, dimension, index, terms = arguments
            order = moved(torch.randperm(terms.shape[dimension], generator=self.random))
            index = index.index_select(dimension if index.dim() > 1 else 0, order)
            arguments = to, dimension, index, terms.index_select(dimension, order)
        return operator(*arguments, **(options or {}))


@pytest.mark.parametrize("kind", ["sum", "mean", "max", "weighted", "learned"])
def test_training_repeats_its_bits_in_whatever_order_atomics_add(cache, kind):
    ids = moved(torch.randint(ROWS, (4, 500), generator=torch.Generator().manual_seed(0)))

    def run(seed):
        weights = moved(normal(*ids.shape)).requires_grad_(kind == "learned")
        is_weighted = kind in ("weighted", "learned")
        with table_of(normal(ROWS, 8), cache, "r+") as table:
            bag = EmbeddingBag(table, mode="sum" if is_weighted else kind, padding_idx=3)
            optimizer = optim.Adagrad(bag)
            with AtomicOrder(seed):
                pooled = bag(ids, None, weights if is_weighted else None)
                pooled.sin().sum().backward()
            optimizer.step()
            return pooled, table[:], weights.grad

    torch.testing.assert_close(run(0), run(1), rtol=0, atol=0)


def test_learned_weights_have_derivatives_of_both_modes_and_orders(cache):
    ids, starts = on_device([1, 3, 2, 2, 7]), on_device([0, 0, 3, 5])
    with table_of(normal(ROWS, 2, dtype=torch.float64), cache) as table:
        bag = EmbeddingBag(table, mode="sum", padding_idx=3)
        weights = moved(normal(5, dtype=torch.float64)).requires_grad_()

        def pool(weights):
            return bag(ids, starts, weights).sin()

        assert torch.autograd.gradcheck(pool, weights, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(pool, weights, check_fwd_over_rev=True)
        hessians = torch.func.hessian(lambda weights: pool(weights).sum())(weights)
        expected = torch.autograd.functional.hessian(lambda weights: pool(weights).sum(), weights)
        torch.testing.assert_close(hessians, expected)


TRACERS = {
    "inductor": lambda bag, _: torch.compile(bag, fullgraph=True, options=QUICK_INDUCTOR),
    "dynamic": lambda bag, _: torch.compile(bag, fullgraph=True, dynamic=True, backend="aot_eager"),
    "export": lambda bag, inputs: torch.export.export(bag, inputs).module(),
    # Its check traces again without gradients, which pools in the kernel.
    "jit": lambda bag, inputs: torch.jit.trace(bag, inputs, check_trace=False),
}


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("tracer", TRACERS)
def test_learned_weights_can_be_traced(cache, tracer):
    torch.compiler.reset()
    weights = moved(normal(5)).requires_grad_()
    inputs = on_device([1, 3, 2, 2, 7]), on_device([0, 0, 3]), weights
    with table_of(normal(ROWS, 4), cache) as table:
        bag = EmbeddingBag(table, mode="sum", padding_idx=3)
        results = [call(*inputs) for call in (TRACERS[tracer](bag, inputs), bag)]
        assert torch.equal(*results)
        torch.testing.assert_close(*(torch.autograd.grad(r.sin().sum(), weights) for r in results))


def test_what_is_not_counted_and_bad_starts_do_no_harm():
    rows, counted = on_device([[1.0], [torch.nan], [4.0]]), on_device([True, False, True])
    assert sum_bags(rows, on_device([0, 2, 3]), counted).tolist() == [[1], [4], [0]]
    for starts in [2, 1], [-5, 0], [0, 9], [1, 2]:
        assert sum_bags(rows, on_device(starts), counted).isfinite().all()
