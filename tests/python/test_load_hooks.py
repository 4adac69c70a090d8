"""The user's code and other threads, while load_state_dict() has tables to restore."""

import contextlib
import functools
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import test_state_dicts
import torch
from arrays import assert_same, on_device
from test_snapshots import WEIGHT
from test_state_dicts import step_all

import headrace
from headrace import _restoring
from headrace.torch import Embedding

three = test_state_dicts.three  # a fixture


class Hooked(Embedding):
    def _load_from_state_dict(self, *arguments):
        super()._load_from_state_dict(*arguments)
        self.after_loading()


@pytest.mark.parametrize("entry", ["snapshot", "weight"])
@pytest.mark.parametrize("place", ["module's hook", "model's hook", "subclass", "threads"])
@pytest.mark.parametrize(
    "use", ["look up", "slice", "transfer", "numpy", "snapshot", "write", "another load"]
)
def test_code_that_runs_in_a_load_has_the_loaded_rows_and_its_writes_stay(
    three, monkeypatch, entry, place, use
):
    model, optimizer, tables = three
    if use in ("transfer", "numpy"):
        monkeypatch.setattr(headrace._table, "TRANSFER_BYTES", 0)
        monkeypatch.setattr(headrace._table, "TRANSFER_SHARE", 0)
    saved, ids, seen = model.state_dict(), on_device(torch.arange(len(WEIGHT))), []
    if entry == "weight":
        del saved["0.snapshot"]
        saved["0.weight"] = WEIGHT
    step_all(optimizer, tables)
    expected = WEIGHT.clone()
    if use in ("write", "another load"):
        expected[2] = 7
    run = {
        "look up": lambda: model[0](ids).detach(),
        "numpy": lambda: torch.from_numpy(numpy.array(tables[0])),
        "snapshot": tables[0].snapshot,
        "write": lambda: tables[0].__setitem__(2, 7),
        "another load": lambda: Embedding(tables[0]).load_state_dict({"weight": expected}),
    }.get(use, lambda: tables[0][:])

    def hook(*_):
        if place == "threads":
            with ThreadPoolExecutor(2) as pool:
                seen.extend(pool.map(lambda _: run(), range(1 + (use in ("look up", "slice")))))
        else:
            seen.append(run())

    if place == "subclass":
        model[0] = Hooked(tables[0])
        model[0].after_loading = hook
    else:
        (model[0] if place == "module's hook" else model).register_load_state_dict_post_hook(hook)
    model.load_state_dict(saved)
    assert seen
    for each in seen:
        if use == "snapshot":
            tables[0].restore(each)
        elif isinstance(each, torch.Tensor):
            assert_same(each.cpu(), WEIGHT)
    for table, rows in zip(tables, (expected, WEIGHT, WEIGHT), strict=True):
        assert_same(table[:], rows)


@pytest.mark.parametrize("raises", [False, True])
def test_post_hooks_that_use_no_table_leave_a_failed_load_without_effect(three, raises):
    model, optimizer, tables = three
    saved = model.state_dict()
    step_all(optimizer, tables)
    trained = tables[0][:]

    def hook(module, keys):
        if raises:
            raise RuntimeError

    for module in model.modules():
        module.register_load_state_dict_post_hook(hook)
    with pytest.raises(RuntimeError):
        model.load_state_dict({**saved, "3.weight": torch.ones(1)})
    later = torch.nn.ReLU()
    later.register_load_state_dict_post_hook(lambda *_: assert_same(tables[0][:], trained))
    later.load_state_dict({})
    assert_same(tables[0][:], trained)
    assert "handle" in vars(tables[0]._store)


@pytest.mark.parametrize("hooked", [False, True])
def test_another_thread_does_not_make_a_failed_load_restore_a_table(three, monkeypatch, hooked):
    """It reads while only PyTorch's code runs, and asks for counters while a hook does."""
    model, optimizer, tables = three
    saved = model.state_dict()
    step_all(optimizer, tables)
    trained = tables[0][:]
    use = tables[0].stats if hooked else functools.partial(tables[0].__getitem__, 1)
    with ThreadPoolExecutor(1) as pool:

        def hook(*_):
            pool.submit(use).result()

        if not hooked:
            monkeypatch.setattr(_restoring, "_LIBRARIES", {*_restoring._LIBRARIES, __name__})
        model[2].register_load_state_dict_post_hook(hook)
        with pytest.raises(RuntimeError, match="Unexpected key"):
            model.load_state_dict({**saved, "3.weight": torch.ones(1)})
    assert_same(tables[0][:], trained)


@pytest.mark.parametrize("failures", [1, 2])
def test_a_restore_that_fails_for_a_hook_is_made_or_raised_by_the_load(
    three, monkeypatch, failures
):
    model, optimizer, tables = three
    saved = model[0].state_dict()
    step_all(optimizer, tables)
    restore, faults = headrace._snapshots.restore, [OSError("no room")] * failures

    def fail_or_restore(*arguments):
        if faults:
            raise faults.pop()
        restore(*arguments)

    def hook(*_):
        with pytest.raises(OSError, match="no room"):
            tables[0][:]

    monkeypatch.setattr(headrace._snapshots, "restore", fail_or_restore)
    monkeypatch.setattr(headrace._table, "TRANSFER_BYTES", 0)
    monkeypatch.setattr(headrace._table, "TRANSFER_SHARE", 0)
    with model[0].register_load_state_dict_post_hook(hook), contextlib.ExitStack() as stack:
        if failures == 2:
            stack.enter_context(pytest.raises(OSError, match="no room"))
        model[0].load_state_dict(saved)
    assert torch.equal(tables[0][:].cpu(), WEIGHT) == (failures == 1)
    assert all(job.poll(5) for job in list(tables[0].cache._jobs))


@pytest.mark.parametrize("hooked", [False, True])
def test_a_load_keeps_neither_its_model_nor_its_state_dict(three, hooked):
    model = torch.nn.Sequential(Embedding(three[2][0]), Embedding(three[2][0]))
    saved = {f"{number}.weight": WEIGHT.clone() for number in range(2)}
    if hooked:
        model.register_load_state_dict_post_hook(lambda module, _: module[0].table.flush())
    kept = [weakref.ref(each) for each in (model, *saved.values())]
    gc.disable()
    try:
        model.load_state_dict(saved)
        del model, saved
        assert [each() for each in kept] == [None] * 3
    finally:
        gc.enable()
