"""The parameter that stands for a table on disk."""

import copy

import language_models  # It skips the file if transformers is missing.
import numpy
import pytest
import torch
from arrays import DEVICE, assert_same
from language_models import (
    CONFIGS,
    GEMMA,
    LLAMA,
    QWEN,
    TOKENS,
    WORDS,
    assert_same_outputs,
    convert_parameters,
    tensors_in,
    theirs,
)
from test_checkpoints import assert_same_models

from headrace.transformers import tables

pytestmark = pytest.mark.usefixtures("one_thread")
cache = language_models.cache
compiling = language_models.compiling
no_kernels_from_the_hub = language_models.no_kernels_from_the_hub
ours = language_models.ours
saved = language_models.saved


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize("way", ["kbit", "mixed precision", "there and back"])
@pytest.mark.parametrize("kind", CONFIGS)
def test_a_table_follows_a_conversion_of_the_parameters(saved, ours, kind, way):
    peft = pytest.importorskip("peft")
    original = ours(saved(kind))
    models = []
    for model in copy.deepcopy(original), theirs(saved(kind)):
        torch.manual_seed(0)
        config = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
        if way == "kbit":
            model = peft.get_peft_model(peft.prepare_model_for_kbit_training(model), config)
        elif way == "mixed precision":
            model = peft.get_peft_model(model, config)
            peft.cast_mixed_precision_params(model, torch.float32)
        else:
            convert_parameters(model, torch.float8_e4m3fn, torch.float32)
        models.append(model)
    assert_same_outputs(*models)
    assert_same_outputs(original, theirs(saved(kind)))
    for folder, model in zip(("ours", "theirs"), models, strict=True):
        (model if way == "there and back" else model.unload()).save_pretrained(folder)
    assert_same_models(tensors_in("ours"), tensors_in("theirs"))


@pytest.mark.parametrize("swapping", [False, True])
def test_a_tables_stand_in_is_frozen_and_never_saved(saved, ours, swapping):
    model, expected = ours(saved(LLAMA)), theirs(saved(LLAMA))
    torch.__future__.set_swap_module_params_on_conversion(swapping)
    try:
        model.half().requires_grad_()
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    (stand_in,) = model.get_input_embeddings().parameters()
    stand_in.requires_grad = True
    assert not stand_in.requires_grad
    assert list(model.state_dict()) == list(expected.state_dict())
    copy.deepcopy(stand_in).data = stand_in.double()
    assert torch.nn.Parameter(stand_in.data).dtype is torch.float16
    assert model.dtype is model.get_input_embeddings().weight.dtype is torch.float16
    for each in model, expected.half():
        each.load_state_dict(each.state_dict(), assign=True)
        convert_parameters(each, torch.float32)
    assert_same_outputs(model, expected)


@pytest.mark.parametrize("kind", CONFIGS)
def test_parameters_are_counted_as_with_the_tables_in_memory(saved, ours, kind):
    model, expected = ours(saved(kind)), theirs(saved(kind))
    for name in tables(model):
        expected.get_submodule(name).weight.requires_grad_(False)
    for options in {}, {"only_trainable": True}, {"exclude_embeddings": True}:
        assert model.num_parameters(**options) == expected.num_parameters(**options)


def test_saving_the_named_parameters_writes_no_stand_in(saved, ours):
    model = ours(saved(LLAMA))
    model.save_pretrained("out", state_dict={k: v.detach() for k, v in model.named_parameters()})
    assert_same_models(tensors_in("out"), tensors_in(saved(LLAMA)))


@pytest.mark.parametrize("through_data", [False, True])
@pytest.mark.parametrize(
    "name", ["normal_", "trunc_normal_", "xavier_uniform_", "kaiming_normal_", "zeros_", "ones_"]
)
def test_initialising_the_parameters_does_not_pass_a_table_over(saved, ours, name, through_data):
    model = ours(saved(LLAMA))
    with pytest.raises(TypeError, match="stays on disk"):
        for parameter in model.parameters():
            if parameter.dim() > 1:
                getattr(torch.nn.init, name)(parameter.data if through_data else parameter)


def test_data_that_a_stand_in_refuses_leaves_its_table_as_it_was(saved, ours):
    model = ours(saved(LLAMA))
    with pytest.raises(TypeError):
        next(model.parameters()).data = numpy.zeros(1, "float16")
    assert_same_outputs(model, theirs(saved(LLAMA)))


@pytest.mark.parametrize("kind", [QWEN, GEMMA])
def test_tables_follow_their_parameters_beside_offloaded_weights(saved, ours, kind):
    """Qwen has two tables, and Gemma's offloaded weights are tied."""
    plain = theirs(saved(kind))
    places = {f"model.{name}": DEVICE for name, _ in plain.model.named_children()}
    places["lm_head"] = "disk"
    if kind == GEMMA:
        places[TOKENS] = "disk"
    model = ours(saved(kind), device_map=places, offload_folder="offload")
    assert_same(model(WORDS).logits.detach(), plain(WORDS).logits.detach())
    convert_parameters(model, torch.float32)
    assert {model.get_submodule(name).weight.dtype for name in tables(model)} == {torch.float32}


def test_a_compiled_model_follows_a_conversion_of_the_parameters(saved, ours, compiling):
    model = ours(saved(LLAMA))
    embed = torch.compile(lambda: model.model.embed_tokens(WORDS.to(model.device)), **compiling)
    for dtype in torch.bfloat16, torch.float32:
        convert_parameters(model, dtype)
        for _ in range(3):
            assert_same(
                embed(), theirs(saved(LLAMA), dtype=dtype).model.embed_tokens(WORDS).detach()
            )


def test_compiled_code_reads_a_stand_ins_type_without_taking_it_in(saved, ours, compiling):
    model, inputs = ours(saved(LLAMA)), []

    def backend(graph, examples):
        inputs.extend(examples)
        return graph

    def run():
        rows = model.model.embed_tokens(WORDS.to(model.device))
        return rows.to(model.dtype).float().to(next(model.parameters()))

    assert_same(torch.compile(run, fullgraph=True, backend=backend)(), run())
    assert inputs and not any(each is next(model.parameters()) for each in inputs)


def test_an_exported_module_keeps_its_stand_in(saved, ours):
    module = ours(saved(LLAMA)).get_input_embeddings()
    stand_in = module.stand_in
    assert_same(torch.export.export(module, (WORDS,)).module()(WORDS), module(WORDS))
    assert module.stand_in is stand_in


def test_a_stand_in_that_accelerate_remakes_still_stands_for_its_table(saved, ours):
    place = pytest.importorskip("accelerate.utils").set_module_tensor_to_device
    model = ours(saved(LLAMA))
    value = next(model.parameters())
    place(model, f"{TOKENS}.stand_in", "meta")
    place(model, f"{TOKENS}.stand_in", DEVICE, value)
    convert_parameters(model, torch.float16)
    expected = theirs(saved(LLAMA)).half().model.embed_tokens(WORDS).detach()
    assert_same(model.model.embed_tokens(WORDS), expected)
    with pytest.raises(TypeError, match="stays on disk"):
        next(model.parameters()).mul_(2)
