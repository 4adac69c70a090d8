"""A write to a table's stand-in does what it would to a table in memory, or raises."""

import copy
import io
import operator
import shutil

import language_models  # It skips the file if transformers is missing.
import pytest
import torch
from arrays import DEVICE, assert_same
from language_models import LLAMA, TOKENS, WORDS, assert_same_outputs, changed, tensors_in, theirs
from torch.nn import Parameter
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.optim import swa_utils

pytestmark = pytest.mark.usefixtures("one_thread")
cache = language_models.cache
compiling = language_models.compiling
no_kernels_from_the_hub = language_models.no_kernels_from_the_hub
ours = language_models.ours
saved = language_models.saved

STAND_IN = f"{TOKENS}.stand_in"
REFUSAL = f"{STAND_IN} .* stays on disk.* requires_grad .* on_disk="


def first(model):
    return next(model.parameters())


def assign(parameter, data):
    parameter.data = data


def full_size(parameter):
    return torch.ones(300, 32, dtype=parameter.dtype, device=parameter.device)


def after(step, tensor):
    step(tensor)
    return tensor


def step_fused(parameter):
    alias = parameter.detach()
    alias.grad = torch.ones_like(alias)
    torch.optim.Adam([alias], fused=True).step()


def assert_same_rows(found, expected):
    found, expected = (model.get_input_embeddings()(WORDS).detach() for model in (found, expected))
    assert_same(found, expected)


WRITES = {
    "scale": lambda p: p.mul_(0.9),
    **{
        name: lambda p, name=name: getattr(operator, name)(p, 2)
        for name in ("iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow")
    },
    **{
        name: lambda p, name=name: getattr(operator, name)(p.view(torch.int16), 2)
        for name in ("iand", "ior", "ixor", "ilshift", "irshift")
    },
    "noise": lambda p: p.data.add_(torch.randn_like(p)),
    "clamp": lambda p: p.detach().clamp_(-1, 1),
    "prune": lambda p: p.__setitem__(p.abs() > 1, 0),
    "row": lambda p: p.data.__setitem__(5, 0),
    "view": lambda p: p.view(-1)[1:].zero_(),
    "rows in turn": lambda p: [row.neg_() for row in p],
    "transposed": lambda p: p.copy_(p.T),
    "conversion to itself": lambda p: p.to(p.dtype).contiguous().data.mul_(2),
    "new parameter": lambda p: Parameter(p.data).data.mul_(2),
    "foreach": lambda p: torch._foreach_mul_([p.clone(), p], 0.9),
    "fused optimizer": step_fused,
    "out": lambda p: torch.add(p, 1, out=p),
    "inplace": lambda p: torch.nn.functional.relu(p, inplace=True),
    "operator library": lambda p: torch.ops.aten.add_.Scalar(p.data, 1),
    "reshape": lambda p: torch.ops.aten.squeeze_.default(p),
    "set": lambda p: p.set_(torch.zeros_like(p)),
    "apply": lambda p: p.apply_(abs),
    "copy of a table": lambda p: p.copy_(full_size(p)),
    "copy to a table": lambda p: full_size(p).copy_(p),
    "share for a table": lambda p: full_size(p).add_(0.1 * p.float()),
    "average with a table": lambda p: 0.9 * full_size(p) + p.clone().mul_(0.1),
    "difference from a table": lambda p: full_size(p) - p,
    "mask": lambda p: assign(p, p.data * full_size(p)),
    "copy of zeros": lambda p: p.copy_(torch.zeros_like(p)),
    "copy of an empty tensor": lambda p: p.copy_(torch.empty_like(p)),
    "rounded copy": lambda p: p.copy_(p.to(torch.float8_e4m3fn)),
    "changed copy": lambda p: p.copy_(p.clone().mul_(2)),
    "copy changed by a view": lambda p: p.copy_(after(lambda c: c[0].mul_(2), p.clone())),
    "copy changed by out": lambda p: p.copy_(after(lambda c: torch.neg(c, out=c.data), p.clone())),
    "assigned copy": lambda p: after(lambda c: assign(p, c), p.clone()).mul_(2),
    "doubling": lambda p: p.add_(p),
    "scaled sum": lambda p: p.copy_(torch.add(p - p, p, alpha=2)),
    "scaled difference": lambda p: p.add_(torch.sub(p, p, alpha=2)),
    "division by zero": lambda p: p.add_((p - p) / 0),
    "infinite factor": lambda p: p.add_(p - p, alpha=float("inf")),
    "scaled data": lambda p: assign(p, p.data * 0.9),
    "full-size data": lambda p: assign(p, full_size(p)),
    "plain data": lambda p: assign(p, torch.ones(p.shape, dtype=p.dtype, device=p.device)),
    "vector": lambda p: vector_to_parameters(parameters_to_vector([p]) + 1, [p]),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_writes_that_would_change_a_table_raise(saved, ours, mode, subtests):
    expected = theirs(saved(LLAMA))
    with mode():
        model = ours(saved(LLAMA))
        stand_in = first(model)
        for name, write in WRITES.items():
            with subtests.test(name):
                with pytest.raises(TypeError, match=REFUSAL):
                    write(stand_in)
                assert stand_in.tolist() == [[0]]
                stand_in.copy_(stand_in.clone())
                assert_same_rows(model, expected)


def call_with(model, change):
    parameters = {name: change(parameter) for name, parameter in model.named_parameters()}
    return torch.func.functional_call(model, parameters, WORDS).logits


REPLACEMENTS = {
    "attribute": lambda m, e: setattr(e, "stand_in", Parameter(e.stand_in * 0.9, False)),
    "registration": lambda m, e: e.register_parameter("stand_in", Parameter(full_size(e.weight))),
    "deletion": lambda m, e: delattr(e, "stand_in"),
    "apply": lambda m, e: e._apply(torch.neg),
    "changed call": lambda m, e: call_with(m, lambda p: p * 0.9),
    "call with gradients": lambda m, e: call_with(m, lambda p: p.detach().requires_grad_()),
    "gradient": lambda m, e: torch.func.grad(
        lambda given: torch.func.functional_call(m, given, WORDS).logits.sum()
    )(dict(m.named_parameters())),
}


@pytest.mark.parametrize("way", REPLACEMENTS)
def test_replacing_a_stand_in_raises(saved, ours, way):
    model = ours(saved(LLAMA))
    stand_in = first(model)
    with pytest.raises(TypeError, match=REFUSAL):
        REPLACEMENTS[way](model, model.get_input_embeddings())
    assert first(model) is stand_in
    assert_same_outputs(model, theirs(saved(LLAMA)))


@pytest.mark.parametrize(
    "write",
    [Parameter.copy_, assign, lambda p, q: p.lerp_(q, 0.5), lambda p, q: p.add_(q - p)],
    ids=["copy", "data", "average", "difference"],
)
def test_another_tables_values_are_refused(saved, ours, write):
    key = f"{TOKENS}.weight"
    model = ours(saved(LLAMA))
    other = ours(changed(saved(LLAMA), {key: -tensors_in(saved(LLAMA))[key]}))
    with pytest.raises(TypeError, match=REFUSAL):
        write(first(model), first(other))
    assert_same_outputs(model, theirs(saved(LLAMA)))


def test_a_stand_in_is_not_written_behind_its_back(saved, ours):
    model = ours(saved(LLAMA), dtype=torch.float32, device_map="cpu", cache="4MiB")
    stand_in = first(model)
    with pytest.raises(ValueError, match="read-only"):
        stand_in.detach().numpy()[:] *= 2
    with pytest.raises(RuntimeError, match="Cannot swap"):
        torch.utils.swap_tensors(stand_in, stand_in * 2)


@pytest.mark.parametrize("way", ["scale", "imul", "view", "foreach", "out", "plain data"])
def test_a_compiled_write_raises(saved, ours, compiling, way):
    model = ours(saved(LLAMA))
    write = torch.compile(lambda: WRITES[way](first(model)), **compiling | {"fullgraph": False})
    with torch.no_grad(), pytest.raises((TypeError, torch._dynamo.exc.BackendCompilerFailed)):
        write()
    assert_same_rows(model, theirs(saved(LLAMA)))


def each(step):
    def run(model, twin):
        for parameter, other in zip(model.parameters(), twin.parameters(), strict=True):
            step(parameter, other)

    return run


def train(model):
    for parameter in model.model.layers.parameters():
        parameter.mul_(1.25)


def averaging(**options):
    def run(model, twin):
        average = swa_utils.AveragedModel(model, **options)
        for _ in range(3):
            train(model)
            average.update_parameters(model)
        each(Parameter.copy_)(model, average)

    return run


def restoring(back_up, restore, change=train):
    def run(model, twin):
        backups = [back_up(parameter) for parameter in model.parameters()]
        change(model)
        for parameter, backup in zip(model.parameters(), backups, strict=True):
            restore(parameter, backup)

    return run


def step(model, twin):
    first(model).requires_grad_(False)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.grad = parameter.clone()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1e-3)
    optimizer.step()


def remake(model, twin):
    for name, parameter in list(model.named_parameters()):
        module, _, key = name.rpartition(".")
        setattr(model.get_submodule(module), key, Parameter(parameter.half(), False))
    each(lambda p, _: assign(p, p.float()))(model, twin)


def refill(model, twin):
    model.share_memory().to_empty(device=DEVICE)
    each(Parameter.copy_)(model, twin)
    for buffer, other in zip(model.buffers(), twin.buffers(), strict=True):
        buffer.copy_(other)


HARMLESS = {
    "rounding": each(lambda p, _: assign(p, p.data.to(torch.float8_e4m3fn).to(p.dtype))),
    "copy": each(lambda p, q: p.data.copy_(q.data)),
    "data": each(lambda p, q: assign(p, q.clone())),
    "interpolation": each(lambda p, q: p.lerp_(q, 0.3)),
    "task arithmetic": each(lambda p, q: operator.iadd(p, 0.5 * (q.float() - p) / 3)),
    "free copy": each(lambda p, _: p.clone().normal_()),
    "average": averaging(),
    "foreach average": averaging(multi_avg_fn=swa_utils.get_swa_multi_avg_fn()),
    "moving average": averaging(multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.5)),
    "backup": restoring(lambda p: p.detach().float().cpu(), Parameter.copy_),
    "backup in a buffer": restoring(lambda p: torch.empty_like(p).copy_(p), Parameter.copy_),
    "undone rounding": restoring(copy.deepcopy, assign, lambda m: m.to(torch.float8_e4m3fn)),
    "optimizer": step,
    "new parameters": remake,
    "emptying": refill,
}


@pytest.mark.parametrize("way", HARMLESS)
def test_harmless_writes_do_as_with_the_table_in_memory(saved, ours, way):
    models = []
    for load in ours, theirs:
        model, twin = language_models.aligned(load(saved(LLAMA))), load(saved(LLAMA))
        with torch.no_grad():
            train(twin)
            HARMLESS[way](model, twin)
        models.append(model)
    assert_same_outputs(*models)


@torch.no_grad()
@pytest.mark.parametrize("change", [torch.detach, torch.Tensor.half])
def test_a_functional_call_takes_the_tables_own_values(saved, ours, change):
    model, expected = ours(saved(LLAMA)), theirs(saved(LLAMA))
    assert_same(call_with(model, change), call_with(expected, change))
    assert_same_outputs(model, expected)


def test_a_backup_outlasts_saving_over_the_checkpoint_unless_that_rounds(saved, ours):
    model = ours(shutil.copytree(saved(LLAMA), "own"))
    backup = first(model).clone()
    model.save_pretrained("own")
    first(model).copy_(backup)
    model.half().save_pretrained("own")
    with pytest.raises(TypeError, match=REFUSAL):
        first(model).data = backup
    assert_same_rows(model, theirs(saved(LLAMA)).half())


def test_a_pickled_stand_in_stands_for_nothing(saved, ours):
    stand_in, file = first(ours(saved(LLAMA))), io.BytesIO()
    torch.save(stand_in, file)
    file.seek(0)
    loaded = torch.load(file)
    with pytest.raises(TypeError, match=REFUSAL):
        stand_in.copy_(loaded)
