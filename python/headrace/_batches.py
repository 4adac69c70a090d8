"""Iterators that keep one batch of a table ahead of their caller."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from . import _frameworks
from ._elements import Array

if TYPE_CHECKING:
    from ._table import Table


def reading_ahead(table: "Table", keys: Iterable[object]) -> Iterator[Array]:
    ahead = None
    for key in keys:
        ticket, ahead = ahead, table.read_async(key)
        if ticket:
            yield ticket.wait()
    if ahead:
        yield ahead.wait()


def prefetching(table: "Table", keys: Iterable[object]) -> Iterator[Array]:
    """A batch is read only when it is asked for, so it shows every write made until then."""
    ahead: list[object] = []
    for key in keys:
        rows = [table.read(earlier) for earlier in ahead]
        # The caller may refill one buffer with each batch's ids.
        owner = _frameworks.owner_of(key)
        ahead = [owner.copy(key) if owner else list(key) if type(key) is list else key]
        table.prefetch(key)
        yield from rows
    yield from map(table.read, ahead)
