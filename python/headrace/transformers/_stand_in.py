"""The parameter that stands for a weight on disk.

peft and others convert a model by `parameter.data = parameter.data.to(...)` over `parameters()`.
A stand-in has the weight's type and device, and passes such a change on. Any other write to it is
refused, unless it is known to leave the values as they are. To know that, the stand-in's aliases
and copies are of its class too, and each records what it would hold with the table in memory.

Look-ups never read a stand-in, so it is in no compiled or captured graph. It is a single zero,
since empty tensors all have the same address, and accelerate would take them for tied weights.
"""

import cmath
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol, SupportsIndex, TypeAlias

import numpy
import torch
from torch import Tensor
from torch._C import DisableTorchFunctionSubclass
from torch._subclasses.fake_tensor import is_fake
from torch.utils._pytree import tree_leaves, tree_map_only

from ._values import ARITHMETIC, CONVERSIONS, Altered, Content, Values, converted, outcome

# What any function of PyTorch takes or returns.
Dynamic: TypeAlias = Any

NAME = "stand_in"
_SHAPE = (1, 1)

# Models read these at each step, also in compiled code.
_ATTRIBUTES = ("device", "dtype", "is_cuda", "ndim", "requires_grad", "shape")
_READS = [getattr(Tensor, name).__get__ for name in _ATTRIBUTES]
_READS += [Tensor.is_floating_point, Tensor.dim, Tensor.element_size, Tensor.numel]
# Exceptions to the rule that a function writes its first argument if its name ends in "_".
_WRITING = {"__setitem__", "all_reduce", "irecv", "recv", "reduce"}
_NOT_WRITING = {"detach_", "requires_grad_", "share_memory_"}


class Owner(Protocol):
    _parameters: dict[str, Any]

    def _follow(self, values: Values, dtype: torch.dtype, device: torch.device | None) -> None: ...


@dataclass
class _Memory:
    """Aliases share one. It is frozen from the time that a module's stand-in is among them."""

    content: Content
    frozen: bool = False


def refuse(values: Content) -> NoReturn:
    assert isinstance(values, Values | Altered)
    raise TypeError(
        f"{values.module}.{NAME} stands for a weight that stays on disk, whose values cannot be "
        "changed or copied this way. Skip parameters whose requires_grad is False, or leave the "
        "module out of on_disk="
    )


def _method(function: Callable[..., Tensor]) -> Dynamic:
    return lambda *arguments, **options: _dispatch(function, arguments, options)


class StandIn(Tensor):
    """A module's stand-in, or a tensor that is derived from one."""

    _memory: _Memory
    _is_whole: bool  # and not a view, which may stand for some rows or another order
    _owners: tuple["weakref.ref[Owner]", ...] = ()

    def __new__(cls, data: Tensor, requires_grad: bool = False) -> Dynamic:
        """accelerate moves a parameter by making another of the same class."""
        return torch.nn.Parameter(data, requires_grad)

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: object,
        arguments: Sequence[Any] = (),
        options: Mapping[str, Any] | None = None,
    ) -> Dynamic:
        is_cast = function in (Tensor.to, Tensor.type_as) and len(arguments) == 2
        if is_cast and isinstance(like := arguments[1], cls):  # Keeps it out of a compiled graph.
            return arguments[0].to(like.device, like.dtype, **(options or {}))
        if function in _READS:
            with DisableTorchFunctionSubclass():
                return function(*arguments, **(options or {}))
        return _dispatch(function, arguments, options or {})

    # These do not reach __torch_function__(), or swallow its TypeError, on which Python would take
    # `x += y` for `x = x + y`.
    set_ = _method(Tensor.set_)
    __add__ = __radd__ = _method(Tensor.add)
    __mul__ = __rmul__ = _method(Tensor.mul)
    __sub__, __rsub__, __truediv__ = _method(Tensor.sub), _method(torch.rsub), _method(Tensor.div)
    __iadd__, __isub__ = _method(Tensor.add_), _method(Tensor.sub_)
    __imul__, __itruediv__ = _method(Tensor.mul_), _method(Tensor.div_)
    __ifloordiv__, __imod__ = _method(Tensor.floor_divide_), _method(Tensor.remainder_)
    __ipow__, __ixor__ = _method(Tensor.pow_), _method(Tensor.bitwise_xor_)
    __iand__, __ior__ = _method(Tensor.bitwise_and_), _method(Tensor.bitwise_or_)
    __ilshift__ = _method(Tensor.bitwise_left_shift_)
    __irshift__ = _method(Tensor.bitwise_right_shift_)

    def __deepcopy__(self, memo: dict[int, object]) -> Tensor:
        copy = self.detach().clone().requires_grad_(self.requires_grad)
        return StandIn(copy, copy.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def __reduce_ex__(self, protocol: SupportsIndex) -> Dynamic:
        """What is unpickled stands for nothing."""
        with DisableTorchFunctionSubclass():
            return self.detach().clone().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


def _track(tensor: Tensor, memory: _Memory, is_whole: bool = True) -> Tensor:
    tensor.__class__ = StandIn
    vars(tensor).update(_memory=memory, _is_whole=is_whole)
    return tensor


def make(content: Content, dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # Its tensors have no version, by which writes are noticed.
        return _track(torch.zeros(_SHAPE, dtype=dtype, device=device), _Memory(content))


def content_of(value: object) -> Content:
    return value._memory.content if isinstance(value, StandIn) and value._is_whole else None


def _owners_of(tensor: StandIn) -> list[Owner]:
    alive = (owner for reference in tensor._owners if (owner := reference()) is not None)
    return [owner for owner in alive if owner._parameters.get(NAME) is tensor]


def _set_data(tensor: StandIn, value: Dynamic) -> None:
    owners, content = _owners_of(tensor), content_of(value)
    if owners:
        if not isinstance(content, Values):
            refuse(content_of(tensor))
        for owner in owners:
            owner._follow(content, value.dtype, value.device)
        value._memory.frozen = True
    tensor.data = value
    if isinstance(value, StandIn):
        _track(tensor, value._memory, value._is_whole)
    else:
        tensor.__class__ = Tensor  # type: ignore[assignment]


def _write(target: object, content: Content) -> None:
    if isinstance(target, StandIn):
        content = converted(content, target.dtype) if target._is_whole else None
        if target._memory.frozen and content != target._memory.content:
            refuse(target._memory.content)
        target._memory.content = content


def _predict(operation: str, operands: Sequence[Any], options: Mapping[str, Any]) -> Content:
    contents = [content_of(each) for each in operands]
    tables = [content for content in contents if isinstance(content, Values | Altered)]
    otherwise = Altered(tables[0].module) if tables and operation in ARITHMETIC else None
    if operation in ARITHMETIC or operation == "copy":
        others = [each for each in (*operands, *options.values()) if not content_of(each)]
        if any(isinstance(each, Tensor) and each.numel() != 1 for each in others):
            # The zero would be broadcast over another model's table.
            return refuse(tables[0]) if tables else None
        if operation != "copy" and any(contents):
            numbers = [complex(each) for each in others if isinstance(each, Tensor | float | int)]
            if not all(map(cmath.isfinite, numbers)) or (operation == "div" and not all(numbers)):
                return otherwise
    return outcome(operation, contents, bool(options)) or otherwise


def _derived(result: Tensor, content: Content, given: list[StandIn], is_whole: bool) -> Tensor:
    """Has a result share the record of an argument that it aliases, or else hold `content`."""
    if isinstance(result, StandIn):
        return result
    for each in given:
        if torch._C._is_alias_of(result, each):  # type: ignore[attr-defined]
            return _track(result, each._memory, is_whole and each._is_whole)
    if content is None or result.shape != _SHAPE:
        return result
    content = converted(content, result.dtype)
    if result.is_inference():
        return make(content, result.dtype, result.device)
    return _track(result, _Memory(content))


def _run(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    options: Mapping[str, Any],
    others: list[StandIn],
) -> Dynamic:
    """Calls the function, and takes any write to the `others` to be of unknown values."""
    before = [(each, each._version, each.detach()) for each in others]
    try:
        return function(*arguments, **options)
    finally:
        written = [(each, data) for each, version, data in before if each._version != version]
        for each, data in written:
            if each._memory.frozen:
                each.data = data.zero_()
        for each, _ in written:
            _write(each, None)


def _unbatched(arguments: Sequence[Any]) -> list[Sequence[Any]]:
    """The operands for each tensor, if the first argument is a list, as for `_foreach_add()`."""
    if not (arguments and isinstance(arguments[0], list | tuple)):
        return [arguments or [None]]
    count = len(arguments[0])
    lists = (
        each if isinstance(each, list | tuple) and len(each) == count else [each] * count
        for each in arguments
    )
    return [*zip(*lists, strict=True)]


def _call(
    name: str, function: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]
) -> Dynamic:
    """A write that the name shows is judged before the call. Any other is found by its version."""
    operation = name.removeprefix("_foreach_").strip("_")
    given = [each for each in tree_leaves((arguments, options)) if isinstance(each, StandIn)]
    calls = _unbatched(arguments)
    contents = [_predict(operation, operands, options) for operands in calls]
    if name in _WRITING or (name[-1] == "_" and name[-2] != "_" and name not in _NOT_WRITING):
        targets = [operands[0] for operands in calls]
        for target, content in zip(targets, contents, strict=True):
            _write(target, content)
        known = {id(each._memory) for each in targets if isinstance(each, StandIn)}
        return _run(function, arguments, options, [t for t in given if id(t._memory) not in known])
    result = _run(function, arguments, options, given)
    if isinstance(result, numpy.ndarray):
        result.flags.writeable = False
    if "out" in options:
        return result
    if name.startswith("_foreach_"):
        return tuple(_derived(*pair, [], False) for pair in zip(result, contents, strict=True))
    content, is_whole = contents[0] if contents else None, operation in CONVERSIONS
    return tree_map_only(Tensor, lambda t: _derived(t, content, given, is_whole), result)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _dispatch(
    function: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]
) -> Dynamic:
    name = function.__name__
    if name in ("__get__", "__set__"):
        name = f"{name.strip('_')} {getattr(function.__self__, '__name__', '')}"  # type: ignore[attr-defined]
    with DisableTorchFunctionSubclass():
        if name == "set data":
            return _set_data(*arguments)
        if name == "get data":  # PyTorch's own would have a version of its own.
            return _call("detach", Tensor.detach, arguments, options)
        if name in ("set requires_grad", "requires_grad_") and _owners_of(arguments[0]):
            return arguments[0]  # Unfreezing a model passes it over, or DDP would wait for it.
        return _call(name, function, arguments, options)


class Parameters(dict[str, Any]):
    """A module's `_parameters`, to which torch.func and accelerate assign directly."""

    def __init__(self, owner: Owner, stand_in: Tensor) -> None:
        """The stand-in comes first, since a model's type and device are its first parameter's."""
        super().__init__({NAME: None, **owner._parameters})
        self._owner = weakref.ref(owner)
        self._adopt(stand_in)

    def _adopt(self, stand_in: Dynamic) -> None:
        stand_in._memory.frozen = True
        stand_in._owners = (*{*stand_in._owners, self._owner},)
        self._values = content_of(stand_in)
        self._held = weakref.ref(stand_in)  # torch.utils.swap_tensors() refuses it then.
        super().__setitem__(NAME, stand_in)

    def __setitem__(self, name: str, value: Dynamic) -> None:
        # torch.export puts fake tensors in the parameters' places while it traces.
        if name != NAME or (owner := self._owner()) is None or is_fake(value):
            return super().__setitem__(name, value)
        if not isinstance(content := content_of(value), Values) or value.requires_grad:
            refuse(self._values)
        # accelerate moves a parameter to where its module runs, which a table need not be.
        owner._follow(content, value.dtype, None)
        return self._adopt(value)

    def __delitem__(self, name: str) -> None:
        if name == NAME:
            refuse(self._values)
        super().__delitem__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())
