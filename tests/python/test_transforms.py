"""The modules under torch.func and forward-mode derivatives, against PyTorch's."""

import io

import pytest
import torch
from arrays import on_device, table_of
from test_modules import ROWS, moved, normal
from torch import func
from torch.autograd import forward_ad

from headrace import optim
from headrace.torch import Embedding, EmbeddingBag

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop")

WEIGHT = normal(ROWS, 4)
IDS = torch.tensor([[1, 2], [2, 7]])


@pytest.fixture
def model(cache):
    with table_of(WEIGHT, cache, "r+") as table:
        model = torch.nn.Sequential(Embedding(table), torch.nn.Linear(4, 1).to(table.device))
        _optimizer = optim.SGD(model)
        yield model


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("is_bag", [False, True])
def test_each_samples_gradient_beside_a_fixed_table(cache, mode, is_bag):
    with table_of(WEIGHT, cache, mode) as table:
        lookup = (EmbeddingBag(table, mode="sum") if is_bag else Embedding(table)).requires_grad_(
            False
        )
        slope = func.grad(lambda scale, ids: (lookup(ids[None]) * scale).sum())
        found = func.vmap(slope, (None, 0))(moved(torch.ones(4)), moved(IDS))
        torch.testing.assert_close(found.cpu(), WEIGHT[IDS].sum(1))


def tangent(pool, weights):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(pool(forward_ad.make_dual(weights, weights))).tangent


def through_vmap(pool, weights):
    return torch.autograd.grad(func.vmap(pool)(weights.requires_grad_()[None]).sum(), weights)[0]


def compiled_tangent(pool, weights):
    torch.compiler.reset()
    return torch.compile(lambda w: func.jvp(pool, (w,), (w,)), backend="aot_eager")(weights)


@pytest.mark.parametrize(
    "derive",
    [tangent, compiled_tangent, through_vmap, lambda pool, weights: func.jacrev(pool)(weights)],
)
def test_each_derivative_reaches_a_bags_weights(cache, derive):
    with table_of(WEIGHT, cache) as table:
        bag, rows = EmbeddingBag(table, mode="sum"), moved(WEIGHT[IDS])
        found = derive(lambda weights: bag(moved(IDS), None, weights), moved(normal(2, 2)))
        expected = derive(lambda weights: (rows * weights[..., None]).sum(1), moved(normal(2, 2)))
        torch.testing.assert_close(found, expected)


def test_a_trace_with_fixed_weights_refuses_to_learn_them(cache):
    with table_of(WEIGHT, cache) as table:
        inputs = on_device([1, 2]), on_device([0]), on_device([1.0, 2.0])
        program = torch.export.export(EmbeddingBag(table, mode="sum"), inputs).module()
        pooled = program(*inputs[:2], inputs[2].requires_grad_())
        with pytest.raises(RuntimeError, match="traced with per_sample_weights"):
            pooled.sum().backward()


def test_nothing_stands_in_for_a_tables_parameter(cache, model):
    def call(parameters):
        return func.functional_call(model, parameters, (moved(IDS),)).sum()

    detached = {name: each.detach() for name, each in model.named_parameters()}
    assert call(detached) == call(dict(model.named_parameters())) == model(moved(IDS)).sum()
    name = next(iter(detached))
    with table_of(WEIGHT, cache, "r+") as other:
        for attempt in [
            lambda: call({name: Embedding(other).proxy}),
            lambda: call({name: Embedding(other).proxy.detach()}),
            lambda: call({name: model[0].proxy.detach().requires_grad_()}),
            lambda: call(model.state_dict()),
            lambda: func.grad(call)(detached),
            lambda: func.jvp(
                call, (detached,), ({k: torch.ones_like(v) for k, v in detached.items()},)
            ),
        ]:
            with pytest.raises(RuntimeError, match="in place of"):
                attempt()


@pytest.mark.filterwarnings("ignore:The given buffer")
def test_a_loaded_program_does_not_seem_to_train_its_table(model):
    program, file = torch.export.export(model, (moved(IDS),)), io.BytesIO()
    program.module()(moved(IDS)).sum().backward()
    assert model[0].proxy.grad.to_sparse().indices().tolist() == [[1, 2, 7]]
    torch.export.save(program, file)
    file.seek(0)
    loss = torch.export.load(file).module()(moved(IDS)).sum()
    with pytest.raises(RuntimeError, match="in place of"):
        loss.backward()
