"""The weights that a device map puts on "disk". accelerate reads each from the checkpoint, by the
path of its shard, whenever it is used."""

import itertools
from collections.abc import Iterable

from ._on_disk import Foreign
from ._tensors import list_entries
from ._versions import Versions


class Offloaded:
    """Made before a save, which may replace those shards."""

    def __init__(self, model: Foreign) -> None:
        self._model = model
        self._places: dict[str, dict[str, str]] = {}  # accelerate's own records
        for prefix, module in model.named_modules():
            weights: Foreign = getattr(getattr(module, "_hf_hook", None), "weights_map", None)
            index = getattr(getattr(weights, "dataset", None), "index", None) or {}
            for name in itertools.chain(module._parameters, module._buffers) if index else ():
                if "safetensors_file" in (place := index.get(weights.prefix + name, {})):
                    self._places[f"{prefix}.{name}".removeprefix(".")] = place
        files = {place["safetensors_file"] for place in self._places.values()}
        self._versions = {file: Versions([file]) for file in files}

    def follow(self, shards: Iterable[str]) -> None:
        """Has the weights whose files are gone read from the saved shards."""
        model = self._model
        if not (gone := {file for file, then in self._versions.items() if then.changed()}):
            return
        rules = getattr(model, "_weight_conversions", None) or []
        entries = list_entries(model, list(shards), rules, model.state_dict())
        saved = {entry.target: entry for entry in entries}
        moved = {name: at for name, at in self._places.items() if at["safetensors_file"] in gone}
        for name, place in moved.items():
            if entry := saved.get(name) or saved.get(model.all_tied_weights_keys.get(name)):
                place.update(safetensors_file=entry.file, weight_name=entry.key)
