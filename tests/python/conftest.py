"""Tests the package that was built beside HEADRACE_PROGRAM, on HEADRACE_TEST_DEVICE."""

import os
import sys
from pathlib import Path

import hypothesis
import hypothesis.configuration
import pytest
from places import PACKAGE_FOLDER, PROGRAM
from testing import ROOT

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

sys.path.insert(0, PACKAGE_FOLDER)
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [PACKAGE_FOLDER, os.environ.get("PYTHONPATH")])
)

hypothesis.configuration.set_hypothesis_home_dir(PROGRAM.parent / "hypothesis")
# Shrinking can take minutes, which are dear on a GPU.
ON_CPU = (os.environ.get("HEADRACE_TEST_DEVICE") or "cpu") == "cpu"
hypothesis.settings.register_profile(
    "headrace",
    max_examples=int(os.environ.get("HEADRACE_TEST_EXAMPLES") or 40),
    deadline=None,
    database=None,
    phases=[hypothesis.Phase.generate, *[hypothesis.Phase.shrink] * ON_CPU],
    derandomize="HEADRACE_TEST_EXAMPLES" not in os.environ,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("headrace")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared_cache():
    from arrays import DEVICE

    import headrace

    with headrace.Cache("1MiB", device=DEVICE) as cache:
        yield cache


@pytest.fixture
def cache(shared_cache):
    """A cache that outlives the test, since making one on a GPU takes a while."""
    yield shared_cache
    shared_cache.check()


@pytest.fixture
def model_folder(request):
    """A pretrained text encoder. pytest's cache folder keeps the download."""
    if name := os.environ.get("HEADRACE_TEST_MODEL_FOLDER"):
        return ROOT / name
    hub = pytest.importorskip("huggingface_hub")
    kept = request.config.cache.mkdir("embeddings")
    for file in ("config.json", "model.safetensors"):
        path = hub.try_to_load_from_cache(MODEL, file, cache_dir=kept)
        try:
            path = (
                path if isinstance(path, str) else hub.hf_hub_download(MODEL, file, cache_dir=kept)
            )
        except Exception as error:  # Each version of the client has errors of its own.
            pytest.skip(
                f"HEADRACE_TEST_MODEL_FOLDER is not set, and {MODEL} is out of reach: {error}"
            )
    return Path(path).parent
