"""Turns a model's own embedding module into one whose weight stays in the checkpoint.

The module keeps its class and its forward(), so whatever it does to the rows, such as Gemma's
scaling or FP8's, is done by the same code as before. Only torch.nn.Embedding's lookup, at the
bottom of its bases, is replaced. Its `weight` is no tensor, so optimizers and device maps pass it
over, and any use that needs all of its values raises. Among the parameters it has a stand-in.
"""

import contextvars
import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, SupportsIndex, TypeAlias, TypeGuard, TypeVar, cast

import numpy
import torch
from torch import Tensor
from transformers import PreTrainedModel

from .._cache import Cache
from .._checkpoints import COPIED_BYTES, Excerpt
from .._keys import Scan, is_basic
from .._modules import Embedding
from .._native import Size
from .._opening import open
from . import _stand_in
from ._values import Fill, Values
from ._versions import Versions, watch

# The types of transformers, whose annotations are not followed.
Foreign: TypeAlias = Any

# While it is set, state dicts leave the tables out.
omitting = contextvars.ContextVar("omitting", default=False)

_Self = TypeVar("_Self", bound="OnDisk")


def same_name_subclass(like: type, bases: tuple[type, ...], **members: object) -> type:
    """transformers and peft know classes by their names and modules."""
    names = {"__module__": like.__module__, "__qualname__": like.__qualname__}
    return type(like.__name__, bases, {**names, "__doc__": like.__doc__, **members})


def _new_of(form: Callable[[type], type], kind: type) -> object:
    return object.__new__(form(kind))


def reduce_as(form: Callable[[type], type], kind: type) -> Callable[..., object]:
    """__reduce_ex__() for the class `form(kind)`, which pickle would not find by its name."""

    def reduce(module: Foreign, protocol: int) -> object:
        if type(module) is not form(kind):
            return object.__reduce_ex__(module, protocol)
        return _new_of, (form, kind), module.__getstate__()

    return reduce


def _is_integer(index: object) -> TypeGuard[SupportsIndex]:
    return type(index) is int or isinstance(index, numpy.integer)


class Caches:
    """The one cache on each device that a model's tables share."""

    def __init__(self, cache: Cache | Size | None) -> None:
        self._given = cache
        self._open: weakref.WeakValueDictionary[torch.device, Cache] = weakref.WeakValueDictionary()

    def on(self, device: torch.device) -> Cache:
        if isinstance(self._given, Cache):
            return self._given
        if (cache := self._open.get(device)) is None or cache.closed:
            cache = self._open[device] = Cache(self._given, device=device)
        return cache


@dataclass(frozen=True)
class Source:
    """The tensors that make up a table, in a safetensors file or behind an index.

    If a model has saved its table there, `saved` is what that was, so that its copies still match.
    """

    path: str
    tensors: list[str]
    versions: Versions
    caches: Caches
    saved: Values | None = None

    def open(self, device: torch.device) -> Embedding:
        self.versions.check()
        tensor = self.tensors[0] if len(self.tensors) == 1 else self.tensors
        cache = self.caches.on(device)
        table = open(self.path, tensor=tensor, cache=cache, device=device, framework="torch")
        self.versions.check()
        watch(table, self.versions)
        return Embedding(table)


class Weight:
    """Stands for the weight of the module `name`. It never changes, so copies of a model share it.

    `values` must be the source's, or a conversion of them.
    """

    requires_grad = False
    grad = None
    is_meta = False
    ndim = 2

    def __init__(
        self,
        name: str,
        source: Source,
        lookup: Embedding,
        dtype: torch.dtype,
        values: Values | None = None,
    ) -> None:
        self.name = name
        self.source = source
        self.table = lookup.table
        self.shape = torch.Size(self.table.shape)
        self.dtype = dtype
        self.device = torch.device(self.table.device)
        self._lookup = lookup
        origin = (*source.tensors, *source.versions.identities())
        self._stored = source.saved or Values(origin, (self.table.dtype,), name)
        self.values = (values or self._stored).to(dtype)
        self._casts = (*self.values.casts[len(self._stored.casts) :], dtype)

    def convert(self, rows: Tensor) -> Tensor:
        for dtype in self._casts:
            if rows.dtype != dtype:
                rows = rows.to(dtype)
        return rows

    def look_up(self, ids: Tensor) -> Tensor:
        rows = self.convert(self._lookup.forward(self.source.versions.admit(ids)))
        # accelerate runs a module that it has placed on the CPU with a GPU's inputs.
        return (
            rows if ids.device.type == "cpu" or ids.device == self.device else rows.to(ids.device)
        )

    def following(self, values: Values, dtype: torch.dtype, device: torch.device) -> "Weight":
        if (values, dtype, device) == (self.values, self.dtype, self.device):
            return self
        if not values.is_cast_of(self._stored):
            _stand_in.refuse(self.values)
        lookup = self._lookup if device == self.device else self.source.open(device)
        return Weight(self.name, self.source, lookup, dtype, values)

    def excerpt(self, rows: range) -> Excerpt:
        return Excerpt(self.table, rows, self.convert)

    def equals(self, other: object) -> bool:
        if isinstance(other, Weight):
            if other.values == self.values:
                return True
        elif not isinstance(other, Tensor):
            return False
        if other.shape != self.shape:
            return False
        step = max(COPIED_BYTES * len(self) // self.table.nbytes, 1)
        for first in range(0, len(self), step):
            part = slice(first, first + step)
            ours = self.convert(self.table.read(Scan(part)))
            theirs = other[part].to(ours).contiguous()
            if not torch.equal(ours.view(torch.uint8), theirs.view(torch.uint8)):
                return False
        return True

    def size(self, dim: int | None = None) -> torch.Size | int:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self.shape.numel()

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: object) -> Tensor:
        """Some models read a few rows themselves, such as the padding token's."""
        first, *others = key if isinstance(key, tuple) and key else (key,)
        if isinstance(first, list) and all(map(_is_integer, first)):
            first = torch.tensor([*map(int, first)], dtype=torch.int64, device=self.device)
        elif isinstance(first, numpy.ndarray):
            first = torch.tensor(first, device=self.device)
        if _is_integer(first):
            ids = torch.full((), range(len(self))[first], device=self.device)
        elif isinstance(first, slice):
            rows = range(len(self))[first]
            ids = torch.arange(len(rows), device=self.device) * rows.step + rows.start
        elif (
            isinstance(first, Tensor)
            and first.dtype in (torch.int32, torch.int64)
            and all(map(is_basic, others))
        ):
            ids = torch.where(first < 0, first + len(self), first)
        else:
            raise TypeError(self._refusal(f"the index {key!r}"))
        return self.look_up(ids)[(*[slice(None)] * ids.dim(), *others)]

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        types: object,
        arguments: Sequence[Any] = (),
        options: Mapping[str, object] | None = None,
    ) -> Tensor:
        given = torch.utils._pytree.tree_leaves((arguments, options))
        weight = next(each for each in given if isinstance(each, Weight))
        if function is not torch.nn.functional.embedding or (options or {}).get("max_norm"):
            raise TypeError(weight._refusal(f"{function.__name__}()"))
        return weight.look_up(arguments[0])

    def _refusal(self, action: str) -> str:
        return (
            f"{self.name}.weight stays on disk, and can only have rows looked up, so {action} "
            "cannot be used. The whole model's save_pretrained() writes it. To have it in memory, "
            "leave it out of on_disk="
        )

    def _refuse_arithmetic(self, other: object) -> NoReturn:
        raise TypeError(self._refusal("arithmetic"))

    __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = __pow__ = _refuse_arithmetic
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rmatmul__ = _refuse_arithmetic

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(self._refusal(f".{name}") if hasattr(Tensor, name) else name)

    def __setattr__(self, name: str, value: object) -> None:
        if name == "data" or (name == "requires_grad" and value):
            raise AttributeError(self._refusal(f"setting .{name}"))
        super().__setattr__(name, value)

    def __deepcopy__(self, memo: dict[int, object]) -> "Weight":
        """peft copies a module in order to train it, and would not notice that it stays frozen."""
        modules = [each for each in memo.values() if isinstance(each, torch.nn.Module)]
        in_module = any(isinstance(each, OnDisk) for each in modules)
        if in_module and not any(isinstance(each, PreTrainedModel) for each in modules):
            raise TypeError(self._refusal("a copy apart from its model, as for modules_to_save,"))
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(self._refusal("pickling"))

    def __repr__(self) -> str:
        return f"<{self.dtype} weight on disk: {self.table!r}>"


class OnDisk(torch.nn.Embedding):
    weight: Weight  # type: ignore[assignment]

    def forward(self, input: Tensor) -> Tensor:
        return self.weight.look_up(input)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, on_disk=True"

    def requires_grad_(self: _Self, requires_grad: bool = True) -> _Self:
        self.weight.requires_grad = requires_grad
        return super().requires_grad_(requires_grad)

    def __setattr__(self, name: str, value: Tensor | torch.nn.Module) -> None:
        if name == "weight":
            raise AttributeError(self.weight._refusal("assigning to it"))
        super().__setattr__(name, value)

    def _apply(self: _Self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> _Self:
        """PyTorch may swap or replace a parameter, so the stand-in is kept from it."""
        stand_in = self._parameters[_stand_in.NAME]
        assert stand_in is not None
        data = fn(stand_in.detach())
        is_empty = _stand_in.content_of(data) is Fill.EMPTY  # to_empty() allows any values.
        stand_in.data = stand_in.to(data) if is_empty else data
        dict.__setitem__(self._parameters, _stand_in.NAME, None)
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            dict.__setitem__(self._parameters, _stand_in.NAME, stand_in)
        return self

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._parameters = _stand_in.Parameters(self, getattr(self, _stand_in.NAME))

    def _follow(self, values: Values, dtype: torch.dtype, device: torch.device | None) -> None:
        vars(self)["weight"] = self.weight.following(values, dtype, device or self.weight.device)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, torch.nn.Parameter]]:
        """accelerate offloads a module's direct parameters, and FSDP shards them. The checkpoint
        has nothing for the stand-in, so it is not among those."""
        for name, parameter in super().named_parameters(prefix, recurse, remove_duplicate):
            if recurse or parameter is not self._parameters[_stand_in.NAME]:
                yield name, parameter

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        """Whoever would save the model without its table is refused by the weight. But peft adds
        the embedding that an adapter wraps to the adapter's file, in case it has changed."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        del destination[prefix + _stand_in.NAME]
        if not (keep_vars or omitting.get() or prefix.endswith(".base_layer.")):
            destination[f"{prefix}weight"] = self.weight

    def _load_from_state_dict(
        self, state_dict: Mapping[str, object], prefix: str, *others: Foreign
    ) -> None:
        key, (*_, missing, _, errors) = f"{prefix}weight", others
        if key in state_dict and not self.weight.equals(state_dict[key]):
            errors.append(self.weight._refusal("other values for it"))
        rest = {name: value for name, value in state_dict.items() if name != key}
        super()._load_from_state_dict(rest, prefix, *others)
        missing[:] = [name for name in missing if name != prefix + _stand_in.NAME]


@functools.cache
def _on_disk_form(kind: type) -> type:
    bases = (OnDisk,) if kind is torch.nn.Embedding else (kind, OnDisk)
    return same_name_subclass(kind, bases, __reduce_ex__=reduce_as(_on_disk_form, kind))


def attach(module: torch.nn.Embedding, weight: Weight) -> None:
    """The module must have no parameter named `weight`."""
    vars(module)["weight"] = weight
    if not isinstance(module, OnDisk):
        kind: type = type(module)
        module.__class__ = _on_disk_form(kind)
        stand_in = _stand_in.make(weight.values, weight.dtype, weight.device)
        parameter = torch.nn.Parameter(stand_in, requires_grad=False)
        module._parameters = _stand_in.Parameters(cast(OnDisk, module), parameter)


def modules_of(model: torch.nn.Module) -> dict[str, OnDisk]:
    return {name: each for name, each in model.named_modules() if isinstance(each, OnDisk)}
