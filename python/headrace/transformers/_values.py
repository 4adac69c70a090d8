"""What a tensor would hold if a table on disk were in memory, worked out without reading it."""

import enum
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import torch


def _is_exact(old: torch.dtype, new: torch.dtype) -> bool:
    return old == new or (
        old.is_floating_point
        and new.is_floating_point
        and old.itemsize < new.itemsize
        and torch.finfo(old).max <= torch.finfo(new).max
    )


@dataclass(frozen=True)
class Values:
    """A table's values. `casts` has the stored type, and then each conversion that may round."""

    origin: Hashable
    casts: tuple[torch.dtype, ...]
    module: str = field(compare=False)

    def to(self, dtype: torch.dtype) -> "Values":
        exact = _is_exact(self.casts[-1], dtype)
        return self if exact else replace(self, casts=(*self.casts, dtype))

    def is_cast_of(self, other: "Values") -> bool:
        return (self.origin, self.casts[: len(other.casts)]) == (other.origin, other.casts)


@dataclass(frozen=True, eq=False)
class Altered:
    """What arithmetic has made of a table's values."""

    module: str


class Fill(enum.Enum):
    ZERO = enum.auto()
    EMPTY = enum.auto()


# None is for anything else.
Content: TypeAlias = Values | Altered | Fill | None

CONVERSIONS = {"clone", "contiguous", "detach", "pin_memory", "to", "type", "type_as"}
CONVERSIONS |= {"bfloat16", "cpu", "cuda", "double", "float", "half"}
ARITHMETIC = {"add", "sub", "rsub", "mul", "div", "lerp"}
_FILLS = {"empty_like": Fill.EMPTY, "zeros_like": Fill.ZERO}


def converted(content: Content, dtype: torch.dtype) -> Content:
    return content.to(dtype) if isinstance(content, Values) else content


def outcome(operation: str, operands: Sequence[Content], has_options: bool) -> Content:
    """The result of a function of PyTorch, before it is converted to the result's type.

    Tables are taken to be finite, and -0 to equal 0. The caller must rule out a factor that is not
    finite, and a divisor of 0.
    """
    first, second, *_ = *operands, None, None
    is_pair = len(operands) == 2
    if operation in CONVERSIONS or (operation == "lerp" and first == second):
        return first
    if operation == "copy":
        return second
    if isinstance(first, Values) and operation in _FILLS:
        return _FILLS[operation]
    match operation, first, second:
        case "add" | "sub", _, Fill.ZERO if is_pair:
            return first
        case "add", Fill.ZERO, _ if is_pair and not has_options:  # alpha= would scale it.
            return second
        case "sub", Values(), _ if first == second and is_pair and not has_options:
            return Fill.ZERO
        case ("mul", Fill.ZERO, _) | ("mul", _, Fill.ZERO) | ("div", Fill.ZERO, None) if is_pair:
            return Fill.ZERO
    return None
