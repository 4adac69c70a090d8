"""Programs that name a table by its key: exported, traced or compiled."""

import os

import numpy
import pytest
import torch
from arrays import DEVICE, assert_same, on_device, random_array, run_script

import headrace
from headrace import _torch_ops
from headrace.torch import Embedding, EmbeddingBag

ARRAY = random_array((8, 4), "i2").astype("f4")


@pytest.fixture
def program(cache):
    """Looks rows up in a.npy, which is no longer open."""
    numpy.save("a.npy", ARRAY)
    numpy.save("b.npy", -ARRAY)
    with headrace.open("a.npy", cache=cache) as table:
        torch.export.save(torch.export.export(Embedding(table), (on_device([1, 2]),)), "a.pt2")
    return torch.export.load("a.pt2").module()


def test_another_process_finds_the_table_whatever_it_opened_first(program):
    script = """
        import os, warnings, torch, headrace.torch
        warnings.filterwarnings("ignore", "The given buffer is not writable")
        names = ["b.npy", os.path.abspath("a.npy")]
        tables = [headrace.open(name, cache="1MiB", device=DEVICE) for name in names]
        other = headrace.torch.Embedding(tables[0])
        print(torch.export.load("a.pt2").module()(torch.tensor([1, 2], device=DEVICE)).tolist())
    """
    assert run_script(script) == f"{ARRAY[1:3].tolist()}\n"


def test_a_program_needs_its_own_table_to_be_open(cache, program):
    ids = on_device([5, 0])
    with headrace.open("b.npy", cache=cache), pytest.raises(ValueError, match=r"a\.npy"):
        program(ids)
    with headrace.open("a.npy", cache=cache):
        assert_same(program(ids), ARRAY[[5, 0]])


@pytest.mark.parametrize("other", [numpy.zeros((8, 4000), "f4"), numpy.zeros((8, 4), "f8")])
def test_a_file_that_has_changed_its_form_is_another_table(cache, program, other):
    numpy.save("a.npy", other)
    with headrace.open("a.npy", cache=cache), pytest.raises(ValueError, match=r"\(8, 4\)"):
        program(on_device([5, 0]))


def test_two_tables_on_one_file_stay_apart(cache):
    numpy.save("a.npy", ARRAY)
    ids = on_device([1])
    with headrace.open("a.npy", cache=cache) as reader:
        module = Embedding(reader)
        with headrace.open("a.npy", "r+", cache="1MiB", device=DEVICE) as writer:
            module(ids)
            writer[ids] = 7
            assert_same(module(ids), ARRAY[1:2])
            assert Embedding(writer).eval()(ids).tolist() == [[7] * 4]
            reader.close()
            with pytest.raises(ValueError, match="closed"):
                module(ids)
            with pytest.raises(AttributeError):
                module.table = writer


def test_files_with_no_name_are_not_taken_for_each_other(cache):
    with open(os.memfd_create("a"), "r+b") as one, open(os.memfd_create("a"), "r+b") as other:
        tables = []
        for file in (one, other):
            numpy.save(file, ARRAY)
            file.flush()
            tables.append(headrace.open(f"/proc/self/fd/{file.fileno()}", cache=cache))
        program = torch.export.export(Embedding(tables[0]), (on_device([1, 2]),)).module()
        tables[0].close()
        with tables[1], pytest.raises(ValueError, match="closed"):
            program(on_device([1, 2]))


def test_operators_check_their_tensors_against_the_table(cache):
    numpy.save("a.npy", ARRAY)
    ids, starts = on_device([1, 2, 3]), on_device([0, 1])
    with headrace.open("a.npy", "r+", cache=cache) as table:
        module = EmbeddingBag(table, mode="sum")
        row, key = module._row, module._key

        def bag(row=row, ids=ids, starts=starts, weights=None):
            return _torch_ops.bag(row, None, ids, starts, weights, key, False, -1)

        for call in [
            lambda: _torch_ops.gather(row[:1], None, ids, key, -1),
            lambda: _torch_ops.gather(row.half(), None, ids, key, -1),
            lambda: _torch_ops.collect(row.expand(2, 4), ids, None, None, key, False, -1, 0),
            lambda: bag(row=row[:1]),
            lambda: bag(starts=starts.float()),
            lambda: bag(weights=row[:2]),
            lambda: bag(weights=row[:3].half()),
        ]:
            with pytest.raises(ValueError):
                call()
        for narrow in ({"ids": ids.int()}, {"starts": starts.int()}):
            assert_same(bag(**narrow), numpy.stack([ARRAY[1], ARRAY[2] + ARRAY[3]]))
