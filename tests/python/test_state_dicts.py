"""The state dicts of models and optimizers, which name snapshots."""

import contextlib
import os
import runpy
import shutil
from pathlib import Path

import numpy
import pytest
import safetensors.torch
import test_snapshots
import torch
from arrays import DEVICE, assert_same, on_device, run_python, table_of
from test_snapshots import WEIGHT
from testing import ROOT

import headrace
from headrace import _graphs, optim
from headrace.torch import Embedding, EmbeddingBag

KINDS = [optim.SGD, optim.Adagrad, optim.RowWiseAdagrad, optim.Adam]
table = test_snapshots.table  # a fixture


def train(model, optimizer, steps):
    for step in steps:
        optimizer.zero_grad()
        model(on_device([[step, 2 * step, 3]])).float().sin().sum().backward()
        optimizer.step()


def used(optimizer):
    """One that has never stepped needs no snapshot."""
    optimizer.step()
    return optimizer


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reopens", [False, True])
def test_training_goes_on_from_a_state_dict_with_the_same_bits(cache, kind, reopens):
    def build(table):
        model = torch.nn.Sequential(EmbeddingBag(table))
        return model, kind(model, lr=0.1, seed=5)

    with table_of(WEIGHT.bfloat16(), cache, "r+") as table:
        model, optimizer = build(table)
        train(model, optimizer, range(3))
        safetensors.torch.save_file(model.state_dict(), "model.safetensors")
        torch.save(optimizer.state_dict(), "optimizer.pt")
        train(model, optimizer, range(3, 8))
        expected = table[:]
        optimizer.param_groups[0]["lr"] = 9
        train(model, optimizer, [9])
        for _ in range(2):
            if reopens:
                table.close()
                model, optimizer = build(headrace.open(table.path, "r+", cache=cache))
            model.load_state_dict(safetensors.torch.load_file("model.safetensors"))
            optimizer.load_state_dict(torch.load("optimizer.pt"))
            train(model, optimizer, range(3, 8))
            assert_same(model[0].table[:], expected)
            model[0].table.close() if reopens else None


def test_a_new_optimizer_starts_afresh_and_leaves_the_old_states_snapshots(table):
    module, old = Embedding(table), optim.Adagrad(table, lr=1, eps=0)
    train(module, old, [1])
    saved, before = old.state_dict(), table[:]
    new = optim.Adagrad(table, lr=1, eps=0)
    train(module, new, [1])
    torch.testing.assert_close((table[3] - before[3]).abs().cpu(), torch.ones(40))
    with pytest.raises(OSError, match="another optimizer"):
        new.load_state_dict(saved)
    del old
    later = new.state_dict()
    new.load_state_dict(saved)
    ids = [int(each["state"][0]["snapshot"]) for each in (saved, later)]
    assert [each.id for each in new.snapshots()] == ids
    for snapshot in ids:
        new.delete_snapshot(snapshot)
    with pytest.raises(KeyError, match=str(ids[0])):
        new.delete_snapshot(ids[0])
    table.close()
    assert os.listdir() == [table.path]


def test_a_state_dict_that_cannot_be_restored_raises(cache, table):
    module = Embedding(table)
    with table_of(WEIGHT, cache, "r+") as other:
        for saved, kind, words in [
            (Embedding(other).state_dict(), KeyError, "no snapshot"),
            ({}, RuntimeError, "Missing key"),
            (module.state_dict(keep_vars=True), RuntimeError, "int64"),
            ({"weight": WEIGHT[:1]}, RuntimeError, "size mismatch"),
            ({"weight": WEIGHT, **module.state_dict()}, RuntimeError, "Unexpected key"),
            ({"snapshot": module.state_dict()["snapshot"].half()}, RuntimeError, "int64"),
        ]:
            with pytest.raises(kind, match=words):
                module.load_state_dict(saved)
        with pytest.raises(KeyError, match="snapshot"):
            optim.Adam(table).load_state_dict(used(optim.Adam(other)).state_dict())
    with headrace.open(table.path, cache=cache) as fixed:
        assert Embedding(fixed).state_dict() == {} and len(fixed.snapshots()) == 2
        with pytest.raises(RuntimeError, match="Unexpected key"):
            Embedding(fixed).load_state_dict({"snapshot": torch.tensor(7)})
        with pytest.raises(ValueError, match=r"r\+"):
            fixed.snapshot()


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("writers", [[None], [(0, 2), (1, 2)]], ids=["whole", "split"])
@pytest.mark.parametrize("shard", [None, (1, 3)])
def test_a_read_only_table_loads_only_the_snapshot_that_it_is_at(
    cache, table, shard, writers, strict
):
    def serve(saved):
        with headrace.open(table.path, cache=cache, shard=shard) as fixed:
            assert not any(Embedding(fixed).load_state_dict(saved, strict))

    best = Embedding(table).state_dict()
    table[:] = 0
    last = Embedding(table).state_dict()
    table.close()
    for saved, other in (last, best), (best, last):
        for writer in writers:
            with headrace.open(table.path, "r+", cache=cache, shard=writer) as own:
                Embedding(own).load_state_dict(saved)
        serve(saved)
        with pytest.raises(RuntimeError, match=r"has changed since.*r\+"):
            serve(other)


def test_a_reader_that_loads_a_snapshot_drops_its_old_rows(cache, table):
    with headrace.open(table.path, cache=cache) as fixed:
        assert_same(fixed[3], WEIGHT[3])
        table[3] = 0
        Embedding(fixed).load_state_dict(Embedding(table).state_dict())
        assert not fixed[3].any()


@pytest.mark.parametrize("strict", [False, True])
def test_a_plain_modules_weight_is_loaded_with_the_rest(table, strict):
    model = torch.nn.Sequential(Embedding(table), torch.nn.PReLU())
    saved = (
        torch.nn.Sequential(torch.nn.Embedding(*WEIGHT.shape), torch.nn.PReLU())
        .double()
        .state_dict()
    )
    with pytest.raises(RuntimeError, match="size mismatch"):
        model.load_state_dict({**saved, "1.weight": torch.ones(2)}, strict)
    assert_same(table[:], WEIGHT)
    assert not any(model.load_state_dict(saved, strict))
    assert_same(table[:], saved["0.weight"].float())


@pytest.mark.parametrize("is_captured", [False, True])
def test_a_state_of_zeros_needs_no_snapshot(table, monkeypatch, is_captured):
    """accelerate saves and loads every new optimizer, which must not leave its file for ever."""
    module, optimizer = Embedding(table), optim.Adam(table)
    state, ends = optimizer._states[module.proxy], []
    monkeypatch.setattr(_graphs, "holds", lambda store: is_captured and store is state._store)
    saved = optimizer.state_dict()
    for _ in range(2):
        optimizer.load_state_dict(saved)
        table[:] = WEIGHT
        train(module, optimizer, range(3))
        ends.append(table[:])
    assert_same(*ends)
    assert not is_captured or optimizer._states[module.proxy] is state
    assert optimizer.snapshots() == []
    optimizer.delete_snapshot(saved["state"][0]["snapshot"])
    table.close()
    assert [name for name in os.listdir() if ".state" in name] == []


def test_a_state_that_was_loaded_is_saved_before_any_step(table):
    module, old = Embedding(table), optim.Adam(table)
    train(module, old, range(3))
    saved, expected, new = old.state_dict(), old._states[module.proxy][:], optim.Adam(table)
    del old
    new.load_state_dict(saved)
    new.load_state_dict(new.state_dict())
    assert_same(new._states[module.proxy][:], expected)


@pytest.fixture
def three(cache):
    """A model of three tables, an optimizer, and the tables."""
    with contextlib.ExitStack() as stack:
        tables = [stack.enter_context(table_of(WEIGHT, cache, "r+")) for _ in range(3)]
        inner = torch.nn.Sequential(Embedding(tables[1]), torch.nn.PReLU(), Embedding(tables[2]))
        model = torch.nn.ModuleList([Embedding(tables[0]), inner, torch.nn.PReLU()])
        yield model, optim.Adagrad(model), tables


def step_all(optimizer, tables):
    for table in tables:
        train(Embedding(table), optimizer, [1])


def spoil(path):
    with open(path, "r+b") as file:
        file.seek(-3, os.SEEK_END)
        file.write(b"x")


@pytest.mark.parametrize(
    "fault, kind",
    [
        (lambda saved, last: last.delete_snapshot(int(saved["1.2.snapshot"])), KeyError),
        (lambda saved, last: spoil(last.path), OSError),
        (lambda saved, last: last.close(), ValueError),
        (lambda saved, last: saved.update({"1.2.snapshot": 7}), RuntimeError),
        (lambda saved, last: saved.pop("1.2.snapshot"), RuntimeError),
        (lambda saved, last: saved.pop("2.weight"), RuntimeError),
        (lambda saved, last: saved.update({"2.weight": torch.ones(9)}), RuntimeError),
        (lambda saved, last: saved.update({"3.weight": torch.ones(1)}), RuntimeError),
    ],
)
def test_a_models_load_that_fails_restores_no_table(three, fault, kind):
    model, optimizer, tables = three
    saved = model.state_dict()
    step_all(optimizer, tables)
    trained = tables[0][:]
    fault(saved, tables[2])
    with pytest.raises(kind):
        model.load_state_dict(saved)
    model.load_state_dict({}, strict=False)
    for table in tables[:2]:
        assert_same(table[:], trained)


@pytest.mark.parametrize("how", ["not strict", "forgiven", "walked"])
def test_a_load_that_overlooks_a_key_restores_the_tables(three, how):
    model, optimizer, tables = three
    saved = model.state_dict()
    model.load_state_dict(saved)
    step_all(optimizer, tables)
    del saved["2.weight"]
    if how == "walked":
        for name, module in model.named_modules():
            module._load_from_state_dict(saved, f"{name}.", {}, False, [], [], [])
    else:
        if how == "forgiven":
            model.register_load_state_dict_post_hook(lambda _, keys: keys.missing_keys.clear())
        model.load_state_dict(saved, strict=how == "forgiven")
    for table in tables:
        assert_same(table[:], WEIGHT)


@pytest.mark.parametrize("fault", ["deleted", "spoiled", "count"])
@pytest.mark.parametrize("is_new", [False, True])
def test_an_optimizers_load_that_fails_changes_nothing(three, fault, is_new):
    _, _, tables = three
    optimizer = used(optim.Adagrad(tables))
    saved = optimizer.state_dict()
    if is_new:
        optimizer = optim.Adagrad(tables)
    step_all(optimizer, tables)
    states = list(optimizer._states.values())
    before = [state[:] for state in states[:2]]
    if fault == "deleted":
        optimizer.delete_snapshot(saved["state"][2]["snapshot"])
    elif fault == "spoiled":
        spoil(f"{tables[2].path}.weight.state1")
    else:
        saved["state"][2]["step"] = torch.ones(2)
    with pytest.raises((KeyError, OSError, ValueError, RuntimeError)):
        optimizer.load_state_dict(saved)
    assert list(optimizer._states.values()) == states
    assert [int(each["step"]) for each in optimizer.state.values()] == [1, 1, 1]
    for state, rows in zip(states[:2], before, strict=True):
        assert_same(state[:], rows)


def test_loading_keeps_the_state_and_the_rate_that_a_graph_has_captured(table, monkeypatch):
    module, old = Embedding(table), optim.Adam(table, lr=0.25)
    train(module, old, range(3))
    saved, expected = old.state_dict(), old._states[module.proxy][:]
    train(module, old, [4])
    del old
    new = optim.Adam(table, lr=(rate := on_device(0.5)))
    train(module, new, [5])
    state, count = new._states[module.proxy], new.state[module.proxy]["step"]
    monkeypatch.setattr(_graphs, "holds", lambda store: store is state._store, raising=False)
    new.load_state_dict(saved)
    assert_same(state[:], expected)
    assert new._states[module.proxy] is state and new.state[module.proxy]["step"] is count
    assert new.param_groups[0]["lr"] is rate and (rate, count) == (0.25, 3)


@pytest.mark.parametrize("folder", ["states", "one"])
def test_tables_of_one_name_keep_their_states_apart(cache, folder):
    for name in ("one", "other", "states"):
        os.mkdir(name)
        numpy.save(f"{name}/a.npy", WEIGHT.numpy())
    with (
        headrace.open("one/a.npy", "r+", cache=cache) as one,
        headrace.open("other/a.npy", "r+", cache=cache) as other,
    ):
        first = optim.Adagrad(one, state_folder=None if folder == "one" else folder)
        second = optim.Adagrad(other, state_folder=folder)
        ids = [used(each).state_dict()["state"][0]["snapshot"] for each in (first, second)]
        assert [[each.id for each in owner.snapshots()] for owner in (first, second)] == [
            ids[:1],
            ids[1:],
        ]
        with pytest.raises(KeyError):
            second.delete_snapshot(ids[0])


@pytest.mark.parametrize("folder", [None, "."])
@pytest.mark.parametrize("shard", [None, (1, 2)])
@pytest.mark.parametrize("headerless", [False, True])
def test_tables_of_one_file_keep_their_states_apart(cache, headerless, shard, folder):
    if headerless:
        torch.cat([WEIGHT, WEIGHT]).numpy().tofile("a")
        form = {"dtype": "float32", "shape": WEIGHT.shape}
        path, places = "a", [{**form, "offset": each} for each in (0, WEIGHT.nbytes)]
    else:
        safetensors.torch.save_file({"a/b": WEIGHT, "c": WEIGHT + 1}, path := "a.safetensors")
        places = [{"tensor": "a/b"}, {"tensor": "c"}]
    with contextlib.ExitStack() as stack:
        tables = [headrace.open(path, "r+", cache=cache, shard=shard, **each) for each in places]
        owners = [optim.Adagrad(stack.enter_context(each), state_folder=folder) for each in tables]
        ids = [int(used(each).state_dict()["state"][0]["snapshot"]) for each in owners]
        assert [[each.id for each in owner.snapshots()] for owner in owners] == [ids[:1], ids[1:]]


@pytest.mark.parametrize("name", ["part-*.npy", "."])
def test_a_state_is_not_taken_for_a_part_of_a_table(cache, name):
    for number in range(2):
        with headrace.create(f"part-{number}.npy", (5, 4), "float32", cache=cache) as part:
            used(optim.Adagrad(part)).state_dict()
    with headrace.open(name, cache=cache) as whole:
        assert len(whole) == 10


def test_a_state_folder_stays_where_it_was_named(table, monkeypatch):
    os.mkdir("states"), os.makedirs("run/states")
    optimizer = used(optim.Adam(table, state_folder="states"))
    monkeypatch.chdir("run")
    optimizer.load_state_dict(optimizer.state_dict())
    assert len(optimizer.snapshots()) == 1


def test_a_state_dict_takes_one_snapshot_of_a_table_however_many_modules_use_it(table):
    module, saved = Embedding(table), {}
    model = torch.nn.ModuleList([module, torch.nn.Sequential(EmbeddingBag(table), module)])
    model.state_dict(destination=saved, prefix="old.")
    table[3] = 0
    model.state_dict(destination=saved, prefix="new.")
    old, new = (each.id for each in table.snapshots())
    assert [int(each) for each in saved.values()] == [old] * 3 + [new] * 3


@pytest.mark.parametrize("compiled", [False, True])
def test_helpers_that_go_by_the_parameters_names_find_the_snapshot(table, compiled):
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    plain = torch.nn.Sequential(Embedding(table))
    model, optimizer = (
        torch.compile(plain, backend="eager") if compiled else plain,
        optim.Adam(plain),
    )
    assert model.state_dict().keys() == dict(model.named_parameters()).keys()
    train(plain, optimizer, [1])
    saved = get_state_dict(model, optimizer)
    train(plain, optimizer, [2])
    expected = table[:]
    set_state_dict(model, optimizer, model_state_dict=saved[0], optim_state_dict=saved[1])
    train(plain, optimizer, [2])
    assert_same(table[:], expected)


def test_a_state_dict_loads_after_its_schedule_has_passed_zero(table):
    optimizer = optim.Adam(table)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1, 10, anneal_strategy="linear")
    for _ in range(10):
        optimizer.step(), schedule.step()
    optimizer.load_state_dict(optimizer.state_dict())
    assert optimizer.param_groups[0]["lr"] < 0


@pytest.mark.parametrize("together", [False, True])
def test_a_table_that_has_moved_finds_its_state(cache, together):
    os.makedirs("old/tables"), os.mkdir("old/states")
    numpy.save("old/tables/a.npy", WEIGHT.numpy())
    with headrace.open("old/tables/a.npy", "r+", cache=cache) as table:
        module, optimizer = Embedding(table), optim.Adagrad(table, state_folder="old/states")
        train(module, optimizer, range(3))
        saved = module.state_dict(), optimizer.state_dict()
        train(module, optimizer, range(3, 6))
        expected = table[:]
    shutil.copytree(*(("old", "new") if together else ("old/tables", "new/tables")))
    with headrace.open("new/tables/a.npy", "r+", cache=cache) as table:
        folder = "new/states" if together else "old/states"
        module, optimizer = Embedding(table), optim.Adagrad(table, state_folder=folder)
        module.load_state_dict(saved[0]), optimizer.load_state_dict(saved[1])
        train(module, optimizer, range(3, 6))
        assert_same(table[:], expected)
        optimizer.state_dict()
        assert len(optimizer.snapshots()) == 1 + together


@pytest.mark.parametrize("kind", KINDS)
def test_an_optimizer_refuses_the_state_dict_of_another_kind(table, kind):
    optimizer = kind(table, lr=0.5)
    for other in KINDS:
        if other is not kind:
            with pytest.raises(ValueError, match=r"not the state dict|another kind"):
                optimizer.load_state_dict(used(other(table)).state_dict())
    assert optimizer.param_groups[0]["lr"] == 0.5
    train(Embedding(table), optimizer, [1])
    assert not torch.equal(table[:].cpu(), WEIGHT)


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_what_a_subclass_adds_is_saved_loaded_and_converted(cache, mode):
    class Scaled(Embedding):
        def __init__(self, table, number):
            super().__init__(table)
            self.scale = torch.nn.Parameter(torch.tensor(float(number)))
            self.register_buffer("shift", torch.tensor(float(number)))
            self.after = torch.nn.PReLU(init=number)
            self.number = number

        def get_extra_state(self):
            return self.number

        def set_extra_state(self, state):
            self.number = state

    with table_of(WEIGHT, cache, mode) as table:
        saved, module = Scaled(table, 2).state_dict(), Scaled(table, 3).double()
        module.load_state_dict(saved)
        added = [module.scale, module.shift, module.after.weight]
        assert [each.item() for each in added] == [2, 2, 2] and module.number == 2
        assert {each.dtype for each in added} == {torch.float64}
        assert mode == "r" or module.proxy.dtype is torch.float32


def test_tracing_a_model_takes_no_snapshot(table):
    module, ids = Embedding(table).eval(), on_device([1, 2])
    for program in (torch.export.export(module, (ids,)).module(), torch.jit.trace(module, ids)):
        assert_same(program(ids + 1), WEIGHT[2:4])
    assert table.snapshots() == []


def test_the_example_resumes_with_the_rows_that_its_tables_have():
    main = runpy.run_path(str(ROOT / "examples/python/dlrm.py"))["main"]
    for folder, rows, steps in ("once", 300, 2), ("twice", 300, 1), ("twice", 200, 2):
        main([DEVICE, f"--folder={folder}", f"--rows={rows}", f"--steps={steps}", "--batch=8"])
    assert_same(*(torch.load(f"{folder}/dlrm.pt")["losses"] for folder in ("once", "twice")))
    with pytest.raises(SystemExit):
        main(["--every=0"])


@pytest.mark.slow
@pytest.mark.parametrize("quarter", range(4))
def test_the_example_ends_with_the_same_bits_however_it_is_killed(quarter):
    """On a GPU each life takes seconds to start CUDA, so workers share the 100 kills."""
    options = [DEVICE, "--rows=300", "--batch=16", "--steps=12", "--every=2", "--optimizer=Adam"]
    if folder := os.environ.get("HEADRACE_TEST_DATA"):
        options.append(f"--data={ROOT / folder / 'criteo/train.tiny.csv'}")
    result = run_python(Path(__file__).with_name("killing.py"), *options, timeout=900)
    assert int(result.stdout.splitlines()[-1].split()[0]) >= 25
