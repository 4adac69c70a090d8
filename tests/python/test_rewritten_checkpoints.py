"""A checkpoint that is written in place while a model uses its tables."""

import errno
import os
import shutil
from pathlib import Path

import language_models  # It skips the file if transformers is missing.
import pytest
import torch
from arrays import ON_GPU, assert_same, raises_errno
from language_models import LLAMA, QWEN, TOKENS, WORDS, generate

from headrace.transformers import _versions, tables

pytestmark = pytest.mark.usefixtures("one_thread")
cache = language_models.cache
compiling = language_models.compiling
no_kernels_from_the_hub = language_models.no_kernels_from_the_hub
ours = language_models.ours
saved = language_models.saved


def overwrite(table):
    with open(table.parts[-1].path, "r+b") as file:
        file.seek(-2, os.SEEK_END)
        file.write(b"\1\1")


def test_a_checkpoint_that_is_rewritten_in_place_is_not_mixed_with_the_model(saved, ours):
    shutil.copytree(saved(LLAMA), "model")
    model = ours("model")
    shutil.copytree(saved(LLAMA), "replaced")
    kept = ours("replaced")
    path = tables(kept)[TOKENS].parts[0].path
    os.replace(shutil.copy(path, "copy"), path)
    assert_same(generate(kept), generate(model))
    overwrite(tables(model)[TOKENS])
    for use in (
        lambda: model(WORDS),
        lambda: model.model.forward(WORDS),
        lambda: model.get_input_embeddings().weight[3],
        lambda: generate(model),
        lambda: model.save_pretrained("out"),
    ):
        with raises_errno(errno.ESTALE, "has changed; load the model again"):
            use()
    assert not os.listdir("out")
    shutil.rmtree("model")
    with raises_errno(errno.ESTALE, "has changed"):
        model(WORDS)


@pytest.mark.parametrize("used_between", [False, True])
@pytest.mark.parametrize("move", ["rename", "link and delete", "link and replace"])
@pytest.mark.parametrize("kind", [LLAMA, QWEN])
def test_a_checkpoint_is_watched_under_any_name(saved, ours, kind, move, used_between):
    model = ours(shutil.copytree(saved(kind), "model"))
    expected = model(WORDS).logits.detach()
    *_, table = tables(model).values()
    if move == "rename":
        os.rename("model", "moved")
    else:
        shutil.copytree("model", "moved", copy_function=os.link)
        shutil.rmtree("model")
    if move == "link and replace":
        shutil.copytree(saved(kind), "model")
    if used_between:
        assert_same(model(WORDS).logits.detach(), expected)
    os.utime(Path("moved", Path(table.parts[-1].path).name))
    with raises_errno(errno.ESTALE, "has changed; load the model again"):
        model(WORDS)


@torch.no_grad()
@pytest.mark.parametrize("steps", [0, 3])
def test_a_compiled_model_notices_a_rewritten_checkpoint(saved, ours, compiling, steps):
    for folder in "model", "other":
        shutil.copytree(saved(LLAMA), folder)
    model, other = ours("model"), ours("other")
    step = torch.compile(lambda model: model(WORDS, use_cache=False).logits, **compiling)
    for done in range(steps):
        with torch.compiler.set_stance("fail_on_recompile" if done else "default"):
            step(model)
            step(other)
    overwrite(tables(model)[TOKENS])
    for _ in range(2):
        with raises_errno(errno.ESTALE, "has changed"):
            step(model)
    assert step(other).isfinite().all()


def test_a_checkpoint_that_is_rewritten_during_compiling_is_noticed(saved, ours, compiling):
    shutil.copytree(saved(LLAMA), "model")
    model = ours("model")

    def backend(graph, inputs):
        overwrite(tables(model)[TOKENS])
        return graph

    with pytest.raises(Exception, match="has changed; load the model again"):
        torch.compile(model.get_input_embeddings(), backend=backend, fullgraph=True)(WORDS)


def test_check_notices_a_rewritten_checkpoint_for_a_graph_of_ones_own(saved, ours):
    shutil.copytree(saved(LLAMA), "model")
    model = ours("model")
    embed, table = model.get_input_embeddings(), tables(model)[TOKENS]
    expected = embed(WORDS)
    if ON_GPU:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            found = embed(WORDS)
        graph.replay()
        assert_same(found, expected)
    table.check()
    overwrite(table)
    with raises_errno(errno.ESTALE, "has changed"):
        table.check()


def test_many_files_are_examined_only_at_intervals(monkeypatch):
    paths = [Path(str(number)).absolute() for number in range(100)]
    for path in paths:
        path.touch()
    versions, now = _versions.Versions(paths), 1.0
    monkeypatch.setattr(_versions.time, "monotonic", lambda: now)
    assert not versions.is_written
    paths[-1].write_text("rows")
    assert not versions.is_written
    now += 0.021
    assert versions.is_written


def test_a_file_that_has_moved_and_is_not_open_counts_as_written():
    Path("part").touch()
    versions = _versions.Versions([os.path.abspath("part")])
    with open("part"):
        os.rename("part", "moved")
        assert not versions.is_written
    assert versions.is_written
