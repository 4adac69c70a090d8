"""One table over many files and tensors."""

import contextlib
import errno
import json
import os
import random
import resource
import subprocess
import uuid
from pathlib import Path

import numpy
import pytest
import safetensors.torch
import torch
from arrays import DEVICE, assert_same, on_device, raises_errno, random_array, random_tensor
from places import PROGRAM

import headrace
from headrace.torch import EmbeddingBag

SHARDS = "ple.ngram_embedding.shard_*.weight"


def save_shards(whole, sizes, name="part-{}.npy", first=0):
    paths = [name.format(first + i) for i in range(len(sizes))]
    Path(paths[0]).parent.mkdir(exist_ok=True)
    for path, rows in zip(paths, numpy.split(whole, numpy.cumsum(sizes)[:-1]), strict=True):
        numpy.save(path, rows)
    return paths


def save_model(tensors, files=3):
    """Deals the tensors out, so that neighbours are in different files and at odd offsets."""
    Path("model").mkdir(exist_ok=True)
    where = {
        name: f"model-{i % files + 1:05}-of-{files:05}.safetensors"
        for i, name in enumerate(tensors)
    }
    for file in set(where.values()):
        own = {name: tensors[name].clone() for name in tensors if where[name] == file}
        safetensors.torch.save_file(own, f"model/{file}", {"pad": "x" * len(own)})
    Path("model/model.safetensors.index.json").write_text(json.dumps({"weight_map": where}))


def shards_of(whole, count):
    return {SHARDS.replace("*", str(i)): rows for i, rows in enumerate(whole.tensor_split(count))}


def assert_reads(table, whole):
    ids = torch.randperm(len(whole), generator=torch.Generator().manual_seed(0))
    assert table.shape == tuple(whole.shape)
    assert_same(table[on_device(ids)], whole[ids.numpy()])
    assert_same(table[:], whole)
    table.check()


@pytest.mark.parametrize(
    "options", [{}, {"direct": True}, {"direct": False}, {"resident": True}, {"line_size": 4096}]
)
@pytest.mark.parametrize(("dtype", "columns"), [("uint8", 3), ("float16", 80), ("int64", 2500)])
def test_parts_of_any_size_read_as_one_array(cache, options, dtype, columns):
    sizes = [1, 0, 7, 30, 1, 1, 2, 0, 19, 5, 3, 0]
    whole = random_array((sum(sizes), columns), dtype)
    save_shards(whole, sizes)
    with headrace.open("part-*.npy", cache=cache, **options) as table:
        assert_reads(table, whole)
        assert [len(part.rows) for part in table.parts] == sizes
        assert table.parts[3] == headrace.Part("part-3.npy", None, range(8, 38))
        assert ("resident" in table.explain()) == ("resident" in options)


def test_a_list_keeps_its_order_and_a_folder_takes_the_natural_one(cache):
    whole = random_array((24, 40))
    paths = save_shards(whole, [2] * 12, "sh[a]rds/{}.npy", first=1)
    Path("sh[a]rds/._1.npy").write_text("what macOS leaves")
    Path("sh[a]rds/README").write_text("about them")
    with headrace.open(Path("sh[a]rds"), cache=cache) as table:
        assert_reads(table, whole)
    with headrace.open([paths[5], Path(paths[0]), paths[5]], cache=cache) as table:
        assert_reads(table, whole[[10, 11, 0, 1, 10, 11]])


def test_names_that_exist_and_single_matches_are_ordinary_tables(cache):
    numpy.save("a*.npy", random_array((3, 4), seed=1))
    numpy.save("ab.npy", random_array((5, 4)))
    with headrace.open("a*.npy", cache=cache) as table:
        assert len(table) == 3
    with headrace.open("?b.npy", "r+", cache=cache) as table:
        assert table.parts == (headrace.Part("ab.npy", None, range(5)),)
        table.invalidate()


def test_headerless_and_structured_parts(cache):
    whole = random_array((9, 6), "int16")
    whole[:4].tofile("raw0.bin")
    whole[4:].tofile("raw1.bin")
    with headrace.open("raw*.bin", dtype="int16", shape=(-1, 6), cache=cache) as table:
        assert_reads(table, whole)
    records = random_array((9,), [("a", "<i4"), ("b", "S3")])
    save_shards(records, [4, 5])
    with headrace.open("part-?.npy", framework="numpy", cache=cache) as table:
        assert_same(table[:], records)
    numpy.save("part-2.npy", random_array((2,), [("c", "<i4"), ("b", "S3")]))
    with pytest.raises(ValueError, match=r"part-2\.npy has rows of \[\('c'"):
        headrace.open("part-?.npy", cache=cache)


def test_a_pattern_joins_a_checkpoints_tensors(cache):
    whole = random_tensor((9001, 80), torch.bfloat16)
    tensors = shards_of(whole, 12)
    save_model({"other": torch.ones(3, dtype=torch.int8), **tensors})
    for path, names in [
        ("model", SHARDS),
        ("model", list(tensors)),
        ("model/model-*.safetensors", SHARDS),
    ]:
        with headrace.open(path, tensor=names, cache=cache) as table:
            assert_reads(table, whole)
            assert [part.tensor for part in table.parts] == list(tensors)
    with headrace.open("model", tensor=SHARDS, cache=cache) as table:
        headrace.save({"rows": table}, "one.safetensors")
    assert_same(safetensors.torch.load_file("one.safetensors")["rows"], whole)


def test_one_name_in_each_of_several_files_and_bags(cache):
    whole = torch.arange(60.0).reshape(12, 5)
    for i, rows in enumerate(whole.split(4)):
        safetensors.torch.save_file({"emb": rows.clone(), "ids": torch.ones(1)}, f"{i}.safetensors")
    with headrace.open("*.safetensors", tensor="emb", cache=cache) as table:
        ids = torch.tensor([[0, 11], [4, 3]])
        assert_same(EmbeddingBag(table, mode="sum")(on_device(ids)), whole[ids].sum(1))
    with pytest.raises(ValueError, match=r"0\.safetensors\['emb'\] is also in 1\.safetensors"):
        headrace.open("*.safetensors", tensor="*", cache=cache)
    safetensors.torch.save_file({"ids": torch.ones(1)}, "3.safetensors")
    with pytest.raises(KeyError, match=r"3\.safetensors: it has no tensor 'emb'"):
        headrace.open("*.safetensors", tensor="emb", cache=cache)


@pytest.mark.parametrize(
    ("name", "numbers", "missing"),
    [
        ("p-{}.npy", [0, 1, 3], "p-2.npy"),
        ("p-{}.npy", [2, 3, 4], "p-1.npy"),
        ("p-{}.npy", [*range(9), 10], "p-9.npy"),
        ("p-{:03}.npy", [1, 3], "p-002.npy"),
        ("p-{:05}-of-00004.npy", [1, 2, 3], "p-00004-of-00004.npy"),
        ("p-{:05}-of-00002.npy", [1], "p-00002-of-00002.npy"),
        ("p-{}.npy", [0, 1000, 2000], None),
        ("p-{}.npy", [20240130, 20240131, 20240201], None),
    ],
)
def test_a_missing_number_is_refused_by_name(cache, name, numbers, missing):
    for number in numbers:
        numpy.save(name.format(number), numpy.full((1, 2), number))
    os.symlink(".", "fp16")
    patterns = ["p-*.npy", ".", "p-[0-9]*.npy", "[pq]-*.npy", "fp16*/p-*.npy"]
    for path in patterns if missing else ():
        with pytest.raises(ValueError, match=f"{missing}' is missing"):
            headrace.open(path, cache=cache)
    for path in [[name.format(number) for number in numbers]] if missing else patterns:
        with headrace.open(path, cache=cache) as table:
            assert table[:, 0].tolist() == numbers


@pytest.mark.parametrize("name", ["p-{}.npy", "p-{}-of-24.npy"])
@pytest.mark.parametrize(
    ("pattern", "numbers"),
    [
        ("[135]", [1, 3, 5]),
        ("[4-7]", [4, 5, 6, 7]),
        ("1?", [*range(10, 20)]),
        ("1*", [1, *range(10, 20)]),
    ],
)
def test_a_pattern_that_picks_numbers_needs_only_those(cache, name, pattern, numbers):
    for number in range(24):
        numpy.save(name.format(number), [number])
    with headrace.open(name.format(pattern), cache=cache) as table:
        assert table[:].tolist() == numbers
    os.unlink(name.format(numbers[1]))
    with pytest.raises(ValueError, match=f"'{name.format(numbers[1])}' is missing"):
        headrace.open(name.format(pattern), cache=cache)


@pytest.mark.parametrize(
    ("names", "said"),
    [
        ("a/1-of-2 a/2-of-2 a/1-of-3 a/2-of-3 a/3-of-3", r"1-of-2\.npy' and .*1-of-3\.npy' are"),
        ("a/1-of-2 a/2-of-2 b/1-of-3 b/2-of-3", r"b/3-of-3\.npy' is missing"),
        ("a/0 a/1 b/0 b/2", r"b/1\.npy' is missing"),
        ("a/0 a/1(copy) a/1 a/3", r"a/2\.npy' is missing"),
        ("a/1-of-2 a/2-of-2 b/1-of-1", None),
        ("a/1-of-2-ab a/2-of-2-cd", None),
        ("a/0 a/1 b/2 b/3 c/4", None),
        ("a/best-of-1 a/best-of-2", None),
        ("a/0_2 a/2_4", None),
        ("1-of-4/0", None),
        ("0/a0 3/a3", r"1/a1\.npy' is missing"),
        ("1/a0 2/a1 4/a3", r"3/a2\.npy' is missing"),
        ("2/a2 3/a3", r"1/a1\.npy' is missing"),
        ("0/0 1/0 1/2", r"1/1\.npy' is missing"),
        ("a/0 a/1 a/01", "have the number 1"),
        ("a/0_1000 a/2000_3000", r"a/1000_2000\.npy' is missing"),
        ("a/0-99 a/100-149 a/200-299", r"a/150-199\.npy' is missing"),
        ("a/0-of-2 a/1-of-2 b/0-of-2", r"b/1-of-2\.npy' is missing"),
        ("0/p0 0/p1 2/p2 2/p3", None),
        ("a/0 a/1 b/4 b/5 c/2 c/3", None),
        ("a/p0-v1 a/p1-v2 a/p2-v4", None),
        ("a/p0-3 a/p1-1 a/p2-3", None),
        ("cats/v1 dogs/v3", None),
        ("week5/0 week5/1 week6/0", None),
        ("2024-01-01/p0 2024-01-01/p1 2024-01-02/p0 2024-01-05/p0 2024-02-03/p0", None),
        ("01-01-2024/p0 01-01-2024/p1 01-03-2024/p0", None),
        ("2024-01-01/02 2024-01-01/03 2024-01-02/00 2024-01-02/01 2024-01-02/02", None),
        ("y=2024,m=1/p0 y=2024,m=1/p1 y=2024,m=3/p0", None),
        ("a/20240101_20240115 a/20240116_20240131 a/20240201_20240215", None),
        ("a/train-0-of-2 a/train-1-of-2 a/val-0-of-2", r"val-1-of-2\.npy' is missing"),
        ("a/body-2-of-2 a/intro-1-of-2", None),
        ("a/2024-01-04 a/2024-01-05 a/2024-01-08 a/2024-01-09", None),
        ("a/2024-01-01 a/2024-04-01 a/2024-07-01 a/2024-10-01", None),
        ("a/2023Q3 a/2023Q4 a/2024Q1 a/2024Q2", None),
        ("llama-1b/0 llama-3b/0 llama-8b/0", None),
        ("Qwen2.5-0.5B/0 Qwen2.5-1.5B/0 Qwen2.5-3B/0", None),
        ("a/2024-01-15 a/2024-01-16 a/2024-01-18", r"01-17\.npy' is missing"),
        ("a/d128 a/d256 a/d512", None),
        ("a/0 a/4096 a/12288", r"a/8192\.npy' is missing"),
    ],
)
def test_names_that_differ_in_more_than_one_number_are_checked_too(cache, names, said):
    for number, name in enumerate(names.split()):
        Path(name).parent.mkdir(exist_ok=True)
        numpy.save(name, [number])
    with (
        pytest.raises(ValueError, match=said) if said else contextlib.nullcontext(),
        headrace.open("1-of-4/*.npy" if names == "1-of-4/0" else "*/*.npy", cache=cache) as table,
    ):
        assert said or table[:].tolist() == list(range(len(names.split())))


# The names of twelve parts, and those whose loss does not show.
LAYOUTS = {
    "in step": (lambda i: f"{i}/a{i}", {0, 11}),
    "in step, from 1": (lambda i: f"r{i + 1:02}/a{i}-{i}", {0, 11}),
    "with a total": (lambda i: f"rank{i}/part-{i:05}-of-00012", set()),
    "a total over folders": (lambda i: f"{'abc'[i // 4]}/{i + 1}-of-12", set()),
    "a total in each folder": (lambda i: f"{i // 2}/{i % 2}-of-2", set()),
    "with sizes": (lambda i: f"a/p{i}-{i * 7919 % 1000}", {0, 11}),
    "with hashes": (lambda i: f"a/part-{i:05}-{(i + 1) * 2654435761 % 2**32:x}", {0, 11}),
    "after a time": (lambda i: f"{1700000000 + i * i}/p{i}", {0, 11}),
    "after a letter": (lambda i: f"{chr(ord('g') + i)}/p{i}", {0, 11}),
    "going on": (lambda i: f"{i // 3}/p{i}", {0, 11}),
    "restarting": (lambda i: f"{i // 4}/p{i % 4}", {3, 7, 11}),
    "days": (lambda i: f"2024-01-{1 + i // 5 * 3:02}/p{i % 5}", {4, 9, 11}),
    "days, padded": (lambda i: f"2024-01-{1 + i // 5 * 3:02}/p-{i % 5:02}", {4, 9, 11}),
    "after a width": (lambda i: f"d2048-{i:02}/a{i}", {0, 11}),
    "ranges": (lambda i: f"a/{i * 500}_{i * 500 + 500}", {0, 11}),
    "closed ranges": (lambda i: f"a/{i * 2}-{i * 2 + 1}", {0, 11}),
    "_of_": (lambda i: f"a/p_{i + 1}_of_12", set()),
    "of": (lambda i: f"a/p{i}of12", set()),
    "first rows": (lambda i: f"a/emb_{i * 4096:09}", {0, 11}),
    "steps": (lambda i: f"step{(i + 1) * 500}/a", {0, 11}),
    "from a large number": (lambda i: f"a/pubmed24n{1220 + i}", {0, 11}),
    "from the middle of a month": (lambda i: f"a/2024-03-{10 + i}", {0, 11}),
    "every other hour": (lambda i: f"a/20240131_h{i * 2:02}", {0, 11}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_opens_whole_and_not_without_a_part(cache, layout):
    name_of, unseen = LAYOUTS[layout]
    names = [f"{name_of(i)}.npy" for i in range(12)]
    for number, name in enumerate(names):
        Path(name).parent.mkdir(exist_ok=True)
        numpy.save(name, [number])
    with headrace.open("*/*.npy", cache=cache) as table:
        assert table[:].tolist() == [*range(12)]
    for lost in set(range(12)) - unseen:
        os.rename(names[lost], "lost")
        with pytest.raises(ValueError, match="' is missing"):
            headrace.open("*/*.npy", cache=cache)
        os.rename("lost", names[lost])


def test_a_missing_folder_is_refused_unless_the_pattern_leaves_it_out(cache):
    for folder in 0, 1, 3:
        save_shards(numpy.full(2, folder), [1, 1], f"{folder}/p{{}}.npy")
        save_shards(numpy.full(1, folder), [1], f"{folder}/a{{}}.npy", first=folder)
    with pytest.raises(ValueError, match=r"2/p0\.npy' is missing"):
        headrace.open("*/p*.npy", cache=cache)
    for pattern in "[03]/p*.npy", "[03]/a*.npy", "*/a[03].npy":
        with headrace.open(pattern, cache=cache) as table:
            assert set(table[:].tolist()) == {0, 3}


@pytest.mark.parametrize(
    ("odd", "said"),
    [
        (numpy.zeros((2, 5), "f4"), r"float32 \(\*, 5\)"),
        (numpy.zeros((2, 4), "i4"), r"int32 \(\*, 4\)"),
        (numpy.zeros((2, 4), ">f4"), r"big-endian float32"),
        (numpy.zeros((2, 4, 1), "f4"), r"float32 \(\*, 4, 1\)"),
    ],
)
def test_a_mismatched_part_is_refused_by_name(cache, odd, said):
    save_shards(random_array((6, 4)), [2, 2, 2])
    numpy.save("part-1.npy", odd)
    with pytest.raises(ValueError, match=rf"part-1\.npy has rows of {said}.* part-0\.npy"):
        headrace.open("part-*.npy", cache=cache)


def test_a_checkpoints_bad_shards_are_refused_by_name(cache):
    tensors = shards_of(random_tensor((12, 8)), 6)
    names = list(tensors)
    save_model({name: tensors[name] for name in names if "_4" not in name})
    with pytest.raises(ValueError, match=r"shard_4\.weight' is missing"):
        headrace.open("model", tensor=SHARDS, cache=cache)
    with pytest.raises(KeyError, match=r"no tensor '.*shard_4\.weight'"):
        headrace.open("model", tensor=names, cache=cache)
    with pytest.raises(KeyError, match="no tensor 'nothing_"):
        headrace.open("model", tensor="nothing_*", cache=cache)
    save_model(tensors | {names[2]: tensors[names[2]].half()})
    with pytest.raises(ValueError, match=r"shard_2\.weight'\] has rows of float16"):
        headrace.open("model", tensor=SHARDS, cache=cache)
    save_model(tensors)
    shard = "model/model-00002-of-00003.safetensors"
    os.truncate(shard, os.path.getsize(shard) - 1)
    with pytest.raises(ValueError, match=rf"shard_1\.weight.*{shard}.*truncated"):
        headrace.open("model", tensor=SHARDS, cache=cache)
    os.unlink(shard)
    with pytest.raises(FileNotFoundError, match=rf"shard_1\.weight.*{shard}"):
        headrace.open("model", tensor=SHARDS, cache=cache)


def test_unclear_requests_are_refused(cache):
    paths = save_shards(random_array((4, 4)), [2, 2])
    numpy.save("labels.npy", random_array((4, 4)))
    for path, options, error, said in [
        (".", {}, ValueError, r"labels\.npy and \./part-0\.npy are not named as parts"),
        (paths, {"mode": "r+"}, ValueError, "several parts is read-only"),
        ([], {}, ValueError, "empty"),
        (set(paths), {}, TypeError, "as a list"),
        (Path().glob("part*"), {}, TypeError, "as a list"),
        ("none-*.npy", {}, FileNotFoundError, r"none-\*\.npy"),
        ("**/*.npy", {}, ValueError, "every depth"),
        ([*paths, "absent.npy"], {}, FileNotFoundError, r"absent\.npy"),
        ([paths[0], f"sim::{paths[1]}"], {}, OSError, "ordinary file"),
    ]:
        with pytest.raises(error, match=said):
            headrace.open(path, cache=cache, **options)


@pytest.mark.parametrize("part", [0, 1])
@pytest.mark.parametrize("ending", [".state0", ".weight.state0", ".bak", "~"])
def test_a_file_that_goes_with_a_part_is_not_taken_for_another(cache, part, ending):
    whole = random_array((24, 4))
    path = save_shards(whole, [2] * 12)[part]
    Path(f"{path}{ending}").write_bytes(Path(path).read_bytes())
    with pytest.raises(ValueError, match=rf"part-{part}\.npy{ending} seems to go with"):
        headrace.open("part-*", cache=cache)
    with headrace.open("part-*.npy", cache=cache) as table:
        assert_same(table[:], whole)


@pytest.mark.parametrize("part", [0, 1, 11])
@pytest.mark.parametrize("mark", [".tmp", " (1)", "_old", "-copy"])
def test_a_second_file_with_a_parts_number_is_refused(cache, part, mark):
    path = save_shards(random_array((24, 4)), [2] * 12)[part]
    Path(f"part-{part}{mark}.npy").write_bytes(Path(path).read_bytes())
    with pytest.raises(ValueError, match=rf"\.npy seems to go with part-{part}\.npy"):
        headrace.open("part-*.npy", cache=cache)


@pytest.mark.parametrize("name", ["p-{:x}", "p-{:02x}", "p{:04X}-a", "p-{:016x}"])
@pytest.mark.parametrize("count", [17, 40])
def test_hexadecimal_numbers_are_not_put_in_natural_order(cache, name, count):
    names = [name.format(number) for number in range(count)]
    headrace.save({each: numpy.int64([i]) for i, each in enumerate(names)}, "all.safetensors")
    for number, each in enumerate(names):
        numpy.save(each, [number])
    for path, tensor in [("p*.npy", None), ("all.safetensors", "p*")]:
        with pytest.raises(ValueError, match="hexadecimal"):
            headrace.open(path, tensor=tensor, cache=cache)
    with headrace.open("all.safetensors", tensor=names, cache=cache) as table:
        assert table[:].tolist() == [*range(count)]


@pytest.mark.parametrize("name", ["{0}", "{0.hex}", "part-00000-{0}-c000"])
def test_a_hash_is_not_taken_for_numbers(cache, name):
    bits = random.Random(0).getrandbits
    for _ in range(20):
        tensors = {name.format(uuid.UUID(int=bits(128))): numpy.ones(1) for _ in range(40)}
        headrace.save(tensors, "all.safetensors")
        with headrace.open("all.safetensors", tensor="*", cache=cache) as table:
            assert len(table) == len(tensors)


@pytest.mark.parametrize("names", ["a9 a10 b1", "9 10 extra", "8 9 a b", "bad cc"])
def test_other_letters_keep_their_natural_order(cache, names):
    for number, each in enumerate(names.split()):
        numpy.save(f"p-{each}", [number])
    with headrace.open("p-*.npy", cache=cache) as table:
        assert table[:].tolist() == [*range(len(table))]


@pytest.mark.parametrize("name", ["x.f32.{}", "x.f32.part{}", "x-1.{}.bin"])
def test_parts_may_be_numbered_after_another_number(cache, name):
    for number in range(3):
        numpy.float32([number]).tofile(name.format(number))
    with headrace.open("x*", dtype="float32", shape=(-1,), cache=cache) as table:
        assert table[:].tolist() == [0, 1, 2]


@pytest.mark.parametrize("change", ["replace", "delete", "rewrite"])
def test_invalidating_names_a_part_that_has_changed(cache, change):
    whole = random_array((40, 64))
    save_shards(whole, [20, 20])
    with headrace.open("part-*.npy", cache=cache, direct=True) as table:
        table.invalidate()
        if change != "rewrite":
            os.unlink("part-1.npy")
        if change != "delete":
            numpy.save("part-1.npy", random_array((40, 32), seed=1))
        if change != "rewrite":
            assert_reads(table, whole)
        with raises_errno(errno.ESTALE, r"part-1\.npy"):
            table.invalidate()


@contextlib.contextmanager
def descriptor_limit(count):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(count, hard), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_thousands_of_files_fit_the_usual_descriptor_limit():
    whole = random_array((2100 * 3, 40))
    paths = save_shards(whole, [3] * 2100)
    with descriptor_limit(1024), headrace.Cache("1MiB", device=DEVICE) as cache:
        for direct in (None, True):
            with headrace.open(".", cache=cache, direct=direct) as table:
                assert_reads(table, whole)
                if direct:  # This file has no descriptor, and must not be taken for its successor.
                    table.invalidate()
                    os.unlink(paths[-1])
                    numpy.save(paths[-1], whole[:3])
                    with pytest.raises(OSError, match=paths[-1]):
                        table[[len(whole) - 1]], table.check()


@pytest.mark.host_only
def test_the_commands_take_patterns_and_protect_the_parts():
    whole = random_array((6, 4))
    save_shards(whole, [2, 4])
    numpy.save("ids.npy", [5, 0])
    gather = [PROGRAM, "gather", "part-*.npy", "ids.npy", "--device", "cpu", "-o"]
    subprocess.run([*gather, "out.npy"], check=True)
    assert_same(numpy.load("out.npy"), whole[[5, 0]])
    assert subprocess.run([*gather, "part-1.npy"], check=False).returncode
    assert_same(numpy.load("part-1.npy"), whole[2:])
