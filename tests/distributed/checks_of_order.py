"""Backward passes in any order give the right gradients, or change no table and raise on all."""

import contextlib
import itertools
from unittest import mock

import pytest
import torch
from checking import LAST, ROWS, check, ids_of, new_table, plain_like, pull, step
from rank import DEVICE, RANK, RANKS, all_rows
from torch.testing import assert_close

import headrace.distributed as sharded
from headrace import _backward_order, optim

MIXED = "not made the same backward passes"
ORDERS = list(itertools.permutations(range(3)))


@contextlib.contextmanager
def three_lookups(cache):
    """Two are of one table, and the other's has another width and type."""
    with new_table(cache) as first, new_table(cache, width=3, dtype=torch.float32) as second:
        yield [sharded.ShardedEmbedding(table) for table in (first, first, second)]


def uneven_ids(rank, number):
    return ids_of(rank, number, 4 + 9 * number + rank)


def every_id(rank, number):
    """The messages of one table's lookups have the same sizes."""
    return torch.arange(ROWS, device=DEVICE)


def own_ids(rank, number):
    return ROWS * rank // RANKS + ids_of(rank, number, 5, rows=ROWS // RANKS)


def losses_of(lookups, batch_of, rank=RANK):
    return [pull(each(batch_of(rank, n)), rank + n) for n, each in enumerate(lookups)]


def held_by(optimizer):
    """This rank's rows, their state and the counts of steps. It makes no collective call."""
    tables = [*optimizer._tables.values(), *optimizer._states.values()]
    return [each[:] for each in tables] + [s["step"].clone() for s in optimizer.state.values()]


def assert_unchanged(optimizer, before):
    assert_close(held_by(optimizer), before, rtol=0, atol=0)


def follow_in_order(lookups, optimizer, batch_of, order):
    """`optimizer` is an SGD."""
    plain = {each.table: plain_like(torch.nn.Embedding, each.table) for each in lookups}
    losses = losses_of(lookups, batch_of)
    for number in order:
        losses[number].backward(retain_graph=True)
    for rank in range(RANKS):
        losses = losses_of([plain[each.table] for each in lookups], batch_of, rank)
        (sum(losses[number] for number in order) / RANKS).backward()
    weights = [each.weight for each in plain.values()]
    step(optimizer, torch.optim.SGD(weights, optimizer.defaults["lr"]))
    assert_close([all_rows(table) for table in plain], [each.cpu() for each in weights])


@check
def any_order_that_the_ranks_share_follows_pytorch(cache):
    with three_lookups(cache) as lookups:
        optimizer = optim.SGD(lookups, 0.1)
        for order in [*ORDERS, (0,), (1, 0), (2, 2, 0, 1, 0)]:
            follow_in_order(lookups, optimizer, uneven_ids, order)


@check
def so_do_different_orders_if_no_id_travels(cache):
    with three_lookups(cache) as lookups:
        optimizer = optim.SGD(lookups, 0.1)
        for first in range(len(ORDERS)):
            follow_in_order(lookups, optimizer, own_ids, ORDERS[(first + RANK) % len(ORDERS)])
        if RANKS > 1:
            losses = losses_of(lookups, own_ids)
            sum(losses[RANK == LAST :]).backward()
            with pytest.raises(RuntimeError, match="left out a backward pass"):
                lookups[0].table.check()


@check
def different_orders_change_nothing_and_are_raised_by_the_next_call(cache):
    if RANKS == 1:
        return
    with three_lookups(cache) as lookups:
        optimizer, other = optim.Adam(lookups, 0.1), optim.SGD(lookups, 0.1)
        scaler = torch.amp.GradScaler(torch.device(DEVICE).type, init_scale=1)

        def clip_and_step():
            torch.nn.utils.clip_grad_norm_([each.proxy for each in lookups[1:]], 0.1)
            step(optimizer)

        def step_scaled():
            scaler.step(optimizer), scaler.update()

        endings = itertools.cycle([optimizer.step, clip_and_step, step_scaled, lambda: None])
        calls = itertools.cycle(
            [lambda: lookups[0](every_id(RANK, 0)), optimizer.state_dict, lookups[2].table.flush]
        )
        pairs = [*itertools.permutations(ORDERS, 2), ((2, 1, 0), (2, 1, 2)), ((2, 0), (2, 1))]
        for batch_of, pair in itertools.product([uneven_ids, every_id], pairs):
            before, losses = held_by(optimizer), losses_of(lookups, batch_of)
            for number in pair[RANK == LAST]:
                scaler.scale(losses[number]).backward(retain_graph=True)
            next(endings)()
            with pytest.raises(RuntimeError, match=MIXED):
                next(calls)()
            optimizer.step()  # as a program might that has caught the error
            assert_unchanged(optimizer, before)
        follow_in_order(lookups, other, uneven_ids, (2, 1, 0))


@check
def nor_does_a_step_after_each_of_those_passes(cache):
    if RANKS == 1:
        return
    with three_lookups(cache) as lookups:
        optimizer = optim.Adagrad(lookups, 0.1)
        for first in range(3):
            before, losses = held_by(optimizer), losses_of(lookups, uneven_ids)
            for number in range(3):
                losses[(first + RANK - number) % 3].backward()
                step(optimizer)
            with pytest.raises(RuntimeError, match=MIXED):
                lookups[0].table.check()
            assert_unchanged(optimizer, before)


@check
def nor_does_a_pass_or_a_norm_while_the_others_make_another_call(cache):
    """No rank is left waiting, even if the program catches the errors and goes on."""
    with three_lookups(cache) as lookups:
        optimizer, table = optim.Adam(lookups, 0.1), lookups[0].table
        calls = {
            "expected pass": lambda: losses[1].backward(),
            "earlier pass": lambda: losses[0].backward(),
            "norm": lambda: torch.nn.utils.clip_grad_norm_(lookups[2].proxy, 0.1),
            "lookup": lambda: lookups[0](every_id(RANK, 0)),
            "check": table.check,
        }
        for names in itertools.product(calls, repeat=min(RANKS, 3)):
            if len(set(names)) == 1 or set(names) == {"lookup", "check"}:
                continue
            before, losses = held_by(optimizer), losses_of(lookups, uneven_ids)
            losses[2].backward()
            name, waiting = names[RANK % 3], {"lookup", "check"}
            raises = name in waiting or (name == "earlier pass" and {*waiting, "norm"} & {*names})
            told = pytest.raises(RuntimeError, match="rank 0 is in")
            with told if raises else contextlib.nullcontext():
                calls[name]()
            optimizer.step()
            with pytest.raises(RuntimeError, match=MIXED):
                table.check()
            assert_unchanged(optimizer, before)


@check
def the_parameters_that_are_excluded_can_be_clipped(cache):
    with contextlib.ExitStack() as stack:
        tables = [stack.enter_context(new_table(cache)) for _ in range(6)]
        lookups = torch.nn.ModuleList(map(sharded.ShardedEmbedding, tables))
        _optimizer = optim.SGD(lookups)
        sum(losses_of(lookups, uneven_ids)).backward()
        clipped = [sharded.exclude_tables(lookups), lookups.parameters()]
        assert_close(*(torch.nn.utils.clip_grad_norm_(each, 1e9) for each in clipped))
        tables[0].check()


@check
def rounds_that_no_call_reads_do_not_pile_up_and_a_mixed_one_is_kept(cache):
    """As when only the dense part is still in use, but all parameters are clipped."""
    with three_lookups(cache) as lookups, mock.patch.object(_backward_order, "MAX_UNREAD", 4):
        optimizer, table = optim.SGD(lookups, 0.1), lookups[0].table
        for odd in [None, *range(5)] if RANKS > 1 else [None]:
            sum(losses_of(lookups, uneven_ids)).backward()
            for number in range(12):
                lookups[2 * (number == odd and RANK == LAST)].proxy.grad.norm()
                assert len(table._sharding.backward_order.unread) <= 4
            before = all_rows(table)
            step(optimizer)
            assert torch.equal(all_rows(table), before) == (odd is not None)
            if odd is not None:
                with pytest.raises(RuntimeError, match=MIXED):
                    table.check()


@check
def the_usual_order_reads_nothing_back_in_the_pass_or_the_step(cache):
    with three_lookups(cache) as lookups:
        optimizer = optim.Adam(lookups, 0.1)
        losses_of(lookups, uneven_ids)  # which never get a backward pass
        loss = sum(losses_of(lookups, uneven_ids))
        with contextlib.ExitStack() as stack:
            for name in "tolist", "item", "__bool__", "__int__":
                stack.enter_context(mock.patch.object(torch.Tensor, name, side_effect=OSError))
            stack.enter_context(mock.patch.object(torch, "tensor", side_effect=OSError))
            loss.backward()
            step(optimizer)
        lookups[0].table.check()


@check
def a_norm_waits_only_once_for_lookups_that_had_no_backward_pass(cache):
    with three_lookups(cache) as lookups:
        _optimizer = optim.SGD(lookups)
        losses_of(lookups, uneven_ids)[2].backward()
        lookups[2].proxy.grad.norm()
        sum(losses_of(lookups, uneven_ids)).backward()
        with mock.patch.object(torch.Tensor, "tolist", side_effect=OSError):
            lookups[2].proxy.grad.norm()
