"""The way that a key takes: the short path, the general one, the cache or a transfer."""

import numpy
import pytest
import torch
from arrays import DEVICE, assert_same, on_device, random_array, table_of

import headrace

ARRAY = random_array((50, 3, 2), "i4")
MIB = 1 << 20


@pytest.fixture
def table(cache):
    with table_of(ARRAY, cache, "r+") as table:
        table[on_device([0])]  # The first tensor takes the general path.
        yield table


@pytest.mark.parametrize("shape", [(), (0,), (5,), (2, 3)])
@pytest.mark.parametrize("row_shape", [(), (3, 2)])
@pytest.mark.parametrize("id_type", [torch.int32, torch.int64])
def test_ready_tensors_are_not_converted(cache, monkeypatch, shape, row_shape, id_type):
    array = random_array((50, *row_shape), "f4")
    ids = numpy.arange(-2, numpy.prod(shape, dtype=int) - 2).reshape(shape)
    key, rows = on_device(ids).to(id_type), random_array(shape + row_shape, "f4", seed=1)
    with table_of(array, cache, "r+") as table:
        table[key]
        monkeypatch.delattr("headrace._keys.of_array")
        assert_same(table[key], array[ids])
        table[key] = on_device(rows)
        array[ids] = rows
        assert_same(table[:], array)


def test_tensors_that_are_not_ready_are_converted(table):
    ids, expected = on_device([1, 2, 3, 4]), ARRAY.copy()
    for key, meant in [
        (ids[::2], [1, 3]),
        (ids.view(2, 2).T, [[1, 3], [2, 4]]),
        (ids._neg_view(), [-1, -2, -3, -4]),
        (ids.short(), [1, 2, 3, 4]),
    ]:
        assert_same(table[key], ARRAY[meant])
    rows = torch.arange(24, dtype=torch.int32, device=DEVICE).view(4, 3, 2)
    for value in (
        rows._neg_view(),
        rows.float() + 1,
        rows[:1],
        rows.view(2, 3, 4).permute(2, 1, 0),
    ):
        table[ids] = value
        expected[1:5] = value.resolve_neg().cpu().numpy()
        assert_same(table[:], expected)


def test_conjugates_are_written_as_their_values(cache):
    ids, values = on_device([0, 1]), torch.randn(2, 3, dtype=torch.complex64, device=DEVICE)
    with table_of(numpy.zeros((2, 3), "c8"), cache, "r+") as table:
        table[ids]
        table[ids] = values.conj()
        assert_same(table[ids], values.conj().resolve_conj())


def test_every_check_holds_on_the_short_path(table):
    ids, rows = on_device([1, 2]), on_device(ARRAY[:2])
    for key in (ids.float(), ids.to("meta"), ids.to_sparse()):
        with pytest.raises(TypeError):
            table[key]
    with pytest.raises(ValueError, match="broadcast"):
        table[on_device([1, 2, 3])] = rows
    for bad in (50, -51):
        with pytest.raises(IndexError, match=f"id {bad}"):
            table[on_device([0, bad])]
            table.check()
    with table_of(ARRAY, table.cache) as read_only:
        read_only[ids]
        with pytest.raises(ValueError, match="read-only"):
            read_only[ids] = rows
    table.close()
    for call in (lambda: table[ids], lambda: table.__setitem__(ids, rows)):
        with pytest.raises(ValueError, match="closed"):
            call()


@pytest.fixture
def transfers(monkeypatch):
    """The ranges of rows that have gone past the cache."""
    found, start = [], headrace._rows.Rows.start_transfer

    def record(self, framework, rows, *arguments, **options):
        found.append(rows)
        return start(self, framework, rows, *arguments, **options)

    monkeypatch.setattr(headrace._rows.Rows, "start_transfer", record)
    return found


@pytest.mark.parametrize("key", [3, slice(3, 4), slice(2, 5)], ids=str)
def test_a_few_large_rows_are_read_once(key):
    array = random_array((8, 2 * MIB), "u1")
    with table_of(array, "32MiB", device=DEVICE) as table:
        assert_same(table[key], array[key])
        before = table.stats()
        assert_same(table[key], array[key])
        assert_same(table.read_async(key).wait(), array[key])
        after = table.stats()
        assert after["bytes_read"] == before["bytes_read"] and after["hits"] > before["hits"]


def test_only_what_is_large_for_the_cache_is_a_transfer(transfers):
    array = random_array((10, MIB), "u1")
    with table_of(array, "16MiB", "r+", device=DEVICE) as table:
        table[1] = array[1] = array[2]
        table.prefetch(slice(0, 3))
        assert_same(table[:3], array[:3])
        assert transfers == []
        assert_same(table[:5], array[:5])
        assert transfers == [range(5)]


def test_a_pass_over_a_large_table_leaves_the_cache_alone(transfers):
    array = random_array((10, MIB), "u1")
    with table_of(array, "16MiB", device=DEVICE) as table:
        assert_same(torch.cat(list(table.batches(2))), array)
        assert transfers == [range(first, first + 2) for first in range(0, 10, 2)]
