"""Small checkpoints that transformers has saved, and models that are loaded from them."""

import copy
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from arrays import DEVICE, ON_GPU, assert_same, on_device
from test_checkpoints import INDEX

import headrace

transformers = pytest.importorskip("transformers")
pytest.importorskip("accelerate")
from transformers import AutoModelForCausalLM  # noqa: E402

from headrace.transformers import from_pretrained  # noqa: E402

NGRAMS = "model.layers.0.ple.ple_embedding.ngram_embedding"
PER_LAYER = "model.embed_tokens_per_layer"
TOKENS = "model.embed_tokens"
SMALL = {"vocab_size": 300, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.2}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
CONFIGS = {
    "qwen4_exp_text": {
        "full_attention_interval": 2,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "hc_lowrank": 8,
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 16,
        "shared_expert_intermediate_size": 16,
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 16,
        "indexer_budget": 8,
        "indexer_compress_ratio": 2,
        "ple_layer_ids": [1],
        "ple_embed_dim": 80,
        "heads_per_ngram": 2,
        "eos_token_id": 1,
        "ngram_vocab_size_base": 2000,
        "split_ngram_parts": 12,
    },
    "gemma4_text": {
        "intermediate_size": 32,
        "global_head_dim": 16,
        "vocab_size_per_layer_input": 300,
        "hidden_size_per_layer_input": 24,
    },
    "llama": {"intermediate_size": 32},
}
ON_DISK = {"qwen4_exp_text": [TOKENS, NGRAMS], "gemma4_text": [PER_LAYER], "llama": [TOKENS]}
QWEN, GEMMA, LLAMA = CONFIGS
WORDS = on_device(torch.randint(2, 300, (2, 9), generator=torch.Generator().manual_seed(0)))


@pytest.fixture(autouse=True)
def no_kernels_from_the_hub(monkeypatch):
    """On a GPU, transformers would download some at each load."""
    monkeypatch.setenv("USE_HUB_KERNELS", "NO")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Gives the folder of a model with random weights of bfloat16, in several shards."""
    root = tmp_path_factory.mktemp("models")

    def folder_of(kind):
        if not (root / kind).exists():
            torch.manual_seed(0)
            config = transformers.AutoConfig.for_model(kind, **SMALL, **CONFIGS[kind])
            model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
            model.save_pretrained(root / kind, max_shard_size="50KB")
        return root / kind

    return folder_of


@pytest.fixture(scope="module")
def cache():
    """Not the other tests', since a model's tables stay open until it is collected."""
    with headrace.Cache("4MiB", device=DEVICE) as own:
        yield own


@pytest.fixture
def ours(cache):
    def load(folder, kind=AutoModelForCausalLM, **options):
        return from_pretrained(kind, folder, **{"on_disk": "*", "cache": cache, **options})

    return load


@pytest.fixture
def compiling():
    """Options for one graph. On a GPU it is a CUDA graph, as generate() would make by itself."""
    how = {"mode": "reduce-overhead"} if ON_GPU else {"backend": "aot_eager", "mode": None}
    yield {"fullgraph": True, **how}
    torch.compiler.reset()


def theirs(folder, kind=AutoModelForCausalLM, **options):
    return kind.from_pretrained(folder, device_map=DEVICE, **options)


def aligned(model):
    """On the CPU, transformers leaves weights where the file has them, and the last bit of a
    product of float32 depends on their alignment."""
    return copy.deepcopy(model)


@torch.no_grad()
def assert_same_outputs(found, expected):
    found, expected = (model(WORDS.to(model.device))[0] for model in (found, expected))
    assert expected.isfinite().all() and expected.float().std() > 0
    assert_same(found, expected)


def generate(model, **options):
    options |= {"max_new_tokens": 5, "min_new_tokens": 5, "do_sample": False, "pad_token_id": 0}
    found = model.generate(WORDS, output_logits=True, return_dict_in_generate=True, **options)
    return torch.stack(found.logits)


def tensors_in(folder):
    """As the safetensors package reads them, whatever the index says."""
    files = map(safetensors.torch.load_file, Path(folder).glob("*.safetensors"))
    return {name: tensor.clone() for file in files for name, tensor in file.items()}


def changed(folder, changes):
    """A copy of a model, with some tensors replaced, or left out for None."""
    tensors = {k: v for k, v in (tensors_in(folder) | changes).items() if v is not None}
    shutil.rmtree("changed", ignore_errors=True)
    shutil.copytree(folder, "changed")
    headrace.save(tensors, f"changed/{INDEX}", shard_size="50KB", metadata={"format": "pt"})
    return "changed"


def convert_parameters(model, *dtypes):
    for dtype in dtypes:
        for parameter in model.parameters():
            parameter.data = parameter.data.to(dtype)
