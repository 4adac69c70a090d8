"""A sharded table's lookups: ids go to the ranks that own them, and rows come back.

    survey -> all-gather a header -> ids to owners -> gather -> rows back -> pool
    step   <- collect             <- sums to owners          <- sum for each distinct id

The survey, in apps/ranks/survey.h, merges the repeats. Its header says how many distinct ids each
rank owns, and whether anything is wrong. Every rank reads every header, so all go on or all raise.
That is the host's only wait for the device.

A batch whose ids are all the rank's own does not travel: it is looked up as by a plain module. If
no rank's batch travels, the all-to-alls are left out.
"""

import functools
import itertools
import struct
from collections.abc import Callable
from ctypes import c_char_p, c_void_p
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor

from . import _contributions, _frameworks, _rounds, _training, _unused
from . import _torch_ops as ops
from ._backward_order import Sums
from ._contributions import Contribution, address, sum_type
from ._gradient import uncompiled
from ._native import check, library
from ._ranks import Sharding
from ._rounds import BAD_ID, BAD_OFFSETS, BELOW_PADDING, COUNTS, FAILURE, HAS_PADDING, TRAVELS
from ._table import Table

_TORCH = _frameworks.named("torch")
_pack_survey = struct.Struct("P2Qq2QP P2QPQ 2PQ").pack  # an id_survey
library.native_survey.argtypes = (c_void_p, c_char_p, c_void_p)


class Bags(NamedTuple):
    starts: Tensor  # of int64
    weights: Tensor | None
    mean: bool


class Route(NamedTuple):
    """One lookup's ways, which its gradient takes back."""

    number: int  # of its round
    travels: bool
    places: Tensor  # of each id: among the distinct ones if they travel, else in this rank's rows
    distinct: int  # how many travel
    padding_place: int  # or -1
    sent: list[int]  # how many go to each rank
    received: list[int]
    asked: Tensor | None  # the received ids, as rows of this rank's; None if no rank's travel


class Exchange:
    """Serves one kind of lookup. `padding` is -1, a row, or the number of rows. All ranks must have
    the same `tag`."""

    def __init__(
        self, local: Table, padding: int, tag: int, *, trained: bool, always_travels: bool
    ) -> None:
        assert local._sharding
        self.local = local
        self.sharding = sharding = local._sharding
        self._row, self._key = ops.row_like(local), local._key
        padding = int(padding)  # For NumPy's, a range would search all its members.
        self._own_padding = padding - sharding.rows.start if padding in sharding.rows else -1
        if padding == sharding.bounds[-1]:
            self._own_padding = len(sharding.rows)
        with torch.inference_mode(False):
            self._bounds = torch.tensor(sharding.bounds, device=local.device)
            self._header = self._bounds.new_empty(sharding.rounds.words)
        self._settings = (
            self._bounds.data_ptr(),
            sharding.size,
            sharding.rank,
            padding,
            always_travels,
        )
        self._tag = _rounds.tag_of(_rounds.LOOKUP, sharding.tag, tag, padding, trained)
        self._header_address = self._header.data_ptr()
        self._trained = trained
        if trained:
            sharding.backward_order.trainings.add(_training.of(local))

    def look_up(self, proxy: Tensor | None, ids: Tensor, bags: Bags | None) -> Tensor:
        """`ids` has one dimension. Returns a row for each bag, or else for each id."""
        route = self._find_route(ids.contiguous(), bags)
        return self.pool(route, bags) if proxy is None else _record(proxy, self, route, bags)

    def _survey(self, ids: Tensor, starts: Tensor | None) -> Tensor:
        count = ids.shape[0]
        slot_count = 1 << (count * 3 // 2).bit_length()
        results, slots = self._bounds.new_empty(count), self._bounds.new_empty(slot_count)
        survey = _pack_survey(
            *self._settings,
            *(self._tag | self.sharding.rounds.passes, self._header_address),
            *(ids.data_ptr(), ids.itemsize, count),
            *(address(starts), 0 if starts is None else starts.shape[0]),
            *(results.data_ptr(), slots.data_ptr(), slot_count),
        )
        check(library.native_survey(self.local._store.handle, survey, self.local._stream(_TORCH)))
        return results

    def _find_route(self, ids: Tensor, bags: Bags | None) -> Route:
        sharding = self.sharding
        self.local._store.take_failure()  # The survey tells of those that are still to come.
        sharding.raise_deferred()
        results = self._survey(ids, None if bags is None else bags.starts)
        headers = sharding.meet(self._header)
        own, number = headers[sharding.rank], sharding.rounds.count
        if any(any(each[BAD_ID:TRAVELS]) for each in headers):
            sharding.share_faults(functools.partial(self._raise_faults, own, ids))
        if not any(each[TRAVELS] for each in headers):
            return Route(number, False, results, 0, self._own_padding, [], [], None)

        sent, count = own[COUNTS:-1], sum(own[COUNTS:])
        received = [each[COUNTS + sharding.rank] for each in headers]
        if self._trained:
            sums = Sums(number, sent, received, len(self._row), sum_type(self._row.dtype))
            sharding.backward_order.expected.append(sums)
        distinct = results.sort().values if own[TRAVELS] else results
        asked = results.new_empty(sum(received))
        sharding.all_to_all(asked, received, distinct[: sum(sent)], sent)
        asked.sub_(sharding.rows.start)
        if not own[TRAVELS]:
            return Route(number, False, results, 0, self._own_padding, sent, received, asked)
        padding_place = own[BELOW_PADDING] if own[HAS_PADDING] else -1
        places = torch.searchsorted(distinct, ids)
        return Route(number, True, places, count, padding_place, sent, received, asked)

    def _raise_faults(self, header: list[int], ids: Tensor) -> None:
        self.local._store.take_failure()
        if header[BAD_ID]:
            culprit, count = int(ids[header[BAD_ID] - 1]), self.sharding.bounds[-1]
            raise IndexError(f"the id {culprit} is out of range for a table of {count} rows")
        if header[BAD_OFFSETS]:
            raise ValueError("the offsets must start at 0, never fall, and not pass the ids' end")

    def _read(self, count: int, operator: ops.Operator, *arguments: object) -> Tensor:
        """Returns `count` rows, which are zeros after a failure that the others learn of later."""
        try:
            return ops.call(self.local, operator, self._row, None, *arguments)
        except (OSError, ValueError) as error:
            self.sharding.defer(error)
            return self._row.new_zeros((count, self._row.shape[0]))

    def _gather(self, ids: Tensor, padding: int = -1) -> Tensor:
        return self._read(ids.shape[0], ops.gather, ids, self._key, padding)

    def pool(self, route: Route, bags: Bags | None) -> Tensor:
        if route.asked is not None:
            rows = self._fetch(route, route.asked)
            if route.travels:
                return _pool_fetched(rows, route, bags)
        if bags is None:
            return self._gather(route.places, self._own_padding)
        arguments = (route.places, *bags[:2], self._key, bags.mean, self._own_padding)
        return self._read(bags.starts.shape[0], ops.bag, *arguments)

    def _fetch(self, route: Route, asked: Tensor) -> Tensor:
        """A row for each distinct id that travels."""
        given = self._gather(asked)
        to = rows = given.new_empty((route.distinct, given.shape[1]))
        if sum(route.sent) < route.distinct:
            to = rows[:-1]
            rows[-1].view(torch.uint8).zero_()
        # The back ends do not have all of a table's types.
        self.sharding.all_to_all(
            to.view(torch.uint8), route.sent, given.view(torch.uint8), route.received
        )
        return rows

    def collect(self, route: Route, gradient: Contribution, *, has_met: bool = False) -> Tensor:
        """Sets aside what all ranks have for this one's rows. Returns the proxy's token.

        `has_met` says that a round has shown all ranks to be at this lookup."""
        training, scale = _training.of(self.local), self.sharding.scale
        if route.asked is None:
            self.sharding.rounds.note_backward(route.number)
        elif has_met or self.sharding.backward_order.take_turn(self.sharding, route.number):
            training.collect(self._send_back(route, route.asked, gradient))
        else:  # With an empty gradient, this rank still clips and unscales with the others.
            training.collect(_contributions.merge(self.local, []))
        if not route.travels:
            training.collect(own := gradient.copy())
            if scale != 1:
                own.rows.mul_(scale)
        return training.token

    def collect_late(self, route: Route, gradient: Contribution | None) -> None:
        """After a backward pass, in which only some ranks may have had a gradient. It waits."""
        sharding = self.sharding
        tag = _rounds.tag_of(_rounds.BACKWARD, sharding.tag, route.number)
        header = sharding.rounds.header(tag, sharding.device, flag=gradient is None)
        have_one = [not each[FAILURE] for each in sharding.meet(header)]
        if not any(have_one):
            return
        if route.asked is not None and not all(have_one):
            kept = itertools.compress(torch.split(route.asked, route.received), have_one)
            received = [count * has for count, has in zip(route.received, have_one, strict=True)]
            route = route._replace(asked=torch.cat(list(kept)), received=received)
        if gradient is None:  # As for an empty batch.
            gradient = _contributions.merge(self.local, [])
            route = route._replace(travels=False, distinct=0, sent=[0] * sharding.size)
        work = functools.partial(self.collect, route, gradient, has_met=True)
        with torch.enable_grad():
            _Late.apply(_training.of(self.local).proxy, work).backward()  # type: ignore[no-untyped-call]

    def _send_back(self, route: Route, asked: Tensor, gradient: Contribution) -> Contribution:
        sharding, shape = self.sharding, (route.distinct, gradient.rows.shape[1])
        sums = gradient.rows.new_empty(shape, dtype=sum_type(gradient.rows.dtype))
        if route.travels:
            try:
                _contributions.add_up(self.local, gradient, sharding.scale, sums)
            except (OSError, ValueError) as error:
                sharding.defer(error)
                sums.zero_()
            if route.padding_place >= 0:
                sums[route.padding_place].zero_()
                sums = sums[: sum(route.sent)]
        rows = sums.new_empty((asked.shape[0], shape[1]))
        sharding.all_to_all(rows, route.received, sums, route.sent)
        return Contribution(asked, None, None, rows, padding=self._own_padding)


def _pool_fetched(rows: Tensor, route: Route, bags: Bags | None) -> Tensor:
    if bags is None:
        return rows.index_select(0, route.places)
    if not route.distinct:
        return rows.new_zeros((bags.starts.shape[0], rows.shape[1]))
    padding = None if route.padding_place < 0 else route.padding_place
    settings = (False, int(bags.mean), False, bags.weights, False, padding)
    if bags.mean and rows.is_cpu:  # There PyTorch rounds the sum first, which can overflow.
        wide = rows.to(sum_type(rows.dtype))
        return torch.embedding_bag(wide, route.places, bags.starts, *settings)[0].to(rows.dtype)
    return torch.embedding_bag(rows, route.places, bags.starts, *settings)[0]


def announce(sharding: Sharding, error: Exception) -> NoReturn:
    """For a rank that cannot begin the lookup which the others have."""

    def fail() -> None:
        raise error

    sharding.meet(sharding.rounds.header(_rounds.LOOKUP, sharding.device, flag=True))
    sharding.share_faults(fail)
    raise error


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: ops.Context, proxy: Tensor, exchange: Exchange, route: Route, bags: Bags | None
    ) -> Tensor:
        ctx.exchange, ctx.route, ctx.mean = exchange, route, bool(bags and bags.mean)
        ctx.save_for_backward(*(bags[:2] if bags else (None, None)))
        ctx.hold = None
        if _unused.current is not None:
            ctx.hold = _unused.current.add(functools.partial(exchange.collect_late, route))
            ctx.set_materialize_grads(False)  # Zeros would move their rows under Adam.
        return exchange.pool(route, bags)

    @staticmethod
    @uncompiled
    def backward(ctx: ops.Context, rows: Tensor | None) -> tuple[Tensor | None, ...]:
        starts, weights = ctx.saved_tensors
        places, padding = ctx.route.places, ctx.route.padding_place
        if rows is None:  # Only a held lookup is called without a gradient.
            return ctx.hold(None), None, None, None
        gradient = Contribution(places, starts, weights, rows.contiguous(), ctx.mean, padding)
        if ctx.hold:
            return ctx.hold(gradient), None, None, None
        return ops.tied_to(rows, ctx.exchange.collect(ctx.route, gradient)), None, None, None


class _Late(torch.autograd.Function):
    """Gives a proxy its gradient in a backward pass of its own."""

    @staticmethod
    def forward(ctx: ops.Context, proxy: Tensor, collect: Callable[[], Tensor]) -> Tensor:
        ctx.collect = collect
        return proxy.new_zeros(())

    @staticmethod
    @uncompiled
    def backward(ctx: ops.Context, _: Tensor) -> tuple[Tensor, None]:
        return ctx.collect(), None


# As in _torch_ops.py, this spares Function.apply()'s preparations for torch.func.
_record: Callable[..., Tensor] = super(torch.autograd.Function, _Recorded).apply
