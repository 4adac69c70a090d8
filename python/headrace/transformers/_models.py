"""What a transformers model with tables on disk does in its own way: saving, checking for errors
after it generates, counting them, refusing to resize them, and showing them to peft."""

import contextlib
import functools
import inspect
import itertools
import os
import tempfile

import torch
from transformers import PreTrainedModel
from transformers.core_model_loading import revert_weight_conversion

from .. import _checkpoints
from .._catalog import Stored
from .._checkpoints import Excerpt
from .._layouts import Layout, is_index
from .._listing import Listing
from .._native import encode
from . import _on_disk, _stand_in
from ._offloaded import Offloaded
from ._on_disk import Foreign, OnDisk, Source, Weight, same_name_subclass
from ._versions import Versions


def index_name(variant: str | None) -> str:
    return f"model.safetensors.index.{variant}.json" if variant else "model.safetensors.index.json"


def _excerpts(model: Foreign, name: str, weight: Weight, original: bool) -> dict[str, Excerpt]:
    """The tensors that transformers would write for the weight."""
    tensors = {name: torch.empty(weight.shape, dtype=weight.dtype, device="meta")}
    if original:
        tensors = revert_weight_conversion(model, tensors)
    bounds = itertools.pairwise(itertools.accumulate(map(len, tensors.values()), initial=0))
    return {key: weight.excerpt(range(*rows)) for key, rows in zip(tensors, bounds, strict=True)}


def _sync(path: bytes) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _publish(staging: bytes, index: bytes, parameters: int) -> dict[str, str]:
    """Moves a model's files to the index's folder. Returns the path of each tensor's shard."""
    files = [os.path.join(staging, file) for file in sorted(os.listdir(staging))]
    shards = [file for file in files if file.endswith(b".safetensors")]
    contents, size = [], 0
    for shard in shards:
        with Listing(shard) as listing:
            contents.append(listing.names())
            size += sum(e.bytes for e in map(listing.find, contents[-1]) if isinstance(e, Stored))
        _sync(shard)
    folder, metadata = os.path.dirname(index), {"total_parameters": parameters, "total_size": size}
    with _checkpoints.new_index(Layout(index), contents, metadata) as (paths, like):
        for shard, path in zip(shards, paths, strict=True):
            for old in like:
                os.chmod(shard, os.stat(shard).st_mode & os.stat(old).st_mode)
            os.rename(shard, path)
        _sync(folder)
    for file in files:
        if file not in shards and not is_index(file):
            _sync(file)
            os.replace(file, os.path.join(folder, os.path.basename(file)))
    _sync(folder)
    return {key: os.fsdecode(p) for p, keys in zip(paths, contents, strict=True) for key in keys}


def _save(model: Foreign, given: inspect.BoundArguments) -> None:
    """The files are made in a hidden folder and then take the model's place at once, since they may
    be replacing the only copy of its tables."""
    options = given.arguments
    if options["push_to_hub"]:
        raise ValueError("a model with tables on disk is uploaded by model.push_to_hub(name)")
    folder = os.path.realpath(options["save_directory"])
    modules = _on_disk.modules_of(model)
    weights = {f"{name}.weight": each.weight for name, each in modules.items()}
    if (state := options["state_dict"]) is not None:
        stand_ins = {f"{name}.{_stand_in.NAME}" for name in modules}
        options["state_dict"] = {
            k: v for k, v in state.items() if not isinstance(v, Weight) and k not in stand_ins
        }
        weights = {k: v for k, v in {**weights, **state}.items() if isinstance(v, Weight)}
    original = options["save_original_format"]
    parts = {key: _excerpts(model, key, weight, original) for key, weight in weights.items()}
    index = os.path.join(folder, index_name(options["variant"]))
    offloaded = Offloaded(model)
    os.makedirs(folder, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".headrace-", dir=folder) as staging:
        options["save_directory"] = staging
        with contextlib.ExitStack() as stack:
            stack.callback(_on_disk.omitting.reset, _on_disk.omitting.set(True))
            PreTrainedModel.save_pretrained(*given.args, **given.kwargs)
        _checkpoints.save(
            {key: excerpt for each in parts.values() for key, excerpt in each.items()},
            os.path.join(staging, "tables.safetensors.index.json"),
            metadata={"format": "pt"},
            shard_size=options["max_shard_size"],
        )
        for weight in weights.values():
            weight.source.versions.check_unwritten()
        places = _publish(encode(staging), encode(index), model.num_parameters())
    offloaded.follow(set(places.values()))
    for name, module in modules.items():
        old, key = module.weight, f"{name}.weight"
        if weights.get(key) is old and old.source.versions.changed():  # Its files are replaced.
            keys = list(parts[key])
            versions = Versions([places[key] for key in keys])
            source = Source(index, keys, versions, old.source.caches, saved=old.values)
            _on_disk.attach(module, Weight(old.name, source, source.open(old.device), old.dtype))


def _check_resizing(
    model: Foreign,
    new_num_tokens: int | None = None,
    pad_to_multiple_of: int | None = None,
    mean_resizing: bool = True,
) -> None:
    """transformers would resize the other modules, and allocate a whole table, before it fails."""
    for getter in "get_input_embeddings", "get_per_layer_input_embeddings":
        with contextlib.suppress(AttributeError):  # Only some models have the second.
            if isinstance(module := getattr(model, getter)(), OnDisk):
                rows = len(module.weight) if new_num_tokens is None else new_num_tokens
                if rows + -rows % (pad_to_multiple_of or 1) != len(module.weight):
                    raise TypeError(module.weight._refusal("resize_token_embeddings()"))


class _Saving(PreTrainedModel):  # type: ignore[misc]
    """It comes after a model's own classes, whose save_pretrained() may do more than this."""

    @functools.wraps(PreTrainedModel.save_pretrained)
    def save_pretrained(self, *arguments: object, **options: object) -> None:
        given = inspect.signature(PreTrainedModel.save_pretrained).bind(self, *arguments, **options)
        given.apply_defaults()
        only_adapter = getattr(self, "_hf_peft_config_loaded", False)
        if only_adapter or not _on_disk.modules_of(self):
            super().save_pretrained(*arguments, **options)
        elif self.should_save_on_this_rank(given.arguments["is_main_process"]):
            _save(self, given)


@functools.cache
def _with_tables(kind: Foreign) -> type:
    def generate(model: Foreign, *arguments: object, **options: object) -> object:
        """A row that could not be read is zeros, and a graph's replays raise nothing."""
        result = kind.generate(model, *arguments, **options)
        for module in _on_disk.modules_of(model).values():
            module.weight.table.check()
        return result

    @functools.wraps(kind.resize_token_embeddings)
    def resize_token_embeddings(model: Foreign, *arguments: Foreign, **options: Foreign) -> object:
        _check_resizing(model, *arguments, **options)
        return kind.resize_token_embeddings(model, *arguments, **options)

    @functools.wraps(kind.get_submodule)
    def get_submodule(model: Foreign, target: str) -> object:
        """peft's prompt learning asks for BERT's embeddings. Failing that, it takes the first
        parameter that has a row for each word, which a table on disk is not."""
        try:
            return kind.get_submodule(model, target)
        except AttributeError:
            if target == "embeddings.word_embeddings":
                with contextlib.suppress(NotImplementedError):
                    if isinstance(module := model.get_input_embeddings(), OnDisk):
                        return module
            raise

    @functools.wraps(kind.num_parameters)
    def num_parameters(
        model: Foreign, only_trainable: bool = False, exclude_embeddings: bool = False
    ) -> int:
        """Counts the tables in place of their stand-ins, which have one element each."""
        count: int = kind.num_parameters(model, only_trainable, exclude_embeddings)
        for module in () if only_trainable else _on_disk.modules_of(model).values():
            count += (0 if exclude_embeddings else module.weight.numel()) - 1
        return count

    members: dict[str, object] = {"get_submodule": get_submodule, "num_parameters": num_parameters}
    members["__reduce_ex__"] = _on_disk.reduce_as(_with_tables, kind)
    members["resize_token_embeddings"] = resize_token_embeddings
    if hasattr(kind, "generate"):
        members["generate"] = functools.wraps(kind.generate)(generate)
    return same_name_subclass(kind, (kind, _Saving), **members)


def adapt(model: torch.nn.Module) -> None:
    """Changes the class of the model, and of each model inside it, that has a table on disk."""
    for each in model.modules():
        if isinstance(each, PreTrainedModel) and _on_disk.modules_of(each):
            each.__class__ = _with_tables(each.__class__)
