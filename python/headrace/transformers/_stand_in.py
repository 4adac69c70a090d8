"""The parameter that stands for a weight on disk.

peft and others convert a model by `parameter.data = parameter.data.to(...)` over `parameters()`.
A stand-in has the weight's type and device, and passes such a change on. Look-ups never read it, so
it is in no compiled or captured graph. It has one element, since empty tensors all have the same
address, and accelerate would take them for tied weights.
"""

import weakref
from collections.abc import Callable
from typing import ClassVar, NoReturn

import torch
from torch import Tensor

NAME = "stand_in"


class _Unfillable(Tensor):
    """Refuses what torch.nn.init calls, which would otherwise leave the weight as it was."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def _refuse_filling(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError(
            f"a parameter named {NAME} stands for a weight that stays on disk, so it cannot be "
            "initialised. Pass it over, or leave its module out of on_disk="
        )

    fill_ = zero_ = normal_ = uniform_ = _refuse_filling

    def detach(self) -> Tensor:
        """Parameter() takes a subclass only if this keeps its type."""
        return super().detach().as_subclass(_Unfillable)


class StandIn(torch.nn.Parameter, _Unfillable):
    _follow: ClassVar["weakref.WeakMethod[Callable[[StandIn, Tensor], None]]"]

    @property
    def data(self) -> Tensor:
        return super().data.as_subclass(_Unfillable)

    @data.setter
    def data(self, value: Tensor) -> None:
        self.detach().data = value  # The weight must not follow data that PyTorch refuses.
        if follow := self._follow():
            follow(self, value)
        Tensor.data.__set__(self, value)  # type: ignore[attr-defined]

    @property
    def requires_grad(self) -> bool:
        """Unfreezing a model passes it over, or DDP would wait for its gradient."""
        return False

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        pass

    def requires_grad_(self, mode: bool = True) -> "StandIn":
        return self


def make(like: Tensor, follow: Callable[[StandIn, Tensor], None]) -> StandIn:
    """The method `follow` is called with the stand-in and its new data. A class of its own keeps
    that, since accelerate moves a parameter by making another of the same class."""
    kind: type[StandIn] = type("StandIn", (StandIn,), {"_follow": weakref.WeakMethod(follow)})
    return kind(like, requires_grad=False)
