"""load() and save(), against the safetensors package."""

import errno
import json
import os
import signal
from pathlib import Path

import numpy
import pytest
import safetensors
import safetensors.numpy
import safetensors.torch
import torch
from arrays import DEVICE, TORCH_TYPES, assert_same, random_array, random_tensor, run_script
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import headrace

INDEX = "model.safetensors.index.json"
names = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)
tensors = st.builds(
    random_tensor,
    array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=40),
    st.sampled_from(TORCH_TYPES),
    st.integers(0, 99),
)
models = st.dictionaries(names, tensors, max_size=6)


def assert_same_models(found, expected):
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert_same(found[name], tensor)


def small_model(seed):
    return {name: random_tensor((100,), seed=seed + ord(name)) for name in "abc"}


@given(models)
def test_loading_equals_safetensors(cache, model):
    safetensors.torch.save_file(model, "a.safetensors", {"format": "pt"})
    loaded = headrace.load("a.safetensors", cache=cache)
    assert all(tensor.device == torch.device(DEVICE) for tensor in loaded.values())
    assert_same_models(loaded, model)


@given(models, st.none() | st.dictionaries(names, names, min_size=1), st.data())
def test_safetensors_reads_what_was_saved(cache, model, metadata, data):
    model = {name: t.permute(tuple(range(t.dim()))[::-1]) for name, t in model.items()}
    places = st.sampled_from(["cpu", DEVICE])
    placed = {name: tensor.to(data.draw(places)) for name, tensor in model.items()}
    headrace.save(placed, "a.safetensors", metadata=metadata, cache=cache)
    with safetensors.safe_open("a.safetensors", "pt") as file:
        assert file.metadata() == metadata
    assert_same_models(safetensors.torch.load_file("a.safetensors"), model)
    assert os.listdir() == ["a.safetensors"]


@given(models, st.integers(1, 5000))
def test_shards_hold_the_model_and_replace_the_last_one(cache, model, shard_size):
    headrace.save(model, INDEX, shard_size=shard_size, cache=cache)
    index = json.loads(Path(INDEX).read_text())
    shards = {name: safetensors.torch.load_file(name) for name in set(os.listdir()) - {INDEX}}
    assert_same_models({k: shards[v][k] for k, v in index["weight_map"].items()}, model)
    assert set(shards) == set(index["weight_map"].values())
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in model.values())
    for shard in shards.values():
        assert len(shard) == 1 or sum(t.nbytes for t in shard.values()) <= shard_size
    assert_same_models(headrace.load(".", cache=cache), model)


def test_large_tensors_with_a_cache_of_its_own(monkeypatch):
    monkeypatch.setattr(headrace._checkpoints, "COPIED_BYTES", 1 << 20)
    model = {f"{i}": random_tensor((1001, 1 << i), seed=i).to(DEVICE).T for i in range(7, 12)}
    model["odd"] = random_tensor((3,), torch.uint8)
    headrace.save(model, "a.safetensors")
    assert_same_models(safetensors.torch.load_file("a.safetensors"), model)
    assert_same_models(headrace.load("a.safetensors", device=torch.device(DEVICE)), model)


def test_numpy_in_any_byte_order_and_layout(cache):
    array = random_array((5, 4), ">i4")
    headrace.save({"a": array[::-1, ::2], "b": numpy.float16(2)}, "a.safetensors", cache=cache)
    expected = {"a": array[::-1, ::2].astype("i4"), "b": numpy.float16(2)}
    assert_same_models(safetensors.numpy.load_file("a.safetensors"), expected)
    loaded = headrace.load("a.safetensors", framework="numpy", cache=cache)
    assert type(loaded["a"]) is numpy.ndarray
    assert_same_models(loaded, expected)


def test_four_bit_floats_keep_their_shape(cache):
    model = {"a": random_tensor((3, 5), torch.float4_e2m1fn_x2)}
    safetensors.torch.save_file(model, "theirs.safetensors")
    headrace.save(headrace.load("theirs.safetensors", cache=cache), "ours.safetensors", cache=cache)
    assert Path("ours.safetensors").read_bytes() == Path("theirs.safetensors").read_bytes()


def test_only_the_named_tensors_shards_are_needed(cache):
    model = small_model(0)
    headrace.save(model, INDEX, shard_size=400, cache=cache)
    os.remove("model-00002-of-00003.safetensors")
    assert list(headrace.load(INDEX, names=["c", "a"], cache=cache)) == ["c", "a"]
    with pytest.raises(FileNotFoundError, match="00002"):
        headrace.load(INDEX, cache=cache)
    with pytest.raises(KeyError, match="'d'"):
        headrace.load(INDEX, names=["d"], cache=cache)
    os.rename("model-00003-of-00003.safetensors", "model-00001-of-00003.safetensors")
    with pytest.raises(ValueError, match="its index says so"):
        headrace.load(INDEX, names=["a"], cache=cache)


def test_a_store_that_is_not_a_file(cache):
    model = {"a": random_tensor((5000,))}
    headrace.save(model, "stripe:4KiB:a|b", cache=cache)
    assert_same_models(headrace.load("stripe:4KiB:a|b", cache=cache), model)


@pytest.mark.parametrize(
    "model, options, kind, words",
    [
        ({"a": [1]}, {}, TypeError, "list"),
        ({1: torch.ones(1)}, {}, TypeError, "string"),
        ({"__metadata__": torch.ones(1)}, {}, ValueError, "named"),
        ({"a": torch.ones(1, dtype=torch.complex128)}, {}, TypeError, "complex128"),
        ({"a": torch.ones(1).to_sparse()}, {}, TypeError, "sparse"),
        ({"a": torch.ones(1, device="meta")}, {}, TypeError, "meta"),
        ({}, {"metadata": {"step": 1}}, TypeError, "strings"),
        ({}, {"shard_size": "1GB"}, ValueError, "index"),
        ({}, {"path": "nowhere/a"}, FileNotFoundError, "nowhere"),
        ({}, {"path": "."}, OSError, "folder|directory"),
    ],
)
def test_what_cannot_be_saved_leaves_nothing(cache, model, options, kind, words):
    with pytest.raises(kind, match=words):
        headrace.save(model, **{"path": "a.safetensors", **options}, cache=cache)
    assert os.listdir() == []


def test_what_cannot_be_loaded(cache):
    numpy.save("a.npy", [1])
    safetensors.torch.save_file(small_model(0), "a.safetensors")
    safetensors.torch.save_file(small_model(0), "b.safetensors")
    with pytest.raises(OSError) as raised:
        headrace.load("sim:fail=1,fail_count=0:b.safetensors", device=DEVICE)
    assert raised.value.errno == errno.EIO
    os.truncate("a.safetensors", 1000)
    for name, words in [("a.npy", "no named"), ("a.safetensors", "truncated"), (".", "several")]:
        with pytest.raises(ValueError, match=words):
            headrace.load(name, cache=cache)


@pytest.mark.parametrize("name, shard_size", [("model.safetensors", None), (INDEX, 400)])
def test_a_save_that_stops_at_any_step_leaves_one_whole_model(cache, monkeypatch, name, shard_size):
    def stop_when_due(function):
        def counted(*arguments, **options):
            nonlocal steps_left
            # What a kill would leave at this moment.
            assert headrace.load(name, cache=cache)["a"].cpu().view(torch.int32)[0] in firsts
            steps_left -= 1
            if steps_left == -1:
                raise KeyboardInterrupt
            return function(*arguments, **options)

        return counted

    old, new = small_model(0), small_model(10)
    firsts = [model["a"].view(torch.int32)[0] for model in (old, new)]
    kept_old = 0
    for stop in range(99):
        headrace.save(old, name, shard_size=shard_size, cache=cache)
        files, steps_left = set(os.listdir()), stop
        with monkeypatch.context() as patch:
            new_file = headrace._replacing.Replacement
            for owner, step in [(new_file, "commit"), (os, "unlink"), (os, "fsync")]:
                patch.setattr(owner, step, stop_when_due(getattr(owner, step)))
            write = stop_when_due(headrace._checkpoints._write_file)
            patch.setattr(headrace._checkpoints, "_write_file", write)
            try:
                headrace.save(new, name, shard_size=shard_size, cache=cache)
                break
            except KeyboardInterrupt:
                pass
        found = headrace.load(name, cache=cache)
        is_old = found["a"].cpu().view(torch.int32)[0] == firsts[0]
        assert_same_models(found, old if is_old else new)
        assert not is_old or set(os.listdir()) == files
        kept_old += is_old
    assert kept_old >= 2
    assert_same_models(headrace.load(name, cache=cache), new)


def test_a_full_disk_keeps_the_old_file():
    safetensors.torch.save_file(small_model(0), "a.safetensors")
    script = """
        import errno, resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        try:
            headrace.save({"a": numpy.ones(1 << 20)}, "a.safetensors")
        except OSError as error:
            print(errno.errorcode[error.errno])
    """
    assert run_script(script) == "EFBIG\n"
    assert os.listdir() == ["a.safetensors"]
    assert_same_models(safetensors.torch.load_file("a.safetensors"), small_model(0))


def test_an_interrupt_cancels_a_load():
    safetensors.numpy.save_file({"a": numpy.zeros(200 << 20, "u1")}, "a.safetensors")
    script = f"""
        import signal, time
        headrace.Cache("1MiB", device=DEVICE).close()
        signal.signal({int(signal.SIGALRM)}, signal.default_int_handler)
        signal.alarm(1)
        start = time.monotonic()
        try:
            headrace.load("sim:rate=4MiB:a.safetensors", device=DEVICE)
        except KeyboardInterrupt:
            print(time.monotonic() - start)
    """
    assert float(run_script(script)) < 25  # The whole load takes 50 s.


@pytest.mark.parametrize("staged", ["", "off"])
def test_loading_a_file_pins_the_kernels_buffers_only_if_kernels_read_it(monkeypatch, staged):
    monkeypatch.setenv("HEADRACE_TRANSFER_STAGED", staged)
    headrace.save(small_model(0), "a.safetensors")
    close, pinned = headrace.Cache.close, []

    def measure_and_close(cache):
        pinned.append(cache.stats()["pinned_bytes"])
        close(cache)

    monkeypatch.setattr(headrace.Cache, "close", measure_and_close)
    monkeypatch.setattr(headrace._loading, "WORTH_A_CACHE_BYTES", 0)
    assert_same_models(
        headrace.load("a.safetensors", device=DEVICE, framework="torch"), small_model(0)
    )
    assert len(pinned) == 1 and (pinned[0] > 96 << 20 if staged else pinned[0] < 68 << 20)


def test_loading_takes_little_host_memory_whatever_the_size():
    size, limit = (2 << 30, 256 << 20) if DEVICE != "cpu" else (768 << 20, 256 << 20)
    script = """
        if DEVICE != "cpu":
            import torch
            torch.zeros(1, device=DEVICE)

        def kib(field):
            with open("/proc/self/status") as status:
                return next(int(line.split()[1]) for line in status if line.startswith(field))

        with open("/proc/self/clear_refs", "w") as peak:
            peak.write("5")  # Start the peak afresh.
        before = kib("VmRSS:")
        tensor = headrace.load("a.safetensors", device=DEVICE)["rows"]
        print((kib("VmHWM:") - before) * 1024 - (tensor.nbytes if DEVICE == "cpu" else 0))
        print(int(tensor[0, 0]), int(tensor[-1, -1]))
    """
    with headrace.create("a.safetensors", (size >> 12, 4096), "uint8", device="cpu") as table:
        table[[0, -1]] = [[3], [4]]
    extra, ends = run_script(script).splitlines()
    assert 0 < int(extra) <= limit
    assert ends == "3 4"


def test_a_pretrained_model_gives_the_same_outputs(model_folder):
    transformers = pytest.importorskip("transformers")
    config = transformers.AutoConfig.from_pretrained(model_folder)
    (file,) = model_folder.glob("*.safetensors")
    theirs = safetensors.torch.load_file(file, device=DEVICE)
    headrace.save(theirs, INDEX, shard_size="10MB")
    words = torch.randint(config.vocab_size, (2, 24), generator=torch.Generator().manual_seed(0))
    model = transformers.AutoModel.from_config(config).to(DEVICE).eval()

    @torch.no_grad()
    def outputs_with(weights):
        for parameter in model.parameters():
            parameter.zero_()
        own = {k.removeprefix(f"{model.base_model_prefix}."): v for k, v in weights.items()}
        assert not model.load_state_dict(own, strict=False).missing_keys
        return model(words.to(DEVICE)).last_hidden_state

    expected = outputs_with(theirs)
    assert expected.std() > 0
    for source in (model_folder, INDEX):
        ours = headrace.load(source, device=DEVICE)
        assert_same_models(ours, theirs)
        assert_same(outputs_with(ours), expected)
