"""Loads a transformers model through its own from_pretrained(), with three steps of that changed.

1. Once the empty model is built, the tables' parameters are taken out of it. So no device map,
   allocator or loader makes room for them.
2. The checkpoint's other tensors are given to transformers as ones that load() reads on demand.
3. When those are in place, the tables are opened.
"""

import collections
import contextlib
import fnmatch
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from transformers.integrations.accelerate import get_device

from . import _on_disk
from ._models import adapt, index_name
from ._on_disk import Caches, Foreign, Source, Weight, same_name_subclass
from ._tensors import CPU, Entry, Reader, check_parts, list_entries
from ._versions import Versions

LARGE_BYTES = 1 << 30  # A smaller table would take no more memory than its cache.


def _obstacles(model: Foreign) -> dict[str, str | None]:
    """Each embedding module's name, with the reason if it cannot stay on disk."""
    tied = {key for pair in model.all_tied_weights_keys.items() for key in pair}
    uses = collections.Counter(id(p) for _, p in model.named_parameters(remove_duplicate=False))

    def obstacle(name: str, module: torch.nn.Embedding) -> str | None:
        if f"{name}.weight" in tied or uses[id(module.weight)] != 1:
            return "its weight is tied to another module's"
        return None if module.max_norm is None else "max_norm changes its rows"

    modules = model.named_modules()
    return {name: obstacle(name, m) for name, m in modules if isinstance(m, torch.nn.Embedding)}


def _choose(model: Foreign, patterns: Sequence[str] | None) -> list[str]:
    obstacles = _obstacles(model)
    able = [name for name, obstacle in obstacles.items() if not obstacle]
    if patterns is None:
        return [name for name in able if model.get_submodule(name).weight.nbytes >= LARGE_BYTES]
    chosen = set()
    for pattern in patterns:
        forms = (pattern, f"*.{pattern}")
        found = [name for name in obstacles if any(fnmatch.fnmatchcase(name, f) for f in forms)]
        if not found:
            raise ValueError(
                f"on_disk has {pattern!r}, which matches none of the model's embedding modules: "
                f"{', '.join(obstacles)}"
            )
        if all(map(obstacles.get, found)):
            raise ValueError(f"{found[0]} cannot stay on disk: {obstacles[found[0]]}")
        chosen.update(found)
    return [name for name in able if name in chosen]


def _device_of(settings: Foreign, target: str) -> torch.device:
    place = get_device(settings.device_map, target, valid_torch_device=True)
    device = torch.device("cuda", place) if isinstance(place, int) else torch.device(place)
    return torch.empty(0, device=device).device if device.type == "cuda" else CPU


class Loading:
    def __init__(self, patterns: Sequence[str] | None, caches: Caches, variant: str | None) -> None:
        self._patterns = patterns
        self._caches = caches
        self._variant = variant
        self._taken: dict[str, torch.nn.Parameter] = {}  # by their modules' names
        self._weights: dict[str, Weight] = {}

    def loader_of(self, model_class: Foreign) -> Foreign:
        """A class whose from_pretrained() gives a model of `model_class`."""
        built = []

        def construct(_: type, *arguments: object, **options: object) -> object:
            built.append(model_class(*arguments, **options))
            return built[-1]

        @contextlib.contextmanager
        def taking_tables() -> Iterator[None]:
            yield  # A quantizer replaces modules within this block too.
            self._take_tables(built.pop())

        def get_init_context(*arguments: object, **options: object) -> list[object]:
            return [*model_class.get_init_context(*arguments, **options), taking_tables()]

        return same_name_subclass(
            model_class,
            (model_class,),
            __new__=construct,
            get_init_context=staticmethod(get_init_context),
            _load_pretrained_model=staticmethod(self._load),
            _finalize_model_loading=staticmethod(self._finalize),
        )

    def _take_tables(self, model: Foreign) -> None:
        for name in _choose(model, self._patterns):
            module = model.get_submodule(name)
            self._taken[name] = module._parameters.pop("weight")
            module.weight = self._taken[name].detach()  # on the meta device, for _init_weights

    def _give_back(self, model: Foreign, name: str, reason: str) -> None:
        if self._patterns is not None:
            raise ValueError(f"{name} cannot stay on disk: {reason}")
        warnings.warn(f"{name} is loaded into memory, since {reason}", stacklevel=2)
        model.get_submodule(name).weight = self._taken.pop(name)

    def _load(self, model: Foreign, given: None, files: list[str], settings: Foreign) -> Foreign:
        plain = type(model)._load_pretrained_model
        if given is not None or not all(file.endswith(".safetensors") for file in files):
            for name in list(self._taken):
                self._give_back(model, name, "the checkpoint is not in safetensors files")
            return plain(model, given, files, settings)
        paths = [str(Path(file).absolute()) for file in files]
        versions = Versions(paths)
        known = model.state_dict() | {f"{name}.weight": p for name, p in self._taken.items()}
        entries = list_entries(model, paths, settings.weight_mapping or [], known)
        for name in list(self._taken):
            self._open_table(model, name, entries, settings)
        on_disk = {f"{name}.weight" for name in self._weights}
        with contextlib.ExitStack() as stack:
            reader = Reader(stack)
            tensors = {}
            for entry in entries:
                if entry.target not in known:  # It is only to be reported.
                    tensors[entry.key] = reader.add_unused(entry)
                elif entry.target not in on_disk:
                    on_cpu = getattr(entry.converter, "force_cpu", False)
                    device = CPU if on_cpu else _device_of(settings, entry.target)
                    tensors[entry.key] = reader.add(entry, device)
            loaded = plain(model, tensors, files, settings)
        versions.check()
        return loaded

    def _open_table(
        self, model: Foreign, name: str, entries: list[Entry], settings: Foreign
    ) -> None:
        target, parameter, quantizer = f"{name}.weight", self._taken[name], settings.hf_quantizer
        parts = [entry for entry in entries if entry.target == target]
        if not all(part.is_plain_rows for part in parts):
            return self._give_back(model, name, "transformers converts it while it loads")
        quantizes = quantizer and not quantizer.pre_quantized
        if quantizes and quantizer.param_needs_quantization(model, target):
            return self._give_back(model, name, "it is to be quantized")
        check_parts(model, name, parameter.shape, parts)
        others = {f"{name}.{key}": p for key, p in model.get_submodule(name).named_parameters()}
        for entry in entries:  # With a quantizer, transformers may take a scale of any shape.
            if entry.target in others and entry.stored.shape != others[entry.target].shape:
                needed = tuple(others[entry.target].shape)
                raise ValueError(f"{entry.key} has the shape {entry.stored.shape}, not {needed}")

        files = list(dict.fromkeys(part.file for part in parts))
        path = files[0]
        if len(files) > 1:
            shard = Path(settings.sharded_metadata["weight_map"][parts[0].key])
            index = getattr(model.config, "transformers_weights", None)
            path = str(
                Path(path).parents[len(shard.parts) - 1] / (index or index_name(self._variant))
            )
        source = Source(path, [part.key for part in parts], Versions(files), self._caches)
        kept = (settings.dtype_plan or {}).items()
        matches = (dtype for glob, dtype in kept if re.search(glob.replace("*", ".*"), target))
        lookup = source.open(_device_of(settings, target))
        self._weights[name] = Weight(name, source, lookup, next(matches, parameter.dtype))
        return None

    def _finalize(self, model: Foreign, *arguments: object) -> Foreign:
        report = type(model)._finalize_model_loading(model, *arguments)
        while self._weights:  # The loader's class lives on, and must not keep them open.
            name, weight = self._weights.popitem()
            _on_disk.attach(model.get_submodule(name), weight)
            del self._taken[name]
        adapt(model)
        return report

    def check_attached(self) -> None:
        """transformers skips the last two steps for a distributed checkpoint."""
        if self._taken:
            raise ValueError(
                f"{', '.join(self._taken)} cannot stay on disk, since this is no ordinary "
                "checkpoint. Load it with on_disk=[], and save_pretrained() writes one"
            )
