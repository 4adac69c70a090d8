"""Keeps the ranks of a process group in the same call of their sharded tables.

A back end pairs collectives by their order alone. If the ranks' calls differ, it swaps their data,
hangs or aborts. So every call opens with a round: an all-gather of headers that have one size. A
header's first word says what its rank is doing, and all ranks raise if those differ.

A backward pass or a norm seldom waits for its round: see _backward_order.py. A lookup whose ids
stayed on their ranks has no round in its backward pass, and is right in any order. Each rank keeps
a hash of which of those it has made, and the next round compares the hashes.
"""

import weakref

import torch
import torch.distributed as dist
from torch import Tensor

# The words of a header, from survey.h.
TAG, BAD_ID, BAD_OFFSETS, FAILURE, TRAVELS, HAS_PADDING, BELOW_PADDING, COUNTS = range(8)

# A tag's fields: the kind of call, the hash, and which call of that kind it is, or 0 for any.
KIND, PASSES, WHICH = 3 << 60, (2**30 - 1) << 30, 2**30 - 1
LOOKUP, BACKWARD, NORM, OTHER = (number << 60 for number in range(4))
_KINDS = {
    LOOKUP: "a lookup",
    BACKWARD: "a backward pass",
    NORM: "a norm of a table's gradient",
    OTHER: "a call such as state_dict(), flush() or close()",
}
RULE = (
    "Every rank of a sharded table must make the same lookups, backward passes and other calls, in "
    "the same order, even to evaluate or to save"
)


def tag_of(kind: int, *numbers: int) -> int:
    return kind | 1 + hash(numbers) % WHICH


class Rounds:
    """Those of one group, whichever table makes them."""

    def __init__(self, size: int) -> None:
        self.words = COUNTS + size + 1  # of a header
        self.count = 0
        self.passes = 0  # the hash, in its place in a tag

    def header(self, tag: int, device: str, *, flag: bool = False) -> Tensor:
        """For a call that has no survey. The flag is in the word FAILURE."""
        words = [0] * self.words
        words[TAG], words[FAILURE] = tag | self.passes, flag
        with torch.inference_mode(False):
            return torch.tensor(words, device=device)

    def note_backward(self, lookup: int) -> None:
        """`lookup` is what `count` was after that lookup's round."""
        self.passes = (self.passes + hash((lookup,))) & PASSES

    def check(self, headers: list[list[int]]) -> None:
        tags = {header[TAG] for header in headers}
        if len(tags) == 1:
            return
        kinds = [_KINDS[header[TAG] & KIND] for header in headers]
        for rank, kind in enumerate(kinds):
            if kind != kinds[0]:
                raise RuntimeError(f"rank 0 is in {kinds[0]}, but rank {rank} in {kind}. {RULE}")
        if len({tag & PASSES for tag in tags}) > 1:
            self.passes = 0  # on every rank, so that they can go on
            raise RuntimeError(f"a rank has left out a backward pass that another made. {RULE}")
        if len({tag & WHICH for tag in tags} - {0}) == 1:
            return
        if kinds[0] == _KINDS[LOOKUP]:
            raise RuntimeError(
                "the ranks are not making the same lookup: each must call the same sharded modules "
                "in the same order, with the same features and padding, and all with gradients or "
                "all without"
            )
        raise RuntimeError(f"each rank is in {kinds[0]}, but not in the same one. {RULE}")


def explain(error: RuntimeError) -> None:
    """For the back end's own error, which is all that shows of a rank that never comes."""
    error.args = (f"{error}\nAnother rank has ended, or has not made this call. {RULE}",)


_by_group: "weakref.WeakKeyDictionary[dist.ProcessGroup, dict[str, Rounds]]"
_by_group = weakref.WeakKeyDictionary()


def of(group: dist.ProcessGroup, device: str) -> Rounds:
    """Each device's are apart, since autograd runs their passes on different threads."""
    return _by_group.setdefault(group, {}).setdefault(device, Rounds(group.size()))
