"""Keeps backward passes that differ between ranks from changing a table, without a wait.

The all-to-all of a lookup's gradients has that lookup's sizes. Ranks in different lookups would
swap their gradients, hang or abort. So a round comes first, whose tag names the lookup. Its result
is on the device, and all ranks know which lookup to expect: the latest that has not had its turn.

    this rank has       the others have         this rank
    the expected one    any                     sends at once, and leaves the round unread
    another             the same                waits for the round, and sends
    another             the expected one, some  waits, and sends zeros in the expected sizes
    another             others again            waits, and sends nothing

A rank in any other call sends those zeros too, so a norm waits while a lookup is expected. Thus the
sizes always match. From a round whose tags differ, the device skips every step of the group's
tables. The next call that waits anyway reads the rounds, drops the gradients and raises.
"""

from __future__ import annotations

import collections
import weakref
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from . import _exit, _rounds
from ._rounds import BACKWARD, KIND, NORM, PASSES, TAG, Rounds

if TYPE_CHECKING:
    from ._ranks import Sharding
    from ._training import Training

# Some lookups never get a backward pass. One that has been forgotten costs only a wait.
MAX_EXPECTED = 4096
# A program may go on taking norms and steps with no call that reads their rounds.
MAX_UNREAD = 256
_MIXED = (
    "the ranks have not made the same backward passes and norms in the same order. No step has "
    "changed their sharded tables since, and those tables' gradients have been dropped. "
    + _rounds.RULE
)


class Sums(NamedTuple):
    """The form of one lookup's all-to-all of gradients."""

    lookup: int  # the number of its round
    sent: list[int]
    received: list[int]
    columns: int
    dtype: torch.dtype

    def send_zeros(self, sharding: Sharding) -> None:
        to, given = (
            torch.zeros((sum(counts), self.columns), dtype=self.dtype, device=sharding.device)
            for counts in (self.received, self.sent)
        )
        sharding.all_to_all(to, self.received, given, self.sent)


class BackwardOrder:
    """That of one group. Every rank has the same lookups in `expected`."""

    def __init__(self) -> None:
        self.expected: collections.deque[Sums] = collections.deque(maxlen=MAX_EXPECTED)
        self.unread: list[Tensor] = []  # each rank's header, of rounds that some did not wait for
        self.trainings: weakref.WeakSet[Training] = weakref.WeakSet()

    def take_turn(self, sharding: Sharding, lookup: int) -> bool:
        """Returns whether this rank is to make that lookup's all-to-all now."""
        expected, tag = self.expected, _tag_of(lookup)
        # Unlike a copy from the host, filling does not wait.
        header = torch.full((sharding.rounds.words,), tag, device=sharding.device)
        every = sharding.all_gather(header)
        if expected and expected[-1].lookup == lookup:
            expected.pop()
            self.leave_unread(every)
            return True
        tags = set(every[:, TAG].tolist())
        if tags == {tag}:
            while expected and expected[-1].lookup >= lookup:
                expected.pop()
            return True
        if any(each & KIND != BACKWARD for each in tags):
            sharding.read(every)  # which raises, as it does on the ranks in the other call
        _exit.unraised[self] = RuntimeError(_MIXED)  # in case no call follows
        self.give_way(sharding, every, tags)
        return False

    def note_norm(self, sharding: Sharding, every: Tensor) -> None:
        if self.expected:
            tags = set(every[:, TAG].tolist())
            if any(each & KIND != NORM for each in tags):
                _exit.unraised[self] = RuntimeError(_MIXED)
                self.give_way(sharding, every, tags)
                return
            self.expected.clear()  # so that the next norm need not wait
        self.leave_unread(every)

    def give_way(self, sharding: Sharding, every: Tensor, tags: set[int]) -> None:
        """For a round whose tags differ, after which some ranks may have gone on."""
        self.leave_unread(every)
        if self.expected and _tag_of(self.expected[-1].lookup) in tags:
            self.expected.pop().send_zeros(sharding)

    def leave_unread(self, every: Tensor) -> None:
        if len(self.unread) == MAX_UNREAD:  # One stands for all: a mixed one, if there is any.
            stacked = torch.stack(self.unread)
            self.unread = [*stacked.index_select(0, _differences(stacked).sum(1).argmax())]
        self.unread.append(every)

    def is_mixed(self) -> Tensor:
        """Whether the tags of any unread round differ. There must be such a round."""
        return _differences(torch.stack(self.unread)).any()

    def raise_if_mixed(self, rounds: Rounds) -> None:
        """It waits. Afterwards the ranks can go on."""
        is_mixed = bool(self.is_mixed())
        self.unread.clear()
        if is_mixed:
            for training in self.trainings:
                training.proxy.grad = None
            rounds.passes = 0
            _exit.unraised.pop(self, None)
            raise RuntimeError(_MIXED)


def _differences(rounds: Tensor) -> Tensor:
    """For each round and rank, whether its tag is another than the first rank's."""
    tags = rounds[:, :, TAG] & ~PASSES
    return tags != tags[:, :1]


def _tag_of(lookup: int) -> int:
    return _rounds.tag_of(BACKWARD, lookup)


_by_rounds: weakref.WeakKeyDictionary[Rounds, BackwardOrder] = weakref.WeakKeyDictionary()


def of(rounds: Rounds) -> BackwardOrder:
    return _by_rounds.setdefault(rounds, BackwardOrder())
