"""headrace.transformers, against transformers alone, on checkpoints that transformers saved."""

import copy
import errno
import gc
import json
import os
import pickle
import shutil
import weakref
from pathlib import Path

import language_models  # It skips the file if transformers is missing.
import numpy
import pytest
import torch
import transformers
from arrays import DEVICE, ON_GPU, assert_same
from language_models import (
    CONFIGS,
    GEMMA,
    LLAMA,
    NGRAMS,
    ON_DISK,
    PER_LAYER,
    QWEN,
    SMALL,
    TOKENS,
    WORDS,
    aligned,
    assert_same_outputs,
    changed,
    convert_parameters,
    generate,
    tensors_in,
    theirs,
)
from test_checkpoints import INDEX, assert_same_models
from transformers import AutoModel, AutoModelForCausalLM

import headrace
from headrace.transformers import _loading, _tensors, from_pretrained, tables

pytestmark = pytest.mark.usefixtures("one_thread")
cache = language_models.cache
compiling = language_models.compiling
no_kernels_from_the_hub = language_models.no_kernels_from_the_hub
ours = language_models.ours
saved = language_models.saved


@pytest.mark.parametrize("dtype", ["auto", torch.float32])
@pytest.mark.parametrize("kind", CONFIGS)
def test_a_model_computes_and_generates_the_same_bits(saved, ours, monkeypatch, kind, dtype):
    read = []

    def load(path, names, **options):
        read.extend(names)
        return headrace.load(path, names=names, **options)

    monkeypatch.setattr(_tensors, "load", load)
    monkeypatch.setattr(_tensors, "BATCH_BYTES", 10_000)
    monkeypatch.setattr(_tensors, "WORTH_A_CACHE_BYTES", 0 if kind == QWEN else 1 << 30)
    model, report = ours(saved(kind), dtype=dtype, output_loading_info=True)
    expected = theirs(saved(kind), dtype=dtype)
    assert not any(report.values()) and list(tables(model)) == ON_DISK[kind]
    assert isinstance(model, type(expected)) and type(model).__name__ == type(expected).__name__
    rest = [
        key
        for key in tensors_in(saved(kind))
        if not key.startswith(tuple(f"{name}." for name in ON_DISK[kind]))
    ]
    assert sorted(read) == sorted(rest)
    assert_same_outputs(model, expected)
    assert_same(generate(model), generate(expected))
    assert all(table.stats()["misses"] for table in tables(model).values())


def test_a_pretrained_model_gives_the_same_bits(model_folder, ours):
    model = ours(model_folder, AutoModel, on_disk=["word_embeddings", "position_*"])
    assert list(tables(model)) == [f"embeddings.{k}_embeddings" for k in ("word", "position")]
    assert not hasattr(model, "generate")
    assert_same_outputs(model, theirs(model_folder, AutoModel))


def test_a_base_model_and_another_head_load_from_the_same_checkpoint(saved, ours):
    base = transformers.Qwen4ExpTextModel
    assert_same_outputs(ours(saved(QWEN), base), theirs(saved(QWEN), base))
    head = transformers.AutoModelForSequenceClassification
    model = ours(saved(LLAMA), head, num_labels=3, pad_token_id=0)
    assert model(WORDS).logits.shape == (2, 3)
    assert_same_outputs(model.model, theirs(saved(LLAMA), AutoModel))


def test_a_model_that_also_sees_has_other_names_in_its_checkpoint(ours):
    sizes = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    vision = {**sizes, "out_hidden_size": 32, "num_position_embeddings": 4}
    config = transformers.Qwen4ExpConfig(text_config=SMALL | CONFIGS[QWEN], vision_config=vision)
    kind = transformers.AutoModelForImageTextToText
    kind.from_config(config, dtype=torch.bfloat16).save_pretrained("both")
    assert_same_outputs(ours("both"), theirs("both"))
    model, expected = ours("both", kind, on_disk="ngram_embedding"), theirs("both", kind)
    assert_same_outputs(model, expected)
    model.model.language_model.save_pretrained("ours")
    expected.model.language_model.save_pretrained("theirs")
    assert_same_models(tensors_in("ours"), tensors_in("theirs"))


def test_a_models_device_and_type_are_still_its_first_tables(saved, ours):
    model = ours(saved(LLAMA))
    model.model.layers[0].to("meta", torch.float8_e4m3fn)
    for each in model, model.model:
        assert (each.device, each.dtype) == (torch.device(DEVICE), torch.bfloat16)


def test_the_default_is_the_large_tables_that_are_not_tied(saved, ours, monkeypatch):
    plain = ours(saved(QWEN), on_disk=None)
    assert type(plain) is transformers.Qwen4ExpForCausalLM and not tables(plain)
    assert_same_outputs(plain, theirs(saved(QWEN)))
    monkeypatch.setattr(_loading, "LARGE_BYTES", 300 * 32 * 2 + 1)
    assert list(tables(ours(saved(QWEN), on_disk=None))) == [NGRAMS]
    assert not tables(ours(saved(QWEN), on_disk=[]))
    monkeypatch.setattr(_loading, "LARGE_BYTES", 1)
    assert list(tables(ours(saved(GEMMA), on_disk=None))) == [PER_LAYER]


def test_a_device_map_makes_no_room_for_the_tables(saved, ours):
    place = torch.device(DEVICE).index if ON_GPU else "cpu"
    expected = theirs(saved(QWEN))
    room = sum(p.nbytes for p in expected.parameters()) - 1
    model = ours(saved(QWEN), device_map="sequential", max_memory={place: room})
    assert {table.device for table in tables(model).values()} == {DEVICE}
    assert {parameter.device for parameter in model.parameters()} == {torch.device(DEVICE)}
    assert_same_outputs(model, expected)


def test_a_table_follows_its_model_to_other_types_and_devices(saved):
    model = from_pretrained(
        AutoModelForCausalLM, saved(GEMMA), on_disk="*", cache="1MiB", device="cpu"
    )
    expected = AutoModelForCausalLM.from_pretrained(saved(GEMMA))
    twin = copy.deepcopy(model)
    for each in model, expected:
        each.to(torch.float8_e4m3fn).to(DEVICE, torch.float32)  # The rounding must stay.
    assert tables(model)[PER_LAYER].device == DEVICE
    assert_same_outputs(model, expected)
    assert_same_outputs(twin, AutoModelForCausalLM.from_pretrained(saved(GEMMA)))
    table = weakref.ref(tables(model)[PER_LAYER])
    del model, twin, each
    gc.collect()
    assert table() is None


@pytest.mark.parametrize("scale_shape", [(1,), (20,)])
def test_a_table_of_fp8(saved, ours, scale_shape):
    shards = {k: v for k, v in tensors_in(saved(QWEN)).items() if NGRAMS in k}
    shards = {name: (shard * 100).to(torch.float8_e4m3fn) for name, shard in shards.items()}
    scale = torch.full(scale_shape, 0.0107, dtype=torch.bfloat16)
    folder = changed(saved(QWEN), {**shards, f"{NGRAMS}.weight_scale": scale})
    config = json.loads(Path(folder, "config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8", "dequantize": True}
    config["quantization_config"] |= {"modules_to_convert": ["ngram_embedding"]}
    Path(folder, "config.json").write_text(json.dumps(config))
    if scale_shape != (1,):
        with pytest.raises(
            ValueError, match=r"ngram_embedding\.weight_scale has the shape \(20,\)"
        ):
            ours(folder)
        return
    model = ours(folder)
    assert tables(model)[NGRAMS].dtype is torch.float8_e4m3fn
    assert type(model.get_submodule(NGRAMS)).__name__ == "FP8Embedding"
    assert_same_outputs(model, theirs(folder))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_static_cache_compiles_to_one_graph(saved, ours, compiling, dtype):
    config = transformers.CompileConfig(**compiling)
    config._compile_all_devices = True
    model, plain = ours(saved(GEMMA), dtype=dtype), theirs(saved(GEMMA), dtype=dtype)
    for each in model, plain:
        convert_parameters(each, torch.float32)
    expected = generate(plain)
    for _ in range(1 + ON_GPU):
        found = generate(model, cache_implementation="static", compile_config=config)
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    assert hasattr(model, "_compiled_call")
    assert headrace._graphs.holds(tables(model)[PER_LAYER]._store) == ON_GPU


def test_generating_raises_what_a_lookup_has_met(saved, ours, monkeypatch):
    """As a graph's replay on a GPU would leave it."""
    model = ours(saved(LLAMA))

    def fail():
        raise OSError(errno.EIO, "a row could not be read")

    monkeypatch.setattr(tables(model)[TOKENS], "check", fail)
    with pytest.raises(OSError, match="could not be read"):
        generate(model)


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize(
    "kind, targets", [(QWEN, ["value_proj"]), (LLAMA, ["embed_tokens", "q_proj"])]
)
def test_lora_learns_the_same(saved, ours, kind, targets):
    peft = pytest.importorskip("peft")
    models = []
    for load in ours, theirs:
        base = load(saved(kind), dtype=torch.float32)
        torch.manual_seed(0)
        model = peft.get_peft_model(base, peft.LoraConfig(r=2, target_modules=targets))
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
        losses = []
        for _ in range(3):
            optimizer.zero_grad()
            losses.append(model(WORDS, labels=WORDS).loss)
            losses[-1].backward()
            optimizer.step()
        assert losses[-1] < losses[0]
        models.append(model)
    with torch.no_grad():  # A GPU adds gradients in no fixed order.
        found, expected = (model(WORDS).logits for model in models)
    torch.testing.assert_close(found, expected, atol=1e-3 * ON_GPU, rtol=0)
    models[0].save_pretrained("adapter")  # as Trainer does
    again = ours("adapter", dtype=torch.float32)
    assert tables(again)
    assert_same_outputs(again, theirs("adapter", dtype=torch.float32))
    if kind == QWEN:
        merged = models[0].merge_and_unload()
        merged.save_pretrained("merged")
        assert_same_outputs(merged, aligned(theirs("merged")))


@pytest.mark.parametrize("method", ["PromptTuningConfig", "PromptEncoderConfig"])
@pytest.mark.parametrize("intermediate_size", [32, SMALL["vocab_size"]])
def test_prompt_learning_finds_the_input_embeddings(ours, method, intermediate_size):
    """peft would take the first parameter that has a row for each word."""
    peft = pytest.importorskip("peft")
    config = transformers.LlamaConfig(**SMALL, intermediate_size=intermediate_size)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained("model")
    models = []
    for base in ours("model"), theirs("model"):
        torch.manual_seed(0)
        settings = getattr(peft, method)(task_type="CAUSAL_LM", num_virtual_tokens=2)
        models.append(peft.get_peft_model(base, settings))
        assert models[-1].word_embeddings is base.get_input_embeddings()
    assert_same_outputs(*models)


@pytest.mark.parametrize(
    "kind, dtype, options",
    [
        (QWEN, "auto", {"max_shard_size": "40KB"}),
        (QWEN, torch.float32, {"save_original_format": False}),
        (GEMMA, torch.float16, {"variant": "fp16"}),
    ],
)
def test_saving_writes_what_transformers_would(saved, ours, monkeypatch, kind, dtype, options):
    monkeypatch.setattr(headrace._checkpoints, "COPIED_BYTES", 5000)
    model, expected = ours(saved(kind), dtype=dtype), theirs(saved(kind), dtype=dtype)
    model.save_pretrained("ours", **options)
    expected.save_pretrained("theirs", **options)
    assert_same_models(tensors_in("ours"), tensors_in("theirs"))
    (index,) = Path("ours").glob("*.index.*")
    assert (
        json.loads(index.read_text())["metadata"]["total_parameters"] == expected.num_parameters()
    )
    for name in "config.json", "generation_config.json":
        assert Path("ours", name).read_text() == Path("theirs", name).read_text()
    for load in ours, theirs:
        assert_same_outputs(aligned(load("ours", variant=options.get("variant"))), expected)
    assert not list(Path("ours").glob(".*"))


@pytest.mark.parametrize("own", [[TOKENS], [NGRAMS], "*"])
def test_saving_another_models_state_writes_its_tables(saved, ours, own):
    whole = tensors_in(saved(QWEN))
    other = ours(
        changed(saved(QWEN), {k: v + 1 for k, v in whole.items() if TOKENS in k or NGRAMS in k})
    )
    shutil.copytree(saved(QWEN), "model")
    model = ours("model", on_disk=own)
    model.save_pretrained("model", state_dict=other.state_dict())
    assert_same_models(tensors_in("model"), tensors_in("changed"))
    assert_same_outputs(model, theirs(saved(QWEN)))


def test_a_class_may_have_its_own_way_of_saving(saved, ours):
    class Passing(transformers.LlamaForCausalLM):
        def save_pretrained(self, *arguments, **options):
            super().save_pretrained(*arguments, **options)

    class Adding(transformers.LlamaForCausalLM):
        def save_pretrained(self, folder, note="", **options):
            super().save_pretrained(folder, **options)
            Path(folder, "note").write_text(note)

    ours(saved(LLAMA), Passing).save_pretrained("Passing")
    ours(saved(LLAMA), Adding).save_pretrained("Adding", "words", max_shard_size="20KB")
    assert Path("Adding/note").read_text() == "words"
    for folder in "Passing", "Adding":
        assert_same_models(tensors_in(folder), tensors_in(saved(LLAMA)))


def test_saving_over_its_own_checkpoint_never_loses_the_table(saved, ours, monkeypatch):
    shutil.copytree(saved(QWEN), "model")
    model, before = ours("model"), tensors_in("model")
    files = sorted(os.listdir("model"))

    def fail(*arguments, **options):
        raise OSError(errno.ENOSPC, "the disk is full")

    for step in "headrace._checkpoints._write_file", "os.rename", "headrace._checkpoints._commit":
        with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
            patch.setattr(step, fail)
            model.save_pretrained("model")
        assert sorted(os.listdir("model")) == files
    other = ours("model")
    model.save_pretrained("model", state_dict=model.state_dict())
    assert_same_models(tensors_in("model"), before)
    assert_same_outputs(model, theirs("model"))
    assert_same_outputs(other, model)
    model.get_submodule(NGRAMS).weight.source.open(model.device)
    with pytest.raises(OSError, match="changed"):  # as a move to another device would
        other.get_submodule(NGRAMS).weight.source.open(model.device)


@pytest.mark.filterwarnings("ignore:Attempting to save a model with offloaded modules")
@pytest.mark.parametrize(("kind", "original"), [(QWEN, True), (QWEN, False), (GEMMA, True)])
def test_offloaded_weights_follow_a_save_over_their_checkpoint(saved, kind, original):
    shutil.copytree(saved(kind), "model")
    options = {"on_disk": "*", "cache": "1MiB", "device_map": {"": "disk"}}
    model = from_pretrained(AutoModelForCausalLM, "model", offload_folder="offload", **options)
    expected = AutoModelForCausalLM.from_pretrained(saved(kind))
    for folder, size in ("other", "1GB"), ("model", "30KB"), ("model", "1GB"):
        model.save_pretrained(folder, max_shard_size=size, save_original_format=original)
        shutil.rmtree("other", ignore_errors=True)
    if original:
        assert_same_models(tensors_in("model"), tensors_in(saved(kind)))
    assert_same(model(WORDS.cpu()).logits, expected(WORDS.cpu()).logits)


def test_a_weight_gives_rows_and_refuses_to_be_used_whole(saved, ours):
    model, expected = ours(saved(LLAMA)), theirs(saved(LLAMA))
    module, real = model.get_input_embeddings(), expected.get_input_embeddings().weight
    weight = module.weight
    assert (weight.shape, weight.dtype, weight.device) == (real.shape, real.dtype, real.device)
    for key in 7, (-1, slice(None)), slice(3, 40, 5), slice(5, 2), -WORDS, (WORDS, 3):
        assert_same(weight[key], real[key])
    for key in [5, -2], [], numpy.int64(3), numpy.array([[4, 1]]), (WORDS, numpy.int32(3)):
        assert_same(weight[key], real[key])
    for key in numpy.uint16(3), numpy.int8(-3), list(numpy.arange(3)):
        assert_same(weight[key], real[key])
    assert_same(torch.nn.functional.embedding(WORDS, weight), real[WORDS])
    model.load_state_dict(model.state_dict())
    model.load_state_dict(expected.state_dict())
    for misuse in (
        lambda: torch.nn.functional.linear(real, weight),
        lambda: weight[None, None, :, :],
        lambda: weight[True],
        lambda: weight[[True] * 300],
        lambda: weight[[[0, 1], [2, 3]]],
        lambda: weight * 2,
        lambda: 1 - weight,
        lambda: pickle.dumps(module),
        lambda: torch.save(model, "a.pt"),
        lambda: weight[real[:, 0] > 0],
        lambda: weight[(real[:, 0] > 0).byte()],
        lambda: weight[WORDS[0, :2], [3, 4]],
        lambda: weight.data.normal_(),
        lambda: setattr(module, "weight", real),
        lambda: module.requires_grad_(),
        lambda: model.resize_token_embeddings(310),
        lambda: torch.save(model.state_dict(), "a.pt"),
        lambda: transformers.PreTrainedModel.save_pretrained(model, "part"),
        lambda: model.load_state_dict(expected.state_dict() | {f"{TOKENS}.weight": real + 1}),
    ):
        with pytest.raises((AttributeError, TypeError, RuntimeError), match="stays on disk"):
            misuse()
    assert_same_outputs(model, expected)


def test_resizing_a_table_is_refused_before_anything_changes(saved, ours):
    model, expected = ours(saved(GEMMA)), theirs(saved(GEMMA))
    for each in model, model.model:
        for sizes in (310,), (290,), (None, 64), (300, 64):
            with pytest.raises(TypeError, match=f"{PER_LAYER}.weight stays on disk"):
                each.resize_token_embeddings(*sizes)
    for sizes in (), (300,), (290, 100):
        assert model.resize_token_embeddings(*sizes) is model.get_input_embeddings()
    assert model.config.vocab_size == 300
    assert_same_outputs(model, expected)
    other = ours(saved(QWEN), on_disk=NGRAMS)
    assert len(other.resize_token_embeddings(310, mean_resizing=False).weight) == 310


@pytest.mark.parametrize("module", ["embed_tokens", "ple_embedding"])
def test_peft_is_refused_a_copy_of_a_table_to_train(saved, ours, module):
    peft = pytest.importorskip("peft")
    model = ours(saved(QWEN))
    model.load_state_dict(copy.deepcopy(model.state_dict()))
    config = peft.LoraConfig(target_modules=["value_proj"], modules_to_save=[module])
    with pytest.raises(TypeError, match=f"{module}.* stays on disk.*modules_to_save"):
        peft.get_peft_model(model, config)


def test_paths_mean_what_they_do_to_the_system(saved, ours):
    shutil.copytree(saved(QWEN), "runs/model")
    shutil.copytree(saved(LLAMA), "model")
    os.symlink("runs/model", "latest")
    others = sorted(os.listdir("model"))
    model = ours("latest/../model")
    assert_same_outputs(model, theirs(saved(QWEN)))
    model.save_pretrained("latest/../model")
    assert sorted(os.listdir("model")) == others
    assert_same_models(tensors_in("latest"), tensors_in(saved(QWEN)))


def test_a_missing_or_mismatched_shard_is_refused_by_name(saved, ours):
    whole = tensors_in(saved(QWEN))
    for number, change in [
        (4, lambda shard: None),
        (11, lambda shard: None),
        (0, lambda shard: shard[1:]),
        (10, lambda shard: shard[:, 1:].contiguous()),
        (7, lambda shard: shard.half()),
    ]:
        name = f"{NGRAMS}.shard_{number}.weight"
        with pytest.raises(ValueError, match=name):
            ours(changed(saved(QWEN), {name: change(whole[name])}))
    with pytest.raises(ValueError, match=f"no tensor for {TOKENS}"):
        ours(changed(saved(QWEN), {f"{TOKENS}.weight": None}))
    file = json.loads(Path("changed", INDEX).read_text())["weight_map"][name]
    os.unlink(Path("changed", file))
    with pytest.raises(OSError, match=file):
        ours("changed")


def test_bad_arguments(saved, ours):
    for options, kind, words in [
        ({"on_disk": "lm_head"}, ValueError, f"matches none.*{PER_LAYER}"),
        ({"on_disk": ["embed_tokens"]}, ValueError, "tied"),
        ({"on_disk": [1]}, TypeError, "patterns"),
        ({"kind": "gemma"}, TypeError, "model class"),
        ({"device": DEVICE, "device_map": "auto"}, ValueError, "not both"),
        ({"tp_plan": "auto"}, ValueError, "ranks"),
    ]:
        with pytest.raises(kind, match=words):
            ours(saved(GEMMA), **options)


def test_a_pickled_checkpoint_cannot_stay_on_disk(saved, ours, monkeypatch):
    shutil.copy(saved(LLAMA) / "config.json", ".")
    torch.save(tensors_in(saved(LLAMA)), "pytorch_model.bin")
    with pytest.raises(ValueError, match="not in safetensors"):
        ours(".")
    monkeypatch.setattr(_loading, "LARGE_BYTES", 1)
    with pytest.warns(UserWarning, match="loaded into memory"):
        assert_same_outputs(ours(".", on_disk=None), theirs(saved(LLAMA)))


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_table_is_never_left_without_rows_by_another_way_of_loading(saved, ours):
    checkpoints = pytest.importorskip("torch.distributed.checkpoint")
    if not hasattr(transformers.modeling_utils, "get_distributed_checkpoint_dir"):
        pytest.skip("this transformers loads no distributed checkpoints")
    writer = checkpoints.HuggingFaceStorageWriter("ranks", save_distributed=True)
    checkpoints.save(tensors_in(saved(LLAMA)), storage_writer=writer)
    shutil.copy(saved(LLAMA) / "config.json", "ranks")
    assert_same_outputs(ours("ranks", on_disk=[]), theirs(saved(LLAMA)))
    with pytest.raises(ValueError, match=f"{TOKENS} cannot stay on disk"):
        ours("ranks")


def test_a_model_with_its_own_code(saved, ours, monkeypatch, tmp_path):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    monkeypatch.syspath_prepend(tmp_path / "code")
    shutil.copytree(saved(LLAMA), "own")
    code = "import transformers\nclass Own(transformers.LlamaForCausalLM): pass\n"
    Path("own/own.py").write_text(code)
    config = json.loads(Path("own/config.json").read_text())
    config["auto_map"] = {"AutoModelForCausalLM": "own.Own"}
    Path("own/config.json").write_text(json.dumps(config))
    assert type(ours("own")).__name__ == "LlamaForCausalLM"
    model = ours("own", trust_remote_code=True)
    assert type(model).__name__ == "Own" and list(tables(model)) == [TOKENS]
    assert_same_outputs(model, theirs(saved(LLAMA)))
